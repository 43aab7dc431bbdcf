//! Plugin API 1, as docs/abi.md describes it. Copy this file into your own plugin,
//! and define `answer` at the root of the crate.

use std::cell::RefCell;

/// A request or a reply: a list of byte strings.
pub type Message = Vec<Vec<u8>>;

/// An error reply: one of the error ids, and a message.
pub struct Failure(pub String, pub String);

impl Failure {
    pub fn new(id: &str, message: impl ToString) -> Failure {
        Failure(id.to_string(), message.to_string())
    }
}

#[link(wasm_import_module = "ohfw")]
unsafe extern "C" {
    fn call(frame: *const u8, size: u32) -> u32;
    fn read(frame: *mut u8);
}

#[link(wasm_import_module = "wasi_snapshot_preview1")]
unsafe extern "C" {
    fn fd_write(fd: u32, parts: *const [usize; 2], count: u32, written: *mut u32) -> u32;
}

/// Asks the host for a service, and returns the fields after "ok".
pub fn ask(request: &[&[u8]]) -> Result<Message, Failure> {
    let frame: Vec<u8> = encode(request.iter().copied());
    let mut reply: Message = receive(unsafe { call(frame.as_ptr(), frame.len() as u32) });
    if reply.remove(0) == b"ok" {
        return Ok(reply);
    }
    let text = |i: usize| String::from_utf8_lossy(&reply[i]).into_owned();
    Err(Failure(text(0), text(1)))
}

fn encode<'a>(fields: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut frame: Vec<u8> = Vec::with_capacity(256);
    for field in fields {
        frame.extend_from_slice(&(field.len() as u32).to_le_bytes());
        frame.extend_from_slice(field);
    }
    frame
}

/// Fetches the frame that waits in the host.
fn receive(size: u32) -> Message {
    let mut frame: Vec<u8> = vec![0; size as usize];
    unsafe { read(frame.as_mut_ptr()) };
    let mut fields: Message = Vec::with_capacity(10);
    let mut rest: &[u8] = &frame;
    while let Some((length, tail)) = rest.split_first_chunk::<4>() {
        let (field, tail) = tail.split_at(u32::from_le_bytes(*length) as usize);
        fields.push(field.to_vec());
        rest = tail;
    }
    fields
}

thread_local! {
    /// The last reply, which must outlive the call.
    static REPLY: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

#[unsafe(no_mangle)]
extern "C" fn ohfw_serve(size: u32) -> u64 {
    let frame: Vec<u8> = match crate::answer(&receive(size)) {
        Ok(fields) => encode([&b"ok"[..]].into_iter().chain(fields.iter().map(Vec::as_slice))),
        Err(Failure(id, message)) => encode([&b"error"[..], id.as_bytes(), message.as_bytes()]),
    };
    let place: u64 = (frame.as_ptr() as u64) << 32 | frame.len() as u64;
    REPLY.set(frame);
    place
}

/// This target has no stderr of its own. The host puts what is written there into the error.
#[unsafe(no_mangle)]
extern "C" fn _initialize() {
    std::panic::set_hook(Box::new(|info| {
        let text: String = format!("{info}\n");
        unsafe { fd_write(2, &[text.as_ptr() as usize, text.len()], 1, &mut 0) };
    }));
}
