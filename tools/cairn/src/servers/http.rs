//! The read-only HTTP side of a server: `/` with its script, and `/metrics`.

use crate::units;
use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode, body::Incoming, header, server::conn::http1, service::service_fn,
};
use hyper_util::rt::TokioIo;
use std::{sync::Arc, time::Duration};
use tokio::{
    net::TcpListener,
    sync::Semaphore,
    time::{sleep, timeout},
};

/// Callers show no token, so they get few descriptors, little memory and little time.
const CONNECTIONS: usize = 32;
const REQUEST_BYTES: usize = 32 << 10;
const CONNECTION_TIME: Duration = Duration::from_secs(10);

const TEXT: &str = "text/plain; charset=utf-8";
/// The page's one script comes from here, so none that got into its text would run.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'self'; connect-src 'self'";

pub trait Site: Send + Sync + 'static {
    fn page(&self) -> impl Future<Output = Option<String>> + Send;
    fn metrics(&self) -> impl Future<Output = String> + Send;
}

pub async fn serve(listener: TcpListener, site: Arc<impl Site>) {
    let Ok(address) = listener.local_addr() else { return };
    tracing::info!("serving http://{address}/");
    let places = Arc::new(Semaphore::new(CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let site = site.clone();
        tokio::spawn(async move {
            let service = service_fn(|request| respond(&*site, request, address.ip().is_loopback()));
            let mut http = http1::Builder::new();
            http.keep_alive(false).max_buf_size(REQUEST_BYTES);
            drop(timeout(CONNECTION_TIME, http.serve_connection(TokioIo::new(socket), service)).await);
            drop(place);
        });
    }
}

async fn respond(
    site: &impl Site,
    request: Request<Incoming>,
    on_loopback: bool,
) -> hyper::http::Result<Response<Full<Bytes>>> {
    // A web page can point its own name at 127.0.0.1, and would then be let read this one.
    let host = request.headers().get(header::HOST).map(|host| host.to_str().unwrap_or_default());
    let is_foreign = on_loopback && host.is_some_and(|host| !units::is_loopback(host));
    let not_found = || (StatusCode::NOT_FOUND, TEXT, "There is no such page. Try /metrics.\n".into());
    let (status, kind, body) = match request.uri().path() {
        _ if is_foreign => (StatusCode::FORBIDDEN, TEXT, "Call this server localhost or 127.0.0.1.\n".into()),
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            (StatusCode::METHOD_NOT_ALLOWED, TEXT, "This server is read-only.\n".into())
        }
        "/metrics" => (StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", site.metrics().await),
        "/page.js" => (StatusCode::OK, "text/javascript; charset=utf-8", super::page::SCRIPT.into()),
        "/" => site
            .page()
            .await
            .map_or_else(not_found, |page| (StatusCode::OK, "text/html; charset=utf-8", page)),
        _ => not_found(),
    };
    Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, kind)
        .header(header::ALLOW, "GET, HEAD")
        .header(header::CACHE_CONTROL, "no-store")
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(header::CONTENT_SECURITY_POLICY, POLICY)
        .body(Full::from(body))
}
