//! Stopping a granted client that ignores its allowances. Each quota has a *ceiling*, a fixed way past it.
//!
//! A mount waits when it is told that there is no space, so one that meets a ceiling loses nothing that it has accepted.

use super::{Leader, Result, usage::open_chunks_in};
use crate::state::rows::{QUOTAS, QuotaRow};
use cairn_wire::{ids::Inode, limits::CHUNK_BYTES, redundancy::Redundancy, refusal::Refusal};
use std::collections::BTreeSet;

const OVERDRAFT_BYTES: u64 = 256 << 20;

/// With every copy counted. In a directory that was past its quota when that was set, it is counted from there.
fn ceiling(QuotaRow { quota, totals_when_set: then }: QuotaRow, default: Redundancy) -> Option<u64> {
    let open = then.open_chunks.total(default).saturating_mul(CHUNK_BYTES.into());
    let base = quota
        .bytes?
        .saturating_mul(default.copies().into())
        .max(then.counted_copies(default).saturating_add(open));
    Some(base.saturating_add(OVERDRAFT_BYTES * u64::from(default.copies())))
}

impl Leader {
    async fn is_past_ceiling(&self, directory: Inode) -> bool {
        let row = self.state().await.kv.get(QUOTAS, &directory);
        let Some(ceiling) = row.and_then(|row| ceiling(row, self.default_replicas())) else {
            return false;
        };
        self.used_in(directory, &self.quotas.kept, ceiling).await.copies > ceiling
    }

    /// For a granted client that is about to add to a file. Only a new chunk is worth a look at every quota.
    pub(super) async fn check_ceilings(&self, inode: Inode, needs_chunk: bool) -> Result<()> {
        let quotas = {
            let state = self.state().await;
            self.note_kept(&state, inode);
            state.quotas_over(inode)
        };
        for directory in quotas.into_keys() {
            let is_suspect = needs_chunk || self.quotas.overrun.lock().contains(&directory);
            if is_suspect && self.is_past_ceiling(directory).await {
                return Err(Refusal::NoSpace.into());
            }
        }
        Ok(())
    }

    /// Seals the chunks below a ceiling that has been passed, since their writers need not ask for more.
    pub(super) async fn guard_quotas(&self) -> Result<usize> {
        let now = self.tick();
        for list in [&self.quotas.open, &self.quotas.kept] {
            list.lock().retain(|_, until| now < *until);
        }
        let mut directories = Vec::new();
        if self.state().await.meta.sharing.grants > 0 {
            self.for_each(QUOTAS, Inode(0), |_, directory, _| {
                directories.push(directory);
                true
            })
            .await;
        }
        let (mut overrun, mut sealed) = (BTreeSet::new(), 0);
        for directory in directories {
            if self.is_past_ceiling(directory).await {
                overrun.insert(directory);
            }
        }
        *self.quotas.overrun.lock() = overrun.clone();
        for directory in overrun {
            let named = open_chunks_in(&*self.state().await, directory);
            let mut files: Vec<Inode> = named.into_iter().map(|(_, row, _)| row.inode).collect();
            let range = (directory, Inode(0))..=(directory, Inode(u64::MAX));
            files.extend(self.quotas.kept.lock().range(range).map(|((_, inode), _)| *inode));
            for inode in files {
                sealed += usize::from(self.seal_in_turn(inode, None).await.is_ok());
            }
        }
        Ok(sealed)
    }
}
