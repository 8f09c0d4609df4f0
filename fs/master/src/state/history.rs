//! Where the state is in its history, and what a rebuild does to it.
//!
//! Chunkds remember the latest position that they were told. An old copy of a master lacks that position, however
//! many steps of its own it has taken since, because those are on another branch.

use super::{
    State,
    rows::{GARBAGE, SESSIONS},
};
use cairn_wire::{
    ids::{ChunkId, Era, ServerId, SessionId},
    kept::Position,
    time::Time,
    version::Level,
};
use serde::{Deserialize, Serialize};

/// A chunkd that has been away for more eras than this is believed without a check.
const BRANCHES: usize = 256;
/// Each generation numbers its inodes, small files, trash and Raft terms from a multiple of this. Nobody knows how many
/// the last one used, but it would have taken three years at 10,000 a second to use them all.
pub const IDS_PER_GENERATION: u64 = 1 << 40;
/// Eras follow the clock, so a lost one is at most as far ahead as a lost master's clock was. This is twelve days.
const ERAS_SKIPPED: u64 = 1 << 20;
/// Far more rebuilds from one state than anyone makes. It keeps a damaged number from using up the eras.
const MOST_SKIPS: u64 = 1024;

/// It stays at its default below `Level::RECOVERY`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    pub position: Position,
    /// The era of the last step.
    era: Era,
    /// For each of the last eras that took any step, its first step and its branch.
    branches: Vec<(u64, u64)>,
}

impl History {
    /// Whether the state has been at this position, or has been rebuilt since.
    pub fn covers(&self, other: Position) -> bool {
        if other.generation != self.position.generation {
            return other.generation < self.position.generation;
        }
        let branch = self.branches.iter().rfind(|(first, _)| *first <= other.step);
        other.step <= self.position.step && branch.is_none_or(|(_, branch)| *branch == other.branch)
    }

    fn advance(&mut self, era: Era, now: Time) {
        self.position.step += 1;
        self.position.time = now;
        if self.era != era {
            (self.era, self.position.branch) = (era, now.as_nanos() as u64);
            self.branches.push((self.position.step, self.position.branch));
            self.branches.drain(..self.branches.len().saturating_sub(BRANCHES));
        }
    }
}

impl State {
    /// Call it before each command.
    pub(super) fn take_step(&mut self) {
        if self.has_level(Level::RECOVERY) {
            self.meta.history.advance(self.meta.era, self.now);
        }
    }

    /// The replica is deleted once the state that is kept on the chunkds has this step.
    pub(super) fn make_garbage(&mut self, server: ServerId, chunk: ChunkId) {
        let step = self.has_level(Level::RECOVERY).then_some(self.meta.history.position.step);
        self.kv.put(GARBAGE, &(server, chunk), &step);
    }

    /// Makes this the state of masters that were rebuilt from it, and may have lost what came after it.
    pub fn begin_generation(&mut self, generation: u64, now: Time) {
        let meta = &mut self.meta;
        // Below `Level::RECOVERY` generations are not counted, and the ids themselves show how many there were.
        let first_id =
            generation.max(meta.last_inode / IDS_PER_GENERATION + 1).saturating_mul(IDS_PER_GENERATION);
        (meta.last_inode, meta.last_inline) = (first_id, first_id);
        // An earlier rebuild may have begun from this same state, and used the eras after the first skip.
        let rebuilds = generation.saturating_sub(meta.history.position.generation).clamp(1, MOST_SKIPS);
        meta.era = Era(meta.era.0.max(now.seconds.clamp(0, 1 << 33) as u64) + rebuilds * ERAS_SKIPPED);
        if meta.level >= Level::RECOVERY {
            meta.last_trashed = first_id;
            meta.history.position.generation = generation;
            meta.history.advance(meta.era, now);
        }
        for (session, _) in self.kv.all(SESSIONS, SessionId(0)).collect::<Vec<_>>() {
            self.expire(session);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(mut history: History, era: u64, steps: u64) -> History {
        (0..steps).for_each(|_| history.advance(Era(era), Time { seconds: era as i64, nanos: 0 }));
        history
    }

    #[test]
    fn an_old_copy_never_catches_up_by_taking_steps_of_its_own() {
        let copied = after(History::default(), 1, 10);
        let real = after(copied.clone(), 1, 5);
        let old = after(copied.clone(), 2, 100);
        assert!(real.covers(copied.position) && old.covers(copied.position));
        assert!(!copied.covers(real.position) && !old.covers(real.position));
        assert!(after(real.clone(), 3, 1).covers(real.position));
    }

    #[test]
    fn a_rebuild_supersedes_every_position_before_it() {
        let lost = after(History::default(), 1, 10);
        let mut rebuilt = after(History::default(), 1, 5);
        rebuilt.position.generation = 1;
        assert!(rebuilt.covers(lost.position) && !lost.covers(rebuilt.position));
    }
}
