//! Letting the kernel answer by itself while the client has a lease, and taking that back when the master recalls it.
//!
//! A recall makes just one name expire. Anything coarser makes the kernel unmount what is on or below the name.
//! A file's pages need no recall of their own: once the kernel has lost the attributes, it asks before each read.

use crate::{
    callers::Caller,
    filesystem::Filesystem,
    known::{Known, Node, Restless},
};
use cairn_client::{
    Attr, Kind,
    internal::{
        Trust,
        ids::Inode,
        node::{Mutability, Place},
    },
};
use std::{
    sync::mpsc,
    time::{Duration, Instant},
};

/// The kernel counts from when the thread that asked next runs, and in whole ticks. So it is told this much less.
/// `latecomers` deals with a thread that takes longer.
pub const MARGIN: Duration = Duration::from_millis(100);
/// Two mounts that each take a name from one directory can hold the locks that the other's recall needs. Both then wait until
/// the names run out. So the names of files, and all that come with a listing, are kept only this long.
const BRIEFLY: Duration = Duration::from_millis(80);
/// The most threads that are told, within one lease, that they may keep one name.
const MOST_TOLD: usize = 32;
const LOOK_EVERY: Duration = Duration::from_micros(200);

/// For how long the kernel may keep each.
#[derive(Clone, Copy, Default)]
pub struct Lifetimes {
    pub name: Duration,
    pub attributes: Duration,
}

/// A request for a name.
pub struct Asking {
    pub place: Place,
    pub caller: Caller,
    pub may_cache: bool,
    pub is_listed: bool,
}

impl Asking {
    pub fn new(place: Place, caller: Caller) -> Asking {
        Asking { place, caller, may_cache: true, is_listed: false }
    }
}

fn lifetime(until: Instant) -> Duration {
    until.saturating_duration_since(Instant::now() + MARGIN)
}

/// The record of what was told is locked until the kernel has the answer, so that a recall comes wholly before or after.
impl Filesystem {
    /// Has `answer` give the kernel a node's attributes, which it may keep for the time that it is passed.
    pub fn tell_attributes(&self, caller: Caller, attr: &Attr, answer: impl FnOnce(Duration)) {
        let mut known = self.known.lock();
        let until = self.nodes.trust(attr, None).attributes.map(Instant::from);
        let attributes = self.trust_attributes(&mut known, caller, attr, until);
        if !attributes.is_zero() {
            self.await_confirmation(&mut known, caller, attr.inode, None);
        }
        answer(attributes);
    }

    pub fn tell_name(&self, asking: &Asking, attr: &Attr, answer: impl FnOnce(Lifetimes)) {
        let mut known = self.known.lock();
        answer(self.trust_name(&mut known, asking, attr));
    }

    pub fn trust_name(&self, known: &mut Known, asking: &Asking, attr: &Attr) -> Lifetimes {
        let (Asking { place, caller, may_cache, is_listed }, is_directory) =
            (asking, attr.kind == Kind::Directory);
        self.indexes.note_name(&place.name, attr.inode);
        let trust = if *may_cache { self.nodes.trust(attr, Some(place)) } else { Trust::default() };
        // Of a file's names, only one is cached at a time.
        let is_cached_elsewhere =
            |node: &Node| node.name_until().is_some() && node.name.as_ref() != Some(place);
        if !is_directory && known.nodes.get(&attr.inode).is_some_and(is_cached_elsewhere)
            || trust.name.is_none() && known.is_cached_for_other(place, Some(attr.inode))
        {
            return Lifetimes::default();
        }
        let restlessness = if is_directory { Restless::DirectoriesIn } else { Restless::FilesIn };
        let is_restless = known.is_restless(restlessness(place.parent));
        let (node, now) = (known.give_name(attr.inode, is_directory, place), Instant::now());
        node.lookups += 1;
        let told_before = node.told.iter().filter(|(told, _)| told == caller).map(|(_, until)| *until).max();
        node.told.retain(|(told, until)| now < *until && told != caller);
        let can_expire = self.terms.can_expire_names() && caller.is_visible() && node.told.len() < MOST_TOLD;
        let mut name_until = trust.name.filter(|_| can_expire && !is_restless).map(Instant::from);
        if *is_listed || !is_directory {
            name_until = name_until.map(|until| until.min(now + BRIEFLY + MARGIN));
        }
        node.told.extend(name_until.max(told_before).map(|until| (*caller, until)));

        // The kernel may not have a file's inode yet. Only the expiry of its name is sure to come after it has.
        let attributes_until =
            trust.attributes.filter(|_| is_directory || name_until.is_some()).map(Instant::from);
        if name_until.or(attributes_until).is_some() {
            self.await_confirmation(known, *caller, attr.inode, name_until.map(|_| place.clone()));
        }
        Lifetimes {
            name: name_until.map_or(Duration::ZERO, lifetime),
            attributes: self.trust_attributes(known, *caller, attr, attributes_until),
        }
    }

