//! Accepts connections, with TLS or without, and tells strangers that they may not call.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{Stream, StreamExt, stream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Sleep;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::{TlsAcceptor, rustls, server::TlsStream};
use tokio_util::either::Either;
use tonic::Status;
use tonic::transport::server::Connected;

use super::authority::Authority;
use super::transport::{self, CONNECTION_WINDOW, STREAM_WINDOW};
use super::{Access, Request, Response, Tls};
use crate::peers::{self, Account};

/// How many handshakes may be under way, and how long each may take.
const HANDSHAKES: (usize, Duration) = (1024, Duration::from_secs(10));
/// Out of file descriptors, `accept` fails at once until a connection ends.
const AFTER_ERROR: Duration = Duration::from_millis(100);

/// Pings find clients that are gone, which frees their watchers.
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// A standby cancels all its calls at once when the owner changes.
const MAX_CANCELLED_CALLS: usize = 1 << 16;

/// A stranger's connection stays open for this long, so that its first call can be told why it is refused.
const STRANGER_TIME: Duration = Duration::from_secs(5);

/// Why a server cannot begin to take calls.
#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error("{0}")]
    Config(String),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
}

pub struct Listener {
    shared_with: Arc<[Account]>,
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    /// Where others reach it.
    pub url: String,
}

impl Listener {
    pub async fn bind(config: &Access) -> Result<Listener, ListenError> {
        config.validate().map_err(ListenError::Config)?;
        let tls = config.tls.as_ref().map(acceptor).transpose()?;
        let cannot_listen = |cause| ListenError::Listen { address: config.listen, cause };
        let socket = TcpListener::bind(config.listen).await.map_err(cannot_listen)?;
        let bound = socket.local_addr().map_err(cannot_listen)?.to_string();
        let url = transport::url(config.advertise.as_ref().unwrap_or(&bound), config.tls.is_some());
        transport::channel(&url, config.ca()).map_err(ListenError::Config)?;
        // With users, every call shows who makes it.
        let shared_with = if config.users.is_some() { &[Account::Everyone] } else { &config.shared_with[..] };
        Ok(Listener { shared_with: shared_with.into(), socket, tls, url })
    }

    /// Answers gRPC calls in the background, until `stopped`.
    pub fn serve(
        self,
        answer: impl Fn(Request) -> Answer + Send + Sync + 'static,
        stopped: BoxFuture<'static, ()>,
    ) {
        self.serve_shared(Arc::new(answer), stopped);
    }

    /// Not generic, so that the server is compiled once.
    fn serve_shared(
        self,
        answer: Arc<dyn Fn(Request) -> Answer + Send + Sync>,
        stopped: BoxFuture<'static, ()>,
    ) {
        let builder = tonic::transport::Server::builder()
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_max_pending_accept_reset_streams(Some(MAX_CANCELLED_CALLS))
            .max_frame_size(STREAM_WINDOW)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        let service = tower::service_fn(move |request: Request| {
            let response: Answer = match request.extensions().get::<Admission>() {
                Some(Admission::Granted) => answer(request),
                Some(Admission::Refused(why)) => {
                    Box::pin(std::future::ready(Err(Status::permission_denied(&**why))))
                }
                None => unreachable!("every connection has an admission"),
            };
            async { Ok::<_, Infallible>(response.await.unwrap_or_else(Status::into_http)) }
        });
        tokio::spawn(builder.serve_with_incoming_shutdown(service, connections(self), stopped));
    }
}

type Answer = BoxFuture<'static, Result<Response, Status>>;

#[allow(deprecated, reason = "tonic's client uses ring too")]
fn acceptor(tls: &Tls) -> Result<TlsAcceptor, ListenError> {
    let config = || -> Result<_, Box<dyn std::error::Error>> {
        let chain = CertificateDer::pem_slice_iter(&tls.certificate).collect::<Result<_, _>>()?;
        let key = PrivateKeyDer::from_pem_slice(&tls.key)?;
        let builder =
            rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        Ok(builder
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?)
    };
    let mut config =
        config().map_err(|why| ListenError::Config(format!("cannot use the certificate and key: {why}")))?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config).into())
}

fn connections(listener: Listener) -> impl Stream<Item = io::Result<Connection>> {
    let Listener { socket, tls, shared_with, .. } = listener;
    let accepted =
        stream::poll_fn(move |context| socket.poll_accept(context).map(Some)).filter_map(async |accepted| {
            if accepted.is_err() {
                tokio::time::sleep(AFTER_ERROR).await;
            }
            accepted.ok()
        });
    let handshakes = accepted.map(move |(tcp, _)| {
        let (tls, shared_with) = (tls.clone(), shared_with.clone());
        async move {
            tcp.set_nodelay(true)?;
            let (admission, end) = match peers::admit(&tcp, &shared_with).await {
                Ok(()) => (Admission::Granted, None),
                Err(why) => (
                    Admission::Refused(why.to_string().into()),
                    Some(Box::pin(tokio::time::sleep(STRANGER_TIME))),
                ),
            };
            let stream = match tls {
                Some(tls) => Either::Right(tokio::time::timeout(HANDSHAKES.1, tls.accept(tcp)).await??),
                None => Either::Left(tcp),
            };
            Ok(Connection { stream, authority: Authority::default(), admission, end })
        }
    });
    // A failed handshake is that client's affair, and must not end the server.
    handshakes.buffer_unordered(HANDSHAKES.0).filter(|connection| std::future::ready(connection.is_ok()))
}

#[derive(Clone)]
enum Admission {
    Granted,
    Refused(Arc<str>),
}

struct Connection {
    stream: Either<TcpStream, TlsStream<TcpStream>>,
    authority: Authority,
    admission: Admission,
    /// When a stranger's connection is closed.
    end: Option<Pin<Box<Sleep>>>,
}

impl Connected for Connection {
    type ConnectInfo = Admission;

    fn connect_info(&self) -> Admission {
        self.admission.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(end) = &mut self.end
            && end.as_mut().poll(context).is_ready()
        {
            return Poll::Ready(Err(io::ErrorKind::PermissionDenied.into()));
        }
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.authority.mend(&mut buffer.filled_mut()[start..]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
