//! Writes records as CSV, TSV, JSON Lines or XML attributes.

use serde::{Deserialize, Serialize};

use crate::formula::needs_apostrophe;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Style {
    Delimited(u8),
    Json,
    Xml,
}

fn put_json_string(out: &mut Vec<u8>, text: &[u8]) {
    serde_json::to_writer(out, &String::from_utf8_lossy(text)).expect("writing to memory cannot fail");
}

fn put_delimited(out: &mut Vec<u8>, by: u8, value: &[u8]) {
    // In TSV a quote is text, unless it begins the field.
    let special = |&byte: &u8| byte == by || byte == b'\n' || byte == b'\r' || (byte == b'"' && by != b'\t');
    let quoted = value.iter().any(special) || value.trim_ascii_start().starts_with(b"\"");
    if quoted {
        out.push(b'"');
    }
    if needs_apostrophe(value) {
        out.push(b'\'');
    }
    if !quoted {
        return out.extend_from_slice(value);
    }
    for &byte in value {
        out.extend(std::iter::repeat_n(byte, if byte == b'"' { 2 } else { 1 }));
    }
    out.push(b'"');
}

impl Style {
    pub const TSV: Style = Style::Delimited(b'\t');

    /// Appends a separator and one field. A run of these is a fragment, which can be joined to others. A `literal` value
    /// is JSON other than a string, and an empty one is null.
    pub fn put(self, out: &mut Vec<u8>, name: &[u8], value: &[u8], literal: bool) {
        match self {
            Style::Delimited(by) => {
                out.push(by);
                put_delimited(out, by, value);
            }
            Style::Json => {
                out.push(b',');
                put_json_string(out, name);
                out.push(b':');
                match (literal, value) {
                    (true, b"") => out.extend_from_slice(b"null"),
                    (true, _) => out.extend_from_slice(value),
                    (false, _) => put_json_string(out, value),
                }
            }
            Style::Xml => {
                out.push(b' ');
                out.extend_from_slice(Style::xml_name(&String::from_utf8_lossy(name)).as_bytes());
                out.extend_from_slice(b"=\"");
                for c in String::from_utf8_lossy(value).chars() {
                    match c {
                        '&' | '<' | '>' | '"' | '\t' | '\n' | '\r' => {
                            out.extend(format!("&#{};", u32::from(c)).bytes())
                        }
                        // XML has no way to write these.
                        '\0'..' ' | '\u{fffe}' | '\u{ffff}' => out.extend("\u{fffd}".bytes()),
                        _ => out.extend(c.encode_utf8(&mut [0; 4]).bytes()),
                    }
                }
                out.push(b'"');
            }
        }
    }

    /// Spells a character that a name cannot hold as `_x0020_`, as SQL/XML does, so that names stay distinct.
    pub fn xml_name(name: &str) -> String {
        let mut spelled = String::new();
        for c in name.chars() {
            let inner = !spelled.is_empty() && (c.is_ascii_digit() || c == '-' || c == '.');
            if c == '_'
                || inner
                || c.is_ascii_alphabetic()
                || (c >= 'À' && c.is_alphabetic() && !c.is_numeric())
            {
                spelled.push(c);
            } else {
                spelled += &format!("_x{:04X}_", u32::from(c));
            }
        }
        if spelled.is_empty() { "_".into() } else { spelled }
    }

    /// Makes one record, without a line ending, of the fragment that was put after the first `from` bytes.
    pub fn close(self, out: &mut Vec<u8>, from: usize) {
        if out.len() > from {
            out.remove(from);
        }
        match self {
            Style::Json => {
                out.insert(from, b'{');
                out.push(b'}');
            }
            // An empty line would be skipped when it is read.
            Style::Delimited(b',' | b';') if out.len() == from => out.extend_from_slice(b"\"\""),
            _ => {}
        }
    }
}
