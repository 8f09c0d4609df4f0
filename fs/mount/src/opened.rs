//! What all handles on one file share.

use crate::{attributes, ledger::Slot, page_cache::PageCache};
use cairn_client::internal::ids::Inode;
use parking_lot::Mutex;
use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

#[derive(Default)]
pub struct Opened {
    pub inode: Inode,
    /// Whether a write may have to clear set-user-ID or set-group-ID.
    pub is_privileged: AtomicBool,
    /// Whether it was made with `O_TMPFILE`, and may not have been linked yet.
    pub is_unnamed: AtomicBool,
    pub page_cache: PageCache,
    pub stores: Stores,
    /// Keeps changes to locks in the order that the kernel sent them.
    pub locking: tokio::sync::Mutex<()>,
    /// The slot that says in the ledger that the file is locked.
    pub lock_record: Mutex<Option<Arc<Slot>>>,
    /// The same for a draft.
    pub draft_record: Mutex<Option<Arc<Slot>>>,
}

impl Opened {
    pub fn note_mode(&self, mode: u16) {
        self.is_privileged.store(attributes::without_privileges(mode) != mode, Relaxed);
    }
}

/// The requests in which the kernel has written back a file's mapped pages.
#[derive(Default)]
pub struct Stores {
    pub begun: AtomicU64,
    /// Has a clone for each, until it has been answered.
    pub unanswered: Arc<()>,
}
