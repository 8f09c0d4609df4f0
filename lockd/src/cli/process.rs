//! Runs a command for as long as a session is sure to last.
//!
//! The command stays in this process group, so the terminal treats it as it would without `lockd`. This
//! process adopts its orphans instead, which is how all that it started can be found and stopped.

use std::collections::HashMap;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::{self as unix, Pid, Signal};

use tokio::signal::unix::{SignalKind, signal};

use super::holding::LOST;
use super::log;
use crate::Session;

const LOOK: Duration = Duration::from_millis(10);
/// How long processes get to die of SIGKILL. One that is stuck in the kernel runs no more code of its own.
const KILL_PATIENCE: Duration = Duration::from_secs(2);

/// Returns the command's status as a shell would give it, or [`LOST`].
pub(super) async fn supervise(mut command: Command, session: &Session) -> Result<u8> {
    let mut signals = Vec::new();
    for kind in [Signal::TERM, Signal::HUP, Signal::INT, Signal::QUIT, Signal::CHILD] {
        // A signal that is ignored, as under nohup, stays so for the command.
        if kind == Signal::CHILD || !is_ignored(kind) {
            signals.push((kind, signal(SignalKind::from_raw(kind.as_raw()))?));
        }
    }
    let us = unix::getpid();
    unix::set_child_subreaper(Some(us))?;
    let die_with_us = move || {
        unix::set_parent_process_death_signal(Some(Signal::KILL))?;
        if unix::getppid() == Some(us) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    let child = match unsafe { command.pre_exec(die_with_us) }.spawn() {
        Ok(child) => Pid::from_child(&child),
        Err(error) => {
            log(&format!("cannot run {}: {error}", command.get_program().display()));
            return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
        }
    };
    // SIGTERM comes two of these before the lease can end, and SIGKILL one.
    let grace = (session.ttl() / 10).min(Duration::from_secs(5));
    loop {
        let next =
            signals.iter_mut().map(|(kind, stream)| Box::pin(async { stream.recv().await.map(|()| *kind) }));
        tokio::select! {
            biased;
            () = session.endangered(2 * grace) => break,
            (Some(kind), ..) = futures::future::select_all(next) => match kind {
                Signal::CHILD => if let Some(status) = reap(child) {
                    return Ok(status);
                },
                // The terminal has sent these to the command too.
                Signal::INT | Signal::QUIT if is_in_foreground() => {}
                kind => _ = unix::kill_process(child, kind),
            },
        }
    }
    descendants(us).into_iter().for_each(|pid| _ = unix::kill_process(pid, Signal::TERM));
    let left =
        session.valid_until().map_or(Duration::ZERO, |until| until.saturating_duration_since(Instant::now()));
    let kill_at = Instant::now() + left.saturating_sub(grace).min(grace);
    while let alive @ [_, ..] = &descendants(us)[..]
        && Instant::now() < kill_at + KILL_PATIENCE
    {
        if Instant::now() >= kill_at {
            alive.iter().for_each(|&pid| _ = unix::kill_process(pid, Signal::KILL));
        }
        tokio::time::sleep(LOOK).await;
        reap(child);
    }
    log("cannot renew the session in time, so the command was stopped");
    Ok(LOST)
}

/// Collects the processes that have ended, and returns the status of `child` if it is one of them.
fn reap(child: Pid) -> Option<u8> {
    let ended = std::iter::from_fn(|| unix::wait(unix::WaitOptions::NOHANG).ok()?);
    let (_, status) = ended.filter(|(pid, _)| *pid == child).last()?;
    let status = std::process::ExitStatus::from_raw(status.as_raw());
    status.code().or(status.signal().map(|signal| 128 + signal)).map(|code| code as u8)
}

/// The fields of a process's `stat` file from the third on.
fn stat(process: &str) -> Option<Vec<String>> {
    let text = std::fs::read(format!("/proc/{process}/stat")).ok()?;
    Some(String::from_utf8_lossy(&text).rsplit_once(") ")?.1.split(' ').map(str::to_owned).collect())
}

fn is_in_foreground() -> bool {
    stat("self").is_some_and(|fields| fields.get(2) == fields.get(5))
}

fn is_ignored(signal: Signal) -> bool {
    let mask = stat("self").and_then(|fields| fields.get(30)?.parse::<u64>().ok());
    mask.is_some_and(|mask| mask >> (signal.as_raw() - 1) & 1 == 1)
}

fn descendants(root: Pid) -> Vec<Pid> {
    let pid = |text: &str| Pid::from_raw(text.parse().ok()?);
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        let family = |name: &str| Some((pid(name)?, pid(stat(name)?.get(1)?)?));
        if let Some((child, parent)) = entry.file_name().to_str().and_then(family) {
            children.entry(parent).or_default().push(child);
        }
    }
    let mut found = children.remove(&root).unwrap_or_default();
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    found
}
