//! How long things take: histograms for the record, and the last few times for noticing what is slow now.

use serde::{Deserialize, Serialize};
use std::{
    collections::VecDeque,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};
use tokio::time::Instant;

/// The longest time in each bucket. Messages carry counts without their bounds, so these never change.
pub const BOUNDS_MICROS: [u64; 16] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 5_000_000, 10_000_000,
];
/// The last bucket has no bound.
pub const BUCKETS: usize = BOUNDS_MICROS.len() + 1;

/// Nothing that takes less is called slow, however fast its peers are.
pub const NOTICEABLE_MICROS: u64 = 20_000;
/// So many times are remembered. A change shows in their median once it has lasted for half of them.
const RECENT: usize = 7;
/// Fewer say nothing: the first call of a process, say, waits for its connection.
const ENOUGH: usize = 3;

fn micros(time: Duration) -> u64 {
    time.as_micros() as u64
}

/// Counts times, from any thread and without a lock.
#[derive(Default)]
pub struct Recorder {
    counts: [AtomicU64; BUCKETS],
    sum_micros: AtomicU64,
}

impl Recorder {
    pub fn record(&self, time: Duration) {
        let micros = micros(time);
        self.counts[BOUNDS_MICROS.partition_point(|bound| *bound < micros)].fetch_add(1, Relaxed);
        self.sum_micros.fetch_add(micros, Relaxed);
    }

    /// Records the time from now until the timer is dropped.
    pub fn start(&self) -> Timer<'_> {
        Timer { recorder: self, began: Instant::now() }
    }

    pub fn read(&self) -> Histogram {
        let counts = self.counts.each_ref().map(|count| count.load(Relaxed));
        Histogram { counts, sum_micros: self.sum_micros.load(Relaxed) }
    }
}

pub struct Timer<'a> {
    recorder: &'a Recorder,
    began: Instant,
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        self.recorder.record(self.began.elapsed());
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Histogram {
    /// Each time is in one bucket only.
    pub counts: [u64; BUCKETS],
    pub sum_micros: u64,
}

impl Histogram {
    pub fn add(&mut self, other: &Histogram) {
        for (count, more) in self.counts.iter_mut().zip(other.counts) {
            *count = count.saturating_add(more);
        }
        self.sum_micros = self.sum_micros.saturating_add(other.sum_micros);
    }

    pub fn total(&self) -> u64 {
        self.counts.into_iter().fold(0, u64::saturating_add)
    }

    /// The first bucket that, with those before it, holds this share of the times. `None` if there are none.
    pub fn bucket_reaching(&self, percent: u8) -> Option<usize> {
        let wanted = (u128::from(self.total()) * u128::from(percent)).div_ceil(100).max(1);
        let mut so_far = 0;
        self.counts.iter().position(|count| {
            so_far += u128::from(*count);
            so_far >= wanted
        })
    }
}

/// The last few times that something took.
#[derive(Default)]
pub struct Recent(VecDeque<u64>);

impl Recent {
    pub fn record(&mut self, time: Duration) {
        if self.0.len() == RECENT {
            self.0.pop_front();
        }
        self.0.push_back(micros(time));
    }

    /// Their median, so that one outage or one hiccup changes nothing.
    pub fn typical_micros(&self) -> Option<u64> {
        if self.0.len() < ENOUGH { None } else { median(self.0.iter().copied().collect()) }
    }
}

/// Of an even number, the higher of the two in the middle.
pub fn median(mut values: Vec<u64>) -> Option<u64> {
    values.sort_unstable();
    values.get(values.len() / 2).copied()
}

/// A time for people, as "0.4 ms", "37 ms" or "2.5 s".
pub fn show_micros(micros: u64) -> String {
    match micros {
        0..1_000 => format!("{} ms", (micros / 10) as f64 / 100.0),
        1_000..10_000 => format!("{} ms", (micros / 100) as f64 / 10.0),
        10_000..1_000_000 => format!("{} ms", micros / 1_000),
        _ => format!("{} s", (micros / 100_000) as f64 / 10.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_on_a_bound_is_in_that_bucket() {
        let recorder = Recorder::default();
        assert_eq!(recorder.read().bucket_reaching(50), None);
        for micros in [100, 101, 250, 11_000_000] {
            recorder.record(Duration::from_micros(micros));
        }
        let histogram = recorder.read();
        assert_eq!(histogram.counts[..3], [1, 2, 0]);
        assert_eq!([25, 50, 99].map(|share| histogram.bucket_reaching(share).unwrap()), [0, 1, BUCKETS - 1]);
    }

    #[test]
    fn the_typical_time_follows_a_change_that_lasts_and_no_other() {
        let mut recent = Recent::default();
        let mut after = |millis: &[u64]| {
            for millis in millis {
                recent.record(Duration::from_millis(*millis));
            }
            recent.typical_micros()
        };
        assert_eq!(after(&[900, 1]), None);
        assert_eq!(after(&[1; 20]), Some(1000));
        assert_eq!(after(&[900; 3]), Some(1000));
        assert_eq!(after(&[900]), Some(900_000));
    }
}
