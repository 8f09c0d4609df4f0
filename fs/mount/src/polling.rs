//! Staying awake for a moment when more is about to come.
//!
//! A program that makes one call after another has the mount's threads sleep and wake for each, and waking a processor takes longer
//! than most calls do, above all in a virtual machine. So a thread looks again and again for a moment before it sleeps. It gives
//! way to any other that can run, and stops for a while when that does not pay.

use crate::callers::Caller;
use std::{
    os::fd::RawFd,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};
use tokio::sync::Notify;

/// How long a program usually takes from one call to its next, and a server nearby to answer.
const NEXT_REQUEST: Duration = Duration::from_micros(150);
const ANSWER: Duration = Duration::from_micros(1000);
/// Once giving way takes this long, other work needs the processor, and a thread that sleeps is served sooner.
const CROWDED: Duration = Duration::from_micros(1500);
const ALONE_AFTER: Duration = Duration::from_millis(3);
const MOST_IN_VAIN: u32 = 16;
const REST: Duration = Duration::from_millis(50);

/// One thread's account of whether it pays.
#[derive(Default)]
pub struct Polling {
    in_vain: u32,
    rests_until: Option<Instant>,
    last_caller: Option<Caller>,
    alone_from: Option<Instant>,
}

impl Polling {
    /// Gives way once, and says whether to look again.
    fn goes_on(&mut self, until: Instant) -> bool {
        let began = Instant::now();
        if self.rests_until.is_some_and(|rests_until| began < rests_until) {
            return false;
        }
        if began >= until {
            self.in_vain += 1;
        } else {
            thread::yield_now();
        }
        if self.in_vain >= MOST_IN_VAIN || began.elapsed() >= CROWDED {
            (self.in_vain, self.rests_until) = (0, Some(Instant::now() + REST));
        }
        began < until
    }

    /// Returns once the kernel has another request, or after a moment. `caller` made the last one.
    pub fn await_request(&mut self, channel: RawFd, caller: Caller) {
        // Several programs at once keep the processors awake by themselves.
        if caller.is_visible() && self.last_caller.replace(caller).is_some_and(|last| last != caller) {
            self.alone_from = Some(Instant::now() + ALONE_AFTER);
        }
        let now = Instant::now();
        if self.alone_from.is_some_and(|from| now < from) {
            return;
        }
        let mut channel = libc::pollfd { fd: channel, events: libc::POLLIN, revents: 0 };
        // SAFETY: the pointer is to the one entry that the call is told of.
        while unsafe { libc::poll(&raw mut channel, 1, 0) } == 0 {
            if !self.goes_on(now + NEXT_REQUEST) {
                return;
            }
        }
        self.in_vain = 0;
    }
}

/// Keeps the runtime's thread awake while programs wait for servers.
#[derive(Default)]
pub struct Vigil {
    wake: Notify,
    begun: AtomicU64,
    answered: AtomicU64,
}

impl Vigil {
    pub fn note_begun(&self) {
        self.begun.fetch_add(1, Relaxed);
        self.wake.notify_one();
    }

    pub fn note_answered(&self) {
        self.answered.fetch_add(1, Relaxed);
    }

    /// It never returns.
    pub async fn keep(&self) {
        let (mut polling, mut begun, mut answered) = (Polling::default(), 0, 0);
        loop {
            self.wake.notified().await;
            let mut until = None;
            loop {
                let (begun_now, answered_now) = (self.begun.load(Relaxed), self.answered.load(Relaxed));
                if begun_now > begun {
                    until = Some(Instant::now() + ANSWER);
                } else if answered_now > answered && until.is_some() {
                    (until, polling.in_vain) = (Some(Instant::now() + 2 * NEXT_REQUEST), 0);
                }
                (begun, answered) = (begun_now, answered_now);
                if !until.is_some_and(|until| polling.goes_on(until)) {
                    break;
                }
                // The runtime then looks at its sockets without sleeping.
                tokio::task::yield_now().await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_keeps_looking_in_vain_rests() {
        let (mut polling, past) = (Polling::default(), Instant::now());
        for _ in 0..MOST_IN_VAIN {
            assert!(!polling.goes_on(past));
        }
        assert!(polling.rests_until.is_some_and(|until| until >= past + REST));
    }
}
