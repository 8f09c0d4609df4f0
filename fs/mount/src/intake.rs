//! Holding up the one thread that reads requests. Those that it has not read wait in the kernel.

use parking_lot::{Condvar, Mutex};
use std::{sync::Arc, time::Duration};

/// The most that is kept for writes that have to wait, each of which has a thread waiting in the kernel.
/// A write cannot be left there by itself, so beyond this no request is read until one of them has gone on.
const WAITING_BYTES: usize = 64 << 20;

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
