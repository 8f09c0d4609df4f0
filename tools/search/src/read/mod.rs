//! Gets the title, text and links out of what was fetched.

pub mod apart;
mod docx;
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

use crate::address::decoded;
use crate::crawl::AGENT;
use crate::text::{Prominence, Text};

/// Raise it when more is got from the same bytes, and the next crawl reads every page again.
pub const READING: u32 = 1;
const TITLE_CHARS: usize = 200;
/// Where an HTML page may declare its charset.
const HEAD_BYTES: usize = 4096;

static CHARSET: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i-u)(?:^|<meta\s)[^<>]*?charset\s*=\s*["']?([\w:.-]+)"#).expect("the pattern is valid")
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Html,
    Plain,
    Pdf,
    Docx,
}

impl Format {
    /// By the media type, or if that says nothing, by the name.
    pub fn of(content_type: &str, url: &Url) -> Option<Format> {
        let name = url.path().rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
        match (
            content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase().as_str(),
            name.rsplit_once('.'),
        ) {
            ("text/html" | "application/xhtml+xml", _) => Some(Format::Html),
            ("text/plain" | "text/markdown" | "text/x-rst" | "text/prs.fallenstein.rst", _) => {
                Some(Format::Plain)
            }
            ("application/pdf", _) => Some(Format::Pdf),
            ("application/vnd.openxmlformats-officedocument.wordprocessingml.document", _) => {
                Some(Format::Docx)
            }
            ("" | "application/octet-stream", Some((_, extension))) => match extension {
                "html" | "htm" | "xhtml" => Some(Format::Html),
                "txt" | "text" | "md" | "rst" => Some(Format::Plain),
                "pdf" => Some(Format::Pdf),
                "docx" => Some(Format::Docx),
                _ => None,
            },
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct Document {
    pub title: String,
    /// With its marks of prominence, and the title first.
    pub text: String,
    /// The byte of the text at which the menus begin. They go last.
    pub menu_at: Option<usize>,
    /// Each with its text. One with none is followed, and is no part of the graph.
    pub links: Vec<(Url, Option<String>)>,
    pub canonical: Option<Url>,
    /// Where the page sends its reader at once.
    pub refresh: Option<Url>,
    pub noindex: bool,
    pub nofollow: bool,
}

impl Document {
    /// Takes the value of a robots header or meta element. What follows a crawler's name and a colon is for that one alone.
    pub fn obey(&mut self, directives: &str) {
        let mut is_for_us = true;
        for mut directive in directives.to_ascii_lowercase().split([',', ';']).map(str::trim) {
            if let Some((name, rest)) = directive.split_once(':')
                && is_a_crawler(name.trim())
            {
                (is_for_us, directive) = ([AGENT, "*", "robots"].contains(&name.trim()), rest);
            }
            for word in directive.split_whitespace().take_while(|word| is_for_us && !word.contains(':')) {
                self.noindex |= matches!(word, "noindex" | "none");
                self.nofollow |= matches!(word, "nofollow" | "none");
            }
        }
    }

    fn set_text(&mut self, title: &str, url: &Url, body: &str) {
        let name =
            url.path().rsplit('/').find(|part| !part.is_empty()).or(url.host_str()).unwrap_or_default();
        let name = decoded(name);
        let mut text = Text::default();
        text.push(
            &Some(title.trim())
                .filter(|title| !title.is_empty())
                .unwrap_or(&name)
                .chars()
                .take(TITLE_CHARS)
                .collect::<String>(),
            Prominence::Title,
        );
        self.title = crate::text::plain(&text.marked);
        self.text = format!("{} {body}", text.marked);
    }
}

fn declared(text: &[u8]) -> Option<&'static Encoding> {
    Encoding::for_label(&CHARSET.captures(text)?[1])
}

/// Not the name of a directive that has a value, nor a piece of such a value.
fn is_a_crawler(name: &str) -> bool {
    !name.starts_with("max-") && name != "unavailable_after" && !name.contains(' ')
}

/// The text of an HTML or plain file. A byte order mark comes first, then what is declared, and then a guess.
pub fn decode<'a>(format: Format, content_type: &str, bytes: &'a [u8]) -> Cow<'a, str> {
    let in_page = || {
        declared(&bytes[..bytes.len().min(HEAD_BYTES)])
            .filter(|_| format == Format::Html)
            .map(Encoding::output_encoding)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_directives_for_this_crawler_bind_it() {
        let forbids = |directives| {
            let mut document = Document::default();
            document.obey(directives);
            document.noindex
        };
        for ours in [
            "NOINDEX",
            "nofollow noindex",
            "Cairn-Search: none",
            "slurp: nofollow, cairn-search: noindex",
            "max-snippet: 20, noindex",
            "unavailable_after: Sunday, 01-Sep-24 01:00:00 PDT, noindex",
        ] {
            assert!(forbids(ours), "{ours}");
        }
        for others in ["slurp: noindex", "baiduspider: nofollow, noindex", "max-image-preview: none", "all"] {
            assert!(!forbids(others), "{others}");
        }
    }
}
