//! What programs have open.

use crate::{
    callers::Caller,
    directories::Listing,
    errno::{Failure, Result},
    handle::Handle,
    ledger::{Flag, Slot},
    opened::Opened,
};
use cairn_client::internal::ids::Inode;
use fuser::FileHandle;
use lru::LruCache;
use std::{
    collections::HashMap,
    num::NonZero,
    sync::{Arc, Weak, atomic::AtomicUsize},
};

/// The pages of files that were closed before these are dropped when they are next opened. Each takes
/// some 700 bytes here.
const MOST_CLOSED: NonZero<usize> = NonZero::new(100_000).unwrap();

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
        Handles {
            files: HashMap::new(),
            directories: HashMap::new(),
            listed_entries: Arc::default(),
            opened: HashMap::new(),
            opened_when_swept: 0,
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

    pub fn share(&mut self, inode: Inode) -> Arc<Opened> {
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
