//! The Rust client. This file is its connection: which server to ask, and when to ask again.

mod error;
mod files;
mod groups;
mod locks;
mod renewals;
mod session;
mod watch;

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use cairn_edge::grpc::{ClientConfig, Credentials, transport};
use cairn_journal::WriterId;
use futures::Stream;
use http::uri::PathAndQuery;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;
use tonic::{Code, Request, Status, Streaming};
use tonic_prost::ProstCodec;

pub use error::{Error, Result};
pub use files::{Create, Handle};
pub use groups::{View, Views};
pub use locks::{Holder, Lock, Mode, Token};
pub use session::Session;
pub use watch::Watch;

use crate::proto::Call;
use crate::proto::lockd::{AGE, REQUEST_ID};
use crate::refusal;

/// A server that has not answered after this long is left for the next. Each time-out adds a second.
const ATTEMPT: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(50);
/// Further calls wait here. In a server's queue they would time out and come again, and it would never catch up.
const CALLS_AT_ONCE: usize = 256;

/// A connection to a cluster. Clones share it.
#[derive(Clone)]
pub struct Client(Arc<Connection>);

struct Connection {
    config: ClientConfig,
    channels: Vec<Channel>,
    /// Counts the moves from one server to the next.
    turn: AtomicUsize,
    /// Until a server has answered, refused connections mean a wrong address and not a failover.
    reached: AtomicBool,
    credentials: Credentials,
    /// The halves of the last request id.
    id: (u64, AtomicU64),
    calls: Semaphore,
    due: Mutex<renewals::Due>,
    runtime: tokio::runtime::Handle,
}

impl Client {
    /// Checks the settings. It connects with the first call, and must be made within a Tokio runtime.
    pub fn new(config: ClientConfig) -> Result<Client> {
        let credentials = Credentials::of_user(config.login.clone());
        Client::with_credentials(config, credentials)
    }

    #[doc(hidden)]
    pub fn with_credentials(config: ClientConfig, credentials: Credentials) -> Result<Client> {
        let ca = config.ca.as_deref();
        let channel =
            |address: &String| transport::channel(&transport::url(address.trim(), ca.is_some()), ca);
        let channels: Vec<_> =
            config.endpoints.iter().map(channel).collect::<Result<_, _>>().map_err(Error::Invalid)?;
        if channels.is_empty() {
            return Err(Error::Invalid("no endpoint was given".to_owned()));
        }
        let (turn, reached, due) = Default::default();
        let (calls, runtime) = (Semaphore::new(CALLS_AT_ONCE), tokio::runtime::Handle::current());
        let id = (WriterId::random().0, AtomicU64::new(WriterId::random().0));
        Ok(Client(Arc::new(Connection {
            config,
            channels,
            turn,
            reached,
            credentials,
            id,
            calls,
            due,
            runtime,
        })))
    }

    /// Makes any call in [`proto`](crate::proto), through failovers. It takes effect once.
    ///
    /// etcd's `Lock` and `Campaign` can outlast an attempt: use a [`Session`], or [`Client::call_once`].
    pub async fn call<C: Call>(&self, request: C) -> Result<C::Reply> {
        let _place = timeout(self.0.config.patience, self.0.calls.acquire())
            .await
            .map_err(|_| Error::Unknown("lockd has not answered this client's earlier calls".to_owned()))?;
        self.call_waiting(request, Duration::ZERO).await
    }

    /// Makes one attempt at a call, with no time limit, as etcd's clients do.
    pub async fn call_once<C: Call>(&self, request: C) -> Result<C::Reply> {
        let channel = self.channel(self.0.turn.load(Relaxed));
        let reply =
            async { unary(channel.clone(), self.0.credentials.metadata(&channel).await?, request).await };
        reply.await.map_err(|status| Error::from(status).in_call::<C>())
    }

    /// For a call that the server may hold for `wait`.
    async fn call_waiting<C: Call>(&self, request: C, wait: Duration) -> Result<C::Reply> {
        let id = C::WRITES.then(|| format!("{:016x}{:016x}", self.0.id.0, self.0.id.1.fetch_add(1, Relaxed)));
        let mut first = None;
        let attempt = |channel, mut metadata: MetadataMap| {
            if let Some(id) = id.as_ref().and_then(|id| id.parse().ok()) {
                let age = first.map_or(0, |first: Instant| first.elapsed().as_millis() as u64 + 1);
                first.get_or_insert_with(Instant::now);
                metadata.insert(REQUEST_ID, id);
                metadata.insert(AGE, age.into());
            }
            unary(channel, metadata, request.clone())
        };
        self.persist(wait, attempt).await.map_err(Error::in_call::<C>)
    }

    /// Goes round the servers until `attempt` gets an answer from one.
    async fn persist<T, F>(
        &self,
        wait: Duration,
        mut attempt: impl FnMut(Channel, MetadataMap) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let (began, patience) = (Instant::now(), self.0.config.patience.saturating_add(wait));
        let (mut limit, mut refused) = (ATTEMPT + wait, 0);
        loop {
            let turn = self.0.turn.load(Relaxed);
            let channel = self.channel(turn);
            let reply = async {
                let metadata = self.0.credentials.metadata(&channel).await?;
                attempt(channel, metadata).await
            };
            let status = match timeout(limit.min(patience.saturating_sub(began.elapsed())), reply).await {
                Ok(Err(status)) if self.0.credentials.renew_after(&status) => status,
                Ok(Err(status)) if is_transient(&status) => status,
                Ok(result) => {
                    self.0.reached.store(true, Relaxed);
                    return Ok(result?);
                }
                Err(_) => {
                    limit += Duration::from_secs(1);
                    Status::unavailable("it did not answer in time")
                }
            };
            let _ = self.0.turn.compare_exchange(turn, turn + 1, Relaxed, Relaxed);
            refused += usize::from(transport::never_connected(&status));
            let nobody_there = refused >= 2 * self.0.channels.len()
                && !self.0.reached.load(Relaxed)
                && began.elapsed() >= self.0.config.starting_time;
            if nobody_there || began.elapsed() + PAUSE >= patience {
                let endpoints = self.0.config.endpoints.join(", ");
                return Err(Error::Unknown(format!(
                    "cannot reach lockd at {endpoints}: {}",
                    error::describe(&status)
                )));
            }
            sleep(PAUSE).await;
        }
    }

    fn channel(&self, turn: usize) -> Channel {
        self.0.channels[turn % self.0.channels.len()].clone()
    }
}

/// Whether another attempt may fare better. A status with a source was made here, from a broken connection.
fn is_transient(status: &Status) -> bool {
    matches!(status.code(), Code::Unavailable | Code::Cancelled | Code::Internal)
        || status.source().is_some()
        || refusal::BUSY.is(status)
}

async fn unary<C: Call>(channel: Channel, metadata: MetadataMap, request: C) -> Result<C::Reply, Status> {
    transport::unary(channel, metadata, C::PATH, request).await
}

async fn streaming<Q: Message + 'static, R: Message + Default + 'static>(
    channel: Channel,
    metadata: MetadataMap,
    path: &'static str,
    requests: impl Stream<Item = Q> + Send + 'static,
) -> Result<Streaming<R>, Status> {
    let request = Request::from_parts(metadata, Default::default(), requests);
    let replies = transport::ready(channel)
        .await?
        .streaming(request, PathAndQuery::from_static(path), ProstCodec::default())
        .await?;
    Ok(replies.into_inner())
}
