//! The request that a task is working on, for code that is far from where it was read.

use crate::callers::Caller;
use parking_lot::Mutex;

struct Request {
    caller: Caller,
    kept: Mutex<Vec<Box<dyn Send>>>,
}

tokio::task_local! {
    static CURRENT: Request;
}

/// Drop the future only once the request has been answered.
pub fn serve<F: Future>(caller: Caller, work: F) -> impl Future<Output = F::Output> {
    CURRENT.scope(Request { caller, kept: Mutex::default() }, work)
}

pub fn caller() -> Caller {
    CURRENT.try_with(|request| request.caller).unwrap_or(Caller(0))
}

pub fn keep_until_answered(guard: impl Send + 'static) {
    _ = CURRENT.try_with(|request| request.kept.lock().push(Box::new(guard)));
}
