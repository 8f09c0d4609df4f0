//! CSV's quoting rules. A quote opens a field only at its start, after any spaces; elsewhere it is text.

use anyhow::Result;
use memchr::memchr;

use super::{Piece, Records};
use crate::task::Meter;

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

/// Whether the piece's lines end inside a quoted field, if they begin outside one and if they begin inside.
///
/// No look at the middle of a file can tell which holds. With these answers for each piece, it follows
/// from the file's start.
pub fn scan(piece: &Piece, delimiter: u8, meter: &Meter) -> Result<[bool; 2]> {
    let mut inside = [false, true];
    let mut records = Records::open(piece, None, meter)?;
    while let Some(block) = records.block()? {
        if memchr(b'"', block).is_some() {
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', block) {
                let first = ends_in_quotes(&block[start..end], inside[0], delimiter);
                let agreed = inside[0] == inside[1];
                inside = [
                    first,
                    if agreed { first } else { ends_in_quotes(&block[start..end], inside[1], delimiter) },
                ];
                start = end + 1;
            }
        }
    }
    Ok(inside)
}

/// Appends the first field of `record` to `out`, and returns what follows its delimiter, if it has one.
pub fn take_field<'a>(record: &'a [u8], delimiter: u8, quoting: bool, out: &mut Vec<u8>) -> Option<&'a [u8]> {
    let mut rest = record;
    let spaces = record.iter().take_while(|&&byte| byte == b' ' && byte != delimiter).count();
    let quoted = quoting && record.get(spaces) == Some(&b'"');
    if quoted {
        rest = &record[spaces + 1..];
        loop {
            let quote = memchr(b'"', rest).unwrap_or(rest.len());
            out.extend_from_slice(&rest[..quote]);
            rest = rest.get(quote + 1..).unwrap_or_default();
            let Some(after) = rest.strip_prefix(b"\"") else { break };
            out.push(b'"');
            rest = after;
        }
    }
    let end = memchr(delimiter, rest).unwrap_or(rest.len());
    out.extend_from_slice(if quoted { rest[..end].trim_ascii_end() } else { &rest[..end] });
    rest.get(end + 1..)
}
