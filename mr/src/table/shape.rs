//! How the records of one file are laid out. `probe` works that out.

use cairn_records::Delimited;
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    #[default]
    Lines,
    Delimited {
        by: u8,
        quoting: bool,
    },
    Json,
    Xml,
    Regex,
}

impl Kind {
    pub fn quoting(self) -> Option<u8> {
        if let Kind::Delimited { by, quoting: true } = self { Some(by) } else { None }
    }

    #[inline]
    pub fn delimiter(self) -> Option<u8> {
        if let Kind::Delimited { by, .. } = self { Some(by) } else { None }
    }

    /// Whether each record names its own fields.
    pub fn names_fields(self) -> bool {
        matches!(self, Kind::Json | Kind::Xml)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub kind: Kind,
    /// From the header, the expression's groups or the first records. Empty if columns have only numbers.
    pub names: Vec<String>,
    /// The usual number of fields.
    pub width: usize,
    /// As it stands in the file.
    pub header: Option<Vec<u8>>,
}

/// Where one of a job's columns is in a file's records.
#[derive(Clone, Debug)]
pub enum Slot {
    Record,
    File,
    At(usize),
    Named(String),
}

impl Slot {
    pub fn is_special(name: &str) -> bool {
        matches!(name, "0" | "@line" | "@file")
    }
}

#[derive(Default)]
pub struct Layout {
    pub shape: Shape,
    pub regex: Option<Regex>,
    /// The offset of the first record after the header.
    pub data_start: u64,
    /// How many lines of titles and comments stand above the header.
    pub titles: usize,
    pub slots: Vec<Slot>,
    /// How to split the records of a delimited file.
    pub delimited: Delimited,
}
