//! The bounds on writes that have been accepted and have not landed.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tokio::sync::Notify;

/// Of one file: enough batches in flight to keep a chain busy.
const FILE_BYTES: usize = 8 << 20;
/// Of all files.
const ALL_BYTES: usize = 64 << 20;
/// Past this, only a file that has nothing waiting may add more.
const BUSY_BYTES: usize = 48 << 20;
/// Such a file may take one part in this many of what is left. Files that are blocked for long thus
/// hold up large writes first, and a line for a log last.
const SHARE: usize = 4;

#[derive(Default)]
pub struct Backlog {
    bytes: AtomicUsize,
    pub shrunk: Notify,
}

impl Backlog {
    /// Whether a file of which `own` bytes wait may add `more`.
    pub fn has_room(&self, own: usize, more: usize) -> bool {
        let all = self.bytes.load(Relaxed);
        match own {
            0 => more * SHARE <= ALL_BYTES.saturating_sub(all),
            _ => own < FILE_BYTES && all < BUSY_BYTES,
        }
    }

    pub fn add(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub fn remove(&self, bytes: usize) {
        self.bytes.fetch_sub(bytes, Relaxed);
        self.shrunk.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn however_many_files_are_blocked_the_bound_holds_and_a_line_gets_in() {
        let backlog = Backlog::default();
        for _ in 0..1000 {
            if backlog.has_room(0, 1 << 20) {
                backlog.add(1 << 20);
            }
        }
        assert!((BUSY_BYTES..ALL_BYTES).contains(&backlog.bytes.load(Relaxed)));
        assert!(backlog.has_room(0, 1000) && !backlog.has_room(1, 1000));
    }
}
