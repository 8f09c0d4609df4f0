//! What `/proc` says about the thread that made a request.

use std::{
    fs,
    time::{Duration, Instant},
};

/// `PF_SIGNALED`, in the flags of a task that is exiting because of a signal.
const DYING: u64 = 0x400;
/// The signals by which a person or a supervisor asks a program to stop.
const STOPPING: u64 = bit(libc::SIGINT) | bit(libc::SIGQUIT) | bit(libc::SIGTERM);
/// The calls that read through the page cache, and can return `EINTR`.
const READING: [libc::c_long; 8] = [
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_pread64,
    libc::SYS_preadv,
    libc::SYS_preadv2,
    libc::SYS_sendfile,
    libc::SYS_splice,
    libc::SYS_copy_file_range,
];

/// A thread that has run for this many clock ticks has run for a whole one.
const TICKS_TO_MOVE_ON: u64 = 2;
const LOOK_EVERY: Duration = Duration::from_micros(200);

const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Caller(pub u32);

/// The fields of /proc/TASK/stat from the third on.
struct Stat(Vec<String>);

impl Stat {
    /// As proc_pid_stat(5) numbers them.
    fn number(&self, field: usize) -> u64 {
        self.0.get(field - 3).and_then(|field| field.parse().ok()).unwrap_or(0)
    }
}

impl Caller {
    /// A thread outside the mount's namespace of processes has no number.
    pub fn is_visible(self) -> bool {
        self.0 != 0
    }

    pub fn file(self, name: &str) -> Option<String> {
        let bytes = fs::read(format!("/proc/{0}/task/{0}/{name}", self.0)).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn stat(self) -> Option<Stat> {
        // The second field is the program's name in brackets, which may hold anything.
        Some(Stat(self.file("stat")?.rsplit(')').next()?.split_whitespace().map(String::from).collect()))
    }

    /// Any fatal signal shows as a pending SIGKILL. No interrupt comes for the `close` of a task that is
    /// already exiting, which is why this is looked for instead.
    pub fn is_killed(self) -> bool {
        self.stat()
            .is_some_and(|stat| stat.number(9) & DYING != 0 || stat.number(31) & bit(libc::SIGKILL) != 0)
    }

    /// Whether Ctrl-C or the like is waiting for the program's handler. The kernel's interrupt does not say
    /// which signal it is for, and comes only for the first.
    pub fn is_asked_to_stop(self) -> Option<bool> {
        let status = self.file("status")?;
        let signals = |name: &str| {
            let set = status.lines().find_map(|line| line.strip_prefix(name))?;
            u128::from_str_radix(set.trim(), 16).ok().map(|set| set as u64)
        };
        Some((signals("SigPnd:")? | signals("ShdPnd:")?) & !signals("SigBlk:")? & STOPPING != 0)
    }

    /// False in a page fault, where a failed read would kill the program with SIGBUS.
    pub fn is_in_a_read(self) -> bool {
        let call = self.file("syscall").and_then(|line| line.split_whitespace().next()?.parse().ok());
        call.is_some_and(|call| READING.contains(&call))
    }

    pub fn is_runnable(self) -> bool {
        self.ticks_if_runnable().is_some()
    }

    pub fn sight(self) -> Sighting {
        Sighting { thread: self, ticks: self.ticks_if_runnable() }
    }

    /// The clock ticks that it has run for, if it is running or ready to.
    fn ticks_if_runnable(self) -> Option<u64> {
        let stat = self.stat()?;
        (stat.0.first()? == "R").then(|| stat.number(14) + stat.number(15))
    }
}

/// A thread as it was at one moment.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub thread: Caller,
    ticks: Option<u64>,
}

impl Sighting {
    /// Whether the thread may still be in the stretch of the kernel that it was in then. That can be told of a stretch
    /// that is short and in which it does not sleep.
    pub fn is_held_up(self) -> bool {
        match self.ticks.and_then(|before| Some((before, self.thread.ticks_if_runnable()?))) {
            Some((before, now)) => now < before + TICKS_TO_MOVE_ON,
            None => !self.thread.is_visible(),
        }
    }

    /// Blocks until it is not, or until `limit`.
    pub fn await_moving_on(self, limit: Instant) {
        while Instant::now() < limit && self.is_held_up() {
            std::thread::sleep(LOOK_EVERY);
        }
    }
}

/// The threads that did something last, the most recent at the end.
#[derive(Default)]
pub struct RecentCallers(Vec<Caller>);

impl RecentCallers {
    /// A thread that so many others have followed has long since left the kernel.
    const MOST: usize = 64;

    pub fn note(&mut self, thread: Caller) {
        self.0.retain(|known| *known != thread);
        if self.0.len() == Self::MOST {
            self.0.remove(0);
        }
        self.0.push(thread);
    }

    pub fn all(&self) -> &[Caller] {
        &self.0
    }
}
