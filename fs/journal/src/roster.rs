//! The standbys that have announced themselves lately.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A standby that announces itself every 2 s stays listed through two late announcements.
const REMEMBERED: Duration = Duration::from_secs(7);

#[derive(Debug, Default)]
pub(crate) struct Roster(BTreeMap<Vec<u8>, Instant>);

impl Roster {
    pub fn saw(&mut self, note: Vec<u8>) {
        self.0.retain(|_, seen| seen.elapsed() < REMEMBERED);
        self.0.insert(note, Instant::now());
    }

    pub fn notes(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().filter(|(_, seen)| seen.elapsed() < REMEMBERED).map(|(note, _)| &note[..])
    }
}
