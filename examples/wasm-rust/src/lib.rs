//! A handler for `json_get`, which spares a model from reading a whole JSON file.

mod abi;

use abi::{Failure, Message};
use serde_json::{json, Value};

fn answer(request: &Message) -> Result<Message, Failure> {
    match request[0].as_slice() {
        b"describe" => Ok(vec![describe().to_string().into()]),
        b"start" | b"close" => Ok(vec![]),
        b"handle" => json_get(&request[9]),
        _ => Err(Failure::new("unsupported_action", "unknown request")),
    }
}

fn describe() -> Value {
    json!({"api": 1, "handlers": [{
        "kind": "json_get",
        "description": "Returns one value from a JSON file in the workspace.",
        "schema": {
            "type": "object",
            "properties": {
                "path": {"type": "string", "description": "The file, relative to the workspace."},
                "pointer": {"type": "string", "description": "A JSON Pointer, such as /scripts/test or /items/0."},
            },
            "required": ["path", "pointer"],
            "additionalProperties": false,
        },
    }]})
}

fn json_get(args: &[u8]) -> Result<Message, Failure> {
    // The host has checked the arguments against the schema.
    let args: Value = serde_json::from_slice(args).expect("the arguments are JSON");
    let path: &str = args["path"].as_str().expect("path is a string");
    let pointer: &str = args["pointer"].as_str().expect("pointer is a string");
    if !pointer.is_empty() && !pointer.starts_with('/') {
        return Err(Failure::new("invalid_arguments", format!("a pointer starts with a slash, as in /{pointer}")));
    }
    let failed = |why: String| Failure::new("handler_failed", format!("{path}: {why}"));

    let reply: Message = abi::ask(&[b"read_file", path.as_bytes()])?;
    let data: &[u8] = reply.first().ok_or_else(|| failed("no such file".into()))?;
    let data: &[u8] = data.strip_prefix("\u{feff}".as_bytes()).unwrap_or(data);
    let document: Value = serde_json::from_slice(data).map_err(|e| failed(format!("not JSON: {e}")))?;
    let value: &Value = document.pointer(pointer).ok_or_else(|| failed(missing(&document, pointer)))?;
    Ok(vec![format!("{value:#}").into(), json!({"path": path, "pointer": pointer}).to_string().into()])
}

/// Says what the longest valid part of a pointer leads to.
fn missing(document: &Value, pointer: &str) -> String {
    let (parent, value): (&str, &Value) = pointer
        .rmatch_indices('/')
        .find_map(|(i, _)| Some((&pointer[..i], document.pointer(&pointer[..i])?)))
        .unwrap_or(("", document));
    let holds: String = match value {
        Value::Object(fields) => format!("has the keys {:?}", fields.keys().take(50).collect::<Vec<_>>()),
        Value::Array(items) => format!("has {} items", items.len()),
        _ => "is a single value".into(),
    };
    format!("nothing is at {pointer}; {} {holds}", if parent.is_empty() { "the top level" } else { parent })
}
