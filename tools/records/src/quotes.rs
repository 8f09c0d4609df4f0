//! The quoting rules of CSV and TSV. A quote opens a field only at its start, after any spaces; elsewhere it is text.

use memchr::{memchr, memchr2};

/// Whether `line` ends inside a quoted field, given whether it begins in one.
pub fn ends_in_quotes(line: &[u8], mut inside: bool, delimiter: u8) -> bool {
    let begins_record = !inside;
    let mut at = 0;
    while let Some(found) = memchr(b'"', &line[at..]) {
        let quote = at + found;
        at = quote + 1;
        if !inside {
            let before = line[..quote].iter().rfind(|&&byte| byte != b' ' || byte == delimiter);
            inside = before.map_or(begins_record, |&byte| byte == delimiter);
        } else if line.get(at) == Some(&b'"') {
            at += 1;
        } else {
            inside = false;
        }
    }
    inside
}

/// The place of the first quote that is not doubled.
fn closing_quote(inside: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += memchr(b'"', &inside[at..])?;
        if inside.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        at += 2;
    }
}

fn field_length(text: &[u8], delimiter: u8) -> usize {
    memchr(delimiter, text).unwrap_or(text.len())
}

/// For a line that begins inside a quoted field: whether the quote that would close it has more text after it. Then it
/// belongs to another field, and the first one was never closed.
pub(crate) fn meets_another_quote(line: &[u8], delimiter: u8) -> bool {
    closing_quote(line).is_some_and(|quote| {
        let after = &line[quote + 1..];
        !after[..field_length(after, delimiter)].trim_ascii().is_empty()
    })
}

/// The first field of a text, as it stands there.
pub(crate) enum Field<'a> {
    Bare(&'a [u8]),
    /// What is between the quotes. Quotes in it are doubled.
    Quoted(&'a [u8]),
    /// It begins with a quotation and goes on after it, as in `"Blue" Live`.
    Quotation,
    /// It begins with a quote that nothing in the same field closes.
    Unclosed,
}

/// The first field of `text`, and its length up to the delimiter.
#[inline]
pub(crate) fn first_field(text: &[u8], delimiter: u8, quoting: bool) -> (Field<'_>, usize) {
    let spaces = text.iter().take_while(|&&byte| byte == b' ' && byte != delimiter).count();
    if !quoting || text.get(spaces) != Some(&b'"') {
        let length = field_length(text, delimiter);
        return (Field::Bare(&text[..length]), length);
    }
    let rest = &text[spaces + 1..];
    let Some(quote) = closing_quote(rest) else { return (Field::Unclosed, text.len()) };
    let (inside, after) = (&rest[..quote], &rest[quote + 1..]);
    let after = &after[..field_length(after, delimiter)];
    let length = spaces + inside.len() + 2 + after.len();
    if after.trim_ascii().is_empty() {
        (Field::Quoted(inside), length)
    } else if memchr2(delimiter, b'\n', inside).is_none() {
        (Field::Quotation, length)
    } else {
        (Field::Unclosed, length)
    }
}

/// All the fields of a record whose fields may be quoted.
pub(crate) fn fields(record: &[u8], delimiter: u8) -> impl Iterator<Item = Field<'_>> {
    let mut rest = Some(record);
    std::iter::from_fn(move || {
        let text = rest?;
        let (field, length) = first_field(text, delimiter, true);
        rest = text.get(length + 1..);
        Some(field)
    })
}

/// Appends what stood between a field's quotes, with each doubled quote once.
pub(crate) fn unquote(mut inside: &[u8], out: &mut Vec<u8>) {
    while let Some(quote) = memchr(b'"', inside) {
        out.extend_from_slice(&inside[..=quote]);
        inside = inside.get(quote + 2..).unwrap_or_default();
    }
    out.extend_from_slice(inside);
}

/// Whether a spreadsheet would have put this in quotes in TSV. Some do so for the delimiters of CSV too.
pub(crate) fn needs_quotes(inside: &[u8]) -> bool {
    inside.is_empty() || inside.iter().any(|byte| b"\t\n\r\",;".contains(byte))
}
