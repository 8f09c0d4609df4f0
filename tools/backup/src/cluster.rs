//! Blocking calls to a cluster, whose client runs on threads of its own. So a slow disk never silences it.

use crate::watch::Watch;
use anyhow::Result;
use bytes::Bytes;
use cairn_client::{Client, Options, internal::Nodes};
use cairn_wire::{
    backup::{BackupChange, BackupQuestion, BackupReply, Outline},
    ids::Inode,
    master_api::{Change, Question, Reply},
    node::Attr,
    os::OsHost,
    refusal::Refusal,
};
use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Duration,
};
use tokio::{
    runtime::Runtime,
    time::{sleep, timeout},
};

/// How soon a wait notices that it is to stop.
const STOP_LOOK_EVERY: Duration = Duration::from_millis(100);
/// If the masters have not heard by then that a hidden tree is done with, they find out from the silence.
const LET_GO_TIME: Duration = Duration::from_secs(5);

pub struct Cluster<'a> {
    pub(crate) nodes: Nodes,
    pub(crate) runtime: Runtime,
    pub(crate) watch: &'a Watch,
}

impl<'a> Cluster<'a> {
    pub fn connect(cluster: &cairn_wire::cluster::Cluster, watch: &'a Watch) -> Result<Cluster<'a>> {
        let runtime = Runtime::new()?;
        let nodes = {
            let _inside = runtime.enter();
            Client::with_host(OsHost::shared(None)?, cluster, Options::default())?.nodes()
        };
        Ok(Cluster { nodes, runtime, watch })
    }

    /// Where a node is, from the root of the cluster.
    pub fn path(&self, inode: Inode) -> Result<PathBuf> {
        Ok(as_path(&self.outline(inode)?.path).to_owned())
    }

    pub(crate) fn outline(&self, inode: Inode) -> Result<Outline> {
        match self.wait(ask(self.nodes.clone(), BackupQuestion::Outline { inode }))? {
            BackupReply::Outline(outline) => Ok(outline),
            _ => Err(unexpected()),
        }
    }

    pub(crate) fn change(&self, change: Change) -> Result<Attr> {
        self.wait(self.nodes.change(change))
    }

    /// Waits for the work, unless the job is told to stop.
    pub(crate) fn wait<T, E: Into<anyhow::Error>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        let stopped = async {
            loop {
                sleep(STOP_LOOK_EVERY).await;
                self.watch.check()?;
            }
        };
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                done = work => done.map_err(Into::into),
                stopped = stopped => stopped,
            }
        })
    }

    /// `change` is one that makes a hidden tree.
    pub(crate) fn hide(&self, change: BackupChange) -> Result<Hidden<'_>> {
        let top = self.wait(self.nodes.change_in_steps(Change::Backup(change)))?;
        Ok(Hidden { cluster: self, top })
    }
}

/// A hidden tree, which is let go of when this is dropped.
pub struct Hidden<'a> {
    cluster: &'a Cluster<'a>,
    /// For a copy, the `ctime` is the instant that it is of.
    pub top: Attr,
}

impl Drop for Hidden<'_> {
    fn drop(&mut self) {
        let let_go = Change::Backup(BackupChange::LetGo { tree: self.top.inode });
        let Cluster { nodes, runtime, .. } = self.cluster;
        drop(runtime.block_on(async { timeout(LET_GO_TIME, nodes.change(let_go)).await }));
    }
}

pub async fn ask(nodes: Nodes, question: BackupQuestion) -> Result<BackupReply> {
    match nodes.ask(Question::Backup(question)).await? {
        Reply::Backup(reply) => Ok(reply),
        other => Err(other.unexpected().into()),
    }
}

/// For a reply that does not fit its question.
pub fn unexpected() -> anyhow::Error {
    Refusal::Invalid("the master answered another question".into()).into()
}

pub fn as_path(bytes: &Bytes) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn as_bytes(path: &Path) -> Bytes {
    Bytes::copy_from_slice(path.as_os_str().as_bytes())
}
