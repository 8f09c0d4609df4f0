//! Fetches a file or lists a directory.

use std::io::ErrorKind;
use std::path::Path;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};
use url::Url;

use super::fetched::{Body, Fetched, check_size};
use crate::folders::Entry;
use crate::read::Format;

/// A link is a redirect to where it really leads, which the crawl follows only within its directories.
pub fn fetch(url: Url, known: Option<String>, most_bytes: usize, index: &Path) -> Result<Fetched> {
    let path = url.to_file_path().ok().context("it is not a path")?;
    let entry = match Entry::find(&path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(Fetched::Gone("there is no such file".to_owned()));
        }
        entry => entry?,
    };
    if entry.real_path != path {
        return Ok(Url::from_file_path(&entry.real_path).map_or(Fetched::Other, Fetched::Redirect));
    }
    if path.starts_with(index) {
        return Ok(Fetched::Other);
    }
    if entry.metadata.is_dir() {
        let mut urls: Vec<Url> = entry.children()?.iter().flat_map(Url::from_file_path).collect();
        urls.sort();
        return Ok(Fetched::Directory(urls));
    }
    if !entry.metadata.is_file() {
        return Ok(Fetched::Other);
    }
    let Some(format) = Format::of("", &url) else {
        return Ok(Fetched::Other);
    };
    let modified = entry.metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
    let etag = Some(format!("{} {}", modified.as_nanos(), entry.metadata.len()));
    if etag == known {
        return Ok(Fetched::Unchanged);
    }
    check_size(entry.metadata.len(), most_bytes)?;
    let bytes = entry.read(most_bytes)?;
    check_size(bytes.len() as u64, most_bytes)?;
    let (content_type, robots) = Default::default();
    Ok(Fetched::Body(Box::new(Body { url, format, content_type, bytes, robots, etag, last_modified: None })))
}
