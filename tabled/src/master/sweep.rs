//! Deletes the SSTables and commit logs that the metadata table has no use for.
//!
//! A file is listed, then found unused, then the journal is checked. Only a server can bring a file into use, and only
//! one that it has not finished with, so a deposed or slow master deletes nothing that counts.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::Result;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::Master;
use crate::store::files;

/// A server makes its log before the master hears of it, so an unknown log is left alone for this long.
pub const UNCLAIMED_LOG: Duration = Duration::from_secs(120);
/// Also gives reads that began before a compaction the time to end.
const SWEEP_AFTER: Duration = Duration::from_secs(3);

fn list(dir: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    fs::read_dir(dir)?
        .map(|entry| entry.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path())))
        .collect()
}

impl Master {
    pub(super) async fn sweep(&self) {
        let (mut changes, mut unclaimed) = (self.changes.subscribe(), HashMap::new());
        loop {
            sleep(SWEEP_AFTER).await;
            changes.mark_unchanged();
            if let Err(error) = self.sweep_once(&mut unclaimed).await {
                self.node.report(format!("cannot delete unused files: {error:#}"));
            }
            drop(timeout(UNCLAIMED_LOG, changes.changed()).await);
        }
    }

    async fn sweep_once(&self, unclaimed: &mut HashMap<u64, Instant>) -> Result<()> {
        self.drop_abandoned_loads().await?;
        let layout = self.node.layout.clone();
        let (mut tables, mut logs) =
            spawn_blocking(move || io::Result::Ok((list(&layout.files())?, list(&layout.logs())?))).await??;
        {
            let state = self.state.lock();
            let (catalog, before) = (&state.catalog, std::mem::take(unclaimed));
            let used: HashSet<_> =
                catalog.tablets.values().flat_map(|tablet| tablet.files()).map(files::id).collect();
            let is_finished = |(server, number): files::FileId| {
                !catalog.servers.contains_key(&server)
                    || state.reported.get(&server).is_some_and(|(_, from)| number < *from)
            };
            tables.retain(|(name, _)| {
                files::parse_name(name).is_some_and(|id| is_finished(id) && !used.contains(&id))
            });
            let old = catalog.tablets.values().flat_map(|tablet| &tablet.old_logs).map(|log| log.server);
            let used: HashSet<u64> = old.chain(catalog.servers.keys().copied()).collect();
            logs.retain(|(name, _)| {
                let unused =
                    u64::from_str_radix(name, 16).ok().filter(|id| name.len() == 16 && !used.contains(id));
                unused.is_some_and(|id| {
                    unclaimed
                        .entry(id)
                        .or_insert(before.get(&id).copied().unwrap_or_else(Instant::now))
                        .elapsed()
                        > UNCLAIMED_LOG
                })
            });
        }
        self.log.confirm().await?;
        let delete = move || {
            tables.iter().try_for_each(|(_, path)| cairn_journal::discard(path))?;
            logs.iter().try_for_each(|(_, path)| {
                cairn_journal::skip_trash(path);
                fs::remove_dir_all(path)
            })
        };
        Ok(spawn_blocking(delete).await??)
    }
}
