//! The names of directories that the kernel has, and taking one back when another mount changes it.
//!
//! The kernel keeps a directory's name while the client has a lease on it. A recall makes just that name
//! expire. Anything coarser, and any lookup that fails, makes the kernel unmount what is on or below the name.
//!
//! The kernel lets a directory have one name. When a lookup shows it under a second, the kernel
//! moves the first, which takes locks that a `rename` in progress holds: that `rename` would fail
//! with `ESTALE` however often it was tried. So the kernel is told to drop the old name first.
//! It cannot while the directory, or anything below it, is in use; then only a `stat` moves the name.

use crate::{Filesystem, Result, callers::Caller, errno::Failure};
use bytes::Bytes;
use cairn_client::{
    Kind, Refusal,
    internal::{Found, ids::Inode, node::Place},
};
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
        mpsc,
    },
    time::{Duration, Instant},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

/// Dropping a name needs its directory's lock. If the `rename` holds that too, its lookup has to be
/// answered first; the name then goes before the kernel's one retry.
const DROPPING_TIME: Duration = Duration::from_millis(200);
/// Making a name expire needs its directory's lock too, so two mounts that change one directory at once would
/// keep waiting for each other's leases to run out. After a recall, its names are not cached for this long.
const CONTENDED_TIME: Duration = Duration::from_secs(5);
/// The kernel forgets directories only when it is short of memory. Beyond this many, those that it does not
/// cache are forgotten here. That costs nothing unless another mount moves one.
const MOST_DIRECTORIES: usize = 1 << 17;
/// The most threads that are told, within one lease, that they may keep one name.
const MOST_TOLD: usize = 32;
const LOOK_UP_AGAIN: Duration = Duration::from_millis(500);

type Name = (Inode, Bytes);

fn name(place: &Place) -> Name {
    (place.parent, place.name.clone())
}

#[derive(Default)]
pub struct DirectoryNames {
    /// Held while the kernel is given a directory's name, so that a recall comes wholly before or after.
    known: Mutex<Known>,
    recalls: AtomicU64,
    /// Has a receiver for each name that is being dropped.
    dropping: watch::Sender<()>,
}

/// A request for a name, as it was when it came.
pub struct Asking {
    pub place: Place,
    caller: Caller,
    recalls: u64,
}

#[derive(Default)]
struct Known {
    by_name: HashMap<Name, Inode>,
    directories: HashMap<Inode, Directory>,
    /// Directories whose names are not cached, and until when.
    contended: HashMap<Inode, Instant>,
}

#[derive(Clone, Default)]
struct Directory {
    name: Name,
    /// Those that the kernel has yet to forget.
    lookups: u64,
    /// The threads that were told that the name may be kept, and until when.
    told: Vec<(Caller, Instant)>,
}

impl Directory {
    fn cached_until(&self) -> Option<Instant> {
        self.told.iter().map(|(_, until)| *until).max().filter(|until| Instant::now() < *until)
    }
}

impl Known {
    /// Returns the name that the kernel had for the directory, if it still has it.
    fn take_name(&mut self, inode: Inode) -> Option<Name> {
        let name = &self.directories.get(&inode)?.name;
        if self.by_name.get(name) != Some(&inode) {
            return None;
        }
        self.by_name.remove(name);
        Some(name.clone())
    }

    fn give_name(&mut self, inode: Inode, name: Name) -> &mut Directory {
        self.take_name(inode);
        if self.directories.len() >= MOST_DIRECTORIES {
            let Known { by_name, directories, .. } = self;
            directories.retain(|_, directory| directory.cached_until().is_some());
            by_name.retain(|_, inode| directories.contains_key(inode));
        }
        self.by_name.insert(name.clone(), inode);
        let directory = self.directories.entry(inode).or_default();
        directory.name = name;
        directory
    }
}

impl DirectoryNames {
    pub fn asking(&self, place: Place, caller: Caller) -> Asking {
        Asking { place, caller, recalls: self.recalls.load(SeqCst) }
    }

    /// Follows a `rename` on this mount, after which the kernel keeps the new name as long as it would the old.
    pub fn renamed(&self, from: &Place, to: &Place, exchanged: bool, caller: Caller, answer: impl FnOnce()) {
        let mut known = self.known.lock();
        let [moved, other] = [from, to].map(|place| known.by_name.remove(&name(place)));
        if moved.is_none() && other.is_none() {
            drop(known);
            return answer();
        }
        for (inode, place) in [(moved, to), (other.filter(|_| exchanged), from)] {
            let Some(inode) = inode else { continue };
            let directory = known.give_name(inode, name(place));
            if let Some(until) = directory.cached_until()
                && !directory.told.contains(&(caller, until))
            {
                directory.told.push((caller, until));
            }
        }
        answer();
    }

    pub fn forget(&self, inode: Inode, lookups: u64) {
        let mut known = self.known.lock();
        let Some(directory) = known.directories.get_mut(&inode) else { return };
        directory.lookups = directory.lookups.saturating_sub(lookups);
        // The count is too low if an earlier process answered some of the lookups.
        if directory.lookups == 0 && directory.cached_until().is_none() {
            known.take_name(inode);
            known.directories.remove(&inode);
        }
    }

    pub fn describe(&self) -> Vec<(u64, u64, Vec<u8>)> {
        let known = self.known.lock();
        known.by_name.iter().map(|((parent, name), inode)| (inode.0, parent.0, name.to_vec())).collect()
    }

