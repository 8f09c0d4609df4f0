//! Snapshots on a schedule. Their names are the times that they were taken, so the directory itself
//! says when the next is due and which are the oldest.

use super::{Leader, Result};
use crate::state::{
    State,
    rows::{NAMES, SCHEDULES},
};
use bytes::Bytes;
use cairn_wire::{
    ids::Inode,
    master_api::Change,
    node::{Mutability, Place},
    status::Schedule,
    time::Time,
};

/// As `2026-01-31T23-59-59Z`: `scp` and Hadoop would stumble on colons.
fn name(time: Time) -> String {
    humantime::format_rfc3339_seconds(time.into()).to_string().replace(':', "-")
}

fn time_of(name: &[u8]) -> Option<Time> {
    let (day, time) = str::from_utf8(name).ok()?.split_once('T')?;
    humantime::parse_rfc3339(&format!("{day}T{}", time.replace('-', ":"))).ok().map(Time::from)
}

/// Oldest first.
fn taken(state: &State, directory: Inode) -> Vec<(Time, Bytes)> {
    let is_snapshot =
        |inode| state.node(inode).is_ok_and(|node| node.attr.mutability == Mutability::Snapshot);
    let names = state.kv.under(NAMES, directory, Bytes::new());
    names
        .filter_map(|(name, (inode, _))| Some((time_of(&name).filter(|_| is_snapshot(inode))?, name)))
        .collect()
}

impl Leader {
    pub(super) async fn follow_schedules(&self) -> Result<usize> {
        let schedules: Vec<(Inode, Schedule)> = self.state().await.kv.all(SCHEDULES, Inode(0)).collect();
        for (directory, schedule) in schedules {
            self.jobs.record("snapshots", self.follow_schedule(directory, schedule).await.as_ref().copied());
        }
        Ok(0)
    }

    /// Old snapshots go only after a new one is taken, so those of a source that was deleted stay.
    async fn follow_schedule(&self, directory: Inode, schedule: Schedule) -> Result<usize> {
        let (now, taken) = (self.master.host.now(), taken(&*self.state().await, directory));
        if taken.last().is_some_and(|(last, _)| now.since(*last).as_secs() < schedule.every_seconds) {
            return Ok(0);
        }
        if !self.state().await.node(schedule.source).is_ok_and(|source| source.attr.links > 0) {
            return Ok(0);
        }
        self.change(
            None,
            None,
            Change::Snapshot { inode: schedule.source, to: Place::new(directory, name(now)) },
        )
        .await?;
        for (_, name) in &taken[..(taken.len() + 1).saturating_sub(schedule.keep as usize)] {
            self.change(None, None, Change::DeleteSnapshot { place: Place::new(directory, name) }).await?;
        }
        Ok(1)
    }
}
