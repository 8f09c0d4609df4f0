//! Guessing which files a program will want next.
//!
//! Programs go through a directory in the order of its names, or in the order that its files were made, which is that of
//! their inodes. A program is taken to be doing so if one of the files just before this one was among the last few used.

use cairn_wire::{
    ids::Inode,
    limits::LEASE,
    node::{Entry, Place},
};
use lru::LruCache;
use std::{
    collections::{BTreeMap, VecDeque},
    num::NonZero,
    ops::Bound::{Excluded, Unbounded},
    time::Duration,
};
use tokio::time::Instant;

/// `du` and `find` list up to 100,000 names before they look at any. These take some 30 MiB.
const MOST_NAMES: usize = 1 << 17;
/// Enough for several programs at once, and too few for one that picks at random to pass for one that goes in order.
const RECENT: usize = 16;
/// How many files a program may pass over and still be going in order.
const SKIPPED: usize = 4;
/// A directory is listed unasked once this many of its names have been asked about one by one within a lease.
const MISSES_TO_LIST: u32 = 4;
const LIST_AGAIN: Duration = Duration::from_secs(5);
/// A walk is fast if it looks up this many leased names within that time. It then uses those that are asked for ahead
/// before their leases end.
const FAST_WALK: (u32, Duration) = (16, Duration::from_millis(50));
const COUNTED_DIRECTORIES: NonZero<usize> = NonZero::new(256).unwrap();

#[derive(Default)]
struct Recent(VecDeque<Inode>);

impl Recent {
    fn note(&mut self, inode: Inode) {
        self.0.retain(|known| *known != inode);
        self.0.truncate(RECENT - 1);
        self.0.push_front(inode);
    }
}

struct Misses {
    count: u32,
    until: Instant,
}

pub struct LookAhead {
    by_name: BTreeMap<Place, Inode>,
    by_inode: BTreeMap<Inode, Place>,
    by_age: VecDeque<Place>,
    looked_up: Recent,
    read: Recent,
    listed: Recent,
    listed_at: Option<Instant>,
    read_in_order: Option<Instant>,
    misses: LruCache<Inode, Misses>,
    /// The lookups of leased names since a time.
    hits: (u32, Instant),
}

impl Default for LookAhead {
    fn default() -> LookAhead {
        let (by_name, by_inode, by_age, looked_up, read, listed, listed_at, read_in_order) =
            Default::default();
        let (misses, hits) = (LruCache::new(COUNTED_DIRECTORIES), (0, Instant::now()));
        LookAhead {
            by_name,
            by_inode,
            by_age,
            looked_up,
            read,
            listed,
            listed_at,
            read_in_order,
            misses,
            hits,
        }
    }
}

impl LookAhead {
    pub fn note_listed(&mut self, directory: Inode, entries: &[Entry]) {
        for entry in entries {
            let place = Place { parent: directory, name: entry.name.clone() };
            match self.by_name.insert(place.clone(), entry.inode) {
                Some(before) if before == entry.inode => continue,
                Some(before) => drop(self.by_inode.remove(&before)),
                None => self.by_age.push_back(place.clone()),
            }
            self.by_inode.insert(entry.inode, place);
        }
        while self.by_age.len() > MOST_NAMES {
            if let Some(inode) = self.by_age.pop_front().and_then(|oldest| self.by_name.remove(&oldest)) {
                self.by_inode.remove(&inode);
            }
        }
    }

    /// For a directory that a program lists. Says whether it seems to be going down a tree.
    pub fn note_visit(&mut self, directory: Inode, parent: Inode) -> bool {
        let is_soon = self.listed_at.replace(Instant::now()).is_some_and(|last| last.elapsed() < LEASE / 4);
        let is_descending = is_soon && parent != directory && self.listed.0.contains(&parent);
        if is_descending {
            self.listed.note(parent);
        }
        self.listed.note(directory);
        is_descending
    }

    pub fn note_lookup(&mut self, inode: Inode) {
        self.looked_up.note(inode);
    }

    /// For a name that the master has to be asked about. Says whether its directory is now worth listing.
    pub fn note_miss(&mut self, directory: Inode) -> bool {
        let now = Instant::now();
        let misses = self.misses.get_or_insert_mut(directory, || Misses { count: 0, until: now });
        if misses.until <= now {
            *misses = Misses { count: 0, until: now + LEASE };
        }
        misses.count = misses.count.saturating_add(1);
        if misses.count == MISSES_TO_LIST {
            misses.until = now + LIST_AGAIN;
        }
        misses.count == MISSES_TO_LIST
    }

    /// This name and those that follow it, if a program is looking names up in order.
    pub fn to_look_up(&self, place: &Place, most: usize) -> Vec<(Place, Inode)> {
        match self.by_name.get(place) {
            Some(inode) => self.walk_from(place, *inode, &self.looked_up, most),
            None => Vec::new(),
        }
    }

