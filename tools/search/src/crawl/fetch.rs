//! Fetches one URL, from the web or a directory, as politely as its site asks.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use parking_lot::Mutex;
use reqwest::{StatusCode, header};
use texting_robots::Robot;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, sleep_until};
use url::Url;

use super::{AGENT, Options};
use crate::address::{Scope, is_loopback, key, resolve};
use crate::read::Format;
use crate::repository::Meta;

/// Requests a second to a host that is not this machine, unless told otherwise.
const USUAL_RATE: f64 = 2.0;
const LONGEST_DELAY: f32 = 60.0;
const REQUEST_TIME: Duration = Duration::from_secs(60);
const ROBOTS_BYTES: usize = 512 << 10;
const TRIES: u32 = 3;
const REDIRECTS: usize = 5;

pub struct Body {
    /// It differs from the one asked for if that led from HTTP to HTTPS.
    pub url: Url,
    pub format: Format,
    pub content_type: String,
    pub bytes: Vec<u8>,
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

#[derive(Default)]
struct Site {
    /// An error if they could not be fetched, in which case nothing may be.
    rules: OnceCell<Result<Option<Robot>, String>>,
    next_turn: Mutex<Option<Instant>>,
}

pub struct Fetcher {
    http: reqwest::Client,
    scope: Scope,
    rate: Option<f64>,
    most_bytes: usize,
    /// The index's own directory, which is never crawled.
    index: PathBuf,
    sites: Mutex<HashMap<String, Arc<Site>>>,
}

impl Fetcher {
    #[allow(deprecated, reason = "the other clients in this executable use ring too")]
    pub fn new(options: &Options, scope: Scope, index: &Path) -> Result<Fetcher> {
        drop(rustls::crypto::ring::default_provider().install_default());
        let mut http = reqwest::Client::builder()
            .user_agent(AGENT)
            .redirect(reqwest::redirect::Policy::none())
            .timeout(REQUEST_TIME);
        if scope.0.iter().all(is_loopback) {
            http = http.no_proxy();
        }
        let (http, sites) = (http.build()?, Mutex::default());
        Ok(Fetcher {
            http,
            scope,
            rate: options.rate,
            most_bytes: usize::from(options.max_mb) << 20,
            index: index.to_owned(),
            sites,
        })
    }

    /// An error says nothing about whether the page is there.
    pub async fn fetch(&self, url: &Url, known: &Meta) -> Result<Fetched> {
        if url.scheme() == "file" {
            let (url, etag, most_bytes, index) =
                (url.clone(), known.etag.clone(), self.most_bytes, self.index.clone());
            return tokio::task::spawn_blocking(move || file(url, etag, most_bytes, &index)).await?;
        }
        let mut url = url.clone();
        for _ in 0..REDIRECTS {
            match self.get(&url, known).await? {
                Fetched::Redirect(target) if key(&target) == key(&url) => url = target,
                fetched => return Ok(fetched),
            }
        }
        bail!("it redirects to itself")
    }

    /// Waits for the site's turn. A server that is overloaded is asked again, later.
    async fn send(
        &self,
        site: &Site,
        url: &Url,
        headers: &[(header::HeaderName, &Option<String>)],
    ) -> Result<reqwest::Response> {
        let asked = site
            .rules
            .get()
            .and_then(|rules| rules.as_ref().ok()?.as_ref()?.delay)
            .unwrap_or(0.0)
            .clamp(0.0, LONGEST_DELAY);
        let rate = self.rate.unwrap_or(if is_loopback(url) { f64::INFINITY } else { USUAL_RATE });
        let pause = Duration::from_secs_f64(rate.recip().max(asked.into()));
        let mut tries = 0;
        loop {
            if !pause.is_zero() {
                let turn = {
                    let next = &mut *site.next_turn.lock();
                    let turn = next.map_or_else(Instant::now, |next| next.max(Instant::now()));
                    *next.insert(turn + pause) - pause
                };
                sleep_until(turn).await;
            }
            let given = headers.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
            let sent = given
                .fold(self.http.get(url.clone()), |request, (name, value)| request.header(name, value))
                .send()
                .await;
            tries += 1;
            let wait = match sent {
                Ok(response)
                    if !response.status().is_server_error()
                        && response.status() != StatusCode::TOO_MANY_REQUESTS =>
                {
                    return Ok(response);
                }
                Ok(response) if tries == TRIES => bail!("the server answers {}", response.status()),
                Err(error) if tries == TRIES || error.is_timeout() => {
                    bail!("{}", anyhow!(error).root_cause())
                }
                Ok(response) => response
                    .headers()
                    .get(header::RETRY_AFTER)
                    .and_then(|value| value.to_str().ok()?.parse::<u8>().ok()),
                Err(_) => None,
            };
            sleep(wait.map_or(Duration::from_millis(200) * tries, |seconds| {
                Duration::from_secs(seconds.min(60).into())
            }))
            .await;
        }
    }

