//! Directories that another mount has moved.
//!
//! The kernel lets a directory have one name. When a lookup shows it under a second, the kernel
//! moves the first, which takes locks that a `rename` in progress holds: that `rename` would fail
//! with `ESTALE` however often it was tried. So the kernel is told to drop the old name first.
//! It cannot while the directory, or anything below it, is in use; then only a `stat` moves the name.

use crate::Filesystem;
use bytes::Bytes;
use cairn_client::{
    Kind,
    internal::{Found, ids::Inode, node::Place},
};
use fuser::INodeNo;
use parking_lot::Mutex;
use std::{collections::HashMap, ffi::OsStr, os::unix::ffi::OsStrExt, time::Duration};
use tokio::{sync::watch, time::timeout};

/// Dropping a name needs its directory's lock. If the `rename` holds that too, its lookup has to be
/// answered first; the name then goes before the kernel's one retry.
const DROPPING_TIME: Duration = Duration::from_millis(200);

type Name = (Inode, Bytes);

fn name(place: &Place) -> Name {
    (place.parent, place.name.clone())
}

#[derive(Default)]
pub struct DirectoryNames {
    known: Mutex<Known>,
    /// Has a receiver for each name that is being dropped.
    dropping: watch::Sender<()>,
}

/// The name under which the kernel has each directory that it remembers.
#[derive(Default)]
struct Known {
    directories: HashMap<Name, Inode>,
    /// With the count of lookups that the kernel has yet to forget.
    names: HashMap<Inode, (Name, u64)>,
}

impl Known {
    /// Returns the name that the kernel had for the directory, if it still has it.
    fn take_name(&mut self, inode: Inode) -> Option<Name> {
        let (name, _) = self.names.get(&inode)?;
        (self.directories.get(name) == Some(&inode)).then(|| self.directories.remove(name))?;
        Some(name.clone())
    }

    fn give_name(&mut self, inode: Inode, name: Name, lookups: u64) {
        let before = self.names.get(&inode).map_or(0, |(_, lookups)| *lookups);
        self.directories.insert(name.clone(), inode);
        self.names.insert(inode, (name, before + lookups));
    }
}

impl DirectoryNames {
    /// Follows a `rename` on this mount.
    pub fn renamed(&self, from: &Place, to: &Place, exchanged: bool) {
        let mut known = self.known.lock();
        let [moved, other] = [from, to].map(|place| known.directories.remove(&name(place)));
        for (inode, place) in [(moved, to), (other.filter(|_| exchanged), from)] {
            inode.into_iter().for_each(|inode| known.give_name(inode, name(place), 0));
        }
    }

    pub fn forget(&self, inode: Inode, lookups: u64) {
        let mut known = self.known.lock();
        let Some((_, left)) = known.names.get_mut(&inode) else { return };
        *left = left.saturating_sub(lookups);
        if *left == 0 {
            known.take_name(inode);
            known.names.remove(&inode);
        }
    }
}

impl Filesystem {
    /// The last step before the kernel is told what has a name, or that nothing has.
    pub async fn before_showing_name(&self, place: &Place, found: Option<&mut Found>) {
        let DirectoryNames { known, dropping } = &self.directory_names;
        let Some(found) = found.filter(|found| found.attr.kind == Kind::Directory) else {
            known.lock().directories.remove(&name(place));
            return;
        };
        let left = {
            let mut known = known.lock();
            let before = known.take_name(found.attr.inode);
            known.give_name(found.attr.inode, name(place), 1);
            before.filter(|(parent, _)| *parent != place.parent)
        };
        if let (Some((parent, name)), Some(notifier)) = (left, self.notifier.get().cloned()) {
            let under_way = dropping.subscribe();
            self.runtime.spawn_blocking(move || {
                drop(notifier.inval_entry(INodeNo(parent.0), OsStr::from_bytes(&name)));
                drop(under_way);
            });
        }
        // Other lookups of directories wait too, which holds back the retry.
        if !dropping.is_closed() {
            drop(timeout(DROPPING_TIME, dropping.closed()).await);
            found.holds_for = Duration::ZERO;
        }
    }
}
