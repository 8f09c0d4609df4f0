//! Small reads from a replica or a data shard on this machine, straight from its file.
//!
//! A call to a chunkd takes longer than unpacking what it brings. So for a chunk that gets many small reads, the client asks
//! where its blocks are, and takes those that the kernel has in memory. They are checked as any others, so neither
//! a wrong file nor an old index can mislead it. All else, and whatever fails, is left to the chunkd.

use crate::{
    Shared,
    fetch::{Source, Way},
    piece::Piece,
};
use bytes::Bytes;
use cairn_wire::{
    chunk_api::{self, Op, Reply, ShardCall},
    disk::DiskFile,
    host::offload,
    ids::ChunkId,
    index::Index,
    location::Peer,
    node::Extent,
};
use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};
use tokio::time::Instant;

/// Larger reads go to the chunkd, which counts them to find hot chunks.
const SMALL_BYTES: usize = 64 << 10;
const READS_TO_OPEN: u32 = 3;
/// An open file keeps the space of a replica that has been deleted, and its disk from being unmounted.
const OPEN_TIME: Duration = Duration::from_secs(2);
/// Bounds the descriptors, and the indexes to 32 MiB.
const MOST_CHUNKS: usize = 256;
/// A disk that hangs can keep no more threads than this.
const MOST_OPENING: usize = 4;

struct Replica {
    file: Arc<dyn DiskFile>,
    index: Index,
}

struct Watched {
    since: Instant,
    reads: u32,
    replica: Option<Arc<Replica>>,
}

#[derive(Default)]
pub struct LocalReplicas {
    /// By the id of the chunk or the shard.
    chunks: BTreeMap<ChunkId, Watched>,
    opening: usize,
}

impl LocalReplicas {
    pub fn close_old(&mut self) {
        self.chunks.retain(|_, watched| watched.since.elapsed() < OPEN_TIME);
    }
}

impl Shared {
    /// Sound blocks that cover `range`, if they can be had without waiting.
    pub fn read_locally(self: &Arc<Self>, extent: &Extent, range: &Range<u32>) -> Option<Piece> {
        if range.len() > SMALL_BYTES {
            return None;
        }
        let replica = self.local_replica(extent, range.start)?;
        let (span, _) = replica.index.find(range);
        let run = replica.file.read_cached(span.start.into(), span.len())?;
        let piece = Piece::unpack(extent.chunk, run.into(), range.start);
        (piece.end >= range.end).then_some(piece)
    }

    /// Counts a read, and has the file opened once there have been a few.
    fn local_replica(self: &Arc<Self>, extent: &Extent, at: u32) -> Option<Arc<Replica>> {
        let nearest = self.sources(extent, at).next();
        let Source { location: here, way } =
            nearest.filter(|nearest| nearest.location.host == self.host_name)?;
        let (id, locate) = match way {
            Way::Replica => (extent.chunk, Op::Locate),
            Way::Shard(id) => (id, Op::Shard { id, call: ShardCall::Locate }),
            Way::Rebuilding(_) => return None,
        };
        let LocalReplicas { chunks, opening } = &mut *self.local.lock();
        if chunks.len() >= MOST_CHUNKS && !chunks.contains_key(&id) {
            return None;
        }
        let new = || Watched { since: Instant::now(), reads: 0, replica: None };
        let watched = chunks.entry(id).or_insert_with(new);
        if *opening < MOST_OPENING {
            watched.reads = watched.reads.saturating_add(1);
            if watched.reads == READS_TO_OPEN {
                *opening += 1;
                self.runtime.spawn(self.clone().open_local(here.into(), id, locate, extent.clone()));
            }
        }
        watched.replica.clone()
    }

    async fn open_local(self: Arc<Self>, chunkd: Peer, id: ChunkId, locate: Op, extent: Extent) {
        let Extent { chunk, passes, .. } = extent;
        let open = async {
            let located =
                chunk_api::call_with_passes(&self.pool, &chunkd, (chunk, &passes), locate, Bytes::new())
                    .await;
            let Ok((Reply::Located { path }, index)) = located else { return None };
            let (index, host) = (Index::decode(chunk, u64::MAX, &index)?, self.host.clone());
            let file = offload(&self.host, move || host.open_to_read(&path)).await.ok()?;
            Some(Arc::new(Replica { file, index }))
        };
        let replica = open.await;
        let mut local = self.local.lock();
        local.opening -= 1;
        if let Some(watched) = local.chunks.get_mut(&id) {
            watched.replica = replica;
        }
    }
}
