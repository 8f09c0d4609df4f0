//! Reads and writes records as people save them. `mr` and `tabled` both use it, so they give one answer for one file.
//!
//! Reading has four steps. [`Text`] unpacks a file, [`Reader`] cuts it into records and decodes them, [`Dialect`] says
//! how a delimited file is laid out, and [`Fields`] splits a record. [`Rows`] takes all four for a caller that reads from
//! start to end. [`Style`] writes.

mod dialect;
mod fields;
pub mod formula;
mod packing;
pub mod quotes;
mod reader;
mod rows;
mod sample;
mod style;
mod text;
mod totals;

use std::path::Path;

pub use dialect::{Delimited, DelimitedOptions, Dialect, Header, Hints, names_of, no_column, position};
pub use fields::{Fields, members};
pub use packing::{Packing, is_named_as_binary};
pub use reader::{Reader, Source};
pub use rows::Rows;
pub use style::Style;
pub use text::{BOM, Charset, Decoder, Form, HEAD_BYTES, Text, read_head};
pub use totals::Totals;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file's bytes cannot be had.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// The file as a whole cannot be taken as records.
    #[error("{0}")]
    File(String),
    /// The record at this offset of the file's text has no end.
    #[error("{why}")]
    Record { offset: u64, why: String },
    /// A record cannot be split into its fields. The next one may be sound.
    #[error("{0}")]
    Fields(String),
}

pub type Result<T> = std::result::Result<T, Error>;

/// The formats that are both read and written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Csv,
    Tsv,
    Jsonl,
}

impl Format {
    /// The format that a file's name announces.
    pub fn of(name: &str) -> Option<Format> {
        match extension(name).as_str() {
            "csv" => Some(Format::Csv),
            "tsv" | "tab" => Some(Format::Tsv),
            "jsonl" | "ndjson" | "json" => Some(Format::Jsonl),
            _ => None,
        }
    }

    pub fn style(self) -> Style {
        match self {
            Format::Csv => Style::Delimited(b','),
            Format::Tsv => Style::TSV,
            Format::Jsonl => Style::Json,
        }
    }
}

/// A file's extension in lower case, without that of its packing.
pub fn extension(name: &str) -> String {
    let path = Path::new(name);
    let unpacked = if Packing::named(name).is_some() { path.with_extension("") } else { path.to_owned() };
    unpacked.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// Refuses JSON that does not have a record on each line, by the start of its text.
pub fn check_json_lines(head: &[u8]) -> Result<()> {
    let first = head.trim_ascii().split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii();
    let (shape, filter) = match first {
        [b'[', ..] => ("one JSON array", "'.[]'"),
        b"{" => ("indented JSON", "."),
        _ => return Ok(()),
    };
    Err(Error::File(format!("it is {shape}; give an object on each line, as `jq -c {filter}` does")))
}
