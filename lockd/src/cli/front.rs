//! Makes two processes of one that runs a command, so that killing either leaves nothing running without its lock.
//!
//! The *front* is the process that the user started, and only passes signals on. Its child, the *holder*, has the
//! session and runs the command. When one of them is killed, the other kills all that the command started.

use std::io;
use std::time::Duration;

use cairn_edge::signals::code_of;
use futures::StreamExt;
use rustix::process::{self as unix, Pid, Signal};

use super::family::{self, FRONT_DIED, Family};
use super::{log, process};

/// Returns the holder to the front, and nothing to the holder. Call it while there is only one thread.
pub(super) fn split() -> io::Result<Option<Pid>> {
    let front = unix::getpid();
    unix::set_child_subreaper(Some(front))?;
    // SAFETY: no handler is set, and there is no other thread whose locks the child could inherit.
    let forked = unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::fork()
    };
    if forked < 0 {
        return Err(io::Error::last_os_error());
    }
    if forked == 0 {
        // `pkill lockd` then reaches only the front. The holder works under either name.
        let _ = family::rename_self(c"lock-holder");
        unix::set_parent_process_death_signal(Some(FRONT_DIED))?;
        if unix::getppid() != Some(front) {
            return Err(io::ErrorKind::Interrupted.into());
        }
    }
    Ok(Pid::from_raw(forked))
}

/// Gives the holder's status.
pub(super) async fn attend(holder: Pid) -> io::Result<u8> {
    let mut signals = family::catch(&[Signal::CHILD])?;
    let mut family = Family { child: holder, status: None };
    loop {
        let have_all_ended = family.reap();
        if let Some(status) = family.status {
            if status.code().is_none() && !have_all_ended {
                process::end_all(&mut family, Duration::ZERO).await;
                log("the process that held the session was killed, so the command was stopped");
            }
            return Ok(code_of(status));
        }
        if let Some(kind) = signals.next().await.filter(|kind| *kind != Signal::CHILD) {
            let _ = unix::kill_process(holder, kind);
        }
    }
}
