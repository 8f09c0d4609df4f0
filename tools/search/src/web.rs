//! The results page and the JSON API. The page has no script, and all text in it is escaped.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::{Method, Response, StatusCode, body::Incoming, header, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use url::{Url, form_urlencoded};

use crate::query::{Found, MOST_RESULTS, Request, Searcher};

const CONNECTIONS: usize = 512;
const QUERIES_AT_ONCE: usize = 16;
const REQUEST_BYTES: usize = 32 << 10;
/// A connection that sends no whole request for this long is closed.
const IDLE: Duration = Duration::from_secs(15);
const PAGE_RESULTS: usize = 10;

struct Site {
    searcher: Searcher,
    queries: Semaphore,
    is_on_loopback: bool,
}

pub async fn serve(listener: TcpListener, searcher: Searcher) {
    let is_on_loopback = listener.local_addr().is_ok_and(|address| address.ip().is_loopback());
    let (site, places) = (
        Arc::new(Site { searcher, queries: Semaphore::new(QUERIES_AT_ONCE), is_on_loopback }),
        Arc::new(Semaphore::new(CONNECTIONS)),
    );
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let site = site.clone();
        tokio::spawn(async move {
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(REQUEST_BYTES);
            drop((
                socket.set_nodelay(true),
                http.serve_connection(TokioIo::new(socket), service_fn(|request| site.respond(request)))
                    .await,
                place,
            ));
        });
    }
}

type Answer = Result<(Vec<Found>, bool), (StatusCode, String)>;

impl Site {
    async fn search(&self, query: &str, offset: usize, limit: usize) -> Answer {
        let request = Request::parse(query).map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
        let _turn = self.queries.acquire().await;
        let found = self.searcher.search(&request, offset..(offset + limit).min(MOST_RESULTS)).await;
        found.map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}")))
    }

    async fn respond(&self, request: hyper::Request<Incoming>) -> hyper::http::Result<Response<Full<Bytes>>> {
        let fields: HashMap<_, _> =
            form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect();
        let number = |name: &str, usual: usize| {
            fields
                .get(name)
                .map_or(Some(usual), |text| text.parse().ok())
                .filter(|number| *number <= MOST_RESULTS)
        };
        let (query, text) = (fields.get("q").map_or("", String::as_str), "text/plain; charset=utf-8");
        // A web page can point its own name at 127.0.0.1, and would then be let read the results.
        let host = request
            .headers()
            .get(header::HOST)
            .and_then(|host| Url::parse(&format!("http://{}", host.to_str().ok()?)).ok());
        let is_foreign = self.is_on_loopback && host.is_some_and(|host| !crate::address::is_loopback(&host));
        let (status, kind, body) =
            match (request.uri().path(), number("offset", 0).zip(number("limit", PAGE_RESULTS))) {
                _ if is_foreign => {
                    (StatusCode::FORBIDDEN, text, "Call this server localhost or 127.0.0.1.\n".to_owned())
                }
                _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                    (StatusCode::METHOD_NOT_ALLOWED, text, "Use GET.\n".to_owned())
                }
                (_, None) => (
                    StatusCode::BAD_REQUEST,
                    text,
                    format!("offset and limit are numbers up to {MOST_RESULTS}.\n"),
                ),
                ("/api/search", Some((offset, limit))) => match self.search(query, offset, limit).await {
                    Ok((found, _)) => (
                        StatusCode::OK,
                        "application/json",
                        Value::from_iter(found.iter().map(Found::json)).to_string(),
                    ),
                    Err((status, why)) => (status, "application/json", json!({ "error": why }).to_string()),
                },
                ("/", Some((offset, _))) => {
                    let answer = if query.trim().is_empty() {
                        None
                    } else {
                        Some(self.search(query, offset, PAGE_RESULTS).await)
                    };
                    let status = answer
                        .as_ref()
                        .and_then(|answer| answer.as_ref().err())
                        .map_or(StatusCode::OK, |(status, _)| *status);
                    (status, "text/html; charset=utf-8", page(query, offset, answer))
                }
                _ => (
                    StatusCode::NOT_FOUND,
                    text,
                    "There is no such page. Try / or /api/search?q=WORDS.\n".to_owned(),
                ),
            };
        Response::builder()
            .status(status)
            .header(header::CONTENT_TYPE, kind)
            .header(header::ALLOW, "GET, HEAD")
            .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
            .header(header::REFERRER_POLICY, "no-referrer")
            .header(
                header::CONTENT_SECURITY_POLICY,
                "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'",
            )
            .body(Full::from(body))
    }
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn page(query: &str, offset: usize, answer: Option<Answer>) -> String {
    let (shown, css) = (escape(query), include_str!("web.css"));
    let mut page = format!(
        r#"<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{shown}{}Search</title><style>{css}</style>
<form role="search" action="/"><input type="search" name="q" value="{shown}" aria-label="Query"{}><button>Search</button></form><main>"#,
        if shown.is_empty() { "" } else { " – " },
        if answer.is_none() { " autofocus" } else { "" },
    );
    let note = |text: &str| format!(r#"<p class="note">{}</p>"#, escape(text));
    match answer {
        None => {
            page += &note(r#"Finds pages with all the words. Also: "a phrase", -without, site:example.org."#)
        }
        Some(Err((_, why))) => page += &note(&format!("Cannot search: {why}.")),
        Some(Ok((found, _))) if found.is_empty() => page += &note("No page matches."),
        Some(Ok((found, has_more))) => {
            page += "<ol>";
            for result in found {
                let (url, snippet) = (escape(&result.url), result.marked("<mark>", "</mark>", escape));
                _ = write!(
                    page,
                    r#"<li><a href="{url}" dir="auto">{}</a><cite>{url}</cite><p dir="auto">{snippet}</p></li>"#,
                    escape(&result.title)
                );
            }
            let link = |offset: usize, name: &str| {
                let fields = form_urlencoded::Serializer::new(String::new())
                    .append_pair("q", query)
                    .append_pair("offset", &offset.to_string())
                    .finish();
                format!(r#"<a href="/?{}">{name}</a>"#, escape(&fields))
            };
            let links = [
                (offset > 0).then(|| link(offset.saturating_sub(PAGE_RESULTS), "Previous")),
                has_more.then(|| link(offset + PAGE_RESULTS, "Next")),
            ];
            _ = write!(page, "</ol><nav>{}</nav>", links.into_iter().flatten().collect::<String>());
        }
    }
    page + "</main></html>\n"
}
