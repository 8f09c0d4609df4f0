//! This process's signals and descendants, as `/proc` shows them.

use std::collections::HashMap;
use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use futures::{Stream, StreamExt, stream};
use rustix::process::{self as unix, Pid, Signal, WaitOptions};
use tokio::signal::unix::{SignalKind, signal};

/// What the holder gets when the front has gone. Until it runs a command, it simply dies of this.
pub(super) const FRONT_DIED: Signal = Signal::USR2;

/// Catches the signals that ask for a stop, and those in `others`. One of the first that is ignored, as under
/// nohup, stays so.
pub(super) fn catch(others: &[Signal]) -> io::Result<impl Stream<Item = Signal> + use<>> {
    let stops = [Signal::TERM, Signal::HUP, Signal::INT, Signal::QUIT];
    let mut streams = Vec::new();
    for &kind in stops.iter().filter(|kind| !is_ignored(**kind)).chain(others) {
        let mut caught = signal(SignalKind::from_raw(kind.as_raw()))?;
        streams.push(stream::poll_fn(move |context| caught.poll_recv(context)).map(move |()| kind));
    }
    Ok(stream::select_all(streams))
}

/// A child, and the orphans that this process has adopted. Once it has no children, it has no descendants.
pub(super) struct Family {
    pub child: Pid,
    /// How the child ended, once it has.
    pub status: Option<ExitStatus>,
}

impl Family {
    /// Collects the processes that have ended, and says whether all have.
    pub fn reap(&mut self) -> bool {
        loop {
            match unix::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.child => {
                    self.status = Some(ExitStatus::from_raw(status.as_raw()));
                }
                Ok(Some(_)) => {}
                Ok(None) => return false,
                Err(_) => return true,
            }
        }
    }

    pub fn signal_all(&self, kind: Signal) {
        for pid in descendants(unix::getpid()) {
            // One may have ended meanwhile, or belong to another user.
            let _ = unix::kill_process(pid, kind);
        }
    }
}

/// The fields of a process's `stat` file from the third on.
fn stat(process: &str) -> Option<Vec<String>> {
    let text = std::fs::read(format!("/proc/{process}/stat")).ok()?;
    Some(String::from_utf8_lossy(&text).rsplit_once(") ")?.1.split(' ').map(str::to_owned).collect())
}

/// Changes the name and the command line that others see.
pub(super) fn rename_self(name: &CStr) -> io::Result<()> {
    rustix::thread::set_name(name)?;
    let fields = stat("self").unwrap_or_default();
    let address = |field: usize| fields.get(field - 3).and_then(|text| text.parse::<u64>().ok());
    let (start, end) = address(48).zip(address(49)).ok_or(io::ErrorKind::NotFound)?;
    let mut line = name.to_bytes().to_vec();
    line.resize((end - start).saturating_sub(1) as usize, 0);
    File::options().write(true).open("/proc/self/mem")?.write_all_at(&line, start)
}

pub(super) fn is_in_foreground() -> bool {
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
