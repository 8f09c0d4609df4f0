//! PDF files.

use anyhow::Result;
use pdf_extract::{Document, PlainTextOutput, decode_text_string, output_doc};

use super::docx::title_in;
use crate::text::{Prominence, Text};

/// Gives the title.
pub fn read(bytes: &[u8], text: &mut Text) -> Result<String> {
    let (mut document, mut plain) = (Document::load_mem(bytes)?, String::new());
    if document.is_encrypted() {
        // Many are encrypted only to forbid printing or copying.
        document.decrypt("")?;
    }
    output_doc(&document, &mut PlainTextOutput::new(&mut plain))?;
    text.push(&plain, Prominence::Body);
    Ok(title_in_information(&document).or_else(|| title_in_metadata(&document)).unwrap_or_default())
}

fn title_in_information(document: &Document) -> Option<String> {
    let information = document.trailer.get_deref(b"Info", document).ok()?.as_dict().ok()?;
    let title = decode_text_string(information.get_deref(b"Title", document).ok()?).ok()?;
    Some(title).filter(|title| !title.trim().is_empty())
}

/// PDF 2.0 keeps it only here.
fn title_in_metadata(document: &Document) -> Option<String> {
    let stream = document.catalog().ok()?.get_deref(b"Metadata", document).ok()?.as_stream().ok()?;
    title_in(&String::from_utf8_lossy(&stream.get_plain_content().ok()?))
}
