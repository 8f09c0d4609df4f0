//! What size the kernel may take a file to have, after another mount has emptied it.
//!
//! A read into the page cache that comes up short is filled up with zeros, and the kernel lowers the size to
//! match. But it does not if anything else has told it about the file since the read was made, and the zeros then
//! pass for content. So such a read is answered only if nothing can have. Otherwise it is failed, which the kernel
//! does not report if it was reading ahead: it asks again, and meanwhile it is told nothing.

use crate::callers::Caller;
use std::{
    ops::Range,
    time::{Duration, Instant},
};

/// How long other answers are held back for a read that is to be made again.
const RETRY_TIME: Duration = Duration::from_millis(50);
/// A request that is answered this long after a notice or a write was made after it too.
const QUIET_TIME: Duration = Duration::from_secs(1);
/// Those that were told longest ago have acted on it.
const MOST_TOLD: usize = 64;

/// How many times the kernel has been told about the file.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Moment(u64);

#[derive(Default)]
pub struct KernelSize {
    at_most: u64,
    now: Moment,
    /// The threads that were given a size, and may not have acted on it yet.
    told: Vec<Caller>,
    /// Reads that are made from now on: by these threads, in these ranges.
    coming: Vec<(Caller, Range<u64>)>,
    is_being_notified: bool,
    /// The last notice or write. Either makes the kernel ignore the size in an answer to an earlier request.
    disturbed: Option<Instant>,
    retry_until: Option<Instant>,
}

pub enum Verdict {
    Answer,
    /// Wait for these threads to move on, call `expect_retry` with the moment, and fail the read.
    Fail(Vec<Caller>, Moment),
}

impl KernelSize {
    /// The kernel takes this size whatever else happens.
    pub fn reset(&mut self, size: u64) {
        self.at_most = size;
    }

    pub fn may_exceed(&self, size: u64) -> bool {
        self.at_most > size
    }

    fn advance(&mut self, size: u64) {
        (self.at_most, self.now) = (self.at_most.max(size), Moment(self.now.0 + 1));
        self.coming.clear();
    }

    fn tell(&mut self, thread: Caller, size: u64) {
        self.advance(size);
        self.told.retain(|told| *told != thread);
        if self.told.len() == MOST_TOLD {
            self.told.remove(0);
        }
        self.told.push(thread);
        if self.told.len() == 1 {
            self.coming.push((thread, 0..u64::MAX));
        }
    }

    /// A thread is about to be given a size.
    pub fn show(&mut self, thread: Caller, size: u64) {
        if self.disturbed.is_none_or(|disturbed| disturbed.elapsed() > QUIET_TIME) {
            self.at_most = size;
        }
        self.tell(thread, size);
    }

    /// A thread is about to have its write answered.
    pub fn write(&mut self, thread: Caller, end: u64) {
        self.disturbed = Some(Instant::now());
        self.tell(thread, end);
    }

    pub fn begin_notices(&mut self, size: u64) {
        self.is_being_notified = true;
        self.advance(size);
    }

    pub fn end_notices(&mut self) {
        (self.is_being_notified, self.disturbed) = (false, Some(Instant::now()));
        self.advance(0);
    }

    pub fn is_retry_awaited(&self) -> bool {
        self.retry_until.is_some_and(|until| Instant::now() < until)
    }

    /// When a read that has just come was made, if that is known.
    pub fn date_read(&self, thread: Caller, offset: u64) -> Option<Moment> {
        let is_coming = self.coming.iter().any(|(known, range)| *known == thread && range.contains(&offset));
        Some(self.now).filter(|_| is_coming && !self.is_being_notified)
    }

    /// For a read that has found the file to end at `end`.
    pub fn judge_short_read(&mut self, made: Option<Moment>, end: u64) -> Verdict {
        if end >= self.at_most {
            return Verdict::Answer;
        }
        if made == Some(self.now) {
            self.advance(0);
            (self.at_most, self.retry_until) = (end, None);
            return Verdict::Answer;
        }
        self.retry_until = Some(Instant::now() + RETRY_TIME);
        Verdict::Fail(self.told.clone(), self.now)
    }

    pub fn expect_retry(&mut self, thread: Caller, range: Range<u64>, judged: Moment) {
        if judged == self.now {
            self.told.clear();
            self.coming.push((thread, range));
            self.retry_until = Some(Instant::now() + RETRY_TIME);
        }
    }
}
