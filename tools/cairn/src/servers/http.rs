//! The read-only HTTP side of a server: `/` with its script, and `/metrics`.

use super::page;
use crate::units;
use cairn_edge::{
    http::{Request, Respond, Response, Server, refuse, reply},
    peers::Account,
};
use http::{Method, StatusCode, header};
use maud::Markup;
use std::{sync::Arc, time::Duration};
use tokio::net::TcpListener;

/// Callers show no token, so they get few descriptors and little time.
const CONNECTIONS: usize = 32;
const CONNECTION_TIME: Duration = Duration::from_secs(10);

/// The page's one script comes from here, so none that got into its text would run.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'self'; connect-src 'self'";
const HEADERS: &[(&str, &str)] = &[
    ("allow", "GET, HEAD"),
    ("cache-control", "no-store"),
    ("x-content-type-options", "nosniff"),
    ("content-security-policy", POLICY),
];

pub trait Site: Send + Sync + 'static {
    fn page(&self) -> impl Future<Output = Option<Markup>> + Send;
    fn metrics(&self) -> impl Future<Output = String> + Send;
}

pub async fn serve(listener: TcpListener, site: Arc<impl Site>) {
    let Ok(address) = listener.local_addr() else { return };
    tracing::info!("serving http://{address}/");
    let server = Server {
        shared_with: vec![Account::Everyone],
        connections: CONNECTIONS,
        keep_alive: None,
        lifetime: CONNECTION_TIME,
        headers: HEADERS,
    };
    server.serve(listener, Routes { site, is_on_loopback: address.ip().is_loopback() }).await;
}

struct Routes<S> {
    site: Arc<S>,
    is_on_loopback: bool,
}

impl<S: Site> Respond for Routes<S> {
    async fn respond(&self, request: Request) -> Response {
        // A web page can point its own name at 127.0.0.1, and would then be let read this one.
        if self.is_on_loopback
            && let Some(host) = request.headers().get(header::HOST)
            && !host.to_str().is_ok_and(units::is_loopback)
        {
            return refuse(StatusCode::FORBIDDEN, "Call this server localhost or 127.0.0.1.");
        }
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            return refuse(StatusCode::METHOD_NOT_ALLOWED, "This server is read-only.");
        }
        let not_found = || refuse(StatusCode::NOT_FOUND, "There is no such page. Try /metrics.");
        match request.uri().path() {
            "/" => match self.site.page().await {
                Some(page) => reply(StatusCode::OK, "text/html; charset=utf-8", page.into_string()),
                None => not_found(),
            },
            "/page.js" => reply(StatusCode::OK, "text/javascript; charset=utf-8", page::SCRIPT),
            "/metrics" => {
                reply(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", self.site.metrics().await)
            }
            _ => not_found(),
        }
    }
}