    /// The same for a name that is leased, but only now and then, and only in a fast walk.
    pub fn note_hit(&mut self, place: &Place, most: usize) -> Vec<(Place, Inode)> {
        self.hits.0 += 1;
        if self.hits.0 < FAST_WALK.0 {
            return Vec::new();
        }
        let (_, since) = std::mem::replace(&mut self.hits, (0, Instant::now()));
        if since.elapsed() < FAST_WALK.1 { self.to_look_up(place, most) } else { Vec::new() }
    }

    /// As `to_look_up`, for a file whose start is being read.
    pub fn note_read(&mut self, inode: Inode, most: usize) -> Vec<(Place, Inode)> {
        let walk = match self.by_inode.get(&inode) {
            Some(place) => self.walk_from(place, inode, &self.read, most),
            None => Vec::new(),
        };
        self.read.note(inode);
        if !walk.is_empty() {
            self.read_in_order = Some(Instant::now());
        }
        walk
    }

    /// Whether the files that are listed or looked up next are likely to be read.
    pub fn is_reading(&self) -> bool {
        self.read_in_order.is_some_and(|last| last.elapsed() < LEASE)
    }

    fn walk_from(&self, place: &Place, inode: Inode, recent: &Recent, most: usize) -> Vec<(Place, Inode)> {
        let is_recent = |inode: &Inode| recent.0.contains(inode);
        let is_beside = |(other, _): &(&Place, &Inode)| other.parent == place.parent;
        let mut walk = vec![(place.clone(), inode)];
        let earlier_names = self.by_name.range(..place).rev().take_while(is_beside);
        if earlier_names.take(SKIPPED).any(|(_, inode)| is_recent(inode)) {
            let later = self.by_name.range((Excluded(place), Unbounded)).take_while(is_beside);
            walk.extend(later.take(most - 1).map(|(place, inode)| (place.clone(), *inode)));
        } else if self.by_inode.range(..inode).rev().take(SKIPPED).any(|(inode, _)| is_recent(inode)) {
            let later = self.by_inode.range((Excluded(inode), Unbounded));
            walk.extend(later.take(most - 1).map(|(inode, place)| (place.clone(), *inode)));
        } else {
            walk.clear();
        }
        walk
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A directory of a hundred files, whose inodes are in another order than their names.
    fn listed() -> LookAhead {
        let entry =
            |name: u8| Entry { name: vec![name].into(), inode: inode_of(name), kind: Default::default() };
        let mut ahead = LookAhead::default();
        ahead.note_listed(Inode(1), &Vec::from_iter((0..100).map(entry)));
        ahead
    }

    fn inode_of(name: u8) -> Inode {
        Inode(1000 + u64::from(name) * 37 % 100)
    }

    #[test]
    fn a_walk_by_name_or_by_inode_is_run_ahead_of_and_no_other() {
        let after = |first: Inode, second: Inode| {
            let mut ahead = listed();
            assert_eq!(ahead.note_read(first, 3), []);
            Vec::from_iter(ahead.note_read(second, 3).into_iter().map(|(_, inode)| inode))
        };
        assert_eq!(after(inode_of(7), inode_of(8)), [8, 9, 10].map(inode_of));
        assert_eq!(after(Inode(1040), Inode(1042)), [1042, 1043, 1044].map(Inode));
        assert_eq!(after(inode_of(7), inode_of(50)), []);
        assert_eq!(after(inode_of(8), inode_of(7)), []);
    }

    #[tokio::test(start_paused = true)]
    async fn a_directory_is_listed_once_for_a_burst_of_misses_and_never_for_a_trickle() {
        let mut ahead = LookAhead::default();
        for _ in 0..10 {
            tokio::time::advance(LEASE).await;
            assert!(!ahead.note_miss(Inode(1)));
        }
        assert_eq!((0..100).filter(|_| ahead.note_miss(Inode(1))).count(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_fast_walk_is_stayed_ahead_of() {
        for (pause, expected) in [(Duration::from_millis(1), 6), (Duration::from_millis(10), 0)] {
            let (mut ahead, mut looks) = (listed(), 0);
            for name in 0..100 {
                tokio::time::advance(pause).await;
                looks += u32::from(!ahead.note_hit(&Place::new(Inode(1), [name]), 3).is_empty());
                ahead.note_lookup(inode_of(name));
            }
            assert_eq!(looks, expected);
        }
    }

    #[test]
    fn it_keeps_only_the_names_that_were_listed_last() {
        let mut ahead = LookAhead::default();
        for number in 0..MOST_NAMES as u64 + 10 {
            let entry = Entry { name: "name".into(), inode: Inode(number), kind: Default::default() };
            ahead.note_listed(Inode(number), &[entry]);
        }
        assert_eq!([ahead.by_name.len(), ahead.by_inode.len()], [MOST_NAMES; 2]);
        assert_eq!(ahead.by_inode.keys().next(), Some(&Inode(10)));
    }
}
