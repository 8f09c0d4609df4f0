//! Looking names up. A lookup that fails makes the kernel unmount what is on or below the name.
//!
//! The kernel lets a directory have one name. When a lookup shows it under a second, the kernel
//! moves the first, which takes locks that a `rename` in progress holds: that `rename` would fail
//! with `ESTALE` however often it was tried. So the kernel is told to drop the old name first.
//! It cannot while the directory, or anything below it, is in use; then only a `stat` moves the name.

use crate::{
    errno::{Failure, Result},
    filesystem::Filesystem,
    known::Known,
    trust::Asking,
};
use cairn_client::{
    Attr, Kind, Refusal,
    internal::{ids::Inode, node::Place},
};
use std::{sync::Arc, time::Duration};
use tokio::time::{sleep, timeout};

/// Dropping a name needs its directory's lock. If the `rename` holds that too, its lookup has to be
/// answered first; the name then goes before the kernel's one retry.
const DROPPING_TIME: Duration = Duration::from_millis(200);
const LOOK_UP_AGAIN: Duration = Duration::from_millis(500);

impl Known {
    /// Whether the kernel has had the directory under another parent.
    pub fn has_moved(&self, directory: Inode, place: &Place) -> bool {
        let name = self.nodes.get(&directory).and_then(|node| node.name.as_ref());
        name.is_some_and(|name| name.parent != place.parent)
    }

    /// Each directory with its parent and its name there, for a handover.
    pub fn describe_directories(&self) -> Vec<(u64, u64, Vec<u8>)> {
        let is_directory = |inode: &Inode| self.nodes.get(inode).is_some_and(|node| node.is_directory);
        let directories = self.by_name.iter().filter(|(_, inode)| is_directory(inode));
        directories.map(|(place, inode)| (inode.0, place.parent.0, place.name.to_vec())).collect()
    }

    pub fn adopt_directories(&mut self, directories: &[(u64, u64, Vec<u8>)]) {
        for (inode, parent, name) in directories {
            self.give_name(Inode(*inode), true, &Place::new(Inode(*parent), name));
        }
    }
}

impl Filesystem {
    /// If something is mounted on the name or below it, this waits for an answer however long that takes.
    pub async fn look_up(self: &Arc<Self>, asking: &mut Asking) -> Result<Attr> {
        loop {
            let failure = match self.look_up_once(asking).await {
                Ok(attr) => return Ok(attr),
                Err(stale @ Failure::Errno(libc::ESTALE)) => return Err(stale),
                Err(failure) => failure,
            };
            let is_an_answer = [Refusal::NotFound, Refusal::NotDirectory, Refusal::NameTooLong]
                .iter()
                .any(|refusal| failure.is(refusal));
            if is_an_answer {
                let mut known = self.known.lock();
                if !known.is_cached_for_other(&asking.place, None) {
                    known.by_name.remove(&asking.place);
                }
                return Err(failure);
            }
            let (filesystem, name) = (self.clone(), asking.place.name.clone());
            let leads_to_mount = self.runtime.spawn_blocking(move || (filesystem.leads_to_mount)(&name));
            if !leads_to_mount.await.map_err(|_| Failure::Errno(libc::EIO))? {
                return Err(failure);
            }
            sleep(LOOK_UP_AGAIN).await;
        }
    }

    async fn look_up_once(&self, asking: &mut Asking) -> Result<Attr> {
        let attr = self.nodes.lookup(&asking.place).await?;
        if attr.kind == Kind::Directory {
            self.drop_former_name(asking, attr.inode).await;
        }
        if self.is_overtaken(asking, attr.inode).await {
            return Err(Failure::Errno(libc::ESTALE));
        }
        self.show(&attr).await;
        Ok(attr)
    }

    async fn drop_former_name(&self, asking: &mut Asking, directory: Inode) {
        let former = {
            let mut known = self.known.lock();
            if known.has_moved(directory, &asking.place) { known.take_name(directory) } else { None }
        };
        if let Some(former) = former {
            let under_way = self.dropping_names.subscribe();
            drop(self.notices.send(move |kernel| {
                kernel.drop_name(former.parent, &former.name);
                drop(under_way);
            }));
        }
        // Other lookups of directories wait too, which holds back the retry.
        if !self.dropping_names.is_closed() {
            drop(timeout(DROPPING_TIME, self.dropping_names.closed()).await);
            asking.may_cache = false;
        }
    }
}
