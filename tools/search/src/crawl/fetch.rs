//! Fetches one URL, as politely as its site asks.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use cairn_edge::units::show_duration;
use parking_lot::Mutex;
use reqwest::{StatusCode, header};
use texting_robots::Robot;
use tokio::sync::OnceCell;
use tokio::time::sleep;
use url::Url;

use super::fetched::{Body, Fetched, check_size};
use super::files;
use super::options::Options;
use super::pace::{Pace, retry_after};
use crate::address::{Scope, is_loopback, key, resolve};
use crate::log::log;
use crate::read::{AGENT, Format};
use crate::repository::Meta;

/// Requests a second to a host that is not this machine, unless told otherwise.
const USUAL_RATE: f64 = 2.0;
const LONGEST_DELAY: f32 = 60.0;
const REQUEST_TIME: Duration = Duration::from_secs(60);
const ROBOTS_BYTES: usize = 512 << 10;
/// A rest that a site asks for is reported if it is this long.
const NOTED_REST: Duration = Duration::from_secs(5);
const TRIES: u32 = 3;
const REDIRECTS: usize = 5;

#[derive(Default)]
struct Site {
    /// An error if they could not be fetched, in which case nothing may be.
    rules: OnceCell<Result<Option<Robot>, String>>,
    pace: Arc<Pace>,
}

pub struct Fetcher {
    http: reqwest::Client,
    rate: Option<f64>,
    most_bytes: usize,
    /// The index's own directory, which is never crawled.
    index: PathBuf,
    sites: Mutex<HashMap<String, Arc<Site>>>,
}

impl Fetcher {
    #[allow(deprecated, reason = "the other clients in this executable use ring too")]
    pub fn new(options: &Options, scope: &Scope, index: &Path) -> Result<Fetcher> {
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
            return tokio::task::spawn_blocking(move || files::fetch(url, etag, most_bytes, &index)).await?;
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
            site.pace.await_turn(pause).await?;
            let mut request = self.http.get(url.clone());
            for (name, value) in headers {
                if let Some(value) = value {
                    request = request.header(name, value);
                }
            }
            let sent = request.send().await;
            tries += 1;
            let failure = match sent {
                Ok(response) if !is_overloaded(response.status()) => return Ok(response),
                Ok(response) => {
                    if let Some(time) = retry_after(response.headers())
                        && site.pace.rest(time)
                        && time >= NOTED_REST
                    {
                        let origin = url.origin().ascii_serialization();
                        log(&format!("{origin} asks not to be called for {}", show_duration(time)));
                    }
                    anyhow!("the server answers {}", response.status())
                }
                Err(error) if error.is_timeout() => bail!("{}", anyhow!(error).root_cause()),
                Err(error) => anyhow!("{}", anyhow!(error).root_cause()),
            };
            if tries == TRIES {
                return Err(failure);
            }
            sleep(Duration::from_millis(200) * tries).await;
        }
    }

    fn site_of(&self, url: &Url) -> Arc<Site> {
        self.sites.lock().entry(url.origin().ascii_serialization()).or_default().clone()
    }

    /// Has each site's robots.txt fetched again.
    pub fn forget_rules(&self) {
        for site in self.sites.lock().values_mut() {
            *site = Arc::new(Site { rules: OnceCell::new(), pace: site.pace.clone() });
        }
    }

    /// As RFC 9309 has it: five redirects are followed, to other hosts too, and what they lead to binds this site.
    async fn rules(&self, page: &Url) -> Result<Option<Robot>> {
        let mut url = page.join("/robots.txt")?;
        for _ in 0..=REDIRECTS {
            ensure!(is_loopback(page) || !is_loopback(&url), "it redirects to this machine");
            let mut response = self.send(&self.site_of(&url), &url, &[]).await?;
            match redirect(&url, &response) {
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
        let site = self.site_of(url);
        let rules = site
            .rules
            .get_or_init(async || self.rules(url).await.map_err(|error| format!("{error:#}")))
            .await;
        let rules = rules.as_ref().map_err(|why| anyhow!("cannot fetch the site's robots.txt: {why}"))?;
        if let Some(rules) = rules
            && !rules.allowed(url.as_str())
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
        let content_type = field(header::CONTENT_TYPE).unwrap_or_default();
        let etag = field(header::ETAG);
        let last_modified = field(header::LAST_MODIFIED);
        let directives =
            response.headers().get_all("x-robots-tag").iter().filter_map(|value| value.to_str().ok());
        let robots = directives.collect::<Vec<_>>().join("\n");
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

fn is_overloaded(status: StatusCode) -> bool {
    status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS
}

fn redirect(url: &Url, response: &reqwest::Response) -> Option<Url> {
    if !response.status().is_redirection() {
        return None;
    }
    let location = response.headers().get(header::LOCATION)?;
    resolve(url, &String::from_utf8_lossy(location.as_bytes()))
}

/// Stops soon after `most` bytes, as they are once unpacked.
async fn body(response: &mut reqwest::Response, most: usize) -> Result<Vec<u8>> {
    // The client removes this header when it has unpacked the body.
    if let Some(packing) = response.headers().get(header::CONTENT_ENCODING) {
        let is_plain = packing.is_empty() || packing.as_bytes().eq_ignore_ascii_case(b"identity");
        ensure!(is_plain, "it has the Content-Encoding {packing:?}, which cannot be read");
    }
    let mut bytes = Vec::new();
    while bytes.len() <= most
        && let Some(chunk) = response.chunk().await?
    {
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}
