//! What size the kernel may take a file to have, after another mount has emptied it.
//!
//! A read into the page cache that comes up short is filled up with zeros, and the kernel lowers the size to
//! match. But it does not if anything else has told it about the file since the read was made, and the zeros then
//! pass for content. So such a read is answered only if nothing can have. Otherwise it is failed, which the kernel
//! does not report if it was reading ahead: it asks again, and meanwhile it is told nothing.

use crate::callers::{Caller, RecentCallers};
use std::{
    ops::Range,
    time::{Duration, Instant},
};

/// How long other answers are held back for a read that is to be made again.
const RETRY_TIME: Duration = Duration::from_millis(50);
/// A request that is answered this long after a notice or a write was made after it too.
const QUIET_TIME: Duration = Duration::from_secs(1);

/// How many times the kernel has been told about the file.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Moment(u64);

#[derive(Default)]
pub struct KernelSize {
    at_most: u64,
    now: Moment,
    /// The threads that were given a size, and may not have acted on it yet.
    told: RecentCallers,
    /// Reads that are made from now on: those of a thread that alone was told, and those of pages that failed.
    alone: Option<Caller>,
    failed: Vec<Range<u64>>,
    /// Whether a notice or an answer is being prepared.
    is_being_told: bool,
    /// Whether a short read has been answered, and the kernel may not have acted on it yet.
    is_being_lowered: bool,
    lowered_at: Moment,
    /// The last notice or write. Either makes the kernel ignore the size in an answer to an earlier request.
    disturbed: Option<Instant>,
    retry_until: Option<Instant>,
}

pub enum Verdict {
    Answer,
    /// Let the kernel act on all that it has been told, and judge the read again.
    Wait,
    /// The same, but then call `expect_retry` and fail the read.
    Fail,
}

impl KernelSize {
    /// The kernel takes this size whatever else happens.
    pub fn reset(&mut self, size: u64) {
        self.at_most = size;
    }

    /// The kernel was given this size before anything was kept here.
    pub fn allow_for(&mut self, size: u64) {
        self.at_most = self.at_most.max(size);
    }

    pub fn at_most(&self) -> u64 {
        self.at_most
    }

    fn advance(&mut self, size: u64) {
        (self.at_most, self.now) = (self.at_most.max(size), Moment(self.now.0 + 1));
        self.alone = None;
        self.failed.clear();
    }

    fn tell(&mut self, thread: Caller, size: u64) {
        self.advance(size);
        self.told.note(thread);
        if self.told.all() == [thread] {
            self.alone = Some(thread);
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

    /// The kernel may be told of sizes up to this one, until `end_telling`.
    pub fn begin_telling(&mut self, size: u64) {
        self.is_being_told = true;
        self.advance(size);
    }

    pub fn end_telling(&mut self) {
        self.is_being_told = false;
    }

    pub fn note_notice(&mut self) {
        self.disturbed = Some(Instant::now());
        self.advance(0);
    }

    pub fn is_being_told(&self) -> bool {
        self.is_being_told
    }

    pub fn is_being_lowered(&self) -> bool {
        self.is_being_lowered
    }

    pub fn told(&self) -> (Vec<Caller>, Moment) {
        (self.told.all().to_vec(), self.now)
    }

    /// The kernel has acted on all that it was told up to a moment.
    pub fn note_acted(&mut self, up_to: Moment) {
        self.is_being_lowered &= self.lowered_at.0 > up_to.0;
    }

    pub fn is_retry_awaited(&self) -> bool {
        self.retry_until.is_some_and(|until| Instant::now() < until)
    }

    /// When a read that has just come was made, if that is known.
    pub fn date_read(&self, thread: Caller, offset: u64) -> Option<Moment> {
        let is_coming = self.alone == Some(thread) || self.failed.iter().any(|range| range.contains(&offset));
        Some(self.now).filter(|_| is_coming && !self.is_being_told)
    }

    /// For a read that has found the file to end at `end`.
    pub fn judge_short_read(&mut self, thread: Caller, made: Option<Moment>, end: u64) -> Verdict {
        if end >= self.at_most {
            // If it overtook that answer, the kernel would take this end and ignore the lower one.
            return if self.is_being_lowered { Verdict::Wait } else { Verdict::Answer };
        }
        if made == Some(self.now) {
            self.tell(thread, 0);
            self.alone = None;
            self.lowered_at = self.now;
            (self.at_most, self.is_being_lowered, self.retry_until) = (end, true, None);
            return Verdict::Answer;
        }
        self.retry_until = Some(Instant::now() + RETRY_TIME);
        Verdict::Fail
    }

    pub fn expect_retry(&mut self, range: Range<u64>, judged: Moment) {
        if judged == self.now && !self.is_being_told {
            self.told = RecentCallers::default();
            self.failed.push(range);
            self.retry_until = Some(Instant::now() + RETRY_TIME);
        }
    }
}
