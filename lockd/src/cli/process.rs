//! Runs a command for as long as a session is sure to last, and lasts as long as all that the command started.
//!
//! The command stays in this process group, so the terminal treats it as it would without `lockd`. This
//! process adopts its orphans instead, which is how all that it started can be found and stopped.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use cairn_edge::signals::code_of;
use futures::StreamExt;
use rustix::process::{self as unix, Pid, Signal};
use tokio::time::sleep;

use super::family::{self, FRONT_DIED, Family};
use super::log;
use crate::Session;

const LOOK: Duration = Duration::from_millis(10);
/// How long processes get to die of SIGKILL. One that is stuck in the kernel runs no more code of its own.
const KILL_PATIENCE: Duration = Duration::from_secs(2);
/// A wait for what the command left running is explained once it has taken this long.
const QUIET_TIME: Duration = Duration::from_secs(5);

/// How a command ended. A status is as a shell would give it.
pub(super) enum Ending {
    /// It ran to its end, well or not.
    Finished(u8),
    /// It could not start, or was asked to stop.
    CutShort(u8),
    /// It was stopped, because the session could not be kept.
    Lost,
}

pub(super) async fn supervise(mut command: Command, session: &Session, awaits_all: bool) -> Result<Ending> {
    let mut signals = family::catch(&[Signal::CHILD, FRONT_DIED])?;
    let us = unix::getpid();
    unix::set_child_subreaper(Some(us))?;
    let die_with_us = move || {
        unix::set_parent_process_death_signal(Some(Signal::KILL))?;
        if unix::getppid() == Some(us) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    let mut family = match unsafe { command.pre_exec(die_with_us) }.spawn() {
        Ok(child) => Family { child: Pid::from_child(&child), status: None },
        Err(error) => {
            log(&format!("cannot run {}: {error}", command.get_program().display()));
            return Ok(Ending::CutShort(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    // SIGTERM comes two of these before the lease can end, and SIGKILL one.
    let grace = (session.ttl() / 10).min(Duration::from_secs(5));
    let (mut stopped_by, mut has_explained) = (None, false);
    loop {
        let had_ended = family.status.is_some();
        tokio::select! {
            biased;
            () = session.endangered(2 * grace) => break,
            Some(kind) = signals.next() => match kind {
                Signal::CHILD => {}
                FRONT_DIED => stopped_by = Some(Signal::KILL),
                kind => {
                    stopped_by = stopped_by.filter(|earlier| *earlier == Signal::KILL).or(Some(kind));
                    pass_on(kind, &family);
                }
            },
            // A process may fork while it is being killed.
            () = sleep(LOOK), if stopped_by == Some(Signal::KILL) => {}
            () = sleep(QUIET_TIME), if had_ended && !has_explained => {
                log("the command has ended; holding on until the processes that it started have ended too");
                has_explained = true;
            }
        }
        let have_all_ended = family.reap();
        match (family.status.map(code_of), stopped_by) {
            (Some(code), None) if have_all_ended || !awaits_all => return Ok(Ending::Finished(code)),
            (Some(code), Some(_)) if have_all_ended => return Ok(Ending::CutShort(code)),
            (_, Some(Signal::KILL)) => family.signal_all(Signal::KILL),
            // A shell starts its background jobs deaf to SIGINT and SIGQUIT.
            (Some(_), Some(_)) if !had_ended => family.signal_all(Signal::TERM),
            _ => {}
        }
    }
    let left =
        session.valid_until().map_or(Duration::ZERO, |until| until.saturating_duration_since(Instant::now()));
    end_all(&mut family, left.saturating_sub(grace).min(grace)).await;
    log("cannot renew the session in time, so the command was stopped");
    Ok(Ending::Lost)
}

fn pass_on(kind: Signal, family: &Family) {
    let is_from_terminal = matches!(kind, Signal::INT | Signal::QUIT) && family::is_in_foreground();
    if family.status.is_some() {
        family.signal_all(Signal::TERM);
    } else if !is_from_terminal {
        let _ = unix::kill_process(family.child, kind);
    }
}

/// Sends SIGTERM to every descendant, and SIGKILL after `grace`.
pub(super) async fn end_all(family: &mut Family, grace: Duration) {
    family.signal_all(Signal::TERM);
    let kill_at = Instant::now() + grace;
    while !family.reap() && Instant::now() < kill_at + KILL_PATIENCE {
        if Instant::now() >= kill_at {
            family.signal_all(Signal::KILL);
        }
        sleep(LOOK).await;
    }
}
