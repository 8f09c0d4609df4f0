//! Holding up the one thread that reads requests. Those that it has not read wait in the kernel.

use crate::{callers::Caller, polling::Polling};
use parking_lot::{Condvar, Mutex};
use std::{
    os::fd::RawFd,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

/// The most that is kept for writes that have to wait, each of which has a thread waiting in the kernel.
/// A write cannot be left there by itself, so beyond this no request is read until one of them has gone on.
const WAITING_BYTES: usize = 64 << 20;
/// The kernel's queue has its background requests, and one for each thread that waits.
const MOST_QUEUED: u64 = 4096;
const LOOK_EVERY: Duration = Duration::from_micros(200);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Reader {
    #[default]
    Reading,
    AskedToStop,
    Stopped,
}

#[derive(Default)]
struct State {
    reader: Reader,
    waiting_bytes: usize,
}

#[derive(Default)]
pub struct Intake {
    state: Mutex<State>,
    changed: Condvar,
    thread: OnceLock<Caller>,
    /// What it reads from.
    channel: OnceLock<RawFd>,
    polling: Mutex<Polling>,
    requests: AtomicU64,
}

/// The bytes of a write that has to wait.
pub struct Kept {
    intake: Arc<Intake>,
    data: Vec<u8>,
}

impl AsRef<[u8]> for Kept {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.intake.state.lock().waiting_bytes -= self.data.len();
        self.intake.changed.notify_all();
    }
}

impl Intake {
    /// Copies a write's bytes, once there is room for them. Only the reader calls it.
    pub fn keep(self: &Arc<Self>, data: &[u8]) -> Kept {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.waiting_bytes + data.len() > WAITING_BYTES);
        state.waiting_bytes += data.len();
        drop(state);
        Kept { intake: self.clone(), data: data.to_vec() }
    }

    /// Only the reader calls it.
    pub fn note_reader(&self, channel: RawFd) {
        self.channel.get_or_init(|| channel);
        // SAFETY: the call takes no pointers.
        self.thread.get_or_init(|| Caller(unsafe { libc::gettid() } as u32));
    }

    /// The reader calls it when it has answered a request. It returns when the next has come, or after a moment.
    pub fn linger(&self, caller: Caller) {
        if let Some(channel) = self.channel.get() {
            self.polling.lock().await_request(*channel, caller);
        }
    }

    pub fn note_request(&self) {
        self.requests.fetch_add(1, SeqCst);
    }

    /// Blocks until every request that is in the kernel's queue now has been begun, or until `limit`.
    pub fn await_queued(&self, limit: Instant) {
        let last = self.requests.load(SeqCst) + MOST_QUEUED;
        let is_idle = || self.thread.get().is_some_and(|reader| reader.is_in_a_read());
        while !is_idle() && self.requests.load(SeqCst) < last && Instant::now() < limit {
            thread::sleep(LOOK_EVERY);
        }
    }

    pub fn ask_to_stop(&self) {
        self.set(Reader::AskedToStop);
    }

    /// The reader calls it between two requests.
    pub fn stop_if_asked(&self) {
        let mut state = self.state.lock();
        if state.reader == Reader::AskedToStop {
            state.reader = Reader::Stopped;
            self.changed.notify_all();
            self.changed.wait_while(&mut state, |state| state.reader == Reader::Stopped);
        }
    }

    /// Says whether the reader has stopped in time.
    pub fn await_stop(&self, limit: Duration) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| state.reader != Reader::Stopped, limit);
        state.reader == Reader::Stopped
    }

    pub fn go_on(&self) {
        self.set(Reader::Reading);
    }

    fn set(&self, reader: Reader) {
        self.state.lock().reader = reader;
        self.changed.notify_all();
    }
}
