//! The row of totals under a spreadsheet's table. Taken as data it doubles every sum, but "Total" can be data too.

use serde::{Deserialize, Serialize};

use crate::quotes::{Field, fields, first_field};

const LABELS: [&[u8]; 5] = [b"total", b"totals", b"grand total", b"subtotal", b"sum"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Totals {
    /// They are data
    Keep,
    /// Leave them out
    Skip,
}

impl Totals {
    /// For a file that ends with such a row, if the user has not chosen.
    pub const QUESTION: &str = "the last row looks like totals; say --totals skip or --totals keep";

    /// A file without a header is no spreadsheet's, and neither is one that tabled exported.
    pub fn may_be_under(names: &[String]) -> bool {
        names.first().is_some_and(|first| first != "row")
    }

    /// Whether a record that follows a row of totals is only a note under the table: it has one value.
    pub fn is_note(record: &[u8], delimiter: u8) -> bool {
        fields(record, delimiter)
            .filter(|field| !matches!(field, Field::Bare(text) if text.trim_ascii().is_empty()))
            .count()
            < 2
    }

    /// Whether the record's first field with anything in it is a label such as `Total`.
    #[inline]
    pub fn labels(record: &[u8], delimiter: u8) -> bool {
        let text = &record[record.iter().take_while(|&&byte| byte == delimiter).count()..];
        if !matches!(text.first().map(u8::to_ascii_lowercase), Some(b't' | b'g' | b's' | b'"')) {
            return false;
        }
        let (Field::Bare(label) | Field::Quoted(label), length) = first_field(text, delimiter, true) else {
            return false;
        };
        let label = label.trim_ascii();
        let label = label.strip_suffix(b":").unwrap_or(label);
        LABELS.iter().any(|known| label.eq_ignore_ascii_case(known))
            && text[length..].iter().any(u8::is_ascii_digit)
    }
}