    async fn rules(&self, site: &Site, url: &Url) -> Result<Option<Robot>> {
        let mut url = url.join("/robots.txt")?;
        for _ in 0..REDIRECTS {
            let mut response = self.send(site, &url, &[]).await?;
            match redirect(&url, &response).filter(|target| self.scope.holds(target)) {
                Some(target) => url = target,
                None if response.status().is_success() => {
                    let mut bytes = body(&mut response, ROBOTS_BYTES).await?;
                    bytes.truncate(ROBOTS_BYTES);
                    return Ok(Some(Robot::new(
                        AGENT,
                        bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes),
                    )?));
                }
                None => break,
            }
        }
        Ok(None)
    }

    async fn get(&self, url: &Url, known: &Meta) -> Result<Fetched> {
        let site = self.sites.lock().entry(url.origin().ascii_serialization()).or_default().clone();
        let rules = site
            .rules
            .get_or_init(async || self.rules(&site, url).await.map_err(|error| format!("{error:#}")))
            .await;
        if rules
            .as_ref()
            .map_err(|why| anyhow!("cannot fetch the site's robots.txt: {why}"))?
            .as_ref()
            .is_some_and(|rules| !rules.allowed(url.as_str()))
        {
            return Ok(Fetched::Gone("robots.txt forbids it".to_owned()));
        }
        let mut response = self
            .send(
                &site,
                url,
                &[(header::IF_NONE_MATCH, &known.etag), (header::IF_MODIFIED_SINCE, &known.last_modified)],
            )
            .await?;
        let field =
            |name| response.headers().get(name).and_then(|value| value.to_str().ok()).map(str::to_owned);
        let (content_type, etag, last_modified) = (
            field(header::CONTENT_TYPE).unwrap_or_default(),
            field(header::ETAG),
            field(header::LAST_MODIFIED),
        );
        let directives =
            response.headers().get_all("x-robots-tag").iter().filter_map(|value| value.to_str().ok());
        let robots = directives
            .map(|value| value.trim_start_matches(AGENT).trim_start_matches(':'))
            .filter(|value| !value.contains("bot:"))
            .collect::<Vec<_>>()
            .join(",");
        Ok(match (response.status(), redirect(url, &response), Format::of(&content_type, url)) {
            (StatusCode::NOT_MODIFIED, ..) => Fetched::Unchanged,
            (_, Some(target), _) => Fetched::Redirect(target),
            (status, ..) if !status.is_success() => Fetched::Gone(format!("the server answers {status}")),
            (.., None) => Fetched::Other,
            (.., Some(format)) => {
                check_size(response.content_length().unwrap_or(0), self.most_bytes)?;
                let bytes = body(&mut response, self.most_bytes).await?;
                check_size(bytes.len() as u64, self.most_bytes)?;
                Fetched::Body(Box::new(Body {
                    url: url.clone(),
                    format,
                    content_type,
                    bytes,
                    robots,
                    etag,
                    last_modified,
                }))
            }
        })
    }
}

fn check_size(size: u64, most: usize) -> Result<()> {
    ensure!(size <= most as u64, "it is larger than {} MiB; see --max-mb", most >> 20);
    Ok(())
}

fn redirect(url: &Url, response: &reqwest::Response) -> Option<Url> {
    let location = response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection())?;
    resolve(url, &String::from_utf8_lossy(location.as_bytes()))
}

/// Stops soon after `most` bytes.
async fn body(response: &mut reqwest::Response, most: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while bytes.len() <= most
        && let Some(chunk) = response.chunk().await?
    {
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// Hidden files are left out, and so are links to directories, which could lead anywhere or in a circle.
fn file(url: Url, known: Option<String>, most_bytes: usize, index: &Path) -> Result<Fetched> {
    let path = url.to_file_path().ok().context("it is not a path")?;
    let metadata = match path.metadata() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(Fetched::Gone("there is no such file".to_owned()));
        }
        metadata => metadata?,
    };
    if metadata.is_dir() && !path.is_symlink() && path != index {
        let entries = path.read_dir()?.collect::<Result<Vec<_>, _>>()?;
        let shown = entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        let mut urls: Vec<Url> = shown.filter_map(|entry| Url::from_file_path(entry.path()).ok()).collect();
        urls.sort();
        return Ok(Fetched::Directory(urls));
    }
    let Some(format) = Format::of("", &url).filter(|_| metadata.is_file()) else { return Ok(Fetched::Other) };
    let etag = Some(format!(
        "{} {}",
        metadata.modified()?.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_nanos(),
        metadata.len()
    ));
    if etag == known {
        return Ok(Fetched::Unchanged);
    }
    check_size(metadata.len(), most_bytes)?;
    let (bytes, (content_type, robots)) = (std::fs::read(path)?, Default::default());
    Ok(Fetched::Body(Box::new(Body { url, format, content_type, bytes, robots, etag, last_modified: None })))
}
