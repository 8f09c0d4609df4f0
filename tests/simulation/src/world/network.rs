//! TCP between machines: ordered streams that are delayed, held up by partitions, and reset.

use super::{
    Machine,
    agenda::{Agenda, Event},
};
use crate::dice::Dice;
use bytes::Bytes;
use futures::task::AtomicWaker;
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

/// How often a segment that cannot get through is tried again.
const RETRANSMIT: Duration = Duration::from_millis(200);

pub enum Segment {
    Connect,
    Accept,
    Data(Bytes),
    Finish,
    Reset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Connecting,
    Open,
    /// The other end has closed.
    Finished,
    Reset,
    /// This end has closed, or its process is gone.
    Closed,
}

/// One end of a connection. The caller's has an even number, and the server's the next.
pub struct End {
    pub machine: Machine,
    pub phase: Phase,
    pub inbox: VecDeque<Bytes>,
    pub waker: AtomicWaker,
    /// On their way here, each with the earliest time that it may arrive.
    coming: VecDeque<(Duration, Segment)>,
}

#[derive(Default)]
pub struct Backlog {
    pub ends: VecDeque<usize>,
    pub waker: AtomicWaker,
}

/// Sees every write: its sender, its receiver, whether the sender made the connection, and the bytes.
pub type Tap = Box<dyn FnMut(Machine, Machine, bool, &[u8]) + Send>;

pub struct Network {
    dice: Dice,
    pub ends: Vec<End>,
    pub listening: BTreeMap<Machine, Backlog>,
    /// Nothing gets from the first of a pair to the second, until that time.
    pub cuts: BTreeMap<(Machine, Machine), Duration>,
    pub unpowered: BTreeSet<Machine>,
    /// One segment in this many is slow.
    pub slow_one_in: Option<usize>,
    pub tap: Option<Tap>,
}

impl Network {
    pub fn new(dice: Dice) -> Network {
        Network {
            dice,
            ends: Vec::new(),
            listening: BTreeMap::new(),
            cuts: BTreeMap::new(),
            unpowered: BTreeSet::new(),
            slow_one_in: None,
            tap: None,
        }
    }

    /// Returns the caller's end.
    pub fn connect(&mut self, agenda: &mut Agenda, from: Machine, to: Machine) -> usize {
        let end = self.ends.len();
        self.ends.extend([from, to].map(|machine| End {
            machine,
            phase: Phase::Connecting,
            inbox: VecDeque::new(),
            waker: AtomicWaker::new(),
            coming: VecDeque::new(),
        }));
        self.send(agenda, end, Segment::Connect);
        end
    }

    pub fn send(&mut self, agenda: &mut Agenda, from: usize, segment: Segment) {
        if let (Some(tap), Segment::Data(bytes)) = (&mut self.tap, &segment) {
            tap(self.ends[from].machine, self.ends[from ^ 1].machine, from.is_multiple_of(2), bytes);
        }
        let delay = match self.slow_one_in {
            Some(times) if self.dice.one_in(times) => self.dice.millis(2..400),
            _ => Duration::from_micros(self.dice.scale(50..1000) as u64),
        };
        let coming = &mut self.ends[from ^ 1].coming;
        if coming.is_empty() {
            agenda.add(delay, Event::Arrive(from ^ 1));
        }
        coming.push_back((agenda.now + delay, segment));
    }

    pub fn close(&mut self, agenda: &mut Agenda, end: usize) {
        if std::mem::replace(&mut self.ends[end].phase, Phase::Closed) != Phase::Closed {
            self.send(agenda, end, Segment::Finish);
        }
    }

    /// Ends a machine's connections, as the death of its process or a reset from a firewall would.
    /// Some of what it had sent is lost. A machine without power tells nobody.
    pub fn break_connections(&mut self, agenda: &mut Agenda, machine: Machine, leaving: Phase) {
        for end in 0..self.ends.len() {
            let End { machine: owner, phase, .. } = self.ends[end];
            let not_yet_reached = end % 2 == 1 && phase == Phase::Connecting;
            if owner != machine || phase == Phase::Closed || not_yet_reached {
                continue;
            }
            self.ends[end].phase = leaving;
            self.ends[end].waker.wake();
            let sent = &mut self.ends[end ^ 1].coming;
            sent.truncate(self.dice.below(2 * sent.len() + 1));
            if !self.unpowered.contains(&machine) {
                self.send(agenda, end, Segment::Reset);
            }
        }
    }

    /// Hands over what is due at an end. Returns the machine, if anything reached it.
    pub fn arrive(&mut self, agenda: &mut Agenda, end: usize) -> Option<Machine> {
        let (from, to) = (self.ends[end ^ 1].machine, self.ends[end].machine);
        if self.cuts.get(&(from, to)).is_some_and(|until| agenda.now < *until) || self.unpowered.contains(&to)
        {
            // A sender that has closed gives up, in time.
            if self.ends[end ^ 1].phase == Phase::Closed && self.dice.one_in(10) {
                self.ends[end].coming = [(agenda.now, Segment::Reset)].into();
            }
            agenda.add(RETRANSMIT, Event::Arrive(end));
            return None;
        }
        while let Some((_, segment)) = self.ends[end].coming.pop_front_if(|(due, _)| *due <= agenda.now) {
            let here = &mut self.ends[end];
            match (segment, here.phase, self.listening.get_mut(&to)) {
                (Segment::Connect, Phase::Connecting, Some(backlog)) => {
                    here.phase = Phase::Open;
                    backlog.ends.push_back(end);
                    backlog.waker.wake();
                    self.send(agenda, end, Segment::Accept);
                }
                (Segment::Accept, Phase::Connecting, _) => here.phase = Phase::Open,
                (Segment::Data(bytes), Phase::Open, _) => here.inbox.push_back(bytes),
                (Segment::Finish, Phase::Open, _) => here.phase = Phase::Finished,
                (Segment::Finish | Segment::Reset, Phase::Closed, _) => {}
                (Segment::Finish | Segment::Reset, ..) => here.phase = Phase::Reset,
                _ => self.send(agenda, end, Segment::Reset),
            }
        }
        if let Some((due, _)) = self.ends[end].coming.front() {
            agenda.add(*due - agenda.now, Event::Arrive(end));
        }
        self.ends[end].waker.wake();
        Some(to)
    }
}
