//! Processes that outlive the command that starts them.
//!
//! A daemon holds an `fcntl` lock on a file for as long as it lives. The kernel names the holder, so
//! there is no recorded pid that could come to mean another process.

use crate::{failure::Kind, process::open_log};
use anyhow::{Context, Result, anyhow, bail};
use rustix::{
    fs::{FlockOperation, Mode, OFlags},
    process::{Flock, FlockType, Pid, Signal},
};
use std::{
    ffi::CString,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep},
};

pub const POLL: Duration = Duration::from_millis(20);
/// Servers lose nothing when killed, so one that ignores SIGTERM for this long gets SIGKILL.
const STOPPING_TIME: Duration = Duration::from_secs(15);

/// A daemon that this process has started.
pub struct Daemon {
    child: Child,
    log: PathBuf,
    /// Where its lines begin in the log.
    logged_from: u64,
}

impl Daemon {
    /// Starts it in a session of its own, as the holder of `lock`.
    pub fn start(mut command: Command, log: &Path, lock: &Path) -> Result<Daemon> {
        let lock = CString::new(lock.as_os_str().as_bytes())?;
        let detach = move || {
            rustix::process::setsid()?;
            close_inherited();
            let file =
                rustix::fs::open(lock.as_c_str(), OFlags::RDWR | OFlags::CREATE, Mode::RUSR | Mode::WUSR)?;
            rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive)?;
            std::mem::forget(file);
            Ok(())
        };
        // SAFETY: `detach` makes only system calls, and allocates nothing.
        unsafe { command.pre_exec(detach) };
        Daemon::spawn(command, log)
    }

    /// Starts it in this process's group, which it must leave by itself.
    pub fn start_attached(mut command: Command, log: &Path) -> Result<Daemon> {
        let close = || {
            close_inherited();
            Ok(())
        };
        // SAFETY: `close` makes one system call, and allocates nothing.
        unsafe { command.pre_exec(close) };
        Daemon::spawn(command, log)
    }

    fn spawn(mut command: Command, log: &Path) -> Result<Daemon> {
        let output = open_log(log)?;
        let logged_from = output.metadata()?.len();
        command.current_dir("/").stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let child =
            command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
        Ok(Daemon { child, log: log.to_owned(), logged_from })
    }

    /// Fails, with the daemon's own last words, if it has ended.
    pub fn check(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => Err(self.last_words(status)),
            None => Ok(()),
        }
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let mut children = signal(SignalKind::child())?;
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            children.recv().await;
        }
    }

    /// Why it ended.
    pub fn last_words(&self, status: ExitStatus) -> anyhow::Error {
        let logged = self.logged().unwrap_or_default();
        let mut lines = logged.lines().rev();
        let cause =
            match lines.find_map(|line| line.strip_prefix("cairn: ").or(line.strip_prefix("chunkd: "))) {
                Some(cause) => cause.to_owned(),
                None => format!("it ended with {status}; see {}", self.log.display()),
            };
        match Kind::of_exit(status) {
            Some(kind) => kind.error(cause),
            None => anyhow!(cause),
        }
    }

    fn logged(&self) -> io::Result<String> {
        let (mut log, mut text) = (File::open(&self.log)?, Vec::new());
        // A log that is shorter has been started afresh meanwhile.
        if log.metadata()?.len() >= self.logged_from {
            log.seek(SeekFrom::Start(self.logged_from))?;
        }
        log.read_to_end(&mut text)?;
        Ok(String::from_utf8_lossy(&text).into_owned())
    }

    /// Ends a daemon that has not yet been of use.
    pub fn abandon(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
    }
}

/// A pipe or lock of the caller's must not stay open for the daemon's life.
fn close_inherited() {
    // SAFETY: the call takes no pointers, and only marks descriptors.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
}

/// The live daemon that holds this lock file.
pub fn holder(lock: &Path) -> io::Result<Option<Pid>> {
    let Some(file) = cairn_wire::disk::if_found(File::open(lock))? else { return Ok(None) };
    match rustix::process::fcntl_getlk(&file, &Flock::from(FlockType::WriteLock))? {
        Some(Flock { pid: None, .. }) => {
            Err(io::Error::other(format!("{} is held from another container or machine", lock.display())))
        }
        held => Ok(held.and_then(|held| held.pid)),
    }
}

/// Whether the holder of the lock file is gone within `time`.
pub async fn ends_within(lock: &Path, time: Duration) -> io::Result<bool> {
    let deadline = Instant::now() + time;
    while holder(lock)?.is_some() {
        if Instant::now() > deadline {
            return Ok(false);
        }
        sleep(POLL).await;
    }
    Ok(true)
}

/// A process that has ended already is no error.
pub fn send(pid: Pid, signals: &[Signal]) -> Result<()> {
    for signal in signals {
        match rustix::process::kill_process(pid, *signal) {
            Ok(()) | Err(rustix::io::Errno::SRCH) => {}
            Err(error) => bail!("cannot stop process {}: {error}", pid.as_raw_nonzero()),
        }
    }
    Ok(())
}

/// Stops the holder of the lock file, and says whether there was one.
pub async fn stop(lock: &Path) -> Result<bool> {
    let Some(pid) = holder(lock)? else { return Ok(false) };
    // A stopped process must be woken to see its SIGTERM.
    for signals in [&[Signal::TERM, Signal::CONT][..], &[Signal::KILL]] {
        send(pid, signals)?;
        if ends_within(lock, STOPPING_TIME).await? {
            return Ok(true);
        }
    }
    bail!("process {} outlives SIGKILL; its disk may have hung", pid.as_raw_nonzero())
}
