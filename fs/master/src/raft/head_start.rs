//! A new entry goes to the followers while the leader stores it, so that a commit waits for one sync and not two.
//!
//! openraft sends an entry only once it is stored. When it comes to do so, it is given the answer to the copy that has
//! gone ahead. So it still counts no follower before the leader's own disk.
//!
//! A follower may now have an entry that its leader has lost in a crash. That leader must not go on in the same term, or
//! it would make another entry of the same name. `LogStore::give_head_start` sees to that.

use super::message::{Append, Appended};
use crate::storage::log::{Ballot, Point};
use futures::future::BoxFuture;
use std::{collections::BTreeMap, io};

/// The end of a leader's log, or of the part that a follower has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct End {
    pub ballot: Ballot,
    pub last: Option<Point>,
}

impl End {
    /// What a follower must have to take these entries.
    pub fn before(append: &Append) -> End {
        End { ballot: append.ballot, last: append.after }
    }
}

/// Entries on their way to a follower.
pub struct Sent {
    pub after: End,
    pub last: Option<Point>,
    /// The lock is never taken: it only lets this be shared.
    pub answer: tokio::sync::Mutex<BoxFuture<'static, io::Result<Appended>>>,
}

/// By the follower's id.
#[derive(Default)]
pub struct HeadStarts {
    /// Each one's address, and what it last said that it has.
    reached: BTreeMap<u64, (String, End)>,
    sent: BTreeMap<u64, Sent>,
}

impl HeadStarts {
    pub fn note_reached(&mut self, follower: u64, address: &str, end: End) {
        self.reached.insert(follower, (address.to_owned(), end));
    }

    /// The ids and addresses of those that have all that comes before the next entry.
    pub fn followers_at(&self, end: End) -> Vec<(u64, String)> {
        let ready = self.reached.iter().filter(|(_, (_, reached))| *reached == end);
        ready.map(|(follower, (address, _))| (*follower, address.clone())).collect()
    }

    pub fn keep(&mut self, follower: u64, sent: Sent) {
        self.sent.insert(follower, sent);
    }

    /// What has gone ahead, if it starts where openraft is about to.
    pub fn take(&mut self, follower: u64, after: End) -> Option<Sent> {
        self.sent.remove(&follower).filter(|sent| sent.after == after)
    }
}
