//! A server's event loop, whose thread runs errands between two rounds of tasks.
//!
//! Handing a sync to another thread and getting its outcome back takes two wake-ups, which is much beside a sync on a
//! fast disk. So the loop's own thread does it. If a call arrives meanwhile, the kernel wakes a *deputy*, which runs the
//! loop until the first thread is back.

use crate::host::{Errand, Work};
use rustix::{
    event::epoll::{self, CreateFlags, EventData, EventFlags},
    io::retry_on_intr,
    time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec},
};
use std::{
    cell::{Cell, OnceCell},
    io,
    os::fd::{AsFd, OwnedFd},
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

/// The deputy also steps in after this long, for timers and all else that is no call. An answer from another server does
/// not wake it sooner, because that is as a rule of no use before the sync has ended.
const LONGEST_UNATTENDED: Duration = Duration::from_millis(5);
/// When the deputy had to step in, the server is busy or its disk is slow. So many errands then go to other threads.
const DECLINED_AFTER_COVER: u32 = 8;
/// As much as a main thread has.
const STACK_BYTES: usize = 8 << 20;
/// The deputy need not know what has woken it.
const NO_DATA: EventData = EventData::new_u64(0);

thread_local! {
    /// Both threads of a loop have this.
    static CURRENT: OnceCell<Arc<EventLoop>> = const { OnceCell::new() };
    /// Only its own thread has this.
    static ERRANDS: OnceCell<mpsc::Sender<Errand>> = const { OnceCell::new() };
    static TO_DECLINE: Cell<u32> = const { Cell::new(0) };
}

/// Starts a loop that runs for the life of the process.
pub fn start() -> io::Result<Handle> {
    start_with(LONGEST_UNATTENDED)
}

pub fn start_with(longest_unattended: Duration) -> io::Result<Handle> {
    let event_loop = Arc::new(EventLoop::new(longest_unattended)?);
    event_loop.start_thread("deputy", EventLoop::stand_by)?;
    event_loop.start_thread("event-loop", EventLoop::run)?;
    Ok(event_loop.runtime.handle().clone())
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

/// If this thread runs a loop, calls on the socket will wake its deputy, until the socket is closed.
pub(crate) fn watch_for_calls(socket: impl AsFd) {
    if let Some(event_loop) = CURRENT.with(|current| current.get().cloned()) {
        let _the_timer_still_serves = epoll::add(&event_loop.callers, socket, NO_DATA, EventFlags::IN);
    }
}

struct EventLoop {
    runtime: Runtime,
    /// An epoll that is readable while a caller's socket is.
    callers: OwnedFd,
    timer: OwnedFd,
    longest_unattended: Timespec,
    /// The epoll that the deputy waits on. It has `callers` and `timer`.
    alarm: OwnedFd,
    is_away: watch::Sender<bool>,
    was_covered: AtomicBool,
}

impl EventLoop {
    fn new(longest_unattended: Duration) -> io::Result<EventLoop> {
        let (callers, alarm) = (epoll::create(CreateFlags::CLOEXEC)?, epoll::create(CreateFlags::CLOEXEC)?);
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        epoll::add(&alarm, &callers, NO_DATA, EventFlags::empty())?;
        epoll::add(&alarm, &timer, NO_DATA, EventFlags::IN | EventFlags::ET)?;
        Ok(EventLoop {
            runtime: Builder::new_current_thread().enable_all().build()?,
            callers,
            timer,
            longest_unattended: Timespec::try_from(longest_unattended).map_err(io::Error::other)?,
            alarm,
            is_away: watch::Sender::new(false),
            was_covered: AtomicBool::new(false),
        })
    }

    fn start_thread(self: &Arc<Self>, name: &str, work: fn(&EventLoop)) -> io::Result<()> {
        let event_loop = self.clone();
        let work = move || CURRENT.with(|current| work(current.get_or_init(|| event_loop)));
        thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(work).map(drop)
    }

    fn run(&self) {
        let (sender, mut errands) = mpsc::channel(1);
        ERRANDS.with(|errands| drop(errands.set(sender)));
        let mut report: Work = Box::new(|| {});
        loop {
            let errand = self.runtime.block_on(async {
                report();
                errands.recv().await.expect("this thread keeps the sender")
            });
            report = self.while_away(errand);
            if self.was_covered.swap(false, Relaxed) {
                TO_DECLINE.set(DECLINED_AFTER_COVER);
            }
        }
    }

    fn while_away(&self, errand: Errand) -> Work {
        self.is_away.send_replace(true);
        self.watch_callers(EventFlags::IN | EventFlags::ONESHOT);
        let once = Itimerspec { it_interval: Timespec::default(), it_value: self.longest_unattended };
        rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)
            .expect("the timer and the time are valid");
        let report = errand();
        self.watch_callers(EventFlags::empty());
        self.is_away.send_replace(false);
        report
    }

    fn watch_callers(&self, events: EventFlags) {
        epoll::modify(&self.alarm, &self.callers, NO_DATA, events).expect("the alarm has the callers");
    }

    fn stand_by(&self) {
        let mut is_away = self.is_away.subscribe();
        let mut events = [epoll::Event { flags: EventFlags::empty(), data: NO_DATA }; 2];
        loop {
            retry_on_intr(|| epoll::wait(&self.alarm, &mut events, None)).expect("the alarm is an epoll");
            if *is_away.borrow() {
                self.was_covered.store(true, Relaxed);
                drop(self.runtime.block_on(is_away.wait_for(|is_away| !is_away)));
            }
        }
    }
}
