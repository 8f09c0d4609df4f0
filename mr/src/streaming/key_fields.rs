//! The `-k2,2nr` options of KeyFieldBasedPartitioner and KeyFieldBasedComparator.

use anyhow::{Context, Result, bail};

use super::separator::find;
use crate::shuffle::key;

/// A field and a character in it, counted from 1. As an end, character 0 is the field's last.
type Position = (usize, usize);

struct Range {
    first: Position,
    last: Option<Position>,
    flags: String,
}

pub struct KeyFields<'a> {
    ranges: Vec<Range>,
    separator: &'a [u8],
}

fn position(text: &str, flags: &mut String) -> Option<Position> {
    let digits = text.trim_end_matches(['n', 'r']);
    *flags += &text[digits.len()..];
    let (field, character) = digits.split_once('.').unwrap_or((digits, "0"));
    Some((field.parse().ok().filter(|&field| field > 0)?, character.parse().ok()?))
}

/// Appends bytes that sort as the decimal number at the start of `text` does, however long it is. No number is 0.
fn put_decimal(text: &[u8], out: &mut Vec<u8>) {
    let digits = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let text = text.trim_ascii_start();
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let (whole, rest) = unsigned.split_at(digits(unsigned));
    let whole = &whole[whole.iter().take_while(|&&byte| byte == b'0').count()..];
    let fraction = rest.strip_prefix(b".").map_or(&[][..], |rest| &rest[..digits(rest)]);
    let fraction = &fraction[..fraction.iter().rposition(|&byte| byte != b'0').map_or(0, |at| at + 1)];
    let negative = unsigned.len() < text.len() && whole.len() + fraction.len() > 0;
    out.push(u8::from(!negative));
    let from = out.len();
    out.extend((whole.len() as u32).to_be_bytes().iter().chain(whole).chain(fraction).chain(&[0]));
    if negative {
        key::reverse(out, from);
    }
}

impl<'a> KeyFields<'a> {
    pub fn parse(options: &str, separator: &'a [u8]) -> Result<KeyFields<'a>> {
        let (mut ranges, mut common) = (Vec::new(), String::new());
        let mut words = options.trim_matches(['"', '\'']).split_whitespace();
        while let Some(word) = words.next() {
            if let Some(text) = word.strip_prefix("-k") {
                let text = if text.is_empty() { words.next().unwrap_or("") } else { text };
                let mut flags = String::new();
                let mut read = |text| {
                    position(text, &mut flags).with_context(|| format!("`{options}` is not like -k2,2nr"))
                };
                let (first, last) =
                    text.split_once(',').map_or((text, None), |(first, last)| (first, Some(last)));
                let (first, last) = (read(first)?, last.map(read).transpose()?);
                ranges.push(Range { first, last, flags });
            } else if matches!(word, "-n" | "-r" | "-nr" | "-rn") {
                common += word;
            } else if word.starts_with('-') {
                bail!("`{word}` in `{options}` is not -k, -n or -r");
            }
        }
        if ranges.is_empty() {
            ranges.push(Range { first: (1, 1), last: None, flags: String::new() });
        }
        ranges
            .iter_mut()
            .filter(|range| range.flags.is_empty())
            .for_each(|range| range.flags.clone_from(&common));
        Ok(KeyFields { ranges, separator })
    }

    /// Where a field starts and ends.
    fn field(&self, key: &[u8], number: usize) -> Option<(usize, usize)> {
        let mut start = 0;
        for _ in 1..number {
            start += find(&key[start..], self.separator)? + self.separator.len();
        }
        Some((start, find(&key[start..], self.separator).map_or(key.len(), |at| start + at)))
    }

    /// The part of the key for each range, or `None` if the key ends before it.
    pub fn select(&self, key: &'a [u8]) -> impl Iterator<Item = Option<&'a [u8]>> {
        self.ranges.iter().map(move |range| {
            let start = self.field(key, range.first.0)?.0.saturating_add(range.first.1.max(1) - 1);
            let last = range.last.and_then(|(field, character)| Some((self.field(key, field)?, character)));
            let end = last
                .map_or(key.len(), |((start, end), at)| if at == 0 { end } else { start.saturating_add(at) });
            key.get(start..end.min(key.len()))
        })
    }

    pub fn put_order(&self, key: &'a [u8], out: &mut Vec<u8>) {
        for (range, text) in self.ranges.iter().zip(self.select(key)) {
            let from = out.len();
            out.push(u8::from(text.is_some()));
            match text {
                Some(text) if range.flags.contains('n') => put_decimal(text, out),
                Some(text) => key::put_text(out, text),
                None => {}
            }
            if range.flags.contains('r') {
                key::reverse(out, from);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_ascending(options: &str, keys: &[&str]) -> bool {
        let fields = KeyFields::parse(options, b":").unwrap();
        let order = |key: &&str| {
            let mut out = Vec::new();
            fields.put_order(key.as_bytes(), &mut out);
            out
        };
        keys.iter().map(order).is_sorted_by(|a, b| a < b)
    }

    #[test]
    fn orders_as_the_options_say() {
        let numbers = [
            "-10",
            "-9.5",
            "-9",
            "x",
            "0.05",
            ".5",
            "2",
            "010",
            "99999999999999999998",
            "99999999999999999999",
        ];
        assert!(is_ascending("-n", &numbers));
        assert!(is_ascending("-k2,2nr -k1,1", &["z:10", "a:9", "b:9", "a"]));
        assert!(is_ascending("-r -k 1.2,1.3", &["acc", "zba", "mab"]));
        assert!(is_ascending("-k2", &["z:a:a", "y:a:b", "x:b"]));
        assert!(KeyFields::parse("-k0", b":").is_err());
    }
}
