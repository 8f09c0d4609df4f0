//! Serves the results page, the JSON API and the files that are in the index.

mod files;
mod page;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cairn_edge::http::{self as edge, Respond, Response, Server, refuse, reply};
use cairn_edge::peers::Account;
use http::{Method, StatusCode, header};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use url::{Url, form_urlencoded};

use crate::address::is_loopback;
use crate::query::{Found, MOST_RESULTS, Request, Searcher};
use page::{Answer, PAGE_RESULTS};

const CONNECTIONS: usize = 512;
const QUERIES_AT_ONCE: usize = 16;
/// Each is held in memory until it has been sent.
const FILES_AT_ONCE: usize = 16;
/// A connection that sends no whole request for this long is closed.
const IDLE: Duration = Duration::from_secs(15);
/// Time enough for a slow client to take a file.
const LIFETIME: Duration = Duration::from_secs(600);
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'self'; form-action 'self'; frame-ancestors 'none'";
const HEADERS: &[(&str, &str)] = &[
    ("allow", "GET, HEAD"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-resource-policy", "same-origin"),
    ("content-security-policy", POLICY),
];

struct Site {
    searcher: Searcher,
    queries: Semaphore,
    files: Arc<Semaphore>,
    is_on_loopback: bool,
}

pub async fn serve(listener: TcpListener, searcher: Searcher, shared_with: Vec<Account>) {
    let site = Site {
        searcher,
        queries: Semaphore::new(QUERIES_AT_ONCE),
        files: Arc::new(Semaphore::new(FILES_AT_ONCE)),
        is_on_loopback: listener.local_addr().is_ok_and(|address| address.ip().to_canonical().is_loopback()),
    };
    let server = Server {
        shared_with,
        connections: CONNECTIONS,
        keep_alive: Some(IDLE),
        lifetime: LIFETIME,
        headers: HEADERS,
    };
    server.serve(listener, site).await;
}

/// Whether a request's `Host` header names this machine's loopback.
fn names_loopback(host: &header::HeaderValue) -> bool {
    Url::parse(&format!("http://{}", host.as_bytes().escape_ascii())).is_ok_and(|url| is_loopback(&url))
}

impl Respond for Site {
    async fn respond(&self, request: edge::Request) -> Response {
        // A web page can point its own name at 127.0.0.1, and would then be let read the results.
        if self.is_on_loopback
            && let Some(host) = request.headers().get(header::HOST)
            && !names_loopback(host)
        {
            return refuse(StatusCode::FORBIDDEN, "Call this server localhost or 127.0.0.1.");
        }
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            return refuse(StatusCode::METHOD_NOT_ALLOWED, "Use GET.");
        }
        let fields: HashMap<_, _> =
            form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect();
        let number =
            |name: &str, usual: usize| fields.get(name).map_or(Some(usual), |text| text.parse().ok());
        let query = fields.get("q").map_or("", String::as_str);
        match (request.uri().path(), number("offset", 0), number("limit", PAGE_RESULTS)) {
            ("/", Some(offset), _) => self.page(query, offset.min(MOST_RESULTS)).await,
            ("/api/search", Some(offset @ ..=MOST_RESULTS), Some(limit @ ..=MOST_RESULTS)) => {
                self.api(query, offset, limit).await
            }
            ("/" | "/api/search", ..) => refuse(
                StatusCode::BAD_REQUEST,
                &format!("offset and limit are numbers up to {MOST_RESULTS}."),
            ),
            (page::SCRIPT_PATH, ..) => reply(StatusCode::OK, "text/javascript", page::SCRIPT),
            (path, ..) => match path.strip_prefix(files::PATH).filter(|path| path.starts_with('/')) {
                Some(path) => files::serve(&self.searcher, &self.files, path).await,
                None => refuse(StatusCode::NOT_FOUND, "There is no such page. Try / or /api/search?q=WORDS."),
            },
        }
    }
}

impl Site {
    async fn search(&self, query: &str, offset: usize, limit: usize, most: usize) -> Answer {
        let request = Request::parse(query).map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
        let _turn = self.queries.acquire().await;
        let found = self.searcher.search(&request, offset..(offset + limit).min(MOST_RESULTS), most).await;
        found.map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}")))
    }

    async fn api(&self, query: &str, offset: usize, limit: usize) -> Response {
        let (status, value) = match self.search(query, offset, limit, 0).await {
            Ok((found, _)) => (StatusCode::OK, Value::from_iter(found.iter().map(Found::json))),
            Err((status, why)) => (status, json!({ "error": why })),
        };
        reply(status, "application/json", value.to_string())
    }

    async fn page(&self, query: &str, offset: usize) -> Response {
        let answer = match query.trim() {
            "" => None,
            _ => Some(self.search(query, offset, PAGE_RESULTS, MOST_RESULTS + 1).await),
        };
        let status = if let Some(Err((status, _))) = answer { status } else { StatusCode::OK };
        reply(status, "text/html; charset=utf-8", page::page(query, offset, answer).into_string())
    }
}
