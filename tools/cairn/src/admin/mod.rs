//! Commands that call the masters.

mod clients;
pub mod fsck;
pub mod grants;
mod harm;
pub mod keys;
pub mod leaderless;
pub mod members;
pub mod roles;
pub mod status;
pub mod tables;
mod verify;
mod verify_stripes;

use crate::{layout::Layout, mount_table, units::show_duration};
use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use cairn_wire::{
    cluster::Cluster,
    grant::marked_id,
    ids::ClientId,
    master_api::{Answer, Change, Identity, Reply, Request, RequestId},
    masters::{CallError, Masters},
    os::OsHost,
    rpc::{Credentials, Pool, RpcError},
    status::Status,
};
use futures::future::join_all;
use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::time::{Instant, sleep, timeout};

/// Several elections long.
const PATIENCE: Duration = Duration::from_secs(30);
/// A change that is given up may yet happen, so it gets longer than a question.
const CHANGING_TIME: Duration = Duration::from_secs(120);
/// If not one master can be reached after this long, there is no election to wait for.
const FIRST_CONTACT: Duration = Duration::from_secs(2);
/// Short beside the half second in which a live chunkd reports to a new leader.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(50);

/// Which cluster a command means.
#[derive(clap::Args)]
pub struct Target {
    /// The cluster file [default: the one in DATA]
    #[arg(long, value_name = "FILE", conflicts_with = "dir")]
    cluster: Option<PathBuf>,
    /// The directory that `cairn up` was given [default: ~/.local/share/cairn]
    #[arg(long, value_name = "DATA")]
    dir: Option<PathBuf>,
}

impl Target {
    pub fn file(&self) -> Result<PathBuf> {
        if let Some(file) = &self.cluster {
            return Ok(mount_table::resolve(file)?);
        }
        let layout = Layout::new(self.dir.as_deref())?;
        if let Ok(false) = layout.cluster_file().try_exists() {
            bail!(
                "there is no cluster in {}; start one with `cairn up`, or name one with --dir or --cluster",
                layout.root.display()
            );
        }
        Ok(layout.cluster_file())
    }

    pub fn connect(&self) -> Result<Admin> {
        Admin::open(&self.file()?)
    }
}

/// A line to the masters.
pub struct Admin {
    pub file: PathBuf,
    pub cluster: Cluster,
    pub pool: Arc<Pool>,
    masters: Masters,
    has_answered: AtomicBool,
}

impl Admin {
    pub fn open(file: &Path) -> Result<Admin> {
        let cluster = Cluster::load(file)?;
        let pool = Pool::new(OsHost::shared(None)?, Credentials::new(&cluster)?);
        let masters = Masters::new(pool.clone(), cluster.masters.clone());
        Ok(Admin { file: file.to_owned(), cluster, pool, masters, has_answered: AtomicBool::new(false) })
    }

    pub async fn call(&self, request: &Request) -> Result<Reply> {
        self.call_within(PATIENCE, request).await
    }

    /// A refusal comes back as a `Refusal`, for callers that tell them apart.
    pub async fn call_within(&self, patience: Duration, request: &Request) -> Result<Reply> {
        let answer = tokio::select! {
            biased;
            answer = timeout(patience, self.masters.call(request)) => answer,
            error = self.nobody_there() => return Err(error),
        };
        self.has_answered.fetch_or(answer.is_ok(), Relaxed);
        match answer {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(CallError::Refused(refusal))) => Err(refusal.into()),
            Ok(Err(CallError::Denied(why))) => bail!("cluster file {}: {why}", self.file.display()),
            Err(_) if matches!(request, Request::Change { .. }) => {
                bail!(
                    "gave up after {}, though it may yet happen: {}",
                    show_duration(patience),
                    self.trouble()
                )
            }
            Err(_) => bail!("gave up after {}: {}", show_duration(patience), self.trouble()),
        }
    }

    async fn nobody_there(&self) -> anyhow::Error {
        sleep(FIRST_CONTACT).await;
        if !self.has_answered.load(Relaxed) {
            let answers = join_all(self.cluster.masters.iter().map(|address| self.identify(address))).await;
            if answers.iter().all(Result::is_err)
                && let Some(Err(error)) = answers.first()
            {
                return anyhow!("no master answers: {error}; is the cluster running?");
            }
        }
        std::future::pending().await
    }

    /// Whether any master can be reached, leader or not.
    pub async fn is_anyone_there(&self) -> bool {
        join_all(self.cluster.masters.iter().map(|address| self.identify(address)))
            .await
            .iter()
            .any(Result::is_ok)
    }

    /// What last kept a call from being answered.
    pub fn trouble(&self) -> String {
        self.masters.trouble()
    }

    pub async fn status(&self) -> Result<Status> {
        self.status_within(PATIENCE).await
    }

    pub async fn status_within(&self, patience: Duration) -> Result<Status> {
        match self.call_within(patience, &Request::Status).await? {
            Reply::Status(status) => {
                self.masters
                    .learn(&status.masters.iter().map(|master| master.address.clone()).collect::<Vec<_>>());
                Ok(*status)
            }
            other => Err(other.unexpected().into()),
        }
    }

    /// The status once the leader knows all of it, for commands that act on what it says.
    pub async fn known_status(&self) -> Result<Status> {
        let status = self.await_known_status(PATIENCE).await?;
        match status.unknown.first() {
            Some(unknown) => bail!("gave up after {}: {unknown}", show_duration(PATIENCE)),
            None => Ok(status),
        }
    }

    /// Gives a new leader this long to find out what it does not know. Some may be left in `unknown`.
    pub async fn await_known_status(&self, patience: Duration) -> Result<Status> {
        let deadline = Instant::now() + patience;
        loop {
            let status = self.status_within(patience).await?;
            if status.unknown.is_empty() || Instant::now() >= deadline {
                return Ok(status);
            }
            sleep(ASK_AGAIN_AFTER).await;
        }
    }

    pub async fn change(&self, change: Change) -> Result<()> {
        let id = RequestId {
            client: ClientId(marked_id(self.cluster.grant_id()?, rand::random())),
            slot: 0,
            seq: 1,
            program: 0,
        };
        let request = Request::Change { id, guard: None, change, unsynced: Vec::new() };
        self.call_within(CHANGING_TIME, &request).await.map(drop)
    }

    /// Asks one master, leader or not, who it is.
    pub async fn identify(&self, address: &str) -> Result<Identity> {
        match self.pool.call::<Answer, _>(address, 0, &Request::Identify, Bytes::new()).await {
            Ok((Ok(Reply::Identity(identity)), _)) => Ok(identity),
            Ok(_) | Err(RpcError::UnknownAnswer(_)) => bail!("{address} is not a master"),
            Err(error) => Err(error.into()),
        }
    }
}
