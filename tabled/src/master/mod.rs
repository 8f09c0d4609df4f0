//! The master: one of the servers, elected through lockd. It owns the metadata table's journal, and that, not the
//! election, is what keeps a deposed master from doing harm.
//!
//! Whatever reshapes tablets first has their servers release them. With all their changes in files, a split, a merge,
//! a move, a snapshot and a drop of rows are each one edit of the metadata.

mod catalog;
mod load;
mod oracle;
mod orders;
mod plan;
mod servers;
mod sweep;
mod tables;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cairn_lockd::Session;
use cairn_tabled_client::proto::{Edit, Result, Size};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tonic::Status;

use crate::layout::{METADATA, take_over};
use crate::log::{Log, Logged};
use crate::node::{AFTER_ERROR, Node};
use catalog::{Catalog, Key};

pub use sweep::UNCLAIMED_LOG;

/// The journal is cut once it is larger than this, and than a kibibyte for each tablet.
const LOG_BYTES: u64 = 4 << 20;
const RESHAPE_EVERY: Duration = Duration::from_millis(100);
/// Tablets that are not released by then go back to serving.
const RELEASE_TIME: Duration = Duration::from_secs(60);

struct State {
    catalog: Catalog,
    /// Tablets that are to be released, and not assigned again.
    held: BTreeSet<Key>,
    /// Grows whenever servers must be told something, from one master to the next too.
    version: u64,
    /// For each server, the version that it has, and the first of its files that may be unfinished.
    reported: HashMap<u64, (u64, u64)>,
    sizes: HashMap<u64, Size>,
}

pub struct Master {
    node: Arc<Node>,
    log: Arc<Log>,
    state: Mutex<State>,
    /// Has `State::version`.
    orders: watch::Sender<u64>,
    /// Sent at every change of the state.
    changes: watch::Sender<()>,
    /// Held while tablets are held or their bounds change.
    reshaping: tokio::sync::Mutex<()>,
    oracle: tokio::sync::Mutex<oracle::Oracle>,
}

impl Logged for Arc<Master> {
    fn checkpoint(&self, size: u64) -> Option<Vec<Bytes>> {
        let catalog = &self.state.lock().catalog;
        (size > LOG_BYTES.max(1024 * catalog.tablets.len() as u64)).then(|| vec![catalog.checkpoint()])
    }
}

/// The URLs of the servers that the store in `dir` last had. They may have stopped, and there are none if it cannot be read.
pub fn servers_of(dir: impl AsRef<std::path::Path>) -> Vec<String> {
    let mut catalog = Catalog::default();
    drop(cairn_journal::Follower::open_existing(dir.as_ref().join(METADATA), &mut catalog));
    catalog.servers.into_values().collect()
}

/// Keeps `root` at the master's URL.
pub async fn follow_root(node: &Node, root: watch::Sender<String>) {
    let mut known = None;
    loop {
        match node.lockd.next_leader(&node.layout.root(), known.as_ref()).await {
            Ok(leader) => {
                root.send_replace(String::from_utf8_lossy(&leader.value).into_owned());
                known = Some(leader);
            }
            Err(_) => sleep(AFTER_ERROR).await,
        }
    }
}

/// Holds the master while this server is it.
pub type Office = Mutex<Option<Arc<Master>>>;

/// Waits to be elected, and is the master until something fails.
pub async fn stand(node: &Arc<Node>, session: &Session, office: &Office) -> anyhow::Error {
    let reign = async {
        let _elected = session.campaign(&node.layout.root(), node.url.clone()).await?;
        let (dir, url) = (node.layout.metadata(), node.url.clone());
        let open = move || {
            let mut catalog = Catalog::default();
            take_over(&dir, &url, &mut catalog).map(|owner| (owner, catalog))
        };
        let (owner, catalog) = tokio::task::spawn_blocking(open).await??;
        let version = owner.epoch().0 << 40;
        let state = State {
            catalog,
            held: BTreeSet::new(),
            version,
            reported: HashMap::new(),
            sizes: HashMap::new(),
        };
        let master = Arc::new(Master {
            node: node.clone(),
            log: Arc::default(),
            state: Mutex::new(state),
            orders: watch::Sender::new(version),
            changes: watch::Sender::new(()),
            reshaping: Default::default(),
            oracle: Default::default(),
        });
        master.log.start(owner, master.clone());
        *office.lock() = Some(master.clone());
        let _abdication = Abdication { master: &master, office };
        node.report(format!("{} is the master", node.url));
        tokio::select! {
            why = master.log.ended() => anyhow::bail!("it is no longer the master: {why}"),
            () = master.watch_servers() => {}
            () = master.reshape() => {}
            () = master.sweep() => {}
        }
        anyhow::Ok(())
    };
    reign.await.err().unwrap_or_else(|| anyhow::anyhow!("the master has stopped"))
}

struct Abdication<'a> {
    master: &'a Master,
    office: &'a Office,
}

impl Drop for Abdication<'_> {
    fn drop(&mut self) {
        self.master.log.end("the master has stopped");
        *self.office.lock() = None;
    }
}

/// Keeps tablets from being served.
struct Hold<'a>(&'a Master);

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.held.clear();
        self.0.announce(&mut state);
    }
}

impl Master {
    /// Assigns what lacks a server, and has every server told what it is to serve.
    fn announce(&self, state: &mut State) {
        if let Some(edit) = plan::assign(&state.catalog, &state.held) {
            self.log.append(state.catalog.edit(edit));
        }
        state.version += 1;
        self.orders.send_replace(state.version);
        self.changes.send_replace(());
    }

    /// Makes an edit that servers must hear of. It is written before anyone is told.
    fn edit(&self, make: impl FnOnce(&Catalog) -> Result<Edit>) -> Result<()> {
        let mut state = self.state.lock();
        let edit = make(&state.catalog)?;
        self.log.append(state.catalog.edit(edit));
        self.announce(&mut state);
        Ok(())
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) {
        let mut changes = self.changes.subscribe();
        while !holds(&self.state.lock()) {
            drop(changes.changed().await);
        }
    }

    /// Returns once the tablets are at rest. Call it while `reshaping` is held.
    async fn hold(&self, keys: impl IntoIterator<Item = Key>) -> Result<Hold<'_>> {
        let hold = Hold(self);
        {
            let mut state = self.state.lock();
            state.held.extend(keys);
            self.announce(&mut state);
        }
        let rested = self.until(|state| {
            state.held.iter().all(|key| state.catalog.tablets.get(key).is_some_and(plan::is_at_rest))
        });
        timeout(RELEASE_TIME, rested)
            .await
            .map_err(|_| Status::aborted("a server cannot store its tablets; see its log"))?;
        Ok(hold)
    }

    async fn reshape(&self) {
        let mut changes = self.changes.subscribe();
        loop {
            sleep(RESHAPE_EVERY).await;
            let alone = self.reshaping.lock().await;
            let steps = {
                let state = self.state.lock();
                changes.mark_unchanged();
                plan::steps(&state.catalog, &state.sizes, self.node.config.tablet_bytes)
            };
            if steps.is_empty() {
                drop(alone);
                drop(changes.changed().await);
                continue;
            }
            let reshaped = self
                .hold(steps.iter().flat_map(plan::Step::keys).collect::<Vec<_>>())
                .await
                .and_then(|_hold| {
                    self.edit(|catalog| {
                        let mut edit = Edit::default();
                        steps.iter().for_each(|step| plan::take_step(catalog, step, &mut edit));
                        Ok(edit)
                    })
                });
            if let Err(status) = reshaped {
                self.node.report(status.message());
            }
        }
    }
}
