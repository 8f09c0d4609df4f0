//! A server. It serves the tablets that it is given, stands for master, and passes other calls on.

mod call;
mod draft;
mod execute;
mod guards;
mod merge;
mod past;
mod prefetch;
mod read;
mod recover;
mod routes;
mod tablet;
mod tenure;
mod transactions;
mod upkeep;
mod write;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use cairn_edge::grpc::users::Users;
use cairn_edge::grpc::{Credentials, Listener};
use cairn_journal::Owner;
use cairn_lockd::proto::etcd::LeaseRevokeRequest;
use cairn_lockd::{ClientConfig, Session};
use cairn_tabled_client::Router;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{sleep, timeout};

use crate::config::ServerConfig;
use crate::layout::{Ignore, Layout};
use crate::master::{self, Office};
use crate::node::{AFTER_ERROR, Node};
use tenure::Tenure;

pub use tablet::{Record, Tablet};

/// A dead server's tablets wait this long, and two seconds more if the embedded lockd died with it.
const LEASE: Duration = Duration::from_secs(4);
/// How long a stop may take to store the memtables. What is left is in the commit log.
const STOPPING_TIME: Duration = Duration::from_secs(5);

/// What a server is at the moment. It outlasts its tenures.
struct Roles {
    node: Arc<Node>,
    users: Option<Arc<Users>>,
    master: Office,
    tenure: Mutex<Option<Arc<Tenure>>>,
}

impl Roles {
    /// Whoever had this address is gone, so its locks need not be waited out.
    async fn end_predecessor(&self) -> cairn_lockd::Result<()> {
        for lock in self
            .node
            .locks(&self.node.layout.server_locks())
            .await?
            .into_iter()
            .filter(|lock| lock.value == self.node.url)
        {
            drop(self.node.lockd.call(LeaseRevokeRequest { id: lock.lease }).await);
        }
        Ok(())
    }

    /// The log comes first: the master fences it as soon as it misses the lock.
    async fn begin_tenure(self: &Arc<Self>) -> Result<(Arc<Tenure>, Session, cairn_lockd::Lock)> {
        self.end_predecessor().await?;
        let (tenure, began) =
            (Arc::new(Tenure::new(rand::random_range(1..u64::MAX), self.node.clone())), Instant::now());
        let (logs, dir) = (self.node.layout.logs(), self.node.layout.log(tenure.id));
        let create = move || -> Result<Owner> {
            ensure!(logs.is_dir(), "{} is missing; is the mount there?", logs.display());
            Ok(Owner::open(dir, b"", &mut Ignore)?)
        };
        let owner = spawn_blocking(create).await??;
        let session = self.node.lockd.session(LEASE).await?;
        ensure!(began.elapsed() < master::UNCLAIMED_LOG / 2, "lockd took too long to answer");
        *self.tenure.lock() = Some(tenure.clone());
        let lock = session
            .campaign(
                &format!("{}{:016x}", self.node.layout.server_locks(), tenure.id),
                self.node.url.clone(),
            )
            .await?;
        tenure.log.start(owner, tenure.clone());
        tenure.start_upkeep();
        Ok((tenure, session, lock))
    }

    async fn run(self: Arc<Self>, mut stopping: watch::Receiver<()>, started: oneshot::Sender<Result<()>>) {
        let mut started = Some(started);
        loop {
            let begun = tokio::select! {
                begun = self.begin_tenure() => begun,
                _ = stopping.changed() => return,
            };
            let (tenure, session, _lock) = match (begun, started.take()) {
                (Ok(begun), started) => {
                    if let Some(started) = started {
                        drop(started.send(Ok(())));
                    }
                    begun
                }
                (Err(error), Some(started)) => return drop(started.send(Err(error))),
                (Err(error), None) => {
                    self.node.report(format!("{error:#}; trying again"));
                    sleep(AFTER_ERROR).await;
                    continue;
                }
            };
            let ending = Ending(&self, &tenure);
            let stop = async {
                drop(stopping.changed().await);
                let flushing = tenure.clone();
                let flush_all =
                    move || flushing.tablets().iter().for_each(|tablet| drop(flushing.flush(tablet)));
                drop(timeout(STOPPING_TIME, spawn_blocking(flush_all)).await);
            };
            // A lease that is only overdue may yet be renewed. Until the log is fenced, serving is safe.
            let expired = async {
                while session.valid_until().is_some() {
                    sleep(AFTER_ERROR / 4).await;
                }
            };
            let why = tokio::select! {
                why = tenure.log.ended() => Some(why),
                why = master::stand(&self.node, &session, &self.master) => Some(format!("{why:#}")),
                () = expired => Some("its lease in lockd has ended".to_owned()),
                () = stop => None,
            };
            drop(ending);
            drop(timeout(LEASE, session.close()).await);
            let Some(why) = why else { return };
            self.node.report(format!("gives up its tablets, and begins again: {why}"));
        }
    }
}

