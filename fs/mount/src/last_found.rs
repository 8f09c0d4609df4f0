//! What each thread found in its last lookup. `overtaken` says what that is for.

use crate::callers::Caller;
use cairn_client::internal::{ids::Inode, node::Place};
use lru::LruCache;
use parking_lot::Mutex;
use std::num::NonZero;

/// More threads than are ever between the two lookups of a `rename` at once.
const MOST_THREADS: NonZero<usize> = NonZero::new(1024).unwrap();

pub struct LastFound(Mutex<LruCache<Caller, (Place, Inode)>>);

impl Default for LastFound {
    fn default() -> LastFound {
        LastFound(Mutex::new(LruCache::new(MOST_THREADS)))
    }
}

impl LastFound {
    /// Returns what the thread had found before.
    pub fn note(&self, thread: Caller, place: Place, inode: Inode) -> Option<(Place, Inode)> {
        self.0.lock().put(thread, (place, inode))
    }
}
