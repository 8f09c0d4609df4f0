//! Serves a file that is in the index, since a browser follows no link from a web page to a file.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use cairn_edge::http::{Response, refuse, reply};
use http::StatusCode;
use http::header::{CONTENT_DISPOSITION, CONTENT_SECURITY_POLICY, HeaderValue};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use url::Url;

use crate::address::{key, resolve};
use crate::folders::Entry;
use crate::query::Searcher;
use crate::read::{Format, decode};

/// A file's whole path follows it, so links between files work.
pub const PATH: &str = "/file";
/// As the largest `--max-mb`.
const MOST_BYTES: usize = 32 << 20;
/// A file gets an origin of its own, runs no script and fetches nothing.
const SANDBOX: &str = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:";
/// A browser shows no PDF in a sandbox. Its viewer has an origin of its own.
const FOR_VIEWER: &str = "script-src 'none'; form-action 'none'; frame-ancestors 'self'";

struct Held {
    bytes: Vec<u8>,
    _turn: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// The file holds one of `turns` for as long as it is in memory.
pub async fn serve(searcher: &Searcher, turns: &Arc<Semaphore>, path: &str) -> Response {
    let url = Url::parse(&format!("file://{path}")).ok().and_then(|url| resolve(&url, ""));
    let unknown = || refuse(StatusCode::NOT_FOUND, "There is no such file in the index.");
    let Some((format, url)) = url.and_then(|url| Some((Format::of("", &url)?, url))) else {
        return unknown();
    };
    match searcher.has_page(&key(&url)).await {
        Ok(true) => {}
        Ok(false) => return unknown(),
        Err(error) => {
            return refuse(StatusCode::SERVICE_UNAVAILABLE, &format!("Cannot ask the index: {error:#}."));
        }
    }
    let load = async {
        let turn = turns.clone().acquire_owned().await?;
        tokio::task::spawn_blocking(move || anyhow::Ok(Held { bytes: read(&url, format)?, _turn: turn }))
            .await?
    };
    let body = match load.await {
        Ok(held) => Bytes::from_owner(held),
        Err(error) => return refuse(StatusCode::NOT_FOUND, &format!("Cannot open the file: {error:#}.")),
    };
    let (kind, policy, disposition) = match format {
        Format::Html => ("text/html; charset=utf-8", SANDBOX, "inline"),
        Format::Plain => ("text/plain; charset=utf-8", SANDBOX, "inline"),
        Format::Pdf => ("application/pdf", FOR_VIEWER, "inline"),
        Format::Docx => ("application/octet-stream", SANDBOX, "attachment"),
    };
    let mut response = reply(StatusCode::OK, kind, body);
    response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(policy));
    response.headers_mut().insert(CONTENT_DISPOSITION, HeaderValue::from_static(disposition));
    response
}

fn read(url: &Url, format: Format) -> Result<Vec<u8>> {
    let path = url.to_file_path().ok().context("it is not a path")?;
    let entry = Entry::find(&path)?;
    ensure!(entry.real_path == path && entry.metadata.is_file(), "something else has taken its place");
    let bytes = entry.read(MOST_BYTES)?;
    ensure!(bytes.len() <= MOST_BYTES, "it has grown past {} MiB", MOST_BYTES >> 20);
    Ok(match format {
        Format::Html | Format::Plain => decode(format, "", &bytes).into_owned().into_bytes(),
        Format::Pdf | Format::Docx => bytes,
    })
}
