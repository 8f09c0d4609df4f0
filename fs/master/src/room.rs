//! How much of its disk and memory a master has left, and what follows from that: when to make a
//! checkpoint, how much log to keep, when new entries must wait, and when the state may not grow.
//!
//! Two reserves lie beyond the room for growth. Half as much as `Config::reserve_bytes` is left free
//! for the log. The whole of it is held in a file (`storage::reserve`), for when something else fills
//! the disk. The log and the changes that await a checkpoint are kept small enough to fit in that file.

use crate::storage::reserve::Left;
use cairn_wire::status::Room;
use std::sync::Arc;
use tokio::sync::watch;

/// A compaction stops the master for a moment, which less than this is not worth.
pub const WORTH_COMPACTING_BYTES: u64 = 256 << 10;

/// Changes that are not in a checkpoint yet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    pub entries: u64,
    pub entry_bytes: u64,
    /// The most disk that storing them takes, which is also more than the memory that they take.
    pub cost_bytes: u64,
    /// Whether they free any node.
    pub deletes: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// See `Config`.
    pub reserve_bytes: u64,
    pub log_entries: u64,
    pub left: Left,
    /// The log in memory, and its files.
    pub log_bytes: u64,
    pub log_file_bytes: u64,
    pub recent: Backlog,
    /// What the checkpoint that is being made holds.
    pub storing: Option<Backlog>,
    /// How much the rows have shrunk since the last compaction.
    pub shed_bytes: u64,
    /// Whether the last checkpoint that the leader sent did not fit.
    pub refused_checkpoint: bool,
}

impl Usage {
    /// What an earlier run shed is not known, so one compaction is worth a try.
    pub fn new(reserve_bytes: u64, log_entries: u64) -> Usage {
        Usage { reserve_bytes, log_entries, shed_bytes: WORTH_COMPACTING_BYTES, ..Usage::default() }
    }

    /// What is free beyond both reserves.
    fn spare_bytes(&self) -> u64 {
        if self.left.reserve_bytes < self.reserve_bytes {
            return 0;
        }
        let for_log = (self.reserve_bytes / 2).saturating_sub(self.log_file_bytes);
        self.left.free_bytes.saturating_sub(for_log)
    }

    /// What storing the changes that are in no checkpoint yet may take.
    pub fn owed_bytes(&self) -> u64 {
        self.recent.cost_bytes + self.storing.map_or(0, |storing| storing.cost_bytes)
    }

    fn growth_bytes(&self) -> u64 {
        self.spare_bytes().saturating_sub(self.owed_bytes())
    }

    /// `most`, or less as room runs out.
    fn allowance(&self, most: u64) -> u64 {
        (self.spare_bytes() / 4).clamp(self.reserve_bytes / 16, most)
    }

    /// The log between two checkpoints, and again the log that is kept behind one.
    pub fn log_allowance(&self) -> u64 {
        self.allowance(self.reserve_bytes / 4)
    }

    /// A checkpoint follows as soon as enough has gathered.
    pub fn needs_checkpoint(&self) -> bool {
        let Backlog { entries, entry_bytes, cost_bytes, .. } = self.recent;
        entries >= self.log_entries
            || entry_bytes >= self.log_allowance()
            || cost_bytes >= self.allowance(self.reserve_bytes * 3 / 8)
            || entries > 0 && self.must_wait()
    }

    /// Whether a checkpoint of however little may bring room for growth back. It costs less than was
    /// allowed for it, and only then can the space of deleted rows be reclaimed.
    pub fn gains_by_checkpoint(&self) -> bool {
        let is_short = self.spare_bytes() < self.reserve_bytes;
        let is_all_owed = self.growth_bytes() == 0 && self.spare_bytes() > 0;
        is_short && self.recent.deletes || is_all_owed && self.recent.entries > 0
    }

    /// Only when it would add half to the room that is left, and that is little.
    pub fn needs_compaction(&self) -> bool {
        let spare = self.spare_bytes();
        spare < self.reserve_bytes && self.shed_bytes >= WORTH_COMPACTING_BYTES.max(spare / 2)
    }

