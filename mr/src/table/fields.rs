//! Splits one record into its fields.

use std::borrow::Cow;
use std::fmt;

use anyhow::Result;
use regex::bytes::CaptureLocations;
use serde::de::{self, Deserializer};
use serde_json::value::RawValue;

use super::bad;
use super::layout::{Kind, Layout, Slot};
use crate::input::quotes::take_field;

/// Bounds the memory for one record's fields.
const MAX_FIELDS: usize = 1 << 20;
/// Bounds the depth to which the XML parser recurses.
const MAX_XML_TAGS: usize = 2000;

/// Offsets into `Fields::bytes`.
#[derive(Clone, Copy)]
struct Field {
    name: usize,
    value: usize,
    end: usize,
    /// JSON other than a string. A null is empty.
    literal: bool,
}

/// Reused from record to record.
#[derive(Default)]
pub struct Fields {
    bytes: Vec<u8>,
    fields: Vec<Field>,
    /// The record's own fields. Those after them were taken from inside nested objects.
    own: usize,
    groups: Option<CaptureLocations>,
}

#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Visits an object's members in their order, without parsing the values.
struct Members<F>(F);

impl<'a, F: FnMut(&str, &'a RawValue)> de::Visitor<'a> for Members<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: de::MapAccess<'a>>(mut self, mut map: M) -> Result<(), M::Error> {
        while let Some((Text(name), value)) = map.next_entry()? {
            self.0(&name, value);
        }
        Ok(())
    }
}

fn members<'a>(json: &'a str, each: impl FnMut(&str, &'a RawValue)) -> serde_json::Result<()> {
    let mut parser = serde_json::Deserializer::from_str(json);
    parser.deserialize_map(Members(each))?;
    parser.end()
}

impl Fields {
    pub fn len(&self) -> usize {
        self.own
    }

    pub fn name(&self, at: usize) -> &[u8] {
        &self.bytes[self.fields[at].name..self.fields[at].value]
    }

    #[inline]
    pub fn value(&self, at: usize) -> &[u8] {
        &self.bytes[self.fields[at].value..self.fields[at].end]
    }

    pub fn is_literal(&self, at: usize) -> bool {
        self.fields[at].literal
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        let all = || 0..self.fields.len();
        let folded = || all().find(|&at| self.name(at).eq_ignore_ascii_case(name.as_bytes()));
        all().find(|&at| self.name(at) == name.as_bytes()).or_else(folded)
    }

