//! A process: a Tokio runtime of its own, whose clock moves only when the world steps it.

use parking_lot::Mutex;
use std::{
    future::poll_fn,
    sync::Arc,
    task::{Poll, Waker},
    time::Duration,
};
use tokio::runtime::{Builder, Runtime};

pub struct Process {
    pub runtime: Runtime,
    /// Woken when the runtime has no task left to run.
    on_idle: Arc<Mutex<Option<Waker>>>,
    clock: Duration,
}

impl Process {
    pub fn new(now: Duration) -> Process {
        let on_idle = Arc::new(Mutex::new(None::<Waker>));
        let waiter = on_idle.clone();
        let runtime = Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .on_thread_park(move || waiter.lock().take().into_iter().for_each(Waker::wake))
            .build()
            .expect("a runtime without threads or I/O needs nothing of the system");
        Process { runtime, on_idle, clock: now }
    }

    /// Brings the clock to `now` in one jump, does `work`, and runs every task as far as it can go.
    pub fn step(&mut self, now: Duration, work: impl FnOnce()) {
        let jump = now - std::mem::replace(&mut self.clock, now);
        self.runtime.block_on(async {
            tokio::time::advance(jump).await;
            work();
            let mut waiting = false;
            poll_fn(|context| {
                if std::mem::replace(&mut waiting, true) {
                    return Poll::Ready(());
                }
                *self.on_idle.lock() = Some(context.waker().clone());
                Poll::Pending
            })
            .await;
        });
    }
}