    /// The most that a compaction may borrow.
    pub fn compaction_allowance(&self) -> u64 {
        self.left.free_bytes + self.left.reserve_bytes / 2
    }

    /// Whether new entries must wait, because checkpoints lag or even the reserve is nearly gone.
    pub fn must_wait(&self) -> bool {
        let last_bytes = self.reserve_bytes / 32;
        self.log_bytes > 4 * self.log_allowance()
            || self.owed_bytes() > self.reserve_bytes * 3 / 4
            || self.owed_bytes() + last_bytes > self.left.free_bytes + self.left.reserve_bytes
    }

    /// Whether entries must wait although no checkpoint is to come, so that only room on the disk can help.
    pub fn is_starved(&self) -> bool {
        self.must_wait() && self.owed_bytes() == 0 && self.room().reserve_is_low
    }

    pub fn room(&self) -> Room {
        let Left { free_bytes, reserve_bytes } = self.left;
        let stores_a_gain = self.storing.is_some_and(|storing| storing.deletes || self.spare_bytes() > 0);
        Room {
            growth_bytes: self.growth_bytes(),
            reserve_bytes,
            reserve_is_low: free_bytes + reserve_bytes < self.reserve_bytes / 2,
            may_return: self.gains_by_checkpoint() || stores_a_gain || self.needs_compaction(),
            refused_checkpoint: self.refused_checkpoint,
        }
    }

    /// All that anyone waits for.
    fn verdicts(&self) -> [bool; 4] {
        [self.needs_checkpoint(), self.storing.is_some(), self.must_wait(), self.growth_bytes() == 0]
    }
}

/// The usage as it is now, which the log and the state machine keep up.
#[derive(Clone)]
pub struct Gauge(Arc<watch::Sender<Usage>>);

impl Gauge {
    pub fn new(usage: Usage) -> Gauge {
        Gauge(Arc::new(watch::Sender::new(usage)))
    }

    pub fn read(&self) -> Usage {
        *self.0.borrow()
    }

    /// Wakes watchers only if a verdict changes, so most commits wake nobody.
    pub fn update(&self, change: impl FnOnce(&mut Usage)) {
        self.0.send_if_modified(|usage| {
            let before = usage.verdicts();
            change(usage);
            usage.verdicts() != before
        });
    }

    pub fn watch(&self) -> watch::Receiver<Usage> {
        self.0.subscribe()
    }

    /// Returns once the log may take another entry.
    pub async fn admit(&self) {
        if self.read().must_wait() {
            drop(self.watch().wait_for(|usage| !usage.must_wait()).await);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn with_free(free_mib: u64) -> Usage {
        let left = Left { free_bytes: free_mib * MIB, reserve_bytes: 64 * MIB };
        Usage { left, shed_bytes: 0, ..Usage::new(64 * MIB, 10_000) }
    }

    #[test]
    fn room_does_not_move_with_the_length_of_the_log() {
        let longer_log = Usage { log_file_bytes: 10 * MIB, ..with_free(90) };
        assert_eq!(with_free(100).room().growth_bytes, 68 * MIB);
        assert_eq!(longer_log.room().growth_bytes, 68 * MIB);
    }

    #[test]
    fn entries_wait_while_checkpoints_lag() {
        let backlog = |mib| Backlog { entries: 1, cost_bytes: mib * MIB, ..Backlog::default() };
        let lagging = |mib| Usage { storing: Some(backlog(24)), recent: backlog(mib), ..with_free(1000) };
        assert!(!lagging(24).must_wait() && lagging(25).must_wait());
        assert!(Usage { log_bytes: 65 * MIB, ..with_free(1000) }.must_wait());
    }

    #[test]
    fn on_a_full_disk_only_deleting_promises_room() {
        let changed = |deletes| {
            let recent = Backlog { entries: 1, cost_bytes: 4096, deletes, ..Backlog::default() };
            Usage { recent, ..with_free(0) }
        };
        assert!(changed(true).room().may_return && !changed(false).room().may_return);
        assert!(!changed(true).must_wait());
    }
}
