//! Word files.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result};

use crate::text::{Prominence, Text};

const BODY: &str = "word/document.xml";
const PROPERTIES: &str = "docProps/core.xml";
/// How the names of the other parts that have text begin.
const MARGINS: [&str; 4] = ["word/header", "word/footer", "word/footnotes", "word/endnotes"];

/// Gives the title.
pub fn read(bytes: &[u8], text: &mut Text) -> Result<String> {
    let mut parts = unpack(bytes)?;
    add_paragraphs(&parts.remove(BODY).context("it has no body")?, text)?;
    let title = parts.remove(PROPERTIES).and_then(|xml| title_in(&xml));
    for xml in parts.values() {
        add_paragraphs(xml, text)?;
    }
    Ok(title.unwrap_or_default())
}

/// Dublin Core's, as Word and PDF both keep it. Of several languages, the first.
pub fn title_in(xml: &str) -> Option<String> {
    let tree = roxmltree::Document::parse(xml).ok()?;
    let title =
        tree.descendants().find(|node| node.has_tag_name(("http://purl.org/dc/elements/1.1/", "title")))?;
    title.descendants().filter_map(|node| node.text()).find(|text| !text.trim().is_empty()).map(str::to_owned)
}

fn unpack(bytes: &[u8]) -> Result<BTreeMap<String, String>> {
    let (archive, mut parts) = (rawzip::ZipArchive::from_slice(bytes)?, BTreeMap::new());
    let mut entries = archive.entries();
    while let Some(entry) = entries.next_entry()? {
        let name = String::from_utf8_lossy(entry.file_path().as_ref()).into_owned();
        let is_margin = MARGINS.iter().any(|start| name.starts_with(start)) && name.ends_with(".xml");
        if name == BODY || name == PROPERTIES || is_margin {
            let (stored, mut xml) = (archive.get_entry(entry.wayfinder())?, String::new());
            match entry.compression_method() {
                rawzip::CompressionMethod::STORE => stored.data().read_to_string(&mut xml)?,
                _ => flate2::bufread::DeflateDecoder::new(stored.data()).read_to_string(&mut xml)?,
            };
            parts.insert(name, xml);
        }
    }
    Ok(parts)
}

fn add_paragraphs(xml: &str, text: &mut Text) -> Result<()> {
    let (mut in_heading, mut is_bold) = (false, false);
    for node in roxmltree::Document::parse(xml)?.descendants() {
        let value = || {
            node.attributes()
                .find(|attribute| attribute.name() == "val")
                .map_or("", |attribute| attribute.value())
        };
        match node.tag_name().name() {
            "p" => {
                in_heading = false;
                text.space();
            }
            "tab" | "br" | "cr" => text.space(),
            "pStyle" => in_heading = value().starts_with("Heading") || value() == "Title",
            "r" => is_bold = false,
            "b" => is_bold = !matches!(value(), "0" | "false"),
            "t" if in_heading => text.push(node.text().unwrap_or_default(), Prominence::Heading),
            "t" => text.push(
                node.text().unwrap_or_default(),
                if is_bold { Prominence::Bold } else { Prominence::Body },
            ),
            _ => {}
        }
    }
    Ok(())
}
