//! Tables to and from text: for `tabled import` and `export`, and for `mr`. It may change in any release.

mod delimited;
pub(crate) mod export;
pub(crate) mod import;
mod jobs;

use serde_json::{Value, json};

pub use jobs::{Address, SCHEME};

/// Where a column goes whose name has no family.
pub(crate) const DEFAULT_FAMILY: &str = "data";
/// The names of the fields when there is a record for each cell.
const CELL_FIELDS: [&str; 4] = ["row", "column", "timestamp", "value"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Csv,
    Tsv,
    Jsonl,
}

impl Format {
    pub fn of(path: &std::path::Path) -> Option<Format> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "csv" => Some(Format::Csv),
            "tsv" | "tab" => Some(Format::Tsv),
            "jsonl" | "ndjson" | "json" => Some(Format::Jsonl),
            _ => None,
        }
    }
}

/// A string if the bytes are UTF-8, and `{"hex": "…"}` if not.
pub fn json_bytes(bytes: &[u8]) -> Value {
    let hex = || {
        bytes
            .iter()
            .flat_map(|byte| [byte >> 4, byte & 15])
            .filter_map(|digit| char::from_digit(digit.into(), 16))
            .collect::<String>()
    };
    str::from_utf8(bytes).map_or_else(|_| json!({ "hex": hex() }), Value::from)
}

/// Whether a spreadsheet would take the field for a formula, or it is such a field behind apostrophes.
fn needs_apostrophe(field: &[u8]) -> bool {
    let bare = &field[field.iter().take_while(|byte| **byte == b'\'').count()..];
    let is_number = || str::from_utf8(bare).is_ok_and(|text| text.parse::<f64>().is_ok_and(f64::is_finite));
    bare.first().is_some_and(|first| b"=+-@\t\r".contains(first)) && !is_number()
}