    fn push(&mut self, name: &str, value: &[u8], literal: bool) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(name.as_bytes());
        self.bytes.extend_from_slice(value);
        self.fields.push(Field { name: start, value: start + name.len(), end: self.bytes.len(), literal });
    }

    fn push_json(&mut self, name: &str, json: &str) {
        match json.starts_with('"').then(|| serde_json::from_str(json)) {
            Some(Ok(Text(text))) => self.push(name, text.as_bytes(), false),
            _ => self.push(name, if json == "null" { b"" } else { json.as_bytes() }, true),
        }
    }

    pub fn parse(&mut self, record: &[u8], layout: &Layout) -> Result<()> {
        self.bytes.clear();
        self.fields.clear();
        match layout.shape.kind {
            Kind::Lines => {
                for word in
                    record.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).take(MAX_FIELDS + 1)
                {
                    self.push("", word, false);
                }
            }
            Kind::Delimited { by, quoting } => self.parse_delimited(record, by, quoting, layout)?,
            Kind::Regex => self.parse_groups(record, layout)?,
            Kind::Xml => self.parse_xml(&String::from_utf8_lossy(record))?,
            Kind::Json => {
                let json =
                    str::from_utf8(record).map_or_else(|_| String::from_utf8_lossy(record), Cow::Borrowed);
                let parsed = members(&json, |name, value| self.push_json(name, value.get()));
                parsed.map_err(|error| {
                    bad(format!(
                        "the line is not one JSON object: {}",
                        error.to_string().replace(" line 1", "")
                    ))
                })?;
            }
        }
        self.own = self.fields.len();
        if self.own > MAX_FIELDS {
            return Err(bad(format!("the record has over {MAX_FIELDS} fields")));
        }
        if layout.shape.kind == Kind::Json {
            self.add_nested(layout);
        }
        Ok(())
    }

    fn parse_delimited(&mut self, record: &[u8], by: u8, quoting: bool, layout: &Layout) -> Result<()> {
        let mut rest = Some(record);
        while let Some(text) = rest.filter(|_| self.fields.len() <= MAX_FIELDS) {
            let start = self.bytes.len();
            let spaces = text.iter().take_while(|&&byte| layout.padded && byte == b' ').count();
            rest = take_field(&text[spaces..], by, quoting, &mut self.bytes);
            self.fields.push(Field { name: start, value: start, end: self.bytes.len(), literal: false });
        }
        let (found, width) = (self.fields.len(), layout.shape.width);
        if layout.shape.header.is_some() && (width..found).any(|at| !self.value(at).trim_ascii().is_empty()) {
            return Err(bad(format!("the row has {found} fields and the header has {width}")));
        }
        Ok(())
    }

    fn parse_groups(&mut self, record: &[u8], layout: &Layout) -> Result<()> {
        let Some(regex) = &layout.regex else { return Ok(()) };
        let mut groups = self.groups.take().unwrap_or_else(|| regex.capture_locations());
        let matched = regex.captures_read(&mut groups, record).is_some();
        for group in 1..groups.len() {
            self.push(
                "",
                groups.get(group).filter(|_| matched).map_or(b"", |(start, end)| &record[start..end]),
                false,
            );
        }
        self.groups = Some(groups);
        if matched { Ok(()) } else { Err(bad("the line does not match the format's expression")) }
    }

    /// The fields are the element's attributes, then its children's text.
    fn parse_xml(&mut self, xml: &str) -> Result<()> {
        if memchr::memchr_iter(b'<', xml.as_bytes()).count() > MAX_XML_TAGS {
            return Err(bad(format!(
                "the line has over {MAX_XML_TAGS} tags; XML needs one record on each line"
            )));
        }
        let document = roxmltree::Document::parse(xml.trim());
        let document = document.map_err(|error| bad(format!("the line is not one XML element: {error}")))?;
        let element = document.root_element();
        for attribute in element.attributes() {
            self.push(attribute.name(), attribute.value().as_bytes(), false);
        }
        for child in element.children().filter(|child| child.is_element()) {
            let text: String =
                child.descendants().filter(|node| node.is_text()).filter_map(|node| node.text()).collect();
            self.push(child.tag_name().name(), text.as_bytes(), false);
        }
        if self.fields.is_empty() {
            return Err(bad("the element has no attributes or children; XML needs one record on each line"));
        }
        if let Some(text) = element.text().filter(|text| !text.trim().is_empty()) {
            self.push(element.tag_name().name(), text.as_bytes(), false);
        }
        Ok(())
    }

    /// Adds the columns that are named by a path, such as `user.id`.
    fn add_nested(&mut self, layout: &Layout) {
        for slot in &layout.slots {
            let Slot::Named(path) = slot else { continue };
            let Some((first, steps)) = path.split_once('.').filter(|_| self.find(path).is_none()) else {
                continue;
            };
            let Some(outer) = self.find(first).filter(|&at| self.is_literal(at)) else { continue };
            let outer = String::from_utf8_lossy(self.value(outer)).into_owned();
            let inner = steps.split('.').try_fold(&*outer, |json, step| {
                let mut found = None;
                members(json, |name, value| found = found.or((name == step).then(|| value.get())))
                    .ok()
                    .and(found)
            });
            if let Some(inner) = inner {
                self.push_json(path, inner);
            }
        }
    }
}
