//! Gets the title, text and links out of what was fetched.

pub mod apart;
mod document;
mod docx;
mod format;
mod html;
mod menus;
mod pdf;

use std::borrow::Cow;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::Encoding;
use regex::bytes::Regex;
use url::Url;

use crate::text::{Prominence, Text};
pub use document::{AGENT, Document};
pub use format::Format;

/// Raise it when more is got from the same bytes, and the next crawl reads every page again.
pub const READING: u32 = 1;
/// Where an HTML page may declare its charset.
const HEAD_BYTES: usize = 4096;

static CHARSET: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i-u)(?:^|<meta\s)[^<>]*?charset\s*=\s*["']?([\w:.-]+)"#).expect("the pattern is valid")
});

fn declared(text: &[u8]) -> Option<&'static Encoding> {
    Encoding::for_label(&CHARSET.captures(text)?[1])
}

/// The text of an HTML or plain file. A byte order mark comes first, then what is declared, and then a guess.
pub fn decode<'a>(format: Format, content_type: &str, bytes: &'a [u8]) -> Cow<'a, str> {
    let in_page = || match format {
        Format::Html => declared(&bytes[..bytes.len().min(HEAD_BYTES)]).map(Encoding::output_encoding),
        _ => None,
    };
    let guess = || {
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        detector.feed(bytes, true);
        detector.guess(None, Utf8Detection::Allow)
    };
    declared(content_type.as_bytes()).or_else(in_page).unwrap_or_else(guess).decode(bytes).0
}

/// Blocks.
pub fn read(format: Format, content_type: &str, url: &Url, bytes: &[u8]) -> Result<Document> {
    let (title, marked) = match format {
        Format::Html => return Ok(html::read(url, &decode(format, content_type, bytes))),
        Format::Plain => {
            let (mut text, decoded) = (Text::default(), decode(format, content_type, bytes));
            ensure!(!decoded.contains('\0'), "it is not text");
            text.push(&decoded, Prominence::Body);
            (String::new(), text.marked)
        }
        Format::Pdf | Format::Docx => apart::read(format, bytes)?,
    };
    let mut document = Document::default();
    document.set_text(&title, url, &marked);
    Ok(document)
}
