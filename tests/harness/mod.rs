//! Starts real clusters for tests, and leaves nothing behind however a test ends.
//!
//! A suite takes it with `#[path = "../harness/mod.rs"] mod harness;`. Everything here panics on
//! failure, and a test that panics prints the end of every log.

// Each suite uses its own part of the harness.
#![allow(dead_code, unused_imports)]

mod cluster;
mod metrics;
mod ports;
mod process;
mod sandbox;
mod service;
mod transcript;

pub use cluster::Cluster;
pub use metrics::{metrics, sum_of};
pub use ports::free_ports;
pub use process::{Pid, succeed};
pub use sandbox::Sandbox;
pub use service::{Service, endpoints};
pub use transcript::{Step, transcripts};

use std::{
    thread,
    time::{Duration, Instant},
};

/// How long a condition may take to come true. Generous, because the machine may be loaded.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Waits until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "waited {PATIENCE:?} in vain for: {what}");
        thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(5), Duration::from_millis(250)));
    }
}

/// Waits until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Indentation and empty lines do not count.
#[track_caller]
pub fn assert_lines(found: &str, expected: &str) {
    let lines = |text: &str| {
        text.lines().map(str::trim).filter(|line| !line.is_empty()).map(String::from).collect::<Vec<_>>()
    };
    assert_eq!(lines(found), lines(expected));
}
