//! Simulated time, and what is due to happen.

use super::Machine;
use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    /// Segments reach one end of a connection.
    Arrive(usize),
    /// A piece of blocking work is done.
    Work(Machine, u64),
    /// A process gets to look at its timers.
    Tick(Machine),
    /// A pause ends, or a process that died starts again.
    Revive(Machine),
}

#[derive(Default)]
pub struct Agenda {
    pub now: Duration,
    events: BinaryHeap<Reverse<(Duration, Event)>>,
}

impl Agenda {
    pub fn add(&mut self, after: Duration, event: Event) {
        self.events.push(Reverse((self.now + after, event)));
    }

    /// Moves time on to the next event, or to `limit` if that comes first.
    pub fn next(&mut self, limit: Duration) -> Option<Event> {
        match self.events.peek() {
            Some(&Reverse((due, event))) if due <= limit => {
                self.events.pop();
                self.now = due;
                Some(event)
            }
            _ => {
                self.now = self.now.max(limit);
                None
            }
        }
    }
}