    fn trust_attributes(
        &self,
        known: &mut Known,
        caller: Caller,
        attr: &Attr,
        until: Option<Instant>,
    ) -> Duration {
        let has_changing_pages = attr.kind == Kind::File && attr.mutability == Mutability::Open;
        let may_keep = !known.is_restless(Restless::AttributesOf(attr.inode))
            && (!has_changing_pages || self.terms.checks_cached_reads() && caller.is_visible());
        let node = known.show(attr.inode, attr.kind == Kind::Directory);
        let Some(until) = until.filter(|_| may_keep) else { return Duration::ZERO };
        node.attributes_until = node.attributes_until.max(Some(until));
        let opened = self.handles.lock().opened(attr.inode);
        if let Some(opened) = opened {
            opened.page_cache.note_trusted(attr, until);
        }
        lifetime(until)
    }

    /// Until when the kernel may read the file's pages without asking.
    pub fn trusted_until(&self, inode: Inode) -> Option<Instant> {
        let known = self.known.lock();
        known.nodes.get(&inode).filter(|node| node.has_attributes_cached())?.attributes_until
    }

    /// Afterwards the kernel asks before it uses the node's attributes or pages.
    pub async fn take_attributes_back(&self, inode: Inode) {
        // Otherwise the notice could do harm: it makes the kernel ignore answers that it may be in need of.
        if self.trusted_until(inode).is_none() {
            return;
        }
        let forget = || {
            let mut known = self.known.lock();
            self.notices.forget_attributes(inode);
            if let Some(node) = known.nodes.get_mut(&inode) {
                node.attributes_until = None;
            }
        };
        let opened = self.handles.lock().opened(inode);
        match opened {
            Some(opened) => opened.page_cache.end_trust(forget).await,
            None => forget(),
        }
    }

    /// Blocks until the kernel has nothing left that it was told under the leases on these nodes.
    pub fn take_back(&self, inodes: &[Inode]) {
        for inode in inodes {
            self.note_recall(*inode);
            self.expire_name_of(*inode);
            self.runtime.block_on(self.take_attributes_back(*inode));
        }
    }

    fn note_recall(&self, inode: Inode) {
        let mut known = self.known.lock();
        let Some(node) = known.nodes.get(&inode) else { return };
        let (name, is_directory) = (node.restlessness_of_name(), node.is_directory);
        if let Some(name) = name {
            known.note_restless(name);
        }
        if !is_directory {
            known.note_restless(Restless::AttributesOf(inode));
        }
    }

    fn expire_name_of(&self, inode: Inode) {
        let mut expired = None;
        // A `rename` on this mount may move the name while it is being expired.
        loop {
            let (name, told, until) = {
                let mut known = self.known.lock();
                let Some(node) = known.nodes.get_mut(&inode) else { return };
                let (Some(name), Some(until)) = (node.name.clone(), node.name_until()) else { return };
                if expired == Some((name.clone(), node.told.clone())) {
                    node.told.clear();
                    return;
                }
                (name, node.told.clone(), until)
            };
            // The kernel acts on an answer only when the thread that asked next runs, and would then undo an expiry
            // that came in between. The answer woke the thread, so one that is asleep has acted on it.
            let sightings: Vec<_> = told.iter().map(|(caller, _)| caller.sight()).collect();
            for sighting in sightings {
                while self.known.lock().unconfirmed.has(sighting.thread)
                    && sighting.is_held_up()
                    && Instant::now() < until
                {
                    std::thread::sleep(LOOK_EVERY);
                }
            }
            let (place, (done, ended)) = (name.clone(), mpsc::channel());
            drop(self.notices.send(move |kernel| {
                kernel.expire_name(place.parent, &place.name);
                _ = done.send(());
            }));
            _ = ended.recv_timeout(until.saturating_duration_since(Instant::now()));
            expired = Some((name, told));
        }
    }

    /// Follows a `rename` on this mount, after which the kernel keeps the new name as long as it would the old.
    pub fn tell_renamed(
        &self,
        from: &Place,
        to: &Place,
        exchanged: bool,
        caller: Caller,
        answer: impl FnOnce(),
    ) {
        let mut known = self.known.lock();
        let [moved, other] = [from, to].map(|place| known.by_name.remove(place));
        for (inode, place) in [(moved, to), (other.filter(|_| exchanged), from)] {
            let Some((inode, node)) = inode.and_then(|inode| Some((inode, known.nodes.get(&inode)?))) else {
                continue;
            };
            let is_directory = node.is_directory;
            let node = known.give_name(inode, is_directory, place);
            let Some(until) = node.name_until() else { continue };
            if !node.told.contains(&(caller, until)) {
                node.told.push((caller, until));
            }
            self.await_confirmation(&mut known, caller, inode, Some(place.clone()));
        }
        answer();
    }

    /// This mount is about to take a name away, and holds the directory's lock until that is done.
    pub fn note_removal_in(&self, directory: Inode) {
        self.known.lock().note_restless(Restless::FilesIn(directory));
    }
}
