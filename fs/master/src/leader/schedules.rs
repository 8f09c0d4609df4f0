//! Snapshots on a schedule. Their names are the times that they were taken, so the directory itself
//! says when the next is due and which are the oldest.

use super::{Leader, Result, ticks};
use crate::state::{
    State,
    rows::{NAMES, SCHEDULES},
};
use bytes::Bytes;
use cairn_wire::{
    ids::Inode,
    master_api::{Change, Failure},
    node::{Mutability, Place},
    refusal::Refusal,
    status::{Schedule, ScheduleStatus, Status},
    time::Time,
};
use std::time::Duration;

/// A refused snapshot may have cost a walk of its whole tree, so the next try waits for its period or this.
const LONGEST_REST: Duration = Duration::from_secs(600);

pub struct Setback {
    schedule: Schedule,
    why: Refusal,
    /// The tick of the next try.
    until: u64,
}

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
        self.setbacks.lock().retain(|directory, setback| schedules.contains(&(*directory, setback.schedule)));
        for (directory, schedule) in schedules {
            if self.setbacks.lock().get(&directory).is_some_and(|setback| self.tick() < setback.until) {
                continue;
            }
            let outcome = self.follow_schedule(directory, schedule).await;
            self.jobs.record("snapshots", outcome.as_ref().copied());
            match outcome {
                Ok(_) => drop(self.setbacks.lock().remove(&directory)),
                Err(Failure::NotLeader(_) | Failure::Refused(Refusal::Later(_))) => {}
                Err(Failure::Refused(why)) => {
                    let until =
                        self.tick() + ticks(Duration::from_secs(schedule.every_seconds).min(LONGEST_REST));
                    self.setbacks.lock().insert(directory, Setback { schedule, why, until });
                }
            }
        }
        Ok(0)
    }

    /// A schedule that takes no snapshots needs a person, who would otherwise find out too late.
    pub(super) fn report_schedules(&self, state: &State, status: &mut Status) {
        let path = |inode| String::from_utf8_lossy(&state.path(inode)).into_owned();
        for (inode, Schedule { source, every_seconds, keep }) in state.kv.all(SCHEDULES, Inode(0)) {
            let directory = path(inode);
            if !state.has_name(source) {
                status.problems.push(format!(
                    "the source of the snapshots in {directory} is gone, so no more are taken; \
                     name another with cairn snapshot --every, or run cairn snapshot --stop"
                ));
            } else if let Some(Setback { why, .. }) = self.setbacks.lock().get(&inode) {
                status.problems.push(format!("the snapshots in {directory} are failing: {why}"));
            }
            status.schedules.push(ScheduleStatus { source: path(source), directory, every_seconds, keep });
        }
    }

    /// Old snapshots go only after a new one is taken, so those of a source that was deleted stay.
    async fn follow_schedule(&self, directory: Inode, schedule: Schedule) -> Result<usize> {
        let (now, taken) = (self.master.host.now(), taken(&*self.state().await, directory));
        if taken.last().is_some_and(|(last, _)| now.since(*last).as_secs() < schedule.every_seconds) {
            return Ok(0);
        }
        if !self.state().await.has_name(schedule.source) {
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
