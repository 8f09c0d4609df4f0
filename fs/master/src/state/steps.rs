//! How commands and rebuilds move the state along its history.

use super::{
    State,
    rows::{GARBAGE, SESSIONS},
};
use cairn_wire::{
    ids::{ChunkId, Era, ServerId, SessionId},
    time::Time,
    version::Level,
};

/// Each generation numbers its inodes, small files, trash and Raft terms from a multiple of this. Nobody knows how many
/// the last one used, but it would have taken three years at 10,000 a second to use them all.
pub const IDS_PER_GENERATION: u64 = 1 << 40;
/// Eras follow the clock, so a lost one is at most as far ahead as a lost master's clock was. This is twelve days.
const ERAS_SKIPPED: u64 = 1 << 20;
/// Far more rebuilds from one state than anyone makes. It keeps a damaged number from using up the eras.
const MOST_SKIPS: u64 = 1024;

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
