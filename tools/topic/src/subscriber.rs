//! Turns the log into events.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;

use crate::group::Group;
use crate::log::{Entry, Log};
use crate::member::Sweeper;
use crate::record::{self, Record};
use crate::state::{self, Position};
use crate::{Result, View};

/// Where a subscriber begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest event that has not expired.
    Oldest,
    /// After all that is published now.
    End,
    /// Just after the message before the one with this number.
    Number(u64),
    /// At the first message that its publisher's clock dates to this time or later.
    Time(SystemTime),
}

/// One step of the order that all subscribers see.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A message.
    Message(Message),
    /// The member with this name entered the view.
    Joined(String),
    /// The member with this name left the view, or died.
    Left(String),
    /// The messages with these numbers expired unread. So may changes of view: [`Subscriber::view`] is up to date.
    Missed(Range<u64>),
}

/// A message, as every subscriber sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// How many messages came before it.
    pub number: u64,
    /// The number of the view that it belongs to.
    pub view: u64,
    /// When it was published, by its publisher's clock, but never before an earlier message.
    pub time: SystemTime,
    /// What was published.
    pub data: Bytes,
}

/// Reads a topic's events in order.
pub struct Subscriber {
    log: Log,
    /// Where the next event to return starts, or, before the first, the earliest that it may.
    position: Position,
    /// Whether `position.view` is known. It is not after [`Start::Number`].
    exact: bool,
    /// A record that was read and is not yet returned in full.
    pending: Option<Entry>,
    group: Option<Group>,
    sweeper: Sweeper,
}

impl Subscriber {
    pub(crate) fn open(dir: &Path, start: Start, group: Option<Group>) -> Result<Subscriber> {
        let asked = group.as_ref().and_then(|group| group.saved).or(match start {
            Start::Number(message) => Some(Position { message, view: 0 }),
            _ => None,
        });
        let mut log = Log::open(dir, |state| match (asked, start) {
            (Some(position), _) => state.position <= position,
            (_, Start::Time(time)) => state.time < state::milliseconds(time),
            (_, start) => start == Start::End,
        })?;
        let mut pending = None;
        match start {
            Start::End if asked.is_none() => log.read_to_end()?,
            Start::Time(time) if asked.is_none() => loop {
                pending = log.read(Duration::ZERO)?;
                let is_early = |entry: &Entry| {
                    !matches!(entry.record, Record::Messages { .. })
                        || log.state.time < state::milliseconds(time)
                };
                if !pending.as_ref().is_some_and(is_early) {
                    break;
                }
            },
            _ => {}
        }
        let position = asked.or(pending.as_ref().map(|entry| entry.before)).unwrap_or(log.state.position);
        let exact = asked.is_none_or(|asked| asked.view > 0);
        let mut subscriber = Subscriber { log, position, exact, pending, group, sweeper: Sweeper::new(dir) };
        subscriber.commit()?;
        Ok(subscriber)
    }

    /// The next event, or `None` if there is none yet.
    pub fn read(&mut self) -> Result<Option<Event>> {
        self.wait(Duration::ZERO)
    }

    /// The next event, or `None` if none comes within `timeout`. It looks at least every 10 ms.
    pub fn wait(&mut self, timeout: Duration) -> Result<Option<Event>> {
        let mut began = None;
        loop {
            if let Some(event) = self.take_pending() {
                return Ok(Some(event));
            }
            let left = timeout.saturating_sub(began.get_or_insert_with(Instant::now).elapsed());
            self.pending = self.log.read(left.min(self.sweeper.sweep_if_due()))?;
            if self.pending.is_none() && left.is_zero() {
                return Ok(self.take_pending());
            }
        }
    }

    fn take_pending(&mut self) -> Option<Event> {
        let next = self.pending.as_ref().map_or(self.log.state.position, |entry| entry.before);
        if next > self.position {
            let from = std::mem::replace(&mut self.position, next).message;
            if std::mem::replace(&mut self.exact, true) || from < next.message {
                return Some(Event::Missed(from..next.message));
            }
        }
        if let Some(Entry { record: Record::Messages { packed, .. }, before, .. }) = &mut self.pending {
            while let Some(data) = record::unpack(packed) {
                let number = before.message;
                before.message += 1;
                if number >= self.position.message {
                    (self.position, self.exact) = (*before, true);
                    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(self.log.state.time);
                    return Some(Event::Message(Message { number, view: before.view, time, data }));
                }
            }
        }
        let entry = self.pending.take().filter(|entry| entry.before >= self.position)?;
        let name = entry.member?;
        (self.position, self.exact) = (self.log.state.position, true);
        Some(if matches!(entry.record, Record::Join { .. }) {
            Event::Joined(name)
        } else {
            Event::Left(name)
        })
    }

    /// The view of the last message that was returned, or the one that the last join or leave began.
    pub fn view(&self) -> &View {
        &self.log.state.view
    }

    /// Marks every event returned so far as done, so the group resumes after them. Without a group it does nothing.
    pub fn commit(&mut self) -> Result<()> {
        self.commit_up_to(self.position)
    }

    /// Where the events that have been returned end.
    pub(crate) fn position(&self) -> Position {
        self.position
    }

    pub(crate) fn commit_up_to(&mut self, position: Position) -> Result<()> {
        let Some(group) = self.group.as_mut().filter(|group| group.saved != Some(position)) else {
            return Ok(());
        };
        // Numbers that power loss took back would be used again, and the group would skip those messages.
        self.log.reader.sync()?;
        group.save(position)
    }
}
