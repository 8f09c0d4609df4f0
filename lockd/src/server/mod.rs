//! A server: a thread that follows or owns the journal, and a gRPC endpoint that answers or forwards.

mod authority;
mod config;
mod forward;
mod grpc;
mod keeper;
mod listener;
mod routes;
mod subscriptions;
mod term;
pub(crate) mod users;
mod waits;
mod watch;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch::Sender};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::transport::Channel;

pub use config::{ServerConfig, ServerError, Tls};
pub(crate) use waits::GRANT_POLL;

use crate::transport::{self, CONNECTION_WINDOW, STREAM_WINDOW};
use term::Term;
use users::Users;

/// Pings find clients that are gone, which frees their watchers.
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// A standby cancels all its calls at once when the owner changes.
const MAX_CANCELLED_CALLS: usize = 1 << 16;

/// What this server does with a request.
#[derive(Clone)]
enum Role {
    /// No owner is known yet, so requests wait.
    Undecided,
    Owner(Arc<Term>),
    Standby {
        owner: u64,
        channel: Channel,
    },
}

/// What the journal's thread and the handlers of requests share.
struct Node {
    config: ServerConfig,
    url: String,
    member: u64,
    users: Option<Users>,
    role: Sender<Role>,
    stopping: CancellationToken,
}

/// The id of the server at `url` in etcd's member list.
fn member_id(url: &str) -> u64 {
    let digest = ring::digest::digest(&ring::digest::SHA256, url.as_bytes());
    u64::from_be_bytes(std::array::from_fn(|at| digest.as_ref()[at]))
}

/// A running server. Dropping it stops it, like [`Server::stop`] but without waiting.
pub struct Server {
    node: Arc<Node>,
    ended: Option<oneshot::Receiver<Result<(), ServerError>>>,
    _stop: DropGuard,
}

impl Server {
    /// Listens, replays the journal, and returns as its owner or as a standby.
    pub async fn start(config: ServerConfig) -> Result<Server, ServerError> {
        config.validate()?;
        let users = config.users.as_deref().map(Users::load).transpose()?;
        let builder = tonic::transport::Server::builder()
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_max_pending_accept_reset_streams(Some(MAX_CANCELLED_CALLS))
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        let tls = config.tls.as_ref().map(listener::acceptor).transpose()?;
        let cannot_listen = |cause| ServerError::Listen { address: config.listen, cause };
        let socket = TcpListener::bind(config.listen).await.map_err(cannot_listen)?;
        let bound = socket.local_addr().map_err(cannot_listen)?.to_string();
        let url = transport::url(config.advertise.as_ref().unwrap_or(&bound), config.tls.is_some());
        transport::channel(&url, config.ca()).map_err(ServerError::Config)?;

        let stopping = CancellationToken::new();
        let node = Arc::new(Node {
            config,
            member: member_id(&url),
            url,
            users,
            role: Sender::new(Role::Undecided),
            stopping,
        });
        let mut role = node.role.subscribe();
        let ended = Some(keeper::spawn(node.clone()));
        let mut server = Server { node: node.clone(), ended, _stop: node.stopping.clone().drop_guard() };
        tokio::select! {
            error = server.failed() => return Err(error),
            _ = role.wait_for(|role| !matches!(role, Role::Undecided)) => {}
        }
        let stopped = node.stopping.clone().cancelled_owned();
        let service = tower::service_fn(move |request| {
            let response = routes::answer(node.clone(), request);
            async { Ok::<_, Infallible>(response.await.unwrap_or_else(tonic::Status::into_http)) }
        });
        tokio::spawn(builder.serve_with_incoming_shutdown(
            service,
            listener::connections(socket, tls),
            stopped,
        ));
        Ok(server)
    }

    /// Where clients and other servers reach this one.
    pub fn url(&self) -> &str {
        &self.node.url
    }

    /// Whether this server owned the journal when it last looked.
    pub fn is_owner(&self) -> bool {
        matches!(*self.node.role.borrow(), Role::Owner(_))
    }

    /// Waits until the server gives up, as it does on a damaged journal or a panic. It outlasts errors of the mount.
    pub async fn failed(&mut self) -> ServerError {
        match self.outcome().await {
            Err(error) => error,
            Ok(()) => std::future::pending().await,
        }
    }

    /// Stops serving. An owner first commits what it has taken on, and tells the standbys to take over.
    pub async fn stop(mut self) -> Result<(), ServerError> {
        self.node.stopping.cancel();
        self.outcome().await
    }

    async fn outcome(&mut self) -> Result<(), ServerError> {
        let Some(ended) = &mut self.ended else { return Ok(()) };
        let outcome = ended.await.unwrap_or(Err(ServerError::Panicked));
        self.ended = None;
        outcome
    }
}
