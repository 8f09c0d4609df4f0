//! What was done to the files that are not logs. No byte that is written to them is 0, so a 0 is a hole.

use super::Moment;
use crate::{dice::Dice, world::Machine};
use std::{collections::BTreeMap, ops::Range};

/// Bytes that do not compress, and are unlike any others.
pub fn noise(dice: &mut Dice, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    dice.fill(&mut bytes);
    bytes.iter_mut().for_each(|byte| *byte = (*byte).max(1));
    bytes
}

#[derive(Clone, Debug)]
pub enum Edit {
    Write {
        at: usize,
        bytes: Vec<u8>,
    },
    Resize(usize),
    /// Within the file.
    Punch(Range<usize>),
}

impl Edit {
    pub fn apply(&self, content: &mut Vec<u8>) {
        match self {
            Edit::Write { at, bytes } => {
                content.resize(content.len().max(at + bytes.len()), 0);
                content[*at..][..bytes.len()].copy_from_slice(bytes);
            }
            Edit::Resize(size) => content.resize(*size, 0),
            Edit::Punch(range) => content[range.clone()].fill(0),
        }
    }

    /// Whether it leaves alone all that a file of this size has.
    pub fn only_adds(&self, size: usize) -> bool {
        match self {
            Edit::Write { at: from, .. } | Edit::Resize(from) => *from >= size,
            Edit::Punch(_) => false,
        }
    }

    /// Whether a file that is no draft takes it.
    pub fn suits_finished(&self, content: &[u8]) -> bool {
        match self {
            Edit::Write { at, bytes } => content.iter().skip(*at).take(bytes.len()).all(|byte| *byte == 0),
            other => other.only_adds(content.len()),
        }
    }

    pub fn byte_at(&self, offset: usize) -> Option<u8> {
        let Edit::Write { at, bytes } = self else { return None };
        bytes.get(offset.checked_sub(*at)?).copied()
    }
}

impl std::fmt::Display for Edit {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Edit::Write { at, bytes } => write!(out, "Write({at}..{})", at + bytes.len()),
            other => write!(out, "{other:?}"),
        }
    }
}

/// A file as its author had it after one more edit.
#[derive(Clone, Debug)]
pub struct Version {
    pub edit: Edit,
    pub begun: Moment,
    /// `None` if the edit failed or its author died. No version follows then.
    pub accepted: Option<Moment>,
    /// When its author first did something that publishes it.
    pub offered: Option<Moment>,
    pub flushed: Option<Moment>,
    pub synced: Option<Moment>,
}

impl Version {
    pub fn new(edit: Edit, begun: Moment) -> Version {
        // Emptying a file is not a revision, and shows at once.
        let offered = matches!(edit, Edit::Resize(0)).then_some(begun);
        Version { edit, begun, accepted: None, offered, flushed: None, synced: None }
    }
}

/// An append or a seal that ends a draft under its author.
#[derive(Clone, Debug)]
pub struct Intrusion {
    pub begun: Moment,
    /// `None` unless it succeeded. A record has been synced by then.
    pub ended: Option<Moment>,
    /// Empty for a seal.
    pub record: Vec<u8>,
}

/// The whole of a file, as a reader or a snapshot had it.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub begun: Moment,
    pub ended: Moment,
    pub bytes: Vec<u8>,
    pub is_by_author: bool,
}

/// The life of a file that began as a draft.
#[derive(Clone, Debug)]
pub struct Story {
    pub name: String,
    pub author: Machine,
    /// The first is the empty file.
    pub versions: Vec<Version>,
    /// Whether someone may intrude now. That happens once at most.
    pub invites_intrusion: bool,
    pub intrusion: Option<Intrusion>,
    pub sightings: Vec<Sighting>,
    /// Each one's name, and when it was asked for and made.
    pub snapshots: Vec<(String, Moment, Moment)>,
    /// Whether its deletion has been asked for.
    pub is_doomed: bool,
}

impl Story {
    pub fn new(name: String, author: Machine, made: Moment) -> Story {
        let empty = Version { accepted: Some(made), ..Version::new(Edit::Resize(0), made) };
        Story {
            name,
            author,
            versions: vec![empty],
            invites_intrusion: false,
            intrusion: None,
            sightings: Vec::new(),
            snapshots: Vec::new(),
            is_doomed: false,
        }
    }

    pub fn last_accepted(&mut self) -> &mut Version {
        self.versions.iter_mut().rfind(|version| version.accepted.is_some()).expect("the empty file is one")
    }
}

/// What a finished and synced file held when it went to the trash.
#[derive(Clone, Debug)]
pub struct Binned {
    pub name: String,
    pub loss: cairn_wire::trash::Loss,
    pub content: Vec<u8>,
}

/// The length of each of a `Sieve`'s holes.
pub const HOLE_BYTES: usize = 1500;
pub const HOLES: usize = 4;

/// A file that was made of holes, which clients race to fill.
#[derive(Clone, Debug, Default)]
pub struct Sieve {
    pub name: String,
    pub fills: Vec<Fill>,
    /// What it held once the cluster had healed.
    pub last_read: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct Fill {
    pub machine: Machine,
    pub hole: usize,
    pub bytes: Vec<u8>,
    /// `None` if its writer never learnt.
    pub has_won: Option<bool>,
}

/// The files below a directory, by their paths from it.
pub type Tree = BTreeMap<String, Vec<u8>>;

/// The tree after one more change, or as a snapshot or the last read had it.
#[derive(Clone, Debug)]
pub struct TreeState {
    pub tree: Tree,
    pub begun: Moment,
    /// `None` for a change that may take effect at any later time, or never.
    pub ended: Option<Moment>,
}

/// A large tree that one client changes, a step at a time.
#[derive(Clone, Debug, Default)]
pub struct Garden {
    pub is_taken: bool,
    pub states: Vec<TreeState>,
    /// The snapshots that are yet to be read: each one's name, and when it was asked for and made.
    pub snapshots: Vec<(String, Moment, Moment)>,
    pub sightings: Vec<TreeState>,
}
