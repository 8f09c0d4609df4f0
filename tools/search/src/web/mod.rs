//! Serves the results page, the JSON API and the files that are in the index.

mod files;
mod page;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cairn_edge::peers::{self, Account};
use http_body_util::Full;
use hyper::header::{self, HeaderValue};
use hyper::{Method, StatusCode, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use url::{Url, form_urlencoded};

use crate::address::is_loopback;
use crate::query::{Found, MOST_RESULTS, Request, Searcher};
use page::PAGE_RESULTS;

const CONNECTIONS: usize = 512;
const QUERIES_AT_ONCE: usize = 16;
/// Each is held in memory until it has been sent.
const FILES_AT_ONCE: usize = 16;
const REQUEST_BYTES: usize = 32 << 10;
/// A connection that sends no whole request for this long is closed.
const IDLE: Duration = Duration::from_secs(15);
/// Any is closed after this long, so that one which takes nothing does not keep its place.
const LIFETIME: Duration = Duration::from_secs(600);
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'self'; form-action 'self'; frame-ancestors 'none'";

type Response = hyper::Response<Full<Bytes>>;
/// The results that were asked for, and how many there are.
type Answer = Result<(Vec<Found>, usize), (StatusCode, String)>;

struct Site {
    searcher: Searcher,
    shared_with: Vec<Account>,
    queries: Semaphore,
    files: Arc<Semaphore>,
    is_on_loopback: bool,
}

pub async fn serve(listener: TcpListener, searcher: Searcher, shared_with: Vec<Account>) {
    let site = Arc::new(Site {
        searcher,
        shared_with,
        queries: Semaphore::new(QUERIES_AT_ONCE),
        files: Arc::new(Semaphore::new(FILES_AT_ONCE)),
        is_on_loopback: listener.local_addr().is_ok_and(|address| address.ip().to_canonical().is_loopback()),
    });
    let places = Arc::new(Semaphore::new(CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let site = site.clone();
        tokio::spawn(async move {
            let _place = place;
            let _ = tokio::time::timeout(LIFETIME, site.attend(socket)).await;
        });
    }
}

fn reply(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    for (name, value) in [
        ("content-type", kind),
        ("allow", "GET, HEAD"),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "no-referrer"),
        ("cross-origin-resource-policy", "same-origin"),
        ("content-security-policy", POLICY),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn refuse(status: StatusCode, why: &str) -> Response {
    reply(status, "text/plain; charset=utf-8", format!("{why}\n"))
}

impl Site {
    async fn attend(&self, socket: TcpStream) {
        let admission = peers::admit(&socket, &self.shared_with).await;
        let _ = socket.set_nodelay(true);
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(REQUEST_BYTES);
        http.keep_alive(admission.is_ok());
        let service = service_fn(|request| async {
            hyper::Result::Ok(match &admission {
                Ok(()) => self.respond(request).await,
                Err(why) => refuse(StatusCode::FORBIDDEN, &format!("Refused: {why}.")),
            })
        });
        // How a connection ends is its client's affair.
        let _ = http.serve_connection(TokioIo::new(socket), service).await;
    }

    async fn respond(&self, request: hyper::Request<Incoming>) -> Response {
        // A web page can point its own name at 127.0.0.1, and would then be let read the results.
        let host = request
            .headers()
            .get(header::HOST)
            .map(|host| format!("http://{}", host.as_bytes().escape_ascii()));
        if self.is_on_loopback
            && host.is_some_and(|host| !Url::parse(&host).is_ok_and(|host| is_loopback(&host)))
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
                Some(path) => files::serve(self, path).await,
                None => refuse(StatusCode::NOT_FOUND, "There is no such page. Try / or /api/search?q=WORDS."),
            },
        }
    }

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
        reply(status, "text/html; charset=utf-8", page::page(query, offset, answer))
    }
}
