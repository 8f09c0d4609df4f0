//! Telling the owner of a handle how far its writes have got, so that it can keep a record that outlives
//! this process.

use crate::error::Fate;
use cairn_wire::ids::ChunkId;
use std::{collections::VecDeque, sync::Arc};

/// A place in a chunk that was open at the time. Power loss on every replica can take it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub chunk: ChunkId,
    pub len: u32,
}

/// It is called with locks held, so it must not wait or call the client.
pub trait Witness: Send + Sync {
    /// A batch has taken some of the handle's writes. Exactly one of `landed` and `lost` follows.
    fn accepted(&self);
    /// The batch is on every replica. `unsynced` is where it ends, unless it is known to be stable.
    fn landed(&self, unsynced: Option<Position>);
    fn lost(&self);
    /// The handle has read up to here.
    fn read(&self, up_to: Position);
}

struct Awaited {
    batch: u64,
    fate: Fate,
    witness: Arc<dyn Witness>,
}

/// Those who are to be told about one file's batches.
#[derive(Default)]
pub struct Witnesses {
    /// Oldest first.
    awaited: VecDeque<Awaited>,
    /// Where the batch that is about to be settled ended.
    pub unsynced: Option<Position>,
}

impl Witnesses {
    /// The file's newest batch has taken a write through the handle that has this fate.
    pub fn accepted(&mut self, batch: u64, fate: &Fate, witness: &Arc<dyn Witness>) {
        let mut in_batch = self.awaited.iter().rev().take_while(|awaited| awaited.batch == batch);
        if !in_batch.any(|awaited| Arc::ptr_eq(&awaited.fate, fate)) {
            witness.accepted();
            self.awaited.push_back(Awaited { batch, fate: fate.clone(), witness: witness.clone() });
        }
    }

    /// Call it after a batch that failed has failed its handles.
    pub fn settled(&mut self, batch: u64) {
        let unsynced = self.unsynced.take();
        while let Some(awaited) = self.awaited.pop_front_if(|awaited| awaited.batch <= batch) {
            match awaited.fate.get() {
                None => awaited.witness.landed(unsynced),
                Some(_) => awaited.witness.lost(),
            }
        }
    }
}
