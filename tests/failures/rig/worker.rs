//! Threads that use a mount which may stall.

use crate::harness::wait_until;
use std::{
    io, panic,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

#[derive(Default)]
struct Shared {
    stop: AtomicBool,
    steps: AtomicU64,
    longest_micros: AtomicU64,
}

pub struct Worker {
    name: String,
    shared: Arc<Shared>,
    thread: JoinHandle<io::Result<()>>,
}

impl Worker {
    /// Repeats `step`, resting after each, until it fails or is stopped.
    pub fn repeat(
        name: impl Into<String>,
        rest: Duration,
        mut step: impl FnMut() -> io::Result<()> + Send + 'static,
    ) -> Worker {
        let (name, shared) = (name.into(), Arc::new(Shared::default()));
        let state = shared.clone();
        let run = move || {
            keep_files_private();
            while !state.stop.load(SeqCst) {
                let began = Instant::now();
                step()?;
                state.longest_micros.fetch_max(began.elapsed().as_micros() as u64, SeqCst);
                state.steps.fetch_add(1, SeqCst);
                thread::sleep(rest);
            }
            Ok(())
        };
        Worker { thread: thread::Builder::new().name(name.clone()).spawn(run).unwrap(), name, shared }
    }

    pub fn steps(&self) -> u64 {
        self.shared.steps.load(SeqCst)
    }

    pub fn longest_step(&self) -> Duration {
        Duration::from_micros(self.shared.longest_micros.load(SeqCst))
    }

    /// Waits until each has made `steps` whole steps from now on, and fails if one ends.
    #[track_caller]
    pub fn wait_for_progress(workers: &mut Vec<Worker>, steps: u64) {
        let goals: Vec<u64> = workers.iter().map(|worker| worker.steps() + 1 + steps).collect();
        for (place, goal) in goals.into_iter().enumerate() {
            let worker = &workers[place];
            wait_until(&format!("{} to go on", worker.name), || {
                worker.steps() >= goal || worker.thread.is_finished()
            });
            if worker.thread.is_finished() {
                workers.swap_remove(place).finish();
            }
        }
    }

    /// Stops it after its present step, and gives the error that ended it, if one did.
    #[track_caller]
    pub fn stop(self) -> io::Result<()> {
        self.shared.stop.store(true, SeqCst);
        wait_until(&format!("{} to stop", self.name), || self.thread.is_finished());
        self.thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    }

    /// Stops it, and fails if it ever met an error.
    #[track_caller]
    pub fn finish(self) {
        let name = self.name.clone();
        if let Err(error) = self.stop() {
            panic!("{name} got an error: {error}");
        }
    }
}

/// Gives this thread a descriptor table of its own. Otherwise every command that another thread
/// starts would inherit its files and close them, which flushes them and waits for a stalled mount.
fn keep_files_private() {
    // SAFETY: only the new table loses descriptors, and this thread owns none above 2 yet.
    let result = unsafe { libc::close_range(3, u32::MAX, libc::CLOSE_RANGE_UNSHARE as i32) };
    assert_eq!(result, 0, "close_range: {}", io::Error::last_os_error());
}
