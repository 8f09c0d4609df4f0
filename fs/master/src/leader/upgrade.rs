//! Raising the cluster's level once every server has a higher one.
//!
//! A server that is down holds the level back, since it may return as old as it left. Removing the
//! master, or giving the chunkd up, ends that. If it returns after all, it is turned away.

use super::{Leader, Result};
use crate::state::command::Command;
use cairn_wire::{ids::Inode, master_api::Role, refusal::Refusal, version::Level};
use futures::future::join_all;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// All masters were up when the group was founded. One that has gone since holds up its start for this long.
const FOUNDING_TIME: Duration = Duration::from_secs(10);
const ASK_AGAIN: Duration = Duration::from_millis(100);

impl Leader {
    pub(super) async fn raise_level(&self) -> Result<usize> {
        let present = self.master.machine.level.get();
        if present >= Level::OWN {
            return Ok(0);
        }
        let _no_master_joins = self.changing_members.lock().await;
        let Some(level) = self.lowest_level().await.filter(|lowest| *lowest > present) else { return Ok(0) };
        self.commit(Command::RaiseLevel { level }).await?;
        tracing::info!("the cluster is now at level {level}");
        Ok(1)
    }

    /// So that a new cluster's first call finds everything turned on, even if a master is slow to answer.
    pub(super) async fn raise_level_of_new_cluster(&self) {
        let is_new = self.state().await.meta.last_inode == Inode::ROOT.0 && self.fleet.lock().0.is_empty();
        let deadline = Instant::now() + FOUNDING_TIME;
        while is_new && self.master.machine.level.get() == Level::FIRST && Instant::now() < deadline {
            match self.raise_level().await {
                Ok(0) => sleep(ASK_AGAIN).await,
                _ => return,
            }
        }
    }

    /// The lowest of the servers' levels, or `None` if one of them has not said.
    async fn lowest_level(&self) -> Option<Level> {
        let ask = |(id, address): (u64, String)| async move {
            if id == self.master.id {
                return Some(Level::OWN);
            }
            let found = self.master.identify(&address).await?;
            (found.id == id).then_some(found.version.level)
        };
        let mut levels = join_all(self.members().await.addresses.into_iter().map(ask)).await;
        for member in self.fleet.lock().0.values().filter(|member| member.row.role != Role::GivenUp) {
            let version = if member.is_up() { member.version.as_ref() } else { None };
            levels.push(version.map(|version| version.level));
        }
        // `None` is below every level.
        levels.into_iter().min().flatten()
    }

    /// Refuses what needs a level that the cluster has not reached.
    pub(super) fn require_level(&self, needed: Level) -> Result<()> {
        let present = self.master.machine.level.get();
        if needed <= present {
            return Ok(());
        }
        Err(Refusal::NeedsNewer(format!(
            "this needs level {needed}, and the cluster is at level {present}; upgrade every server"
        ))
        .into())
    }

    /// Refuses a server that lacks the cluster's level.
    pub(super) fn admit_level(&self, server: Level) -> Result<()> {
        Ok(server.check_joining(self.master.machine.level.get()).map_err(Refusal::NeedsNewer)?)
    }
}
