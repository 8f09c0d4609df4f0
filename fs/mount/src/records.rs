//! Keeping a record whole when it goes through the page cache, as it does once `fcntl` has set `O_APPEND` on a
//! handle that can be mapped.
//!
//! If such a write begins inside a page that is not cached, the kernel sends it as two requests: up to the end of
//! that page, and the rest. Nothing tells the first of them from a whole write that happens to end there. So the
//! client holds it back until the file's next write, or until its thread is seen to be doing something else.

use crate::{callers::Caller, handle::Handle};
use cairn_client::internal::ids::Inode;
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    ops::Range,
    sync::{Arc, Weak},
};

/// Whether the kernel may have cut off an append through the cache, which it takes to go to this range.
pub fn may_be_cut_off(range: Range<u64>) -> bool {
    // SAFETY: the call takes no pointers.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    !range.start.is_multiple_of(page) && range.end == range.start.next_multiple_of(page)
}

/// For each file, who last began a record in it. The kernel lets one write at a time into a file.
#[derive(Default)]
pub struct BegunRecords(Mutex<HashMap<Inode, (Caller, Weak<Handle>)>>);

impl BegunRecords {
    pub fn note(&self, handle: &Arc<Handle>, thread: Caller) {
        let mut begun = self.0.lock();
        begun.retain(|_, (_, handle)| handle.strong_count() > 0);
        // Threads that have no number cannot be told apart.
        if thread.is_visible() {
            begun.insert(handle.opened.inode, (thread, Arc::downgrade(handle)));
        }
    }

    /// The file's next write has come, which settles the matter in the client.
    pub fn forget(&self, inode: Inode) {
        self.0.lock().remove(&inode);
    }

    /// The thread has made a request that is no part of a write.
    pub fn end_those_of(&self, thread: Caller) {
        let ended: Vec<_> = self.0.lock().extract_if(|_, (writer, _)| *writer == thread).collect();
        for handle in ended.iter().filter_map(|(_, (_, handle))| handle.upgrade()) {
            handle.file.end_record();
        }
    }
}
