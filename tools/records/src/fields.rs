//! Splits one record into its fields.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, Deserializer};
use serde_json::value::RawValue;

use crate::quotes::{Field, first_field, needs_quotes, unquote};
use crate::reader::UNCLOSED;
use crate::{Delimited, Error, Result, formula};

/// Offsets into `Fields::bytes`.
#[derive(Clone, Copy)]
struct Place {
    name: usize,
    value: usize,
    end: usize,
    literal: bool,
}

/// Reused from record to record, so that splitting allocates nothing.
#[derive(Default)]
pub struct Fields {
    bytes: Vec<u8>,
    places: Vec<Place>,
}

#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Members<F>(F);

impl<'a, F: FnMut(&str, &'a str)> de::Visitor<'a> for Members<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: de::MapAccess<'a>>(mut self, mut map: M) -> std::result::Result<(), M::Error> {
        while let Some((Text(name), value)) = map.next_entry::<_, &RawValue>()? {
            self.0(&name, value.get());
        }
        Ok(())
    }
}

/// Visits an object's members in their order, without parsing the values.
pub fn members<'a>(json: &'a str, each: impl FnMut(&str, &'a str)) -> serde_json::Result<()> {
    let mut parser = serde_json::Deserializer::from_str(json);
    parser.deserialize_map(Members(each))?;
    parser.end()
}

impl Fields {
    /// Bounds the memory for one record's fields.
    pub const MOST: usize = 1 << 20;

    #[inline]
    pub fn len(&self) -> usize {
        self.places.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// Empty for a field of a delimited record.
    #[inline]
    pub fn name(&self, at: usize) -> &[u8] {
        &self.bytes[self.places[at].name..self.places[at].value]
    }

    #[inline]
    pub fn value(&self, at: usize) -> &[u8] {
        &self.bytes[self.places[at].value..self.places[at].end]
    }

    /// Whether it is JSON other than a string. A null is empty.
    #[inline]
    pub fn is_literal(&self, at: usize) -> bool {
        self.places[at].literal
    }

    /// The field of this name, or else of this name in another letter case.
    pub fn find(&self, name: &str) -> Option<usize> {
        let all = || 0..self.len();
        let folded = || all().find(|&at| self.name(at).eq_ignore_ascii_case(name.as_bytes()));
        all().find(|&at| self.name(at) == name.as_bytes()).or_else(folded)
    }

    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.places.clear();
    }

    #[inline]
    pub fn push(&mut self, name: &str, value: &[u8], literal: bool) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(name.as_bytes());
        self.bytes.extend_from_slice(value);
        self.places.push(Place { name: start, value: start + name.len(), end: self.bytes.len(), literal });
    }

    pub fn push_json(&mut self, name: &str, json: &str) {
        match json.starts_with('"').then(|| serde_json::from_str(json)) {
            Some(Ok(Text(text))) => self.push(name, text.as_bytes(), false),
            _ => self.push(name, if json == "null" { b"" } else { json.as_bytes() }, true),
        }
    }

    #[inline]
    pub fn check_count(&self) -> Result<()> {
        if self.len() > Fields::MOST {
            return Err(Error::Fields(format!("the record has over {} fields", Fields::MOST)));
        }
        Ok(())
    }

    pub fn split_json(&mut self, record: &[u8]) -> Result<()> {
        self.clear();
        let refuse = |why: String| Error::Fields(format!("the line is not one JSON object: {why}"));
        let json = str::from_utf8(record).map_err(|error| refuse(error.to_string()))?;
        members(json, |name, value| self.push_json(name, value))
            .map_err(|error| refuse(error.to_string().replace(" line 1", "")))?;
        self.check_count()
    }

    /// `width` is the header's, if there is one. Empty fields past it are dropped, and others are an error.
    pub fn split_delimited(&mut self, record: &[u8], how: Delimited, width: Option<usize>) -> Result<()> {
        self.clear();
        let mut rest = Some(record);
        while let Some(mut text) = rest
            && self.len() <= Fields::MOST
        {
            if how.padded {
                text = &text[text.iter().take_while(|&&byte| byte == b' ').count()..];
            }
            let (start, (field, length)) = (self.bytes.len(), first_field(text, how.by, how.quoting));
            match field {
                Field::Quoted(inside) if !how.sparing || needs_quotes(inside) => {
                    unquote(inside, &mut self.bytes)
                }
                Field::Unclosed => return Err(Error::Fields(UNCLOSED.into())),
                _ => self.bytes.extend_from_slice(&text[..length]),
            }
            let value = start + usize::from(formula::has_apostrophe(&self.bytes[start..]));
            self.places.push(Place { name: value, value, end: self.bytes.len(), literal: false });
            rest = text.get(length + 1..);
        }
        if let Some(width) = width
            && self.len() > width
        {
            if let Some(last) = (width..self.len()).rfind(|&at| !self.value(at).trim_ascii().is_empty()) {
                return Err(Error::Fields(format!(
                    "the row has {} fields and the header has {width}",
                    last + 1
                )));
            }
            self.places.truncate(width);
        }
        self.check_count()
    }
}
