//! Whether a call has yet done anything that lasts. One that has not can be dropped without a trace.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

tokio::task_local! {
    static CURRENT: Effects;
}

#[derive(Clone, Default)]
pub struct Effects(Arc<AtomicBool>);

impl Effects {
    /// Runs a call, and takes note when it sends a change or has a write accepted.
    pub fn of<F: Future>(&self, call: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), call)
    }

    pub fn any(&self) -> bool {
        self.0.load(Relaxed)
    }

    /// Says that the running call must now be seen through.
    pub fn note() {
        // Nobody asks about calls that run outside `of`.
        _ = CURRENT.try_with(|effects| effects.0.store(true, Relaxed));
    }
}
