//! Splits one record into its fields, in any of the formats that patterns read.

use std::ops::Deref;

use anyhow::Result;
use cairn_records::{Fields, members};
use regex::bytes::CaptureLocations;

use super::bad;
use super::shape::{Kind, Layout, Slot};

/// Bounds the depth to which the XML parser recurses.
const MAX_XML_TAGS: usize = 2000;

/// Has the fields of the last record that it split.
#[derive(Default)]
pub struct Splitter {
    fields: Fields,
    /// The record's own fields. Those after them were taken from inside nested objects.
    own: usize,
    groups: Option<CaptureLocations>,
}

impl Deref for Splitter {
    type Target = Fields;

    fn deref(&self) -> &Fields {
        &self.fields
    }
}

impl Splitter {
    pub fn len(&self) -> usize {
        self.own
    }

    /// The place of a column among the fields, if this record has it.
    #[inline]
    pub fn position(&self, slot: &Slot) -> Option<usize> {
        match slot {
            Slot::At(at) => Some(*at).filter(|&at| at < self.own),
            Slot::Named(name) => self.find(name),
            Slot::Record | Slot::File => None,
        }
    }

    pub fn split(&mut self, record: &[u8], layout: &Layout) -> Result<()> {
        self.fields.clear();
        let shape = &layout.shape;
        match shape.kind {
            Kind::Lines => {
                let words = record.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
                for word in words.take(Fields::MOST + 1) {
                    self.fields.push("", word, false);
                }
            }
            Kind::Delimited { .. } => {
                let width = shape.header.as_ref().map(|_| shape.width);
                self.fields.split_delimited(record, layout.delimited, width).map_err(bad)?;
            }
            Kind::Regex => self.parse_groups(record, layout)?,
            Kind::Xml => self.parse_xml(str::from_utf8(record).map_err(bad)?)?,
            Kind::Json => self.fields.split_json(record).map_err(bad)?,
        }
        self.fields.check_count().map_err(bad)?;
        self.own = self.fields.len();
        if shape.kind == Kind::Json {
            self.add_nested(layout);
        }
        Ok(())
    }

    fn parse_groups(&mut self, record: &[u8], layout: &Layout) -> Result<()> {
        let Some(regex) = &layout.regex else { return Ok(()) };
        let mut groups = self.groups.take().unwrap_or_else(|| regex.capture_locations());
        let matched = regex.captures_read(&mut groups, record).is_some();
        for group in 1..groups.len() {
            let found = if matched { groups.get(group) } else { None };
            self.fields.push("", found.map_or(b"", |(start, end)| &record[start..end]), false);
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
            self.fields.push(attribute.name(), attribute.value().as_bytes(), false);
        }
        for child in element.children().filter(|child| child.is_element()) {
            let text: String =
                child.descendants().filter(|node| node.is_text()).filter_map(|node| node.text()).collect();
            self.fields.push(child.tag_name().name(), text.as_bytes(), false);
        }
        if self.fields.is_empty() {
            return Err(bad("the element has no attributes or children; XML needs one record on each line"));
        }
        if let Some(text) = element.text().filter(|text| !text.trim().is_empty()) {
            self.fields.push(element.tag_name().name(), text.as_bytes(), false);
        }
        Ok(())
    }

    /// Adds the columns that are named by a path, such as `user.id`.
    fn add_nested(&mut self, layout: &Layout) {
        for slot in &layout.slots {
            let Slot::Named(path) = slot else { continue };
            let Some((first, steps)) = path.split_once('.') else { continue };
            if self.find(path).is_some() {
                continue;
            }
            let Some(outer) = self.find(first).filter(|&at| self.is_literal(at)) else { continue };
            let outer = String::from_utf8_lossy(self.value(outer)).into_owned();
            let inner = steps.split('.').try_fold(&*outer, |json, step| {
                let mut found = None;
                members(json, |name, value| found = found.or((name == step).then_some(value))).ok().and(found)
            });
            if let Some(inner) = inner {
                self.fields.push_json(path, inner);
            }
        }
    }
}
