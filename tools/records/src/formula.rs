//! Keeps a spreadsheet from running text as a formula. Such text is written behind an apostrophe, which reading removes.

use crate::quotes::{Field, fields};

/// Whether it begins as a formula does, after any apostrophes.
fn begins_as_formula(field: &[u8]) -> bool {
    let bare = &field[field.iter().take_while(|&&byte| byte == b'\'').count()..];
    let is_number = || str::from_utf8(bare).is_ok_and(|text| text.parse::<f64>().is_ok_and(f64::is_finite));
    matches!(bare.first(), Some(b'=' | b'+' | b'-' | b'@' | b'\t' | b'\r')) && !is_number()
}

/// A sign alone, or before a number such as `1.234,5`, is no formula.
#[inline]
pub fn needs_apostrophe(field: &[u8]) -> bool {
    match field {
        [b'+' | b'-', rest @ ..] if rest.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b',')) => {
            false
        }
        _ => begins_as_formula(field),
    }
}

/// Whether the field's first byte is an apostrophe that was put there for a spreadsheet.
#[inline]
pub fn has_apostrophe(field: &[u8]) -> bool {
    field.first() == Some(&b'\'') && begins_as_formula(field)
}

/// Whether a delimited record has a field that a spreadsheet would run.
pub fn is_in(record: &[u8], delimiter: u8) -> bool {
    fields(record, delimiter).any(|field| match field {
        Field::Bare(text) | Field::Quoted(text) => !text.starts_with(b"'") && needs_apostrophe(text),
        Field::Quotation | Field::Unclosed => false,
    })
}
