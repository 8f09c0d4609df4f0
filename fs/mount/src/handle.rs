//! One `open` of a file.

use crate::{
    callers::Caller,
    ledger::{Flag, Slot},
    opened::Opened,
};
use cairn_client::{File, internal::node::LockFamily};
use fuser::FopenFlags;
use parking_lot::Mutex;
use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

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

    pub fn stop_writing(&self) {
        self.file.stop_writing();
        self.opened.draft_record.lock().take_if(|_| !self.file.has_draft());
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

/// The new content of a file that is being written over. See `replacing`.
pub struct Replacement {
    pub file: File,
    pub written: AtomicU64,
    pub old_size: u64,
}
