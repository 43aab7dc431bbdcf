//! One handler for two hosts: Extism with the feature `extism`, and otherwise ohfw.

#[derive(serde::Deserialize)]
struct Args {
    text: String,
}

fn handle(args: &[u8]) -> serde_json::Result<String> {
    Ok(serde_json::from_slice::<Args>(args)?.text)
}

#[cfg(feature = "extism")]
#[extism_pdk::plugin_fn]
pub fn echo(args: Vec<u8>) -> extism_pdk::FnResult<String> {
    Ok(handle(&args)?)
}

#[cfg(not(feature = "extism"))]
#[allow(dead_code)]
#[path = "../../../examples/wasm-rust/src/abi.rs"]
mod abi;

#[cfg(not(feature = "extism"))]
fn answer(request: &abi::Message) -> Result<abi::Message, abi::Failure> {
    if request[0] != b"handle" {
        return Ok(vec![]);
    }
    let text: String = handle(&request[9]).map_err(|e| abi::Failure::new("invalid_arguments", e))?;
    Ok(vec![text.into()])
}
