//! A server's event loop, whose thread runs errands when it has nothing else to do.
//!
//! Handing a sync to another thread and getting its outcome back takes two wake-ups, which is much beside a sync on a
//! fast disk. So the loop's own thread does it. If a socket needs attention meanwhile, the kernel wakes a *deputy*, which
//! runs the loop until the first thread is back.

use crate::host::{Errand, Work};
use rustix::{
    event::epoll::{self, EventData, EventFlags},
    io::retry_on_intr,
    time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec},
};
use std::{
    cell::{Cell, OnceCell},
    collections::BTreeSet,
    fs, io,
    os::fd::{BorrowedFd, OwnedFd, RawFd},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};
use tokio::{
    runtime::{Builder, Handle, Runtime},
    sync::{mpsc, watch},
};

/// The kernel knows nothing of the loop's timers, of what other threads have finished, or of a call that was noticed just as
/// the loop's thread left. So the deputy also steps in after this long.
const LONGEST_UNATTENDED: Duration = Duration::from_millis(5);
/// When the deputy had to step in, the server is busy or its disk is slow. So many errands then go to other threads.
const DECLINED_AFTER_COVER: u32 = 8;
/// As much as a main thread has.
const STACK_BYTES: usize = 8 << 20;
const DESCRIPTORS: &str = "/proc/self/fd";

thread_local! {
    /// Only a loop's own thread has this.
    static ERRANDS: OnceCell<mpsc::Sender<Errand>> = const { OnceCell::new() };
    static TO_DECLINE: Cell<u32> = const { Cell::new(0) };
}

/// Starts a loop that runs for the life of the process. No other thread may make or close an epoll meanwhile.
pub fn start() -> io::Result<Handle> {
    start_with(LONGEST_UNATTENDED)
}

pub fn start_with(longest_unattended: Duration) -> io::Result<Handle> {
    let named = |name: &str| thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
    // Tokio does not say which descriptor is a runtime's epoll.
    let before = epolls();
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    let Some(sockets) = epolls().difference(&before).next().copied() else {
        tracing::info!("cannot read {DESCRIPTORS}, so every sync goes to another thread");
        named("event-loop").spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        return Ok(handle);
    };
    // SAFETY: the runtime keeps the descriptor open.
    let sockets = unsafe { BorrowedFd::borrow_raw(sockets) }.try_clone_to_owned()?;
    let own = Arc::new(EventLoop::new(runtime, sockets, longest_unattended)?);
    let deputy = own.clone();
    named("deputy").spawn(move || deputy.stand_by())?;
    named("event-loop").spawn(move || own.run())?;
    Ok(handle)
}

/// Gives the errand back unless this is a loop's own thread, and that will run it.
pub(crate) fn offer(errand: Errand) -> Result<(), Errand> {
    if let Some(left) = TO_DECLINE.get().checked_sub(1) {
        TO_DECLINE.set(left);
        return Err(errand);
    }
    ERRANDS.with(|errands| match errands.get() {
        Some(errands) => errands.try_send(errand).map_err(|refused| refused.into_inner()),
        None => Err(errand),
    })
}

/// This process's epoll descriptors. A process whose `/proc` is that of another namespace finds none.
fn epolls() -> BTreeSet<RawFd> {
    let mut found = BTreeSet::new();
    for entry in fs::read_dir(DESCRIPTORS).into_iter().flatten().flatten() {
        if fs::read_link(entry.path()).is_ok_and(|target| target == Path::new("anon_inode:[eventpoll]")) {
            found.extend(entry.file_name().to_string_lossy().parse::<RawFd>());
        }
    }
    found
}

struct EventLoop {
    runtime: Runtime,
    /// The runtime's epoll, which is readable when one of its sockets needs attention.
    sockets: OwnedFd,
    timer: OwnedFd,
    longest_unattended: Timespec,
    /// The epoll that the deputy waits on. It has `sockets` and `timer`.
    alarm: OwnedFd,
    is_away: watch::Sender<bool>,
    was_covered: AtomicBool,
}

impl EventLoop {
    fn new(runtime: Runtime, sockets: OwnedFd, longest_unattended: Duration) -> io::Result<EventLoop> {
        let longest_unattended = Timespec::try_from(longest_unattended).map_err(io::Error::other)?;
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let alarm = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&alarm, &sockets, EventData::new_u64(0), EventFlags::empty())?;
        epoll::add(&alarm, &timer, EventData::new_u64(0), EventFlags::IN | EventFlags::ET)?;
        let (is_away, was_covered) = (watch::Sender::new(false), AtomicBool::new(false));
        Ok(EventLoop { runtime, sockets, timer, longest_unattended, alarm, is_away, was_covered })
    }

    fn run(&self) {
        let (sender, mut errands) = mpsc::channel(1);
        ERRANDS.with(|errands| drop(errands.set(sender)));
        let mut report: Work = Box::new(|| {});
        loop {
            let errand = self.runtime.block_on(async {
                report();
                let errand = errands.recv().await.expect("this thread keeps the sender");
                // For the calls that came while the tasks ran, one of which has offered the errand.
                tokio::task::yield_now().await;
                errand
            });
            report = self.while_away(errand);
            if self.was_covered.swap(false, Relaxed) {
                TO_DECLINE.set(DECLINED_AFTER_COVER);
            }
        }
    }

    fn while_away(&self, errand: Errand) -> Work {
        self.is_away.send_replace(true);
        self.watch_sockets(EventFlags::IN | EventFlags::ONESHOT);
        let once = Itimerspec { it_interval: Timespec::default(), it_value: self.longest_unattended };
        rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)
            .expect("the timer and the time are valid");
        let report = errand();
        self.watch_sockets(EventFlags::empty());
        self.is_away.send_replace(false);
        report
    }

    fn watch_sockets(&self, events: EventFlags) {
        epoll::modify(&self.alarm, &self.sockets, EventData::new_u64(0), events)
            .expect("the alarm has the sockets");
    }

    fn stand_by(&self) {
        let mut is_away = self.is_away.subscribe();
        let mut events = [epoll::Event { flags: EventFlags::empty(), data: EventData::new_u64(0) }; 2];
        loop {
            retry_on_intr(|| epoll::wait(&self.alarm, &mut events, None)).expect("the alarm is an epoll");
            if *is_away.borrow() {
                self.was_covered.store(true, Relaxed);
                drop(self.runtime.block_on(is_away.wait_for(|is_away| !is_away)));
            }
        }
    }
}
