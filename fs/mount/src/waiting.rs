//! Running a request to its end, while the program that made it can still be killed.

use crate::{Filesystem, Result};
use fuser::{Errno, Request};
use std::{
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// `PF_SIGNALED`, in the flags of a task that is exiting because of a signal.
const DYING: u64 = 0x400;

pub trait Reply: Send + 'static {
    fn fail(self, errno: Errno);
}

macro_rules! replies {
    ($($reply:ident),*) => {$(
        impl Reply for fuser::$reply {
            fn fail(self, errno: Errno) {
                self.error(errno);
            }
        }
    )*};
}
replies!(
    ReplyAttr,
    ReplyCreate,
    ReplyData,
    ReplyDirectory,
    ReplyEmpty,
    ReplyEntry,
    ReplyLock,
    ReplyLseek,
    ReplyOpen,
    ReplyStatfs,
    ReplyWrite,
    ReplyXattr
);

/// Any fatal signal shows as a pending SIGKILL. No interrupt comes for the `close` of a task that is
/// already exiting, which is why this is looked for instead.
fn is_killed(task: u32) -> bool {
    let Ok(stat) = std::fs::read(format!("/proc/{task}/stat")) else { return false };
    let stat = String::from_utf8_lossy(&stat);
    let fields: Vec<&str> = stat.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
    // As proc_pid_stat(5) numbers them; the name in brackets is the second.
    let field =
        |number: usize| fields.get(number - 3).and_then(|field| field.parse::<u64>().ok()).unwrap_or(0);
    field(9) & DYING != 0 || field(31) & 1 << (libc::SIGKILL - 1) != 0
}

impl Filesystem {
    /// Answers on this thread if nothing has to be waited for. A killed program is answered at
    /// once, and the work goes on without it: a change is never dropped half way.
    pub fn run<T: Send, R: Reply, F: Future<Output = Result<T>> + Send + 'static>(
        self: &Arc<Self>,
        request: &Request,
        reply: R,
        work: impl FnOnce(Arc<Filesystem>) -> F,
        answer: impl FnOnce(R, T, &Filesystem) + Send + 'static,
    ) {
        let (filesystem, task) = (self.clone(), request.pid());
        let finish = move |reply: R, result: Result<T>| match result {
            Ok(value) => answer(reply, value, &filesystem),
            Err(failure) => reply.fail(failure.into()),
        };
        let _in_runtime = self.runtime.enter();
        let mut work = Box::pin(work(self.clone()));
        if let Poll::Ready(result) = work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return finish(reply, result);
        }
        self.runtime.spawn(async move {
            loop {
                match tokio::time::timeout(LOOK_EVERY, &mut work).await {
                    Ok(result) => return finish(reply, result),
                    Err(_) if is_killed(task) => break,
                    Err(_) => {}
                }
            }
            reply.fail(Errno::EINTR);
            drop(work.await);
        });
    }
}
