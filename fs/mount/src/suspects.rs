//! The threads that may be in the middle of using what the kernel has of a file, and waiting until none is.

use crate::callers::Caller;
use cairn_client::internal::ids::Inode;
use std::{
    fs,
    time::{Duration, Instant},
};

/// A thread that is ready to run gets a processor long before this, however busy the machine is.
pub const MOVING_ON: Duration = Duration::from_secs(2);
/// What a thread is given whose state cannot be seen.
const UNSEEN_MOVING_ON: Duration = Duration::from_millis(10);

pub struct Suspects {
    /// Those that the mount has heard from.
    pub known: Vec<Caller>,
    /// Set if the kernel has served reads of this file by itself, so that any thread which has it open is one.
    pub holders_of: Option<Inode>,
}

impl Suspects {
    /// Blocks.
    pub fn await_moving_on(self) {
        let (began, mut threads) = (Instant::now(), self.known);
        if let Some(inode) = self.holders_of {
            let holders =
                other_threads().filter(|thread| thread.is_runnable() && may_have_open(*thread, inode));
            threads.extend(holders);
            // It stands for those that `/proc` does not show.
            threads.push(Caller(0));
        }
        let sightings: Vec<_> = threads.into_iter().map(Caller::sight).collect();
        for sighting in sightings {
            sighting.await_moving_on(
                began + if sighting.thread.is_visible() { MOVING_ON } else { UNSEEN_MOVING_ON },
            );
        }
    }
}

/// The entries of a directory in `/proc` whose names are numbers.
fn numbers_in(directory: String) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Those of every process but this one.
fn other_threads() -> impl Iterator<Item = Caller> {
    let processes = numbers_in("/proc".into()).filter(|process| *process != std::process::id());
    processes.flat_map(|process| numbers_in(format!("/proc/{process}/task"))).map(Caller)
}

/// A file on another filesystem may have the same number, which costs only a wait.
fn may_have_open(thread: Caller, inode: Inode) -> bool {
    let Ok(descriptors) = fs::read_dir(format!("/proc/{0}/task/{0}/fdinfo", thread.0)) else { return true };
    let wanted = format!("ino:\t{}", inode.0);
    descriptors.flatten().any(|descriptor| match fs::read_to_string(descriptor.path()) {
        Ok(info) => info.lines().any(|line| line == wanted),
        Err(error) => error.kind() == std::io::ErrorKind::PermissionDenied,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{os::unix::fs::MetadataExt, process::Command};

    #[test]
    fn another_process_is_found_with_the_files_that_it_has_open() {
        let [held, other] = ["Cargo.toml", "src/lib.rs"].map(|path| fs::File::open(path).unwrap());
        let [held_inode, other_inode] = [&held, &other].map(|file| Inode(file.metadata().unwrap().ino()));
        let mut child = Command::new("sleep").arg("100").stdin(held).spawn().unwrap();
        let found = other_threads().find(|thread| thread.0 == child.id());
        let has_open =
            found.map(|thread| [held_inode, other_inode].map(|inode| may_have_open(thread, inode)));
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(has_open, Some([true, false]));
    }
}
