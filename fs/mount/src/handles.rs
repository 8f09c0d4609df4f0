//! What programs have open.

use crate::{
    Filesystem, Result, directories::Listing, errno::Failure, page_cache::PageCache, stat,
    writes::Replacement,
};
use cairn_client::{
    Attr, Error, File, Kind, Refusal,
    internal::{
        Change, Found,
        ids::Inode,
        node::{LockFamily, Mutability, NewNode, Place},
    },
};
use fuser::{FileHandle, FopenFlags};
use parking_lot::Mutex;
use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

/// What all handles on one file share.
pub struct Opened {
    pub inode: Inode,
    /// Whether a write may have to clear set-user-ID or set-group-ID.
    pub is_privileged: AtomicBool,
    /// Whether it was made with `O_TMPFILE`, and has not been linked yet.
    pub is_unnamed: AtomicBool,
    pub page_cache: PageCache,
    /// Keeps changes to locks in the order that the kernel sent them.
    pub locking: tokio::sync::Mutex<()>,
}

impl Opened {
    pub fn note_mode(&self, mode: u16) {
        self.is_privileged.store(stat::without_privileges(mode) != mode, Relaxed);
    }
}

pub struct Handle {
    pub file: File,
    pub opened: Arc<Opened>,
    pub is_immutable: bool,
    pub is_writable: bool,
    pub is_synchronous: bool,
    /// Whether the file had extended attributes when it was opened, and has not been changed through it.
    pub may_have_capabilities: AtomicBool,
    /// Whether it is write-only and has not been used, so that a write at 0 begins a replacement.
    pub may_replace: AtomicBool,
    pub replacement: Mutex<Option<Arc<Replacement>>>,
    /// Whether it has tried to change stored bytes. Its program is then mistaken about the file's
    /// content, and must not be allowed to cut it.
    pub was_refused: AtomicBool,
    /// Those who have taken locks through it, or `None` once it is released.
    pub lock_owners: Mutex<Option<BTreeSet<(LockFamily, u64)>>>,
}

impl Handle {
    /// The page cache invents NUL bytes in a file that grows.
    pub fn open_flags(&self) -> FopenFlags {
        if self.is_immutable { FopenFlags::empty() } else { FopenFlags::FOPEN_DIRECT_IO }
    }
}

#[derive(Default)]
pub struct Handles {
    last: u64,
    files: HashMap<u64, Arc<Handle>>,
    directories: HashMap<u64, Arc<tokio::sync::Mutex<Listing>>>,
    opened: HashMap<Inode, Weak<Opened>>,
    opened_when_swept: usize,
}

impl Handles {
    pub fn opened(&self, inode: Inode) -> Option<Arc<Opened>> {
        self.opened.get(&inode)?.upgrade()
    }

    fn share(&mut self, inode: Inode) -> Arc<Opened> {
        if self.opened.len() > 2 * self.opened_when_swept + 64 {
            self.opened.retain(|_, opened| opened.strong_count() > 0);
            self.opened_when_swept = self.opened.len();
        }
        self.opened(inode).unwrap_or_else(|| {
            let (is_privileged, is_unnamed, page_cache, locking) = Default::default();
            let opened = Arc::new(Opened { inode, is_privileged, is_unnamed, page_cache, locking });
            self.opened.insert(inode, Arc::downgrade(&opened));
            opened
        })
    }

    pub fn add_file(&mut self, handle: Arc<Handle>) -> FileHandle {
        self.last += 1;
        self.files.insert(self.last, handle);
        FileHandle(self.last)
    }

    pub fn file(&self, number: FileHandle) -> Result<Arc<Handle>> {
        self.files.get(&number.0).cloned().ok_or(Failure::Errno(libc::EBADF))
    }

    pub fn remove_file(&mut self, number: FileHandle) -> Option<Arc<Handle>> {
        self.files.remove(&number.0)
    }

    pub fn add_directory(&mut self) -> FileHandle {
        self.last += 1;
        self.directories.insert(self.last, Arc::default());
        FileHandle(self.last)
    }

