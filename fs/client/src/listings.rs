//! The directories whose every name this client knows, under a lease. It keeps them in step with its own changes.

use crate::moment::Moment;
use bytes::Bytes;
use cairn_wire::{
    ids::Inode,
    limits::LEASE,
    master_api::{Change, Changed, Directories},
    node::{Entry, Kind},
};
use std::{collections::BTreeMap, ops::Bound};
use tokio::time::Instant;

/// The names that all listings hold together: some 10 MiB, or 45 MiB if every name is as long as can be.
const MOST_NAMES: usize = 1 << 17;

pub struct Listing {
    until: Instant,
    pub parent: Inode,
    entries: BTreeMap<Bytes, (Inode, Kind)>,
}

impl Listing {
    pub fn has(&self, name: &[u8]) -> bool {
        self.entries.contains_key(name)
    }

    pub fn entries_after(&self, name: &[u8]) -> impl Iterator<Item = Entry> {
        let later = self.entries.range::<[u8], _>((Bound::Excluded(name), Bound::Unbounded));
        later.map(|(name, &(inode, kind))| Entry { name: name.clone(), inode, kind })
    }
}

#[derive(Default)]
pub struct Listings {
    held: BTreeMap<Inode, Listing>,
    /// Counts each listing as a name too.
    names: usize,
    /// When each was last recalled or changed from here. An answer to an earlier question does not count.
    changed: BTreeMap<Inode, Moment>,
    all_changed: Option<Moment>,
}

impl Listings {
    pub fn get(&self, directory: Inode) -> Option<&Listing> {
        self.held.get(&directory).filter(|listing| Instant::now() < listing.until)
    }

    pub fn accept(&mut self, asked: Moment, directory: Inode, parent: Inode, entries: &[Entry]) {
        let mut changes = self.changed.get(&directory).into_iter().chain(&self.all_changed);
        if changes.any(|changed| changed.is_after(asked)) || self.names + entries.len() >= MOST_NAMES {
            return;
        }
        self.remove(directory);
        self.names += 1 + entries.len();
        let entries = entries.iter().map(|entry| (entry.name.clone(), (entry.inode, entry.kind))).collect();
        self.held.insert(directory, Listing { until: asked.time + LEASE, parent, entries });
    }

    /// A new lease takes over only from one that still holds, since nothing can then have come between the two.
    pub fn renew(&mut self, asked: Moment, directory: Inode) {
        if let Some(listing) = self.held.get_mut(&directory)
            && Instant::now() < listing.until
        {
            listing.until = listing.until.max(asked.time + LEASE);
        }
    }

    pub fn recall(&mut self, directories: &Directories, now: Moment) {
        match directories {
            Directories::These(these) => {
                for directory in these {
                    self.remove(*directory);
                    self.changed.insert(*directory, now);
                }
            }
            Directories::Any => *self = Listings { all_changed: Some(now), ..Listings::default() },
        }
    }

    /// Call it only if no other change to the same directory is unanswered: their order would not be known.
    pub fn follow(&mut self, change: &Change, changed: &Changed, now: Moment) {
        let (place, entry) = match (change, &changed.node) {
            (Change::Create { place, .. }, Some(made)) if self.names < MOST_NAMES => {
                (place, Some((made.inode, made.kind)))
            }
            (Change::Unlink { place } | Change::RemoveDirectory { place }, _) => (place, None),
            _ => return self.recall(&change.entries_altered(), now),
        };
        self.changed.insert(place.parent, now);
        let Some(Listing { entries, .. }) = self.held.get_mut(&place.parent) else { return };
        self.names -= entries.len();
        match entry {
            Some(entry) => entries.insert(place.name.clone(), entry),
            None => entries.remove(&place.name),
        };
        self.names += entries.len();
    }

    pub fn sweep(&mut self, now: Instant) {
        self.held.retain(|_, listing| now < listing.until);
        self.names = self.held.values().map(|listing| 1 + listing.entries.len()).sum();
        self.changed.retain(|_, changed| now < changed.time + LEASE);
    }

    fn remove(&mut self, directory: Inode) {
        if let Some(listing) = self.held.remove(&directory) {
            self.names -= 1 + listing.entries.len();
        }
    }
}
