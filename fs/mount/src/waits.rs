//! The requests that could not be answered at once, and what each of them is doing.

use crate::{
    errno::{Failure, Result},
    lock_terms::LockWait,
};
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc};
use tokio::sync::Notify;

/// The most changes that go on after their programs were killed. Further programs stay until theirs end.
const MOST_ABANDONED: usize = 4096;

#[derive(Default)]
enum Phase {
    #[default]
    Working,
    /// It does nothing until a lock is free, so another process could wait in its stead.
    Idle(LockWait),
    /// It has been answered, and its work goes on.
    Abandoned,
}

#[derive(Default)]
struct Wait {
    phase: Phase,
    is_interrupted: bool,
    interrupt: Arc<Notify>,
}

#[derive(Default)]
struct State {
    /// By request. Each has a thread waiting in the kernel, unless it is abandoned.
    waits: HashMap<u64, Wait>,
    abandoned: usize,
    /// While set, an idle request stays idle and unanswered.
    is_frozen: bool,
}

#[derive(Default)]
pub struct Waits {
    state: Mutex<State>,
    thawed: Notify,
    /// Has a clone for each answer that another thread is sending.
    sending: Arc<()>,
}

impl Waits {
    pub fn begin(&self, request: u64) {
        self.state.lock().waits.entry(request).or_default();
    }

    /// Keep what it returns until another thread has sent an answer.
    pub fn begin_sending(&self) -> Arc<()> {
        self.sending.clone()
    }

    pub fn interrupt(&self, request: u64) {
        if let Some(wait) = self.state.lock().waits.get_mut(&request) {
            wait.is_interrupted = true;
            wait.interrupt.notify_one();
        }
    }

    /// Waits for `until`, unless any signal comes first. Meanwhile the request can be handed over.
    pub async fn idle(&self, lock: LockWait, until: impl Future<Output = Result<()>>) -> Result<()> {
        let interrupt = {
            let mut state = self.state.lock();
            let wait = state.waits.entry(lock.request).or_default();
            if wait.is_interrupted {
                return Err(Failure::Errno(libc::EINTR));
            }
            wait.phase = Phase::Idle(lock);
            wait.interrupt.clone()
        };
        let ended = tokio::select! {
            () = interrupt.notified() => Err(Failure::Errno(libc::EINTR)),
            ended = until => ended,
        };
        self.wake(lock.request).await;
        ended
    }

    /// Returns once the request may be worked on.
    pub async fn wake(&self, request: u64) {
        loop {
            let thawed = self.thawed.notified();
            if self.try_wake(request) {
                return;
            }
            thawed.await;
        }
    }

    fn try_wake(&self, request: u64) -> bool {
        let State { waits, is_frozen, .. } = &mut *self.state.lock();
        let Some(wait) = waits.get_mut(&request) else { return !*is_frozen };
        if *is_frozen && !wait.is_interrupted {
            return false;
        }
        if let Phase::Idle(_) = wait.phase {
            wait.phase = Phase::Working;
        }
        true
    }

    pub fn freeze(&self) {
        self.state.lock().is_frozen = true;
    }

    pub fn thaw(&self) {
        self.state.lock().is_frozen = false;
        self.thawed.notify_waiters();
    }

    /// The waits for locks, if nothing else is going on.
    pub fn only_idle(&self) -> Option<Vec<LockWait>> {
        let idle = |wait: &Wait| match wait.phase {
            Phase::Idle(lock) if !wait.is_interrupted => Some(lock),
            _ => None,
        };
        let waits: Option<Vec<LockWait>> = self.state.lock().waits.values().map(idle).collect();
        waits.filter(|_| Arc::strong_count(&self.sending) == 1)
    }

    pub fn is_interrupted(&self, request: u64) -> bool {
        self.state.lock().waits.get(&request).is_some_and(|wait| wait.is_interrupted)
    }

    /// Says whether the request may be answered before its work has ended.
    pub fn abandon(&self, request: u64) -> bool {
        let State { waits, abandoned, is_frozen } = &mut *self.state.lock();
        let Some(wait) = waits.get_mut(&request).filter(|_| !*is_frozen && *abandoned < MOST_ABANDONED)
        else {
            return false;
        };
        *abandoned += 1;
        (wait.phase, wait.is_interrupted) = (Phase::Abandoned, true);
        wait.interrupt.notify_one();
        true
    }

    pub fn end(&self, request: u64) {
        let mut state = self.state.lock();
        if let Some(Wait { phase: Phase::Abandoned, .. }) = state.waits.remove(&request) {
            state.abandoned -= 1;
        }
    }
}
