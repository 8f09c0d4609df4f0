//! What the client keeps for each file, whichever handle it is used through.

use crate::{Shared, stream::Stream};
use cairn_wire::{
    chunk_api::Tail,
    ids::{ChunkId, Inode},
    master_api::Unsynced,
};
use lru::LruCache;
use parking_lot::Mutex;
use std::{
    collections::BTreeMap,
    num::NonZero,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};
use tokio::{sync::Notify, time::Instant};

/// Closed files that are remembered, so that `echo >> log` in a loop need not ask for the chunk.
const REMEMBERED: NonZero<usize> = NonZero::new(1024).unwrap();
/// Closed files whose last write is watched for loss. They are stable within 2 s, and far fewer can be
/// written to chunks in that time.
const WATCHED: NonZero<usize> = NonZero::new(1 << 16).unwrap();

pub struct OpenFile {
    pub inode: Inode,
    pub handles: AtomicUsize,
    pub stream: Mutex<Stream>,
    /// See `draft::Turn`.
    pub turn: tokio::sync::Mutex<()>,
    /// Held while a revision is on its way to the master, which goes on if the holder of the turn gives up.
    pub publishing: Arc<tokio::sync::Mutex<()>>,
    /// Wakes the sender.
    pub work: Notify,
    /// Wakes those who wait for batches to land.
    pub progress: Notify,
    /// The longest that an open chunk has been seen to be, and when.
    pub tail: Mutex<Option<(ChunkId, Tail, Instant)>>,
}

pub struct OpenFiles {
    /// With the number of holds on each.
    open: BTreeMap<Inode, (usize, Arc<OpenFile>)>,
    closed: LruCache<Inode, Arc<OpenFile>>,
    /// The last write that each file had when it was closed, until that is known to be stable.
    unsynced: LruCache<Inode, Unsynced>,
}

impl Default for OpenFiles {
    fn default() -> OpenFiles {
        OpenFiles {
            open: BTreeMap::new(),
            closed: LruCache::new(REMEMBERED),
            unsynced: LruCache::sparse(WATCHED),
        }
    }
}

impl OpenFiles {
    /// Writes that no handle is left to read do not keep a deleted file: they may be waiting for its space.
    pub fn with_handles(&self) -> Vec<Inode> {
        let held = self.open.iter().filter(|(_, (_, file))| file.handles.load(Relaxed) > 0);
        held.map(|(inode, _)| *inode).collect()
    }

    pub fn all_open(&self) -> Vec<Arc<OpenFile>> {
        self.open.values().map(|(_, file)| file.clone()).collect()
    }

    pub fn if_open(&self, inode: Inode) -> Option<Arc<OpenFile>> {
        self.open.get(&inode).map(|(_, file)| file.clone())
    }

    pub fn if_remembered(&self, inode: Inode) -> Option<Arc<OpenFile>> {
        self.closed.peek(&inode).cloned()
    }

    pub fn unsynced(&self, inode: Inode) -> Option<Unsynced> {
        self.unsynced.peek(&inode).copied()
    }

    pub fn forget_closed(&mut self) {
        self.closed.clear();
        self.unsynced.clear();
    }

    pub fn forget_unsynced(&mut self, write: Unsynced) {
        if self.unsynced(write.inode) == Some(write) {
            self.unsynced.pop(&write.inode);
        }
    }
}

/// Keeps a file open: a handle has one, and so has a sender with work left.
pub struct Hold {
    pub shared: Arc<Shared>,
    pub file: Arc<OpenFile>,
}

impl Hold {
    pub fn new(shared: &Arc<Shared>, inode: Inode) -> Hold {
        let OpenFiles { open, closed, .. } = &mut *shared.files.lock();
        let (holds, file) = open.entry(inode).or_insert_with(|| {
            let new = || OpenFile {
                inode,
                handles: AtomicUsize::new(0),
                stream: Mutex::default(),
                turn: tokio::sync::Mutex::default(),
                publishing: Arc::default(),
                work: Notify::new(),
                progress: Notify::new(),
                tail: Mutex::default(),
            };
            (0, closed.pop(&inode).unwrap_or_else(|| Arc::new(new())))
        });
        *holds += 1;
        Hold { shared: shared.clone(), file: file.clone() }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        // It goes after the locks, since its packs are files too.
        let _draft;
        let (inode, mut files) = (self.file.inode, self.shared.files.lock());
        let Some((holds, _)) = files.open.get_mut(&inode) else { return };
        *holds -= 1;
        if *holds > 0 {
            return;
        }
        files.open.remove(&inode);
        let mut stream = self.file.stream.lock();
        let (target, finished) = (stream.target.take(), stream.written_whole);
        let unsynced = stream.unsynced.map(|(chunk, seq)| Unsynced { inode, chunk, seq });
        if let Some(write) = unsynced {
            files.unsynced.put(inode, write);
        }
        _draft = stream.draft.take();
        stream.forget_handles();
        match target {
            // A file that was copied in will not grow, and reads of a sealed chunk need no chain.
            Some(target) if finished => {
                let shared = self.shared.clone();
                self.shared.runtime.spawn(async move {
                    let sealed = shared.patiently(shared.seal(inode, target.chunk)).await;
                    if let (Ok(mark), Some(write)) = (sealed, unsynced) {
                        shared.check_closed(write, mark.seq);
                    }
                });
            }
            Some(target) => {
                stream.target = Some(target);
                files.closed.put(inode, self.file.clone());
            }
            None => {}
        }
    }
}
