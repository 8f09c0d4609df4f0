//! Running a request to its end, while the program that made it can still be stopped.

use crate::{callers::Caller, errno::Result, filesystem::Filesystem, replies::Reply};
use cairn_client::internal::Effects;
use fuser::{Errno, Request};
use std::{
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};
use tokio::time::{Instant, timeout};

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// Programs do not expect `EINTR` from a file, so even Ctrl-C ends only a wait that is out of the ordinary.
const STALLED: Duration = Duration::from_secs(1);
/// If `/proc` does not say which signal came, any ends a wait that is longer than a failover.
const LONG_STALLED: Duration = Duration::from_secs(10);
/// `FUSE_UNIQUE_RESEND`, in the number of a request that an earlier process had read.
const ASKED_AGAIN: u64 = 1 << 63;

/// What may be done with a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Call {
    /// Doing it twice does no harm. Ctrl-C ends it while it has changed nothing.
    Repeatable,
    /// As `Repeatable`, but it fails if a dead process may have done it already.
    Once,
    /// As `Repeatable`, for a read into the page cache.
    Fill,
    /// It may be repeated, and no signal ends it that does not kill.
    Persistent,
}

/// The request's number as it was when the kernel first sent it.
pub fn first_number(request: &Request) -> u64 {
    request.request_id().0 & !ASKED_AGAIN
}

pub fn is_asked_again(request: &Request) -> bool {
    request.request_id().0 & ASKED_AGAIN != 0
}

impl Filesystem {
    /// Answers on this thread if nothing has to be waited for. A killed program is answered at once, and
    /// work that has changed anything goes on without it: a change is never dropped half way.
    pub fn run<T: Send, R: Reply, F: Future<Output = Result<T>> + Send + 'static>(
        self: &Arc<Self>,
        request: &Request,
        call: Call,
        reply: R,
        work: impl FnOnce(Arc<Filesystem>) -> F,
        answer: impl FnOnce(R, T, &Filesystem) + Send + 'static,
    ) {
        self.intake.note_request();
        if call == Call::Once && is_asked_again(request) {
            tracing::warn!("EIO: the mount's last process ended during a change, which may have happened");
            return reply.fail(Errno::EIO);
        }
        // A write may have to read its own buffer into the cache.
        if call != Call::Fill {
            self.begun_records.end_those_of(Caller(request.pid()));
        }
        // The kernel sends some requests of the other kinds in the background.
        if matches!(call, Call::Repeatable | Call::Once) {
            self.note_request_of(Caller(request.pid()));
        }
        let finish = move |reply: R, result: Result<T>, filesystem: &Filesystem| match result {
            Ok(value) => answer(reply, value, filesystem),
            Err(failure) => reply.fail(failure.into()),
        };
        let (_in_runtime, effects) = (self.runtime.enter(), Effects::default());
        let mut work = Box::pin(effects.of(crate::request::serve(Caller(request.pid()), work(self.clone()))));
        if let Poll::Ready(result) = work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            finish(reply, result, self);
            drop(work);
            return self.intake.linger(Caller(request.pid()));
        }
        let (filesystem, caller, request) = (self.clone(), Caller(request.pid()), request.request_id().0);
        self.waits.begin(request);
        self.runtime.spawn(async move {
            let (waits, began) = (&filesystem.waits, Instant::now());
            loop {
                if let Ok(result) = timeout(LOOK_EVERY, &mut work).await {
                    finish(reply, result, &filesystem);
                    break;
                }
                if call == Call::Persistent || effects.any() {
                    if caller.is_killed() && waits.abandon(request) {
                        reply.fail(Errno::EINTR);
                        drop(work.await);
                        break;
                    }
                } else if caller.is_killed() || filesystem.should_stop(call, caller, request, began.elapsed())
                {
                    drop(work);
                    reply.fail(Errno::EINTR);
                    break;
                }
            }
            waits.end(request);
            filesystem.vigil.note_answered();
        });
        self.vigil.note_begun();
    }

    /// For an answer that takes the kernel long to copy, so that other requests do not queue behind it.
    pub fn answer_aside(&self, answer: impl FnOnce() + Send + 'static) {
        let sending = self.waits.begin_sending();
        self.runtime.spawn_blocking(move || {
            answer();
            drop(sending);
        });
    }

    /// Whether a program that handles its signals wants this wait to end.
    fn should_stop(&self, call: Call, caller: Caller, request: u64, waited: Duration) -> bool {
        if waited < STALLED || call == Call::Fill && !caller.is_in_a_read() {
            return false;
        }
        caller
            .is_asked_to_stop()
            .unwrap_or_else(|| waited >= LONG_STALLED && self.waits.is_interrupted(request))
    }
}
