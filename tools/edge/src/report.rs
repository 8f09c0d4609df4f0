//! What commands print: text for people, or with `--json` one value a line.

use std::fmt::Display;
use std::io::{self, Write};

use serde_json::{Value, json};

/// Standard output, in the form that was asked for.
#[derive(Clone, Copy)]
pub struct Report {
    pub json: bool,
}

impl Report {
    pub fn line(self, text: impl Display, json: Value) -> io::Result<()> {
        if self.json { writeln!(io::stdout(), "{json}") } else { writeln!(io::stdout(), "{text}") }
    }

    /// The line that a server prints once it is ready.
    pub fn listening(self, url: &str) -> io::Result<()> {
        self.line(url, json!({ "url": url }))
    }
}

/// Bytes in JSON: a string if they are UTF-8, and an array of numbers if not.
pub fn json_bytes(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| bytes.into(), Value::from)
}

/// Any bytes as one line that a terminal will show and not obey.
pub fn printable(text: impl AsRef<[u8]>) -> String {
    let mut shown = String::new();
    for piece in text.as_ref().utf8_chunks() {
        for letter in piece.valid().chars() {
            if letter.is_control() {
                shown.extend(letter.escape_default());
            } else {
                shown.push(letter);
            }
        }
        shown.extend(piece.invalid().escape_ascii().map(char::from));
    }
    shown
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_characters_and_stray_bytes_are_spelled_out() {
        assert_eq!(super::printable(b"caf\xc3\xa9\n\x1b[2J\xff"), r"café\n\u{1b}[2J\xff");
    }
}
