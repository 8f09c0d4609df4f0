//! What a prefix of the log adds up to. Every reader works it out alike, so it needs no agreement.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

/// When segments roll over and expire. They are stored in the topic, so all publishers follow the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// A segment with this many bytes is rolled over.
    pub segment_size: u64,
    /// So is one that was begun this long ago.
    pub segment_age: Duration,
    /// The oldest segment is deleted if the later ones have this many bytes.
    pub keep_size: Option<u64>,
    /// A segment is deleted once its last message is this old.
    pub keep_age: Option<Duration>,
}

impl Default for Settings {
    /// Segments of 16 MiB or a day, kept for ever.
    fn default() -> Settings {
        Settings {
            segment_size: 16 << 20,
            segment_age: Duration::from_hours(24),
            keep_size: None,
            keep_age: None,
        }
    }
}

/// Who is a member at some point in the order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct View {
    pub(crate) number: u64,
    /// Each name with the id of the join that took it.
    pub(crate) members: BTreeMap<String, u64>,
}

impl View {
    /// 0 at first, and one more with each join and leave.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The members' names, sorted.
    pub fn members(&self) -> impl Iterator<Item = &str> {
        self.members.keys().map(String::as_str)
    }
}

/// A point between two events: how many messages and how many changes of view came before. Later is greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub message: u64,
    pub view: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct State {
    pub position: Position,
    pub view: View,
    pub settings: Settings,
    /// The latest time that a message has carried, in milliseconds since 1970.
    pub time: u64,
    /// When the present segment was begun.
    pub begun: u64,
}

pub(crate) fn milliseconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

pub(crate) fn now() -> u64 {
    milliseconds(SystemTime::now())
}

/// How long ago `time` was.
pub(crate) fn age(time: u64) -> Duration {
    Duration::from_millis(now().saturating_sub(time))
}
