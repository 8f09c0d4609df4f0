//! Files that leave a grant.
//!
//! Its holders could not land a write afterwards. So first no write to those files is allowed any more, and the holders
//! land what they have accepted. If one does not, the change is refused. A pass for an open chunk would go on reaching
//! what is appended, so that chunk is sealed after the change.

use super::{
    Leader, Result, SEALS_AT_ONCE,
    holders::{Lag, SILENT_TICKS},
    ticks,
    usage::open_chunks_in,
};
use crate::state::State;
use cairn_wire::{
    grant::Grant,
    ids::{GrantId, Inode},
    limits::KEEP_ALIVE,
    master_api::Change,
    node::{Place, RenameMode},
    refusal::Refusal,
};
use futures::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use std::{collections::BTreeSet, time::Duration};
use tokio::time::{sleep, timeout};

/// A new leader has heard from every live holder by this tick.
const HOLDERS_KNOWN_TICK: u64 = 2 * ticks(KEEP_ALIVE);
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// Each node that is about to leave a grant, with that grant, once for each change that is under way.
#[derive(Default)]
pub struct Departing(Mutex<Vec<(Inode, GrantId)>>);

impl Departing {
    /// The grants that a file is about to leave.
    pub fn grants_of(&self, state: &State, inode: Inode) -> Vec<GrantId> {
        let nodes = self.0.lock().clone();
        if nodes.is_empty() {
            return Vec::new();
        }
        let above = state.lines_above(inode).flat_map(|(line, _)| line).map(|above| above.gate.inode);
        let line: BTreeSet<Inode> = above.chain([inode]).collect();
        nodes.into_iter().filter(|(node, _)| line.contains(node)).map(|(_, grant)| grant).collect()
    }
}

/// The holders of some grants are allowed no write to some nodes, or to the files below them, until it is dropped.
pub struct Pause<'a> {
    departing: &'a Departing,
    nodes: Vec<(Inode, GrantId)>,
}

impl Pause<'_> {
    pub fn covers(&self, departures: &[Departure]) -> bool {
        departures.iter().flat_map(Departure::pairs).all(|pair| self.nodes.contains(&pair))
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        for node in &self.nodes {
            let mut all = self.departing.0.lock();
            if let Some(place) = all.iter().position(|other| other == node) {
                all.swap_remove(place);
            }
        }
    }
}

/// A node that is about to lose its last name in some directory, and to keep or get one in another.
pub struct Departure {
    inode: Inode,
    /// The directories above it that may have a grant, before the change.
    fences: BTreeSet<Inode>,
    /// The grants that it leaves, of those that can write.
    grants: Vec<Grant>,
}

impl Departure {
    /// For the node whose name at `from` goes, or moves to `to`.
    fn of(state: &State, from: &Place, to: Option<&Place>) -> Option<Departure> {
        let inode = state.find(from)?;
        let mut parents = state.account(inode)?.parents;
        parents.retain(|(parent, names)| *parent != from.parent || *names > 1);
        let staying: Vec<Inode> =
            parents.into_iter().map(|(parent, _)| parent).chain(to.map(|to| to.parent)).collect();
        // A node that loses its only name stays within the grants that it was in.
        if staying.is_empty() || staying.contains(&from.parent) {
            return None;
        }
        let fences = state.fences_above(inode);
        let mut left = fences.clone();
        for above in staying.into_iter().flat_map(|parent| state.line_from(parent)) {
            left.remove(&above.gate.inode);
        }
        let mut grants = Vec::new();
        if !left.is_empty() {
            grants.extend(state.grants().filter(|grant| !grant.read_only && left.contains(&grant.root)));
        }
        Some(Departure { inode, fences, grants })
    }

    fn pairs(&self) -> impl Iterator<Item = (Inode, GrantId)> {
        self.grants.iter().map(|grant| (self.inode, grant.id))
    }
}

pub fn departures(state: &State, change: &Change) -> Vec<Departure> {
    if state.meta.sharing.grants == 0 {
        return Vec::new();
    }
    // If the new name is taken, such a rename fails and the node there stays.
    if let Change::Rename { from, to, mode: RenameMode::NoReplace } = change {
        return Vec::from_iter(Departure::of(state, from, Some(to)));
    }
    change.rules().names_left.into_iter().filter_map(|(from, to)| Departure::of(state, from, to)).collect()
}

impl Leader {
    /// Call it before a change. It succeeds once those who will lose a file by it have landed their writes.
    pub(super) async fn pause_for_departures(&self, change: &Change) -> Result<Pause<'_>> {
        let (pause, departures, epoch) = {
            let state = self.state().await;
            let departures = departures(&state, change);
            let nodes = departures.iter().flat_map(Departure::pairs).collect();
            let pause = Pause { departing: &self.departing, nodes };
            if pause.nodes.is_empty() {
                return Ok(pause);
            }
            self.departing.0.lock().extend(&pause.nodes);
            // So a holder asks before it accepts another write, and `write` is the call that fails.
            self.note_quotas_changed();
            (pause, departures, self.quota_epoch(&state))
        };
        while self.tick() < HOLDERS_KNOWN_TICK {
            sleep(LOOK_EVERY).await;
        }
        // By then, a client that had stopped before the pause is known to be silent.
        let deadline = self.tick() + SILENT_TICKS + 1;
        for Departure { inode, grants, .. } in &departures {
            for grant in grants {
                if let Err(why) = self.await_landings(grant, epoch, deadline).await {
                    let path = self.state().await.path(*inode);
                    tracing::warn!(
                        "{} cannot leave grant {}: {why}",
                        String::from_utf8_lossy(&path),
                        grant.name
                    );
                    return Err(
                        Refusal::Busy(format!("no file can leave grant {}: {why}", grant.name)).into()
                    );
                }
            }
        }
        Ok(pause)
    }

    /// Waits until the grant's clients have landed what they accepted before `epoch`, or says why one has not.
    async fn await_landings(
        &self,
        grant: &Grant,
        epoch: u64,
        deadline: u64,
    ) -> std::result::Result<(), String> {
        let mut reports = self.holders.landed.subscribe();
        loop {
            let laggards = self.laggards(&*self.state().await, grant, epoch);
            let Some(first) = laggards.first() else { return Ok(()) };
            if let Some(hopeless) = laggards.iter().find(|laggard| laggard.lag != Lag::Busy) {
                return Err(hopeless.describe(grant));
            }
            if self.tick() >= deadline {
                return Err(first.describe(grant));
            }
            drop(timeout(LOOK_EVERY, reports.changed()).await);
        }
    }

    /// Call it after the change, when the holders can get no new pass. A chunk that cannot be sealed yet is frozen.
    pub(super) async fn seal_departed(&self, departures: Vec<Departure>) {
        let mut open = Vec::new();
        for Departure { inode, fences, .. } in departures {
            let state = self.state().await;
            if !fences.is_subset(&state.fences_above(inode)) {
                self.note_quotas_changed();
                open.extend(
                    open_chunks_in(&state, inode).into_iter().map(|(chunk, row, _)| (row.inode, chunk)),
                );
            }
        }
        let seals = stream::iter(open).for_each_concurrent(SEALS_AT_ONCE, |(file, chunk)| async move {
            drop(self.seal_in_turn(file, Some(chunk)).await);
        });
        seals.boxed().await;
    }
}
