//! A server: a thread that follows or owns the journal, and a gRPC endpoint that answers or forwards.

mod claim_waits;
mod config;
mod context;
mod forward;
mod health;
mod keeper;
mod routes;
mod subscriptions;
mod term;
mod waits;
mod watch;

use std::sync::Arc;

use cairn_edge::grpc::Listener;
use cairn_edge::grpc::users::Users;
use futures::FutureExt;
use tokio::sync::{oneshot, watch::Sender};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::transport::Channel;

pub use config::{ServerConfig, ServerError};
pub(crate) use waits::GRANT_POLL;

use term::Term;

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
        let listener = Listener::bind(&config.access()).await?;
        let users = config.users.as_deref().map(Users::load).transpose()?;
        let url = listener.url.clone();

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
        listener.serve(move |request| routes::answer(node.clone(), request).boxed(), stopped.boxed());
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
