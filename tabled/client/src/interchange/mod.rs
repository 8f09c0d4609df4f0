//! Tables to and from text: for `tabled import` and `export`, and for `mr`. It may change in any release.

pub mod export;
pub mod import;
mod jobs;
mod load;

pub use crate::binary::json_bytes;
pub use jobs::{Address, Output, SCHEME};

/// Stands between the parts of a key that is made of several fields.
pub const KEY_SEPARATOR: &str = "#";

/// A value as one of several in a key. A backslash goes before each `#` and backslash, so different values give different keys.
pub fn key_part(value: &[u8]) -> Vec<u8> {
    let mut part = Vec::with_capacity(value.len());
    for &byte in value {
        if matches!(byte, b'#' | b'\\') {
            part.push(b'\\');
        }
        part.push(byte);
    }
    part
}
/// Where a column goes whose name has no family.
pub const DEFAULT_FAMILY: &str = "data";
/// The names of the fields when there is a record for each cell.
const CELL_FIELDS: [&str; 4] = ["row", "column", "timestamp", "value"];
