//! Chunks that are kept as shards. `cairn_wire::stripe` says what a stripe is.
//!
//! All the arithmetic is done on chunkds. A client reads a data shard as it does a replica, and asks any other holder
//! for what it cannot get that way, so a granted client never sees the bytes of other files.

mod encode;
mod file;
mod gather;
mod parity;
mod rebuild;

use crate::Chunkd;
use bytes::Bytes;
use cairn_wire::{
    chunk_api::{Fault, Reply, ShardCall},
    ids::ChunkId,
};
use parking_lot::Mutex;
use std::{collections::BTreeMap, sync::Arc};
use tokio::sync::Semaphore;

/// An encoding holds a chunk and its shards in memory.
const ENCODINGS_AT_ONCE: usize = 1;
/// Each holds one shard.
const MAKINGS_AT_ONCE: usize = 3;
/// Each holds about a MiB of every shard that it reads.
const RECOVERIES_AT_ONCE: usize = 8;

/// Each kind of work has permits of its own. An encoding waits for makings on other chunkds, and those wait only
/// for reads, so no circle of chunkds can wait for each other.
pub struct Coding {
    encodings: Semaphore,
    makings: Semaphore,
    recoveries: Semaphore,
    recipes: Arc<parity::Recipes>,
    /// What this chunkd has encoded, by the first shard's id, while the holders fetch it.
    offered: Mutex<BTreeMap<ChunkId, Arc<encode::Encoded>>>,
}

impl Default for Coding {
    fn default() -> Coding {
        Coding {
            encodings: Semaphore::new(ENCODINGS_AT_ONCE),
            makings: Semaphore::new(MAKINGS_AT_ONCE),
            recoveries: Semaphore::new(RECOVERIES_AT_ONCE),
            recipes: Arc::default(),
            offered: Mutex::default(),
        }
    }
}

impl Chunkd {
    pub(crate) async fn answer_about_shard(
        &self,
        chunk: ChunkId,
        id: ChunkId,
        call: ShardCall,
    ) -> Result<(Reply, Bytes), Fault> {
        match call {
            ShardCall::Read { range } => {
                let (end, blocks) = self.store.read_shard(chunk, id, range).await?;
                Ok((Reply::Blocks { end }, blocks))
            }
            ShardCall::Locate => {
                let (name, index) = self.store.locate_shard(chunk, id).await?;
                Ok(self.located(chunk, &name, &index))
            }
            ShardCall::Manifest => Ok((Reply::Done, self.own_manifest(chunk, id).await?.encode().into())),
            ShardCall::Body { range } => Ok((Reply::Done, self.own_body(id, range).await?)),
            ShardCall::Take { from } => Ok((self.take_shard(chunk, id, from).await?, Bytes::new())),
            ShardCall::Rebuild { stripe, accepts_gaps } => {
                Ok((self.rebuild_shard(chunk, id, &stripe, accepts_gaps).await?, Bytes::new()))
            }
            ShardCall::Verify => {
                let (manifest, damaged) = self.verify_shard(id).await?;
                Ok((Reply::Verified { damaged }, manifest.encode().into()))
            }
        }
    }
}