    pub fn directory(&self, number: FileHandle) -> Result<Arc<tokio::sync::Mutex<Listing>>> {
        self.directories.get(&number.0).cloned().ok_or(Failure::Errno(libc::EBADF))
    }

    pub fn remove_directory(&mut self, number: FileHandle) {
        self.directories.remove(&number.0);
    }
}

impl Filesystem {
    fn handle(&self, attr: &Attr, flags: i32) -> Arc<Handle> {
        let opened = self.handles.lock().share(attr.inode);
        opened.note_mode(attr.mode);
        Arc::new(Handle {
            file: self.nodes.open(attr.inode),
            opened,
            is_immutable: attr.mutability != Mutability::Open,
            is_writable: flags & libc::O_ACCMODE != libc::O_RDONLY,
            is_synchronous: flags & libc::O_DSYNC != 0,
            may_have_capabilities: attr.has_xattrs.into(),
            may_replace: (flags & (libc::O_ACCMODE | libc::O_APPEND | libc::O_TRUNC) == libc::O_WRONLY)
                .into(),
            replacement: Mutex::default(),
            was_refused: false.into(),
            lock_owners: Mutex::new(Some(BTreeSet::new())),
        })
    }

    pub async fn open(&self, inode: Inode, flags: i32, drop_privileges: bool) -> Result<Arc<Handle>> {
        let attr = self.nodes.attr(inode).await?;
        let handle = self.handle(&attr, flags);
        if handle.is_writable || flags & libc::O_TRUNC != 0 {
            stat::check_mutable(&attr)?;
        }
        if flags & libc::O_TRUNC != 0 {
            self.drop_capabilities(&handle).await?;
            handle.file.truncate(0).await?;
            if drop_privileges {
                self.drop_privileges(inode).await?;
            }
        }
        Ok(handle)
    }

    /// `O_TMPFILE`.
    pub async fn create_unnamed(
        &self,
        directory: Inode,
        node: NewNode,
        flags: i32,
    ) -> Result<(Found, Arc<Handle>)> {
        let mut attr = self.nodes.change(Change::CreateUnnamed { like: directory, node }).await?;
        let handle = self.handle(&attr, flags | libc::O_TRUNC);
        handle.file.note_size(0);
        handle.opened.is_unnamed.store(true, Relaxed);
        // The kernel takes one link off what it is told.
        attr.links = 1;
        Ok((Found { attr, holds_for: Duration::ZERO }, handle))
    }

    pub async fn link(&self, inode: Inode, place: Place) -> Result<Found> {
        let unnamed = self.handles.lock().opened(inode).filter(|opened| opened.is_unnamed.load(Relaxed));
        match unnamed {
            Some(opened) => {
                self.nodes.change(Change::GiveName { inode, place }).await?;
                opened.is_unnamed.store(false, Relaxed);
            }
            None => _ = self.nodes.change(Change::Link { inode, place }).await?,
        }
        self.show(self.nodes.stat(inode).await?).await
    }

    pub async fn create(
        &self,
        place: Place,
        node: NewNode,
        flags: i32,
        drop_privileges: bool,
    ) -> Result<(Found, Arc<Handle>)> {
        loop {
            match self.nodes.create(&place, node.clone()).await {
                Err(Error::Refused(Refusal::Exists)) if flags & libc::O_EXCL == 0 => {}
                made => {
                    let made = made?;
                    let handle = self.handle(&made.attr, flags | libc::O_TRUNC);
                    handle.file.note_size(0);
                    return Ok((made, handle));
                }
            }
            // Another mount made it after the kernel looked. The kernel checks no permissions on a
            // file that it thinks is new, so unless it is plainly allowed, it has to look again.
            let attr = match self.nodes.lookup(&place).await {
                Err(Error::Refused(Refusal::NotFound)) => continue,
                found => found?.attr,
            };
            if attr.kind != Kind::File
                || node.uid != 0 && (node.uid != attr.uid || attr.mode & 0o600 != 0o600)
            {
                return Err(Failure::Errno(libc::ESTALE));
            }
            let handle = self.open(attr.inode, flags, drop_privileges).await?;
            return Ok((self.show(self.nodes.stat(attr.inode).await?).await?, handle));
        }
    }
}
