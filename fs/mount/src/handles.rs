//! What programs have open.

use crate::{
    Filesystem, Result,
    callers::Caller,
    directories::Listing,
    errno::Failure,
    ledger::{self, Flag, Slot},
    page_cache::PageCache,
    replacing::Replacement,
    stat,
};
use cairn_client::{
    Attr, Error, File, Kind, Refusal,
    internal::{
        Change, Drafting,
        ids::Inode,
        node::{LockFamily, Mutability, NewNode, Place},
    },
};
use fuser::{FileHandle, FopenFlags};
use lru::LruCache;
use parking_lot::Mutex;
use std::{
    collections::{BTreeSet, HashMap},
    num::NonZero,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

/// The pages of files that were closed before these are dropped when they are next opened. Each takes
/// some 700 bytes here.
const MOST_CLOSED: NonZero<usize> = NonZero::new(100_000).unwrap();
const TOO_MANY: Failure = Failure::Errno(libc::ENFILE);

/// What all handles on one file share.
#[derive(Default)]
pub struct Opened {
    pub inode: Inode,
    /// Whether a write may have to clear set-user-ID or set-group-ID.
    pub is_privileged: AtomicBool,
    /// Whether it was made with `O_TMPFILE`, and may not have been linked yet.
    pub is_unnamed: AtomicBool,
    pub page_cache: PageCache,
    pub stores: crate::drafts::Stores,
    /// Keeps changes to locks in the order that the kernel sent them.
    pub locking: tokio::sync::Mutex<()>,
    /// The slot that says in the ledger that the file is locked.
    pub lock_record: Mutex<Option<Arc<Slot>>>,
    /// The same for a draft.
    pub draft_record: Mutex<Option<Arc<Slot>>>,
}

impl Opened {
    pub fn note_mode(&self, mode: u16) {
        self.is_privileged.store(stat::without_privileges(mode) != mode, Relaxed);
    }
}

pub struct Handle {
    pub file: File,
    pub opened: Arc<Opened>,
    /// All that the next process must know of it.
    pub slot: Arc<Slot>,
    /// Whether an earlier process opened it, and this one has yet to confirm what that one wrote.
    pub is_inherited: AtomicBool,
    /// Whether the file had extended attributes when it was opened, and has not been changed through it.
    pub may_have_capabilities: AtomicBool,
    /// Whether the pages that the kernel had when it was opened are still right.
    pub keeps_pages: AtomicBool,
    /// Where the last `copy_file_range` from it ended.
    pub copied_to: Mutex<Option<u64>>,
    pub replacement: Mutex<Option<Arc<Replacement>>>,
    /// See `Flag::RollingBack`.
    pub rollback: tokio::sync::Mutex<Option<File>>,
    /// Those who have taken locks through it, or `None` once it is released.
    pub lock_owners: Mutex<Option<BTreeSet<(LockFamily, u64)>>>,
}

impl Handle {
    pub fn is_cached(&self) -> bool {
        self.slot.has(Flag::Cached) || self.slot.has(Flag::Immutable)
    }

    pub fn open_flags(&self) -> FopenFlags {
        let mut flags = FopenFlags::empty();
        flags.set(FopenFlags::FOPEN_DIRECT_IO, !self.is_cached());
        flags.set(FopenFlags::FOPEN_KEEP_CACHE, self.keeps_pages.load(Relaxed));
        flags
    }

    pub fn note_thread(&self, thread: Caller) {
        self.opened.page_cache.note_thread(self.slot.number(), thread);
    }

    /// A handle that has failed for good must not work again under the next process.
    pub fn record_failure(&self) {
        if self.file.has_failed() {
            self.slot.set(Flag::Failed);
        }
        if self.file.is_cut_off() {
            self.slot.set(Flag::CutOff);
        }
        if self.file.is_broken() {
            self.slot.set(Flag::Broken);
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.opened.page_cache.remove_reader(self.slot.number());
        self.stop_writing();
    }
}

type SharedListing = Arc<tokio::sync::Mutex<Listing>>;

/// By number. The ledger bounds how many there are.
pub struct Handles {
    files: HashMap<u64, Arc<Handle>>,
    directories: HashMap<u64, (Arc<Slot>, SharedListing)>,
    listed_entries: Arc<AtomicUsize>,
    opened: HashMap<Inode, Weak<Opened>>,
    opened_when_swept: usize,
    /// Closed files whose pages the kernel may still have.
    closed: LruCache<Inode, Arc<Opened>>,
}

impl Default for Handles {
    fn default() -> Handles {
        let (files, directories, listed_entries, opened, opened_when_swept) = Default::default();
        Handles {
            files,
            directories,
            listed_entries,
            opened,
            opened_when_swept,
            closed: LruCache::sparse(MOST_CLOSED),
        }
    }
}

impl Handles {
    /// It may have been closed since, while the kernel has its pages.
    pub fn opened(&self, inode: Inode) -> Option<Arc<Opened>> {
        self.opened.get(&inode)?.upgrade()
    }

    pub fn is_open(&self, inode: Inode) -> bool {
        self.opened(inode).is_some() && self.files.values().any(|handle| handle.opened.inode == inode)
    }

    fn share(&mut self, inode: Inode) -> Arc<Opened> {
        if self.opened.len() > 2 * self.opened_when_swept + 64 {
            self.opened.retain(|_, opened| opened.strong_count() > 0);
            self.opened_when_swept = self.opened.len();
        }
        self.opened(inode).unwrap_or_else(|| {
            let opened = Arc::new(Opened { inode, ..Opened::default() });
            self.opened.insert(inode, Arc::downgrade(&opened));
            opened
        })
    }

    /// The handle is about to be given to the kernel, in answer to `request`.
    pub fn add_file(&mut self, handle: Arc<Handle>, (request, caller): (u64, Caller)) -> FileHandle {
        handle.note_thread(caller);
        handle.slot.give_out(request);
        self.keep_file(handle)
    }

    pub fn keep_file(&mut self, handle: Arc<Handle>) -> FileHandle {
        let number = handle.slot.number();
        self.files.insert(number, handle);
        FileHandle(number)
    }

    pub fn file(&self, number: FileHandle) -> Result<Arc<Handle>> {
        self.files.get(&number.0).cloned().ok_or(Failure::Errno(libc::EBADF))
    }

    pub fn all_files(&self) -> Vec<Arc<Handle>> {
        self.files.values().cloned().collect()
    }

    pub fn remove_file(&mut self, number: FileHandle) -> Option<Arc<Handle>> {
        let handle = self.files.remove(&number.0)?;
        handle.slot.clear(Flag::Held);
        // At once, so that an `open` that follows finds the file finished.
        handle.stop_writing();
        if handle.opened.page_cache.is_worth_keeping() {
            self.closed.put(handle.opened.inode, handle.opened.clone());
        } else {
            self.closed.pop(&handle.opened.inode);
        }
        Some(handle)
    }

    pub fn keep_directory(&mut self, slot: Arc<Slot>) -> FileHandle {
        let (number, listing) = (slot.number(), Listing::new(slot.clone(), self.listed_entries.clone()));
        self.directories.insert(number, (slot, Arc::new(listing.into())));
        FileHandle(number)
    }

    pub fn directory(&self, number: FileHandle) -> Result<SharedListing> {
        self.directories.get(&number.0).map(|(_, listing)| listing.clone()).ok_or(Failure::Errno(libc::EBADF))
    }

    pub fn remove_directory(&mut self, number: FileHandle) {
        self.directories.remove(&number.0);
    }

    /// The kernel will never release a handle that a dead process made for a request and did not give it.
    pub fn remove_opened_by(&mut self, request: u64) {
        self.files.retain(|_, handle| handle.slot.opened_by() != request);
        self.directories.retain(|_, (slot, _)| slot.opened_by() != request);
    }
}

impl Filesystem {
    pub fn handle_for(&self, slot: Arc<Slot>) -> Arc<Handle> {
        let file = self.nodes.open(slot.inode()).with_witness(slot.clone());
        if slot.has(Flag::Writable) {
            file.start_writing();
        }
        Arc::new(Handle {
            file,
            opened: self.handles.lock().share(slot.inode()),
            slot,
            is_inherited: false.into(),
            may_have_capabilities: false.into(),
            keeps_pages: false.into(),
            copied_to: Mutex::default(),
            replacement: Mutex::default(),
            rollback: tokio::sync::Mutex::default(),
            lock_owners: Mutex::new(Some(BTreeSet::new())),
        })
    }

    /// Call `finish_opening` next.
    fn handle(&self, attr: &Attr, flags: i32) -> Result<Arc<Handle>> {
        let is_writable = flags & libc::O_ACCMODE != libc::O_RDONLY;
        let slot = self.ledger.add(ledger::Kind::File, attr.inode).ok_or(TOO_MANY)?;
        for (flag, applies) in [
            (Flag::Immutable, attr.mutability != Mutability::Open),
            (Flag::Writable, is_writable),
            (Flag::Positional, is_writable && flags & libc::O_APPEND == 0),
            (Flag::Synchronous, flags & libc::O_DSYNC != 0),
            (Flag::MayReplace, flags & (libc::O_ACCMODE | libc::O_APPEND | libc::O_TRUNC) == libc::O_WRONLY),
        ] {
            if applies {
                slot.set(flag);
            }
        }
        let handle = self.handle_for(slot);
        handle.opened.note_mode(attr.mode);
        handle.may_have_capabilities.store(attr.has_xattrs, Relaxed);
        Ok(handle)
    }

    /// Decides whether the handle uses the page cache, which is what lets it be mapped. One that could write to
    /// a finished file does not, so `mmap` refuses it.
    async fn finish_opening(&self, handle: &Handle, attr: &Attr, flags: i32) -> Result<()> {
        let (access, is_direct) = (flags & libc::O_ACCMODE, flags & libc::O_DIRECT != 0);
        let may_cache = match self.join_draft(handle, access == libc::O_RDWR).await? {
            Drafting::Map => true,
            // Its writes must reach the pages that another handle has mapped.
            Drafting::Revise => access == libc::O_WRONLY && handle.file.can_be_mapped(),
            Drafting::Nothing => access == libc::O_RDONLY && !is_direct,
        };
        if may_cache && self.terms.checks_cached_reads() {
            handle.slot.set(Flag::Cached);
        }
        let Opened { inode, page_cache, .. } = &*handle.opened;
        if access != libc::O_RDONLY || flags & libc::O_TRUNC != 0 {
            page_cache.doubt();
        }
        if access != libc::O_WRONLY {
            page_cache.add_reader(handle.slot.number(), handle.is_cached());
        }
        if page_cache.is_worth_keeping() && self.terms.checks_cached_reads() {
            handle.keeps_pages.store(page_cache.is_true_to(&self.nodes.stat(*inode).await?), Relaxed);
        }
        // The kernel will then read without asking first.
        if let Some(until) = self.trusted_until(*inode) {
            page_cache.note_trusted(attr, until);
        }
        Ok(())
    }

    pub fn open_directory(&self, inode: Inode, request: u64) -> Result<FileHandle> {
        let slot = self.ledger.add(ledger::Kind::Directory, inode).ok_or(TOO_MANY)?;
        slot.give_out(request);
        Ok(self.handles.lock().keep_directory(slot))
    }

    pub async fn open(&self, inode: Inode, flags: i32, drop_privileges: bool) -> Result<Arc<Handle>> {
        if self.ledger.has_loss(inode) {
            self.nodes.patiently(self.await_fence(inode)).await?;
        }
        let attr = self.nodes.attr_to_open(inode).await?;
        self.check_may_open(&attr, flags)?;
        let handle = self.handle(&attr, flags)?;
        if handle.slot.has(Flag::Writable) || flags & libc::O_TRUNC != 0 {
            stat::check_mutable(&attr)?;
            self.take_attributes_back(inode).await;
        }
        let is_updating = flags & (libc::O_ACCMODE | libc::O_APPEND) == libc::O_RDWR;
        if flags & libc::O_TRUNC != 0 || is_updating && self.is_abandoned_index(&handle, &attr).await? {
            self.drop_capabilities(&handle).await?;
            handle.file.truncate(0).await?;
            handle.opened.page_cache.note_resized(&self.nodes.attr(inode).await?);
            if drop_privileges {
                self.drop_privileges(inode).await?;
            }
        }
        self.finish_opening(&handle, &attr, flags).await?;
        Ok(handle)
    }

    /// `O_TMPFILE`.
    pub async fn create_unnamed(
        &self,
        directory: Inode,
        node: NewNode,
        flags: i32,
    ) -> Result<(Attr, Arc<Handle>)> {
        let mut attr = self.nodes.change(Change::CreateUnnamed { like: directory, node }).await?;
        let handle = self.handle(&attr, flags | libc::O_TRUNC)?;
        handle.slot.set(Flag::Unnamed);
        self.finish_opening(&handle, &attr, flags).await?;
        handle.opened.is_unnamed.store(true, Relaxed);
        // The kernel takes one link off what it is told.
        attr.links = 1;
        Ok((attr, handle))
    }

    pub async fn link(&self, inode: Inode, place: Place) -> Result<Attr> {
        let unnamed = self.handles.lock().opened(inode).filter(|opened| opened.is_unnamed.load(Relaxed));
        match unnamed {
            Some(opened) if self.nodes.attr(inode).await?.links == 0 => {
                self.nodes.change(Change::GiveName { inode, place }).await?;
                opened.is_unnamed.store(false, Relaxed);
            }
            _ => _ = self.nodes.change(Change::Link { inode, place }).await?,
        }
        self.stat(inode).await
    }

    pub async fn create(
        &self,
        place: Place,
        node: NewNode,
        flags: i32,
        drop_privileges: bool,
    ) -> Result<(Attr, Arc<Handle>)> {
        loop {
            match self.nodes.create(&place, node.clone()).await {
                Err(Error::Refused(Refusal::Exists)) if flags & libc::O_EXCL == 0 => {}
                made => {
                    let made = made?;
                    let handle = self.handle(&made, flags | libc::O_TRUNC)?;
                    handle.file.note_new();
                    self.finish_opening(&handle, &made, flags).await?;
                    return Ok((made, handle));
                }
            }
            // Another mount made it after the kernel looked. The kernel checks no permissions on a
            // file that it thinks is new, so unless it is plainly allowed, it has to look again.
            let attr = match self.nodes.lookup(&place).await {
                Err(Error::Refused(Refusal::NotFound)) => continue,
                found => found?,
            };
            if attr.kind != Kind::File
                || self.nodes.user().is_none()
                    && node.uid != 0
                    && (node.uid != attr.uid || attr.mode & 0o600 != 0o600)
            {
                return Err(Failure::Errno(libc::ESTALE));
            }
            self.indexes.note_name(&place.name, attr.inode);
            let handle = self.open(attr.inode, flags, drop_privileges).await?;
            return Ok((self.stat(attr.inode).await?, handle));
        }
    }
}
