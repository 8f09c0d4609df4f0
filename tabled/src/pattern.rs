//! RE2's patterns over raw bytes, respelled for the `regex` crate.

use std::fmt::Write;
use std::sync::{Arc, LazyLock};

use regex::bytes::{Regex, RegexBuilder};
use tonic::Status;

use crate::proto::Result;
use crate::store::cache::Cache;

/// Clients send the same few patterns with every read, and compiling one takes longer than the read.
static COMPILED: LazyLock<Cache<Vec<u8>, Arc<Regex>>> = LazyLock::new(|| Cache::new(64));
const COMPILED_BYTES: usize = 2 << 20;

/// A pattern that must match the whole text.
pub fn compile(pattern: &[u8]) -> Result<Arc<Regex>> {
    let invalid = |why: &str| {
        Status::invalid_argument(format!("the pattern \"{}\" is not valid: {why}", pattern.escape_ascii()))
    };
    COMPILED.get_or(pattern.to_vec(), || {
        let whole = format!(r"\A(?:{})\z", respell(pattern).map_err(invalid)?);
        let built = RegexBuilder::new(&whole).unicode(false).octal(true).size_limit(COMPILED_BYTES).build();
        let last_line = |error: regex::Error| {
            invalid(error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: "))
        };
        Ok((Arc::new(built.map_err(last_line)?), 1))
    })
}

/// A pattern that matches just these bytes.
pub fn literal(bytes: &[u8]) -> String {
    bytes
        .iter()
        .map(|byte| {
            if byte.is_ascii_alphanumeric() {
                char::from(*byte).to_string()
            } else {
                format!(r"\x{byte:02x}")
            }
        })
        .collect()
}

/// The length of the `2,5}` with which `rest` goes on after a brace, if it does.
fn repetition(rest: &[u8]) -> Option<usize> {
    let inside = &rest[..rest.iter().position(|byte| *byte == b'}')?];
    let is_count =
        inside.first()?.is_ascii_digit() && inside.iter().all(|byte| byte.is_ascii_digit() || *byte == b',');
    is_count.then_some(inside.len() + 1)
}

fn respell(mut rest: &[u8]) -> std::result::Result<String, &'static str> {
    let (mut out, mut depth) = (String::new(), 0usize);
    // In a class, where in `out` its members begin.
    let mut class: Option<usize> = None;
    let find = |text: &[u8], end: &[u8]| text.windows(end.len()).position(|window| window == end);
    while let Some(&byte) = rest.split_off_first() {
        match (byte, class) {
            (b'\\', _) => match *rest.split_off_first().ok_or("it ends with a backslash")? {
                b'C' => out.push_str("(?s:.)"),
                b'Q' => {
                    let end = find(rest, br"\E").unwrap_or(rest.len());
                    out.push_str(&literal(&rest[..end]));
                    rest = rest.get(end + 2..).unwrap_or_default();
                }
                b'x' if rest.starts_with(b"{") => {
                    let end = find(rest, b"}").ok_or("a brace is not closed")?;
                    let value =
                        str::from_utf8(&rest[1..end]).ok().and_then(|hex| u8::from_str_radix(hex, 16).ok());
                    out.push_str(&literal(&[value.ok_or("a code must be one byte")?]));
                    rest = &rest[end + 1..];
                }
                letter if letter.is_ascii_alphanumeric() => _ = write!(out, r"\{}", char::from(letter)),
                other => out.push_str(&literal(&[other])),
            },
            (b'[', None) => {
                out.push_str(if rest.starts_with(b"^") { "[^" } else { "[" });
                (rest, class) = (rest.strip_prefix(b"^").unwrap_or(rest), Some(out.len()));
            }
            (b'[', Some(_)) if rest.starts_with(b":") && find(rest, b":]").is_some() => {
                let len = find(rest, b":]").unwrap_or_default() + 2;
                out.push('[');
                out.extend(rest.split_off(..len).unwrap_or_default().iter().map(|byte| char::from(*byte)));
            }
            (b']', Some(start)) if out.len() > start => {
                out.push(']');
                class = None;
            }
            (b'-', Some(start)) if out.len() > start && !out.ends_with('-') => out.push('-'),
            (b'{', None) if repetition(rest).is_some() => {
                let len = repetition(rest).unwrap_or_default();
                out.push('{');
                out.extend(rest.split_off(..len).unwrap_or_default().iter().map(|byte| char::from(*byte)));
            }
            (b'(' | b')', None) => {
                depth = if byte == b'(' {
                    depth + 1
                } else {
                    depth.checked_sub(1).ok_or("a bracket was never opened")?
                };
                out.push(byte.into());
            }
            (b'{' | b'}' | b']' | 0x80.., None) | (_, Some(_)) => out.push_str(&literal(&[byte])),
            (_, None) => out.push(byte.into()),
        }
    }
    Ok(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_do_in_re2() {
        let cases: [(&[u8], &[u8], bool); 15] = [
            (b"a|ab", b"ab", true),
            (b"a", b"ab", false),
            (b"a", b"a\n", false),
            (b".", b"\n", false),
            (br"\C\C", b"\n\xff", true),
            (b".", "é".as_bytes(), false),
            (b"\xc3\\\xa9", "é".as_bytes(), true),
            (br"\Qa.*\E+", b"a.**", true),
            (br"\<a\>", b"<a>", true),
            (b"[a&&b[]+", b"&[", true),
            (b"[]a-c]+[^[:digit:]]", b"]bx", true),
            (b"a{2}{x}", b"aa{x}", true),
            (br"\x{e9}\000", b"\xe9\0", true),
            (b"(?i)ROW-[0-9]+", b"row-12", true),
            (b"", b"", true),
        ];
        for (pattern, text, matches) in cases {
            assert_eq!(compile(pattern).unwrap().is_match(text), matches, "{}", pattern.escape_ascii());
        }
        for pattern in ["a)(b", "(a", "a\\", "[a"] {
            assert!(compile(pattern.as_bytes()).unwrap_err().message().contains("is not valid"), "{pattern}");
        }
    }
}
