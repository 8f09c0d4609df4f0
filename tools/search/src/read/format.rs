//! The kinds of file that can be read.

use url::Url;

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
