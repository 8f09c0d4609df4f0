//! Spells bytes that are not text as `{"hex":"…"}`, so that every export is UTF-8 and imports as it was.

use std::borrow::Cow;

use cairn_edge::hex;
use serde_json::{Value, json};

fn to_hex(bytes: &[u8]) -> Value {
    json!({ "hex": hex::to_hex(bytes) })
}

fn from_hex(json: &[u8]) -> Option<Vec<u8>> {
    if !json.starts_with(b"{") {
        return None;
    }
    let object: std::collections::BTreeMap<&str, &str> = serde_json::from_slice(json).ok()?;
    if object.len() == 1 { hex::from_hex(object.get("hex")?) } else { None }
}

/// A string if the bytes are UTF-8, and `{"hex": "…"}` if not.
pub fn json_bytes(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| to_hex(bytes), Value::from)
}

/// The bytes of a JSON value other than a string. An object that `json_bytes` would not write is the user's own.
pub fn from_json(json: &[u8]) -> Vec<u8> {
    from_hex(json).filter(|bytes| str::from_utf8(bytes).is_err()).unwrap_or_else(|| json.to_vec())
}

/// Whether a field of CSV cannot hold these bytes as they are.
fn is_spelled(bytes: &[u8]) -> bool {
    let is_control = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    str::from_utf8(bytes).is_err()
        || bytes.iter().any(is_control)
        || from_hex(bytes).is_some_and(|it| is_spelled(&it))
}

pub fn to_field(bytes: &[u8]) -> Cow<'_, [u8]> {
    if is_spelled(bytes) { to_hex(bytes).to_string().into_bytes().into() } else { bytes.into() }
}

pub fn from_field(field: &[u8]) -> Vec<u8> {
    from_hex(field).filter(|bytes| is_spelled(bytes)).unwrap_or_else(|| field.to_vec())
}
