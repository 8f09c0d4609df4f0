//! Where the state is in its history, and what a rebuild does to it.
//!
//! Chunkds remember the latest position that they were told. An old copy of a master lacks that position, however
//! many steps of its own it has taken since, because those are on another branch.

use cairn_wire::{ids::Era, kept::Position, time::Time};
use serde::{Deserialize, Serialize};

/// A chunkd that has been away for more eras than this is believed without a check.
const BRANCHES: usize = 256;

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

    pub(super) fn advance(&mut self, era: Era, now: Time) {
        self.position.step += 1;
        self.position.time = now;
        if self.era != era {
            (self.era, self.position.branch) = (era, now.as_nanos() as u64);
            self.branches.push((self.position.step, self.position.branch));
            self.branches.drain(..self.branches.len().saturating_sub(BRANCHES));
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
