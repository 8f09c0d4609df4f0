//! Which program a thread belongs to, so that the trash can tell one command's deletions from another's.

use crate::callers::Caller;
use parking_lot::Mutex;
use std::collections::VecDeque;

/// These start a process for each few files, and all that those delete is one command's.
const DELEGATORS: [&str; 3] = ["find", "xargs", "parallel"];
/// Asking `/proc` takes a tenth as long as a deletion, so the last so many threads are remembered.
const REMEMBERED: usize = 64;

#[derive(Default)]
pub struct Programs(Mutex<VecDeque<(Caller, u32)>>);

impl Programs {
    /// A process id, or 0 for a thread that `/proc` does not show.
    pub fn of(&self, caller: Caller) -> u32 {
        if let Some((_, program)) = self.0.lock().iter().find(|(known, _)| *known == caller) {
            return *program;
        }
        let program = look_up(caller).unwrap_or(caller.0);
        let mut known = self.0.lock();
        known.truncate(REMEMBERED - 1);
        known.push_front((caller, program));
        program
    }
}

fn look_up(caller: Caller) -> Option<u32> {
    let status = caller.file("status")?;
    let number = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
    let parent = Caller(number("PPid:")?);
    let is_delegated = parent.file("comm").is_some_and(|name| DELEGATORS.contains(&name.trim_end()));
    if is_delegated { Some(parent.0) } else { number("Tgid:") }
}
