//! An attempt's counters and signs of progress.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use parking_lot::Mutex;

use crate::failure::fatal;

/// The group of the engine's own counters.
const ENGINE: &str = "mr";
/// Counters are kept in the job's log, for every task.
const MAX_COUNTERS: usize = 1000;
const MAX_TEXT: usize = 256;

/// By group, then by name.
pub type Counters = BTreeMap<String, BTreeMap<String, i64>>;

#[derive(Default)]
pub struct Meter {
    bytes: AtomicU64,
    ticks: AtomicU64,
    /// Odd during a call of `on_scratch`.
    scratch_calls: AtomicU64,
    status: Mutex<String>,
    counters: Mutex<Counters>,
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT)]
}

impl Meter {
    pub fn read(&self, bytes: usize) {
        self.bytes.fetch_add(bytes as u64, Relaxed);
        self.tick();
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    pub fn tick(&self) {
        self.ticks.fetch_add(1, Relaxed);
    }

    /// Writes or closes a file with one replica. That waits for as long as its chunkd is down, so it is watched.
    pub fn on_scratch<T>(&self, call: impl FnOnce() -> T) -> T {
        self.scratch_calls.fetch_add(1, Relaxed);
        let result = call();
        self.scratch_calls.fetch_add(1, Relaxed);
        result
    }

    /// Tells apart the calls of `on_scratch`, if one is under way.
    pub fn scratch_call(&self) -> Option<u64> {
        Some(self.scratch_calls.load(Relaxed)).filter(|calls| calls % 2 == 1)
    }

    pub fn status(&self) -> String {
        self.status.lock().clone()
    }

    pub fn set_status(&self, status: &str) {
        shortened(status).clone_into(&mut self.status.lock());
        self.tick();
    }

    /// Adds to one of the engine's counters.
    pub fn count(&self, name: &str, amount: u64) {
        *self.counters.lock().entry(ENGINE.into()).or_default().entry(name.into()).or_default() +=
            amount as i64;
        self.tick();
    }

    /// Adds to one of the job's own counters.
    pub fn add(&self, group: &str, name: &str, amount: i64) -> Result<()> {
        let (group, name) = (shortened(group), shortened(name));
        self.tick();
        let mut counters = self.counters.lock();
        if let Some(total) = counters.get_mut(group).and_then(|group| group.get_mut(name)) {
            *total = total.saturating_add(amount);
        } else if counters.values().map(|group| group.len()).sum::<usize>() < MAX_COUNTERS {
            counters.entry(group.into()).or_default().insert(name.into(), amount);
        } else {
            return Err(fatal(format!(
                "a task has over {MAX_COUNTERS} counters; the last is {group}, {name}"
            )));
        }
        Ok(())
    }

    /// For a task whose input another task reads too, and counts.
    pub fn forget_input(&self) {
        if let Some(counters) = self.counters.lock().get_mut(ENGINE) {
            counters.retain(|name, _| !name.starts_with("input "));
        }
    }

    pub fn take_counters(&self) -> Counters {
        std::mem::take(&mut self.counters.lock())
    }

    /// Rises with any sign of progress.
    pub fn ticks(&self) -> u64 {
        self.ticks.load(Relaxed)
    }
}