    pub fn adopt(&self, directories: &[(u64, u64, Vec<u8>)]) {
        let mut known = self.known.lock();
        for (inode, parent, name) in directories {
            known.give_name(Inode(*inode), (Inode(*parent), Bytes::copy_from_slice(name)));
        }
    }
}

impl Filesystem {
    /// If something is mounted on the name or below it, this waits for an answer however long that takes.
    pub async fn look_up(self: &Arc<Self>, place: &Place) -> Result<Found> {
        loop {
            let failure = match self.look_up_once(place).await {
                Ok(found) => return Ok(found),
                Err(failure) => failure,
            };
            let is_an_answer = [Refusal::NotFound, Refusal::NotDirectory, Refusal::NameTooLong]
                .iter()
                .any(|refusal| failure.is(refusal));
            if is_an_answer {
                self.directory_names.known.lock().by_name.remove(&name(place));
                return Err(failure);
            }
            let (filesystem, name) = (self.clone(), place.name.clone());
            let leads_to_mount = self.runtime.spawn_blocking(move || (filesystem.leads_to_mount)(&name));
            if !leads_to_mount.await.map_err(|_| Failure::Errno(libc::EIO))? {
                return Err(failure);
            }
            sleep(LOOK_UP_AGAIN).await;
        }
    }

    async fn look_up_once(&self, place: &Place) -> Result<Found> {
        let mut found = self.nodes.lookup(place).await?;
        if found.attr.kind == Kind::Directory {
            self.drop_former_name(place, &mut found).await;
        }
        self.indexes.note_name(&place.name, found.attr.inode);
        self.show(found).await
    }

    async fn drop_former_name(&self, place: &Place, found: &mut Found) {
        let DirectoryNames { known, dropping, .. } = &self.directory_names;
        let former = {
            let mut known = known.lock();
            let directory = known.directories.get(&found.attr.inode);
            let has_moved = directory.is_some_and(|directory| directory.name.0 != place.parent);
            if has_moved { known.take_name(found.attr.inode) } else { None }
        };
        if let Some((parent, name)) = former {
            let under_way = dropping.subscribe();
            drop(self.notices.send(move |kernel| {
                kernel.drop_name(parent, &name);
                drop(under_way);
            }));
        }
        // Other lookups of directories wait too, which holds back the retry.
        if !dropping.is_closed() {
            drop(timeout(DROPPING_TIME, dropping.closed()).await);
            found.holds_for = Duration::ZERO;
        }
    }

    /// Has `answer` tell the kernel what has a name. It is given how long the attributes and the name may be kept.
    pub fn show_name(&self, asking: &Asking, found: &Found, answer: impl FnOnce(Duration, Duration)) {
        let (Asking { place, caller, recalls }, now) = (asking, Instant::now());
        let mut known = self.directory_names.known.lock();
        if found.attr.kind != Kind::Directory {
            known.by_name.remove(&name(place));
            drop(known);
            return answer(Duration::ZERO, Duration::ZERO);
        }
        // A recall that came meanwhile may have been for this name, and found nothing to take back.
        let was_recalled = self.directory_names.recalls.load(SeqCst) != *recalls;
        let holds_for = if was_recalled { Duration::ZERO } else { found.holds_for };
        let is_contended = known.contended.get(&place.parent).is_some_and(|until| now < *until);
        let directory = known.give_name(found.attr.inode, name(place));
        directory.lookups += 1;
        directory.told.retain(|(told, until)| now < *until && told != caller);
        let may_cache = self.terms.can_expire_names()
            && caller.is_visible()
            && !is_contended
            && directory.told.len() < MOST_TOLD
            && !holds_for.is_zero();
        if may_cache {
            directory.told.push((*caller, now + holds_for));
        }
        answer(holds_for, if may_cache { holds_for } else { Duration::ZERO });
    }

    /// Returns once the kernel has nothing left that it was told under the leases on these nodes.
    pub fn recall_names(&self, inodes: &[Inode]) {
        {
            let (mut known, now) = (self.directory_names.known.lock(), Instant::now());
            self.directory_names.recalls.fetch_add(1, SeqCst);
            known.contended.retain(|_, until| now < *until);
        }
        for inode in inodes {
            self.expire_name_of(*inode);
            self.notices.forget_attributes(*inode);
        }
    }

    fn expire_name_of(&self, inode: Inode) {
        let mut expired = None;
        // A `rename` on this mount may move the name while it is being expired.
        loop {
            let (directory, until) = {
                let mut known = self.directory_names.known.lock();
                let Some(directory) = known.directories.get_mut(&inode) else { return };
                let Some(until) = directory.cached_until() else { return };
                if expired.as_ref() == Some(&(directory.name.clone(), directory.told.clone())) {
                    directory.told.clear();
                    return;
                }
                let directory = directory.clone();
                known.contended.insert(directory.name.0, Instant::now() + CONTENDED_TIME);
                (directory, until)
            };
            // The kernel acts on an answer only when the thread that asked next runs, and would then undo an expiry
            // that came in between. The answer woke the thread, so one that is asleep has acted on it.
            for (caller, _) in &directory.told {
                caller.await_moving_on(until);
            }
            let ((parent, name), (done, ended)) = (directory.name.clone(), mpsc::channel());
            drop(self.notices.send(move |kernel| {
                kernel.expire_name(parent, &name);
                _ = done.send(());
            }));
            _ = ended.recv_timeout(until.saturating_duration_since(Instant::now()));
            expired = Some((directory.name, directory.told));
        }
    }
}
