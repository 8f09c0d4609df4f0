//! What the kernel has been told about each node, and until when it may answer from that.

use crate::{callers::Caller, unconfirmed::Unconfirmed};
use cairn_client::internal::{ids::Inode, limits::LEASE, node::Place};
use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

/// The kernel forgets directories only when it is short of memory. Beyond this many, those that it does not
/// cache are forgotten here. That costs nothing unless another mount moves one.
const MOST_DIRECTORIES: usize = 1 << 17;
const RESTLESS_TIME: Duration = Duration::from_secs(5);

/// What has changed lately, and so is not cached for a while.
///
/// Taking anything back from the kernel costs the other mount a wait. For a name it also takes the directory's lock, which a
/// call on this mount may hold while it waits for the other's recall. Two mounts that change one directory at
/// once would so keep waiting for each other's leases to run out.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Restless {
    DirectoriesIn(Inode),
    /// The names of all that is no directory.
    FilesIn(Inode),
    AttributesOf(Inode),
}

#[derive(Clone)]
pub struct Node {
    pub is_directory: bool,
    pub name: Option<Place>,
    /// Those of a directory that the kernel has yet to forget.
    pub lookups: u64,
    /// The threads that were told that the name may be kept, and until when.
    pub told: Vec<(Caller, Instant)>,
    pub attributes_until: Option<Instant>,
    shown: Instant,
}

impl Node {
    pub fn name_until(&self) -> Option<Instant> {
        self.told.iter().map(|(_, until)| *until).max().filter(|until| Instant::now() < *until)
    }

    pub fn has_attributes_cached(&self) -> bool {
        self.attributes_until.is_some_and(|until| Instant::now() < until)
    }

    pub fn restlessness_of_name(&self) -> Option<Restless> {
        let parent = self.name.as_ref()?.parent;
        Some(if self.is_directory { Restless::DirectoriesIn(parent) } else { Restless::FilesIn(parent) })
    }
}

/// A file is here for a lease after it was last shown, and a directory until the kernel forgets it.
#[derive(Default)]
pub struct Known {
    pub nodes: HashMap<Inode, Node>,
    pub by_name: HashMap<Place, Inode>,
    restless: HashMap<Restless, Instant>,
    pub unconfirmed: Unconfirmed,
    /// How many nodes and restless things were left by the last sweep.
    swept_to: usize,
}

impl Known {
    /// The record of a node that is being shown.
    pub fn show(&mut self, inode: Inode, is_directory: bool) -> &mut Node {
        self.sweep_if_due();
        let shown = Instant::now();
        let new =
            || Node { is_directory, name: None, lookups: 0, told: Vec::new(), attributes_until: None, shown };
        let node = self.nodes.entry(inode).or_insert_with(new);
        node.shown = shown;
        node
    }

    /// Returns the name that the kernel had for the node, if it still has it.
    pub fn take_name(&mut self, inode: Inode) -> Option<Place> {
        let name = self.nodes.get(&inode)?.name.as_ref()?;
        if self.by_name.get(name) != Some(&inode) {
            return None;
        }
        self.by_name.remove(name);
        Some(name.clone())
    }

    /// Whether the kernel may be keeping the name for any node but this one. An answer that is late says nothing
    /// about that.
    pub fn is_cached_for_other(&self, name: &Place, inode: Option<Inode>) -> bool {
        let other = self.by_name.get(name).filter(|other| Some(**other) != inode);
        other.and_then(|other| self.nodes.get(other)).is_some_and(|other| other.name_until().is_some())
    }

    pub fn give_name(&mut self, inode: Inode, is_directory: bool, name: &Place) -> &mut Node {
        self.take_name(inode);
        self.show(inode, is_directory);
        self.by_name.insert(name.clone(), inode);
        let node = self.nodes.get_mut(&inode).expect("it has just been shown");
        node.name = Some(name.clone());
        node
    }

    pub fn forget(&mut self, inode: Inode, lookups: u64) {
        let Some(node) = self.nodes.get_mut(&inode).filter(|node| node.is_directory) else { return };
        node.lookups = node.lookups.saturating_sub(lookups);
        // The count is too low if an earlier process answered some of the lookups.
        if node.lookups == 0 && node.name_until().is_none() && !node.has_attributes_cached() {
            self.take_name(inode);
            self.nodes.remove(&inode);
        }
    }

    pub fn note_restless(&mut self, what: Restless) {
        self.sweep_if_due();
        self.restless.insert(what, Instant::now() + RESTLESS_TIME);
    }

    pub fn is_restless(&self, what: Restless) -> bool {
        self.restless.get(&what).is_some_and(|until| Instant::now() < *until)
    }

    fn sweep_if_due(&mut self) {
        let Known { nodes, by_name, restless, swept_to, .. } = self;
        if nodes.len() + restless.len() < *swept_to + *swept_to / 2 + 1024 {
            return;
        }
        let now = Instant::now();
        let keeps_directories = nodes.values().filter(|node| node.is_directory).count() < MOST_DIRECTORIES;
        nodes.retain(|_, node| now < node.shown + LEASE || node.is_directory && keeps_directories);
        by_name.retain(|_, inode| nodes.contains_key(inode));
        restless.retain(|_, until| now < *until);
        *swept_to = nodes.len() + restless.len();
    }
}
