//! Whether a chunkd counts as slow.

use cairn_wire::status::Slow;

/// A chunkd counts as slow after 5 s of it, and as well again after 10 s, so that a burst of work moves no chunks.
pub const ONSET_TICKS: u64 = 10;
pub const RECOVERY_TICKS: u64 = 20;

/// What a chunkd counts as, which follows what it seems to be only once that has lasted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Verdict {
    pub slow: Option<Slow>,
    contrary_ticks: u64,
}

impl Verdict {
    pub fn weigh(&mut self, seems: Option<Slow>) {
        self.contrary_ticks += 1;
        let needed = if seems.is_some() { ONSET_TICKS } else { RECOVERY_TICKS };
        if seems.is_some() == self.slow.is_some() || self.contrary_ticks >= needed {
            *self = Verdict { slow: seems, contrary_ticks: 0 };
        }
    }
}
