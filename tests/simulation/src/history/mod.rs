//! What the clients did and saw, for the checks to judge afterwards.

pub mod files;

use crate::{record::RecordId, world::Machine};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// A point in the run. The count orders points that fall at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub time: Duration,
    pub count: u64,
}

/// A record that was given to `write` or `append`.
#[derive(Clone, Debug)]
pub struct Written {
    pub begun: Moment,
    /// When a flush, which is what `close` does, first returned for it.
    pub flushed: Option<Moment>,
    pub synced: Option<Moment>,
    /// Where `append` said that it landed.
    pub offset: Option<u64>,
}

/// One open handle's records, by their number.
#[derive(Clone, Debug, Default)]
pub struct Writer {
    pub log: usize,
    pub records: Vec<Written>,
}

/// The whole of a log, as a reader or a snapshot had it.
#[derive(Clone, Debug)]
pub struct Reading {
    pub log: usize,
    pub begun: Moment,
    pub ended: Moment,
    pub bytes: Vec<u8>,
    /// Whether it was then promised to be stable.
    pub synced: bool,
}

pub const NAMES: usize = 3;

/// For each name in the contested directory, the tag of the file that has it.
pub type Directory = [Option<u32>; NAMES];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Create { name: usize, tag: u32 },
    Remove { name: usize },
    Rename { from: usize, to: usize, mode: cairn_wire::node::RenameMode },
    Look { name: usize },
    List,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    Exists,
    NotFound,
    Found(u32),
    Listed([bool; NAMES]),
}

#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub call: Call,
    pub begun: Moment,
    /// `None` if the client died or gave up. The call may then take effect at any later time, or never.
    pub ended: Option<(Moment, Outcome)>,
}

#[derive(Debug, Default)]
pub struct History {
    pub writers: Vec<Writer>,
    pub readings: Vec<Reading>,
    pub operations: Vec<Operation>,
    /// Each one's name, and when it was asked for and made.
    pub snapshots: Vec<(String, Moment, Moment)>,
    /// Each record whose write returned, with the machine that wrote it.
    pub accepted: Vec<(Machine, RecordId)>,
    pub stories: Vec<files::Story>,
    pub sieves: Vec<files::Sieve>,
    pub garden: files::Garden,
    pub binned: Vec<files::Binned>,
    /// Each has the name that it was restored to.
    pub restored: Vec<files::Binned>,
    /// How often each thing of note was done.
    pub counts: BTreeMap<&'static str, usize>,
    pub errors: Vec<cairn_client::Error>,
    moments: u64,
}

impl History {
    pub fn logs(&self) -> BTreeSet<usize> {
        self.writers.iter().map(|writer| writer.log).collect()
    }

    pub fn moment(&mut self, time: Duration) -> Moment {
        self.moments += 1;
        Moment { time, count: self.moments }
    }
}
