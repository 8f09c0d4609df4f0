//! Serves HTTP/1 with hyper, to those who may connect and within limits.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{StatusCode, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::peers::{self, Account};

/// The most that a request's line and headers may take.
const REQUEST_BYTES: usize = 32 << 10;
/// `accept` fails at once for as long as the process has no descriptor to spare.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<Full<Bytes>>;

pub struct Server {
    /// Who may connect, besides this user and root.
    pub shared_with: Vec<Account>,
    /// Further connections wait in the kernel's queue.
    pub connections: usize,
    /// How long a connection may wait for a whole request. With `None`, it is closed after its first answer.
    pub keep_alive: Option<Duration>,
    /// Any connection is closed after this long, so that one which takes nothing does not keep its place.
    pub lifetime: Duration,
    /// Each is added to every response that does not have it already. Names are in lower case.
    pub headers: &'static [(&'static str, &'static str)],
}

pub fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// An error, as one line of plain text.
pub fn refuse(status: StatusCode, why: &str) -> Response {
    reply(status, "text/plain; charset=utf-8", format!("{why}\n"))
}

pub trait Respond: Send + Sync + 'static {
    fn respond(&self, request: Request) -> impl Future<Output = Response> + Send;
}

impl Server {
    /// Serves until it is dropped.
    pub async fn serve(self, listener: TcpListener, site: impl Respond) {
        let places = Arc::new(Semaphore::new(self.connections));
        let (server, site) = (Arc::new(self), Arc::new(site));
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((socket, _)) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let (server, site) = (server.clone(), site.clone());
            tokio::spawn(async move {
                let _place = place;
                // How a connection ends is its client's affair.
                let _ = timeout(server.lifetime, server.attend(socket, &*site)).await;
            });
        }
    }

    async fn attend(&self, socket: TcpStream, site: &impl Respond) -> hyper::Result<()> {
        let admission = peers::admit(&socket, &self.shared_with).await;
        let _ = socket.set_nodelay(true);
        let service = service_fn(|request| async {
            let mut response = match &admission {
                Ok(()) => site.respond(request).await,
                Err(why) => refuse(StatusCode::FORBIDDEN, &format!("Refused: {why}.")),
            };
            for (name, value) in self.headers {
                response.headers_mut().entry(*name).or_insert(HeaderValue::from_static(value));
            }
            Ok::<_, Infallible>(response)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(self.keep_alive).max_buf_size(REQUEST_BYTES);
        http.keep_alive(self.keep_alive.is_some() && admission.is_ok());
        http.serve_connection(TokioIo::new(socket), service).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::SocketAddr;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::time::Instant;

    const SHORT: Duration = Duration::from_millis(500);
    const LONG: Duration = Duration::from_secs(3600);
    const PATIENCE: Duration = Duration::from_secs(60);

    struct Greeter;

    impl Respond for Greeter {
        async fn respond(&self, _: Request) -> Response {
            reply(StatusCode::OK, "text/plain", "hello")
        }
    }

    async fn start(keep_alive: Option<Duration>, lifetime: Duration) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let headers = &[("allow", "GET"), ("content-type", "usual/type")];
        let server = Server { shared_with: Vec::new(), connections: 1, keep_alive, lifetime, headers };
        tokio::spawn(server.serve(listener, Greeter));
        address
    }

    /// Sends two requests, and returns all that comes until the server closes the connection.
    async fn ask_twice(address: SocketAddr) -> String {
        let mut socket = TcpStream::connect(address).await.unwrap();
        socket.write_all(&b"GET / HTTP/1.1\r\n\r\n".repeat(2)).await.unwrap();
        let mut answers = String::new();
        timeout(PATIENCE, socket.read_to_string(&mut answers)).await.unwrap().unwrap();
        answers
    }

    #[tokio::test]
    async fn without_keep_alive_a_connection_gets_one_answer_with_the_usual_headers() {
        let answers = ask_twice(start(None, LONG).await).await;
        assert_eq!(answers.matches("hello").count(), 1, "{answers}");
        assert!(answers.contains("allow: GET") && !answers.contains("usual/type"), "{answers}");
    }

    #[tokio::test]
    async fn a_connection_that_is_kept_alive_is_closed_once_it_is_idle() {
        let answers = ask_twice(start(Some(4 * SHORT), LONG).await).await;
        assert_eq!(answers.matches("hello").count(), 2, "{answers}");
    }

    #[tokio::test]
    async fn a_silent_connection_keeps_the_only_place_for_its_lifetime_and_no_longer() {
        let (address, began) = (start(None, SHORT).await, Instant::now());
        let _silent = TcpStream::connect(address).await.unwrap();
        let mut next = TcpStream::connect(address).await.unwrap();
        // It is silent too, so it ends after its own lifetime, which begins when it gets the place.
        timeout(PATIENCE, next.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
        assert!(began.elapsed() >= 2 * SHORT);
    }
}