/// Ends a tenure's threads, even if the task that runs it is dropped.
struct Ending<'a>(&'a Roles, &'a Tenure);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.1.log.end("the server has stopped");
        self.1.work.notify_all();
        *self.0.tenure.lock() = None;
    }
}

/// A running server. Dropping it stops it, like [`Server::stop`] but without waiting.
pub struct Server {
    url: String,
    stopping: watch::Sender<()>,
    running: JoinHandle<()>,
}

impl Server {
    /// Creates the store if it is missing, and returns once the server has joined it. Use a runtime with several threads.
    pub async fn start(config: ServerConfig) -> crate::Result<Server> {
        Server::start_boxed(config).await.map_err(|error| crate::Error::Invalid(format!("{error:#}")))
    }

    fn start_boxed(config: ServerConfig) -> futures::future::BoxFuture<'static, Result<Server>> {
        Box::pin(async move {
            let listener = Listener::bind(&config.access.access()).await?;
            let users = config.access.users.as_deref().map(Users::load).transpose()?.map(Arc::new);
            let has_root = users.as_ref().is_none_or(|users| users.token_for("root").is_some());
            ensure!(has_root, "the users file needs a user root, as whom the servers call each other");
            let layout = Layout::open(&config.access.dir, config.lockd.is_empty())?;
            let mut embedded = match config.lockd.is_empty() {
                true => Some(
                    cairn_lockd::Server::start(config.embedded(&layout)?)
                        .await
                        .context("cannot start the embedded lockd")?,
                ),
                false => None,
            };
            let mut reach = ClientConfig::new(
                config.lockd.iter().map(String::as_str).chain(embedded.as_ref().map(|lockd| lockd.url())),
            );
            reach.ca = config.access.ca().map(<[u8]>::to_vec);
            let lockd =
                cairn_lockd::Client::with_credentials(reach.clone(), Credentials::of_root(users.clone()))?;
            let (url, runtime) = (listener.url.clone(), tokio::runtime::Handle::current());
            let (root, master_url) = watch::channel(String::new());
            let roles = Arc::new_cyclic(|roles| {
                let home = Box::new(routes::Home(roles.clone()));
                let credentials = Credentials::of_root(users.clone());
                let router = Router::for_server(reach, credentials, url.clone(), home, master_url);
                let node = Arc::new(Node { config, url: url.clone(), layout, lockd, router, runtime });
                Roles { node, users, master: Mutex::default(), tenure: Mutex::default() }
            });
            let node = roles.node.clone();

            let (stopping, stopped) = watch::channel(());
            let (started, has_started) = oneshot::channel();
            let (done, is_done) = oneshot::channel::<()>();
            let served = roles.clone();
            listener.serve(
                move |request| routes::answer(served.clone(), request).boxed(),
                is_done.map(drop).boxed(),
            );
            let running = tokio::spawn(async move {
                let lockd_failed = async {
                    match &mut embedded {
                        Some(lockd) => {
                            node.report(format!("the embedded lockd has failed: {}", lockd.failed().await))
                        }
                        None => std::future::pending().await,
                    }
                };
                tokio::select! {
                    () = roles.run(stopped, started) => {}
                    () = master::follow_root(&node, root) => {}
                    () = lockd_failed => {}
                }
                drop(done);
                if let Some(lockd) = embedded {
                    drop(timeout(STOPPING_TIME, lockd.stop()).await);
                }
            });
            has_started.await.map_err(|_| anyhow!("the server stopped while it was starting"))??;
            Ok(Server { url, stopping, running })
        })
    }

    /// Where clients and other servers reach this one.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Waits until the server gives up, as it does if its embedded lockd's journal is damaged. Its log says why.
    pub async fn failed(&self) {
        self.stopping.closed().await;
    }

    /// Stores the memtables, and has the other servers take its tablets at once.
    pub async fn stop(self) {
        drop(self.stopping);
        drop(self.running.await);
    }
}
