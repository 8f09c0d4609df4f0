//! Gets the title, text and links out of what was fetched.

mod html;
pub mod office;

use std::sync::LazyLock;

use anyhow::{Result, ensure};
use encoding_rs::{Encoding, UTF_8};
use regex::bytes::Regex;
use url::Url;

use crate::text::{Prominence, Text};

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
    /// Each with its text. One with none is followed, and is no part of the graph.
    pub links: Vec<(Url, Option<String>)>,
    pub canonical: Option<Url>,
    /// Where the page sends its reader at once.
    pub refresh: Option<Url>,
    pub noindex: bool,
    pub nofollow: bool,
}

impl Document {
    /// Takes the value of a robots header or meta element.
    pub fn obey(&mut self, directives: &str) {
        for directive in directives.to_ascii_lowercase().split([',', ' ']) {
            self.noindex |= matches!(directive, "noindex" | "none");
            self.nofollow |= matches!(directive, "nofollow" | "none");
        }
    }

    fn set_text(&mut self, title: &str, url: &Url, parts: &[&str]) {
        let name =
            url.path().rsplit('/').find(|part| !part.is_empty()).or(url.host_str()).unwrap_or_default();
        let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy();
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
        self.text = [&[&text.marked[..]], parts].concat().join(" ");
    }
}

fn declared(text: &[u8]) -> Option<&'static Encoding> {
    Encoding::for_label(&CHARSET.captures(text)?[1])
}

/// Blocks.
pub fn read(format: Format, content_type: &str, url: &Url, bytes: &[u8]) -> Result<Document> {
    let in_page = || {
        declared(&bytes[..bytes.len().min(HEAD_BYTES)])
            .filter(|_| format == Format::Html)
            .map(Encoding::output_encoding)
    };
    // A byte order mark overrides either.
    let decode = || declared(content_type.as_bytes()).or_else(in_page).unwrap_or(UTF_8).decode(bytes).0;
    let marked = match format {
        Format::Html => return Ok(html::read(url, &decode())),
        Format::Plain => {
            let (mut text, decoded) = (Text::default(), decode());
            ensure!(!decoded.contains('\0'), "it is not text");
            text.push(&decoded, Prominence::Body);
            text.marked
        }
        Format::Pdf | Format::Docx => office::read_apart(format, bytes)?,
    };
    let mut document = Document::default();
    document.set_text("", url, &[&marked]);
    Ok(document)
}
