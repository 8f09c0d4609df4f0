//! Which servers are alive, and telling each what to serve.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cairn_tabled_client::proto::{Assignment, Edit, Member, OldLog, Report, Tablet};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Master;
use super::catalog::key;
use crate::layout::{Ignore, take_over};
use crate::node::AFTER_ERROR;

/// How often a server is asked for its tablets' sizes when there is nothing to tell it.
const ASK_EVERY: Duration = Duration::from_millis(500);
/// Changes to the locks are watched for. This is in case the watch is stuck on a server that hangs.
const LOOK_EVERY: Duration = Duration::from_secs(1);

impl Master {
    pub(super) async fn watch_servers(self: &Arc<Self>) {
        let (mut talks, mut talking, mut locks) = (JoinSet::new(), HashSet::new(), None);
        loop {
            if let Err(error) = self.count_servers().await {
                self.node.report(format!("{error:#}; trying again"));
            }
            let servers = self.state.lock().catalog.servers.clone();
            talking.retain(|id| servers.contains_key(id));
            for (id, url) in servers.into_iter().filter(|(id, _)| talking.insert(*id)) {
                talks.spawn(self.clone().talk(id, url));
            }
            while talks.try_join_next().is_some() {}
            let changed = async {
                match &mut locks {
                    None => {
                        locks = Some(self.node.lockd.watch_prefix(self.node.layout.server_locks()).await?)
                    }
                    Some(locks) => drop(locks.next().await?),
                }
                Ok::<_, cairn_lockd::Error>(())
            };
            if let Ok(Err(_)) = timeout(LOOK_EVERY, changed).await {
                locks = None;
                sleep(AFTER_ERROR).await;
            }
        }
    }

    /// A server is alive while it holds its lock. A dead one's tablets move once its log is fenced.
    async fn count_servers(&self) -> Result<()> {
        let (prefix, mut alive) = (self.node.layout.server_locks(), BTreeMap::new());
        for lock in self.node.locks(&prefix).await? {
            let id = lock
                .key
                .get(prefix.len()..prefix.len() + 16)
                .and_then(|id| u64::from_str_radix(str::from_utf8(id).ok()?, 16).ok());
            alive.extend(id.map(|id| (id, String::from_utf8_lossy(&lock.value).into_owned())));
        }
        let known = self.state.lock().catalog.servers.clone();
        let lacking = |these: &BTreeMap<u64, String>, those: &BTreeMap<u64, String>| -> Vec<Member> {
            these
                .iter()
                .filter(|(id, _)| !those.contains_key(id))
                .map(|(id, url)| Member { id: *id, url: url.clone() })
                .collect()
        };
        let (joined, dead) = (lacking(&alive, &known), lacking(&known, &alive));
        let (mut left, mut failure) = (Vec::new(), Ok(()));
        for server in dead {
            let dir = self.node.layout.log(server.id);
            match tokio::task::spawn_blocking(move || take_over(&dir, "the master", &mut Ignore)).await? {
                Ok(_) => left.push(server),
                Err(error) => {
                    failure = Err(anyhow::Error::from(error).context(format!("cannot fence {}", server.url)))
                }
            }
        }
        joined.iter().for_each(|server| self.node.report(format!("{} has joined", server.url)));
        left.iter().for_each(|server| self.node.report(format!("{} has left", server.url)));
        if !joined.is_empty() || !left.is_empty() {
            self.edit(|catalog| {
                let orphan = |tablet: &Tablet| {
                    let log = OldLog { server: tablet.server, epoch: tablet.epoch };
                    Tablet { server: 0, old_logs: [&tablet.old_logs[..], &[log]].concat(), ..tablet.clone() }
                };
                let theirs = catalog
                    .tablets
                    .values()
                    .filter(|tablet| left.iter().any(|server| server.id == tablet.server));
                Ok(Edit { tablets: theirs.map(orphan).collect(), joined, left, ..Edit::default() })
            })?;
        }
        failure
    }

    /// Returns once the server is dead.
    async fn talk(self: Arc<Self>, server: u64, url: String) {
        let mut orders = self.orders.subscribe();
        while let Some(assignment) = {
            orders.mark_unchanged();
            self.assignment(server)
        } {
            if !assignment.unchanged && self.log.confirm().await.is_err() {
                return;
            }
            if let Ok(report) = self.node.router.assign(&url, assignment).await {
                self.note(server, report);
            }
            drop(timeout(ASK_EVERY, orders.changed()).await);
        }
        self.state.lock().reported.remove(&server);
    }

    fn assignment(&self, server: u64) -> Option<Assignment> {
        let state = self.state.lock();
        state.catalog.servers.get(&server)?;
        let unchanged = state.reported.get(&server).is_some_and(|(version, _)| *version == state.version);
        let mut assignment =
            Assignment { server, version: state.version, unchanged, ..Assignment::default() };
        if !unchanged {
            assignment.instance.clone_from(&state.catalog.settings.instance);
            let its = state.catalog.tablets.values().filter(|tablet| tablet.server == server);
            let tables: HashSet<u64> = its.clone().map(|tablet| tablet.table).collect();
            (assignment.release, assignment.serve) =
                its.cloned().partition(|tablet| state.held.contains(&key(tablet)));
            assignment.tables =
                state.catalog.tables.values().filter(|table| tables.contains(&table.id)).cloned().collect();
        }
        Some(assignment)
    }

    fn note(&self, server: u64, report: Report) {
        let state = &mut *self.state.lock();
        let now = (report.version, report.files_from);
        let mut is_news = state.reported.insert(server, now) != Some(now);
        for size in report.sizes {
            is_news |= state.sizes.insert(size.epoch, size.clone()) != Some(size);
        }
        if state.sizes.len() > 2 * state.catalog.tablets.len() {
            let epochs: HashSet<u64> = state.catalog.tablets.values().map(|tablet| tablet.epoch).collect();
            state.sizes.retain(|epoch, _| epochs.contains(epoch));
        }
        if is_news {
            self.changes.send_replace(());
        }
    }

    /// Returns once every live server has heard all that has been announced.
    pub(super) async fn heard_by_all(&self) {
        let version = self.state.lock().version;
        self.until(|state| {
            state
                .catalog
                .servers
                .keys()
                .all(|server| state.reported.get(server).is_some_and(|(has, _)| *has >= version))
        })
        .await;
    }
}
