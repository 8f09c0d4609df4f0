//! Results as aligned columns, or as JSON.

use std::fmt::Write as _;
use std::io::{self, Write};

use serde_json::{Map, Value};
use unicode_width::UnicodeWidthStr;

use crate::binary::json_bytes;

/// Lines are aligned this many at a time, or this much of them, so that a long result needs little memory.
const PAGE: (usize, usize) = (1000, 4 << 20);
/// A longer field does not widen its column.
const WIDEST: usize = 60;

/// Bytes as part of one line, spelled as a quoted text of HQL would have them, so that they can be typed back.
pub fn escaped(bytes: &[u8]) -> String {
    let mut out = String::new();
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c.is_control() || c == '\\' {
                true => _ = write!(out, "{}", c.encode_utf8(&mut [0; 4]).as_bytes().escape_ascii()),
                false => out.push(c),
            }
        }
        _ = write!(out, "{}", chunk.invalid().escape_ascii());
    }
    out
}

pub enum Field<'a> {
    Bytes(&'a [u8]),
    Number(i64),
    /// What comes before it in a line of text, and the time.
    Time(&'static str, Option<i64>),
}

pub struct Sheet<'a> {
    out: &'a mut (dyn Write + Send),
    json: bool,
    names: &'a [&'a str],
    lines: Vec<Vec<String>>,
    bytes: usize,
    widths: Vec<usize>,
}

impl<'a> Sheet<'a> {
    pub fn new(out: &'a mut (dyn Write + Send), json: bool, names: &'a [&'a str]) -> Sheet<'a> {
        Sheet { out, json, names, lines: Vec::new(), bytes: 0, widths: Vec::new() }
    }

    pub fn add(&mut self, fields: &[Field]) -> io::Result<()> {
        if self.json {
            let value = |field: &Field| match field {
                Field::Bytes(bytes) => json_bytes(bytes),
                Field::Number(number) => Value::from(*number),
                Field::Time(_, time) => Value::from(*time),
            };
            let object: Map<_, _> =
                self.names.iter().map(|name| (*name).to_owned()).zip(fields.iter().map(value)).collect();
            return writeln!(self.out, "{}", Value::Object(object));
        }
        if self.widths.is_empty() {
            self.widths = vec![0; self.names.len()];
            let heading = |(name, field): (&&str, &Field)| {
                if matches!(field, Field::Time("deleted ", _)) { String::new() } else { name.to_uppercase() }
            };
            self.lines.push(self.names.iter().zip(fields).map(heading).collect());
        }
        let text = |field: &Field| match *field {
            Field::Bytes(bytes) => escaped(bytes),
            Field::Number(number) => number.to_string(),
            Field::Time(_, None) => String::new(),
            Field::Time(before, Some(time)) => match jiff::Timestamp::from_microsecond(time) {
                Ok(time) => format!(
                    "{before}{}",
                    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T%.6f")
                ),
                Err(_) => format!("{before}{time}"),
            },
        };
        let line: Vec<String> = fields.iter().map(text).collect();
        self.bytes += line.iter().map(String::len).sum::<usize>();
        self.lines.push(line);
        if self.lines.len() < PAGE.0 && self.bytes < PAGE.1 { Ok(()) } else { self.flush() }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        for line in &self.lines {
            for (width, field) in
                self.widths.iter_mut().zip(line).filter(|(_, field)| field.width() <= WIDEST)
            {
                *width = field.width().max(*width);
            }
        }
        for line in self.lines.drain(..) {
            let last = line.iter().rposition(|field| !field.is_empty()).unwrap_or(0);
            for (field, width) in line[..last].iter().zip(&self.widths) {
                write!(self.out, "{field}{:1$}  ", "", width.saturating_sub(field.width()))?;
            }
            writeln!(self.out, "{}", line[last])?;
        }
        self.bytes = 0;
        self.out.flush()
    }
}
