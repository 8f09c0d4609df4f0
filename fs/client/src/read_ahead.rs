//! How far to read ahead of a reader that goes in order.
//!
//! What is fetched ahead waits in the cache. So the readers share a part of it: otherwise each would push out what
//! the others are about to read, and everything would be fetched many times.

use parking_lot::Mutex;
use std::{ops::Range, time::Duration};
use tokio::time::Instant;

/// Fetches grow to this size, and run so far ahead, as a reader keeps going in order.
pub const PIECE_BYTES: u64 = 1 << 20;
const AHEAD_BYTES: u64 = 6 << 20;
/// Readers share one part in this many of the cache. Whole pieces are fetched, so they may take three times that.
const SHARED_PART: u64 = 4;
/// A reader counts in the period in which it reads, and in the next.
const PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
pub struct Ahead {
    pub bytes: u64,
    /// Whether the reader has gone so far that it is not expected to come back.
    pub is_long: bool,
}

/// The handles of one client that are being read in order.
pub struct Readers {
    shared_bytes: u64,
    began: Instant,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    period: u64,
    now: u64,
    before: u64,
}

impl Readers {
    pub fn new(cache_bytes: usize) -> Readers {
        Readers {
            shared_bytes: cache_bytes as u64 / SHARED_PART,
            began: Instant::now(),
            counts: Mutex::default(),
        }
    }

    /// Counts a reader, unless that was done in this period, and returns its share.
    fn share(&self, counted_in: &mut Option<u64>) -> u64 {
        let period = self.began.elapsed().div_duration_f64(PERIOD) as u64;
        let mut counts = self.counts.lock();
        if period > counts.period {
            let before = if period == counts.period + 1 { counts.now } else { 0 };
            *counts = Counts { period, now: 0, before };
        }
        if counted_in.replace(counts.period) != Some(counts.period) {
            counts.now += 1;
        }
        self.shared_bytes / counts.now.max(counts.before)
    }
}

/// One handle's reads.
#[derive(Default)]
pub struct Reading {
    /// What it has read in order, up to now.
    run: Range<u64>,
    counted_in: Option<u64>,
}

impl Reading {
    pub fn note(&mut self, range: &Range<u64>, readers: &Readers) -> Ahead {
        if !self.goes_on_at(range.start) {
            self.run = range.clone();
            return Ahead::default();
        }
        self.run.end = self.run.end.max(range.end);
        let wanted = (self.run.end - self.run.start).saturating_mul(2).min(AHEAD_BYTES);
        let is_long = wanted == AHEAD_BYTES;
        if wanted <= PIECE_BYTES / 4 {
            return Ahead { bytes: wanted, is_long };
        }
        let share = readers.share(&mut self.counted_in);
        let has_room = share >= (range.end - range.start).min(PIECE_BYTES);
        Ahead { bytes: if has_room { wanted.min(share) } else { 0 }, is_long }
    }

    /// The kernel's own read-ahead may arrive a little out of order.
    fn goes_on_at(&self, at: u64) -> bool {
        let is_near =
            self.run.end - self.run.start >= PIECE_BYTES && at.abs_diff(self.run.end) <= PIECE_BYTES / 4;
        !self.run.is_empty() && (at == self.run.end || is_near)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_on(reading: &mut Reading, readers: &Readers) -> u64 {
        let at = reading.run.end;
        reading.note(&(at..at + PIECE_BYTES), readers).bytes
    }

    #[tokio::test(start_paused = true)]
    async fn readers_share_the_cache_and_the_last_one_gets_its_full_share_back() {
        let readers = Readers::new(64 << 20);
        let mut all: Vec<Reading> = (0..8).map(|_| Reading::default()).collect();
        let mut round = || all.iter_mut().map(|reading| read_on(reading, &readers)).sum::<u64>();
        let totals = [round(), round(), round(), round()];
        assert_eq!((totals[0], totals[3]), (0, 16 << 20));
        tokio::time::advance(2 * PERIOD).await;
        assert_eq!(read_on(&mut all[0], &readers), AHEAD_BYTES);
    }
}
