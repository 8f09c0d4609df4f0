//! What comes of fetching a URL, from the web or from a folder.

use anyhow::{Result, ensure};
use url::Url;

use crate::read::Format;

pub struct Body {
    /// It differs from the one asked for if that led from HTTP to HTTPS.
    pub url: Url,
    pub format: Format,
    pub content_type: String,
    pub bytes: Vec<u8>,
    /// Its `X-Robots-Tag` headers, one on each line.
    pub robots: String,
    pub etag: Option<String>,
    pub last_modified: Option<String>,
}

pub enum Fetched {
    Body(Box<Body>),
    Directory(Vec<Url>),
    Redirect(Url),
    Unchanged,
    /// With why: it is missing or forbidden.
    Gone(String),
    /// It is of a kind that is not indexed, such as a picture.
    Other,
}

pub fn check_size(size: u64, most: usize) -> Result<()> {
    ensure!(size <= most as u64, "it is larger than {} MiB; see --max-mb", most >> 20);
    Ok(())
}
