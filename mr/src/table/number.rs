//! Numbers as people write them.

use std::fmt;

use super::Decimal;
use crate::shuffle::key;

/// A double, and what it lacks to be exact if the text was a 64-bit integer.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Number {
    pub value: f64,
    rest: i16,
}

/// The usual ways to write that there is no value.
pub fn is_missing(text: &[u8]) -> bool {
    let marks: [&[u8]; 8] = [b"", b"-", b"na", b"n/a", b"nan", b"null", b"none", b"\\n"];
    marks.iter().any(|mark| text.eq_ignore_ascii_case(mark))
}

/// For a message.
pub fn quoted(text: &[u8]) -> String {
    let more = if text.len() > 60 { "…" } else { "" };
    format!("\"{}{more}\"", String::from_utf8_lossy(&text[..text.len().min(60)]).escape_debug())
}

/// Drops the marks between thousands, if they stand where they should.
fn ungrouped(text: &str, group: char, point: char) -> Option<String> {
    let (whole, fraction) = text.split_once(point).map_or((text, None), |(whole, rest)| (whole, Some(rest)));
    let groups: Vec<&str> = whole.split([group, ' ', '\u{a0}', '\u{202f}', '\'']).collect();
    let lead = groups[0].trim_start_matches(['-', '+']);
    let regular =
        (1..=3).contains(&lead.len()) && lead != "0" && groups[1..].iter().all(|group| group.len() == 3);
    (groups.len() == 1 || regular)
        .then(|| groups.concat() + &fraction.map_or(String::new(), |it| format!(".{it}")))
}

impl Number {
    pub const KEY_BYTES: usize = 10;

    fn plain(text: &str) -> Option<Number> {
        let value = text.parse::<f64>().ok().filter(|value| value.is_finite())?;
        let exact = if value.abs() < 9e15 { None } else { text.parse::<i128>().ok() };
        Some(Number {
            value,
            rest: exact.and_then(|exact| (exact - value as i128).try_into().ok()).unwrap_or(0),
        })
    }

    /// `None` for a missing value.
    pub fn parse(bytes: &[u8], decimal: Option<Decimal>) -> Result<Option<Number>, String> {
        let bytes = bytes.trim_ascii();
        let text = str::from_utf8(bytes).unwrap_or("?");
        if decimal != Some(Decimal::Comma)
            && let Some(number) = Number::plain(text)
        {
            return Ok(Some(number));
        }
        if is_missing(bytes) {
            return Ok(None);
        }
        let read = |group, point| Number::plain(&ungrouped(&text.replace('−', "-"), group, point)?);
        let (with_point, with_comma) = (read(',', '.'), read('.', ','));
        // Without the option, a comma is never taken as the decimal mark: "1.234" elsewhere would be misread.
        match (decimal, with_point, with_comma) {
            (Some(Decimal::Point), Some(number), _) | (Some(Decimal::Comma), _, Some(number)) => {
                Ok(Some(number))
            }
            (None, Some(number), other) if other.is_none_or(|other| other == number) => Ok(Some(number)),
            (None, _, Some(_)) => Err(format!(
                "{} may have a decimal comma; say --decimal comma or --decimal point",
                quoted(bytes)
            )),
            _ => Err(format!("{} is not a number", quoted(bytes))),
        }
    }

    /// Appends bytes that sort as the number does.
    pub fn put(self, key: &mut Vec<u8>) {
        key::put_float(key, self.value);
        key.extend((self.rest ^ i16::MIN).to_be_bytes());
    }

    /// Reads what `put` wrote.
    pub fn from_key(bytes: &[u8]) -> Number {
        let rest = i16::from_be_bytes(bytes.last_chunk().copied().unwrap_or_default()) ^ i16::MIN;
        Number { value: key::float(bytes.first_chunk().copied().unwrap_or_default()), rest }
    }

    pub fn as_integer(self) -> Option<i64> {
        (self.value.fract() == 0.0)
            .then(|| (self.value as i128).saturating_add(self.rest.into()).try_into().ok())?
    }
}

impl From<f64> for Number {
    fn from(value: f64) -> Number {
        Number { value, rest: 0 }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.value.abs() {
            // Numbers that differ must be spelled differently, since rows are grouped and joined by the spelling.
            size if !(1e-7..1e21).contains(&size) && size != 0.0 && self.rest == 0 => {
                write!(f, "{:e}", self.value)
            }
            size if size >= 9e15 => write!(f, "{}", self.value as i128 + i128::from(self.rest)),
            _ => write!(f, "{}", self.value + 0.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, decimal: Option<Decimal>) -> String {
        Number::parse(text.as_bytes(), decimal)
            .map_or_else(|why| why, |it| it.map_or("none".into(), |it| it.to_string()))
    }

    #[test]
    fn reads_what_is_unambiguous_and_asks_about_the_rest() {
        for (text, expected) in [
            (" +1.50 ", "1.5"),
            ("-0", "0"),
            ("1e3", "1000"),
            ("1,234.5", "1234.5"),
            ("1,234,567", "1234567"),
            ("1 234", "1234"),
            ("18446744073709551615", "18446744073709551615"),
            ("N/A", "none"),
            ("inf", "\"inf\" is not a number"),
        ] {
            assert_eq!(read(text, None), expected);
        }
        assert!(read("1,234", None).contains("--decimal") && read("1,5", None).contains("--decimal"));
        assert_eq!(read("1,234", Some(Decimal::Point)), "1234");
        assert_eq!(read("1.234,5", Some(Decimal::Comma)), "1234.5");
        assert_eq!(read("1.5", Some(Decimal::Comma)), "\"1.5\" is not a number");
    }
}
