//! Cutting a chunk into shards. One chunkd works them out, and offers them from memory until each holder has its own.

use super::parity::Recipes;
use crate::{
    Chunkd,
    fill::{Blocks, Sources},
};
use bytes::Bytes;
use cairn_wire::{
    chunk_api::{self, Encoding, Fault, Op, Reply, ShardCall},
    host::compute,
    ids::ChunkId,
    index::Index,
    limits::CHUNK_BYTES,
    location::Peer,
    redundancy::Code,
    rpc::frame::MAX_PAYLOAD,
    stripe::{BODY_AT, Body, Manifest},
};
use futures::future::join_all;
use std::{ops::Range, sync::Arc, time::Duration};
use tokio::time::timeout;

/// A holder whose disk hangs keeps the shards in memory, and the next encoding waiting, no longer than this.
const TAKING_TIME: Duration = Duration::from_secs(45);

pub struct Encoded {
    manifest: Arc<Manifest>,
    bodies: Vec<Bytes>,
}

/// `None` unless the blocks follow each other from the start of the chunk to `len`.
fn cut(
    chunk: ChunkId,
    code: Code,
    first: ChunkId,
    len: u32,
    blocks: Blocks,
    recipes: &Recipes,
) -> Option<Encoded> {
    let mut blocks = blocks.0;
    blocks.split_off(&len);
    let total: usize = blocks.values().map(|(_, block)| block.len()).sum();
    let mut runs: Vec<Vec<u8>> = (0..code.data()).map(|_| Vec::with_capacity(total / code.data())).collect();
    let mut indexes = vec![Index::default(); code.data()];
    let (mut before, mut end) = (0, 0);
    for (header, block) in blocks.into_values() {
        if header.offset != end {
            return None;
        }
        // A block goes where its middle would lie, if the stored bytes were cut evenly.
        let number = (before + block.len() / 2) * code.data() / total;
        indexes[number].push(BODY_AT + runs[number].len() as u32, &header);
        runs[number].reserve_exact(block.len());
        runs[number].extend_from_slice(&block);
        (before, end) = (before + block.len(), header.end());
    }
    if end < len || len == 0 {
        return None;
    }
    let parity = recipes.parity_of(code, &runs.iter().map(Vec::as_slice).collect::<Vec<_>>());
    let bodies: Vec<Bytes> = runs.into_iter().chain(parity).map(Bytes::from).collect();
    let manifest =
        Manifest { chunk, code, first, bodies: bodies.iter().map(|body| Body::of(body)).collect(), indexes };
    Some(Encoded { manifest: Arc::new(manifest), bodies })
}

impl Chunkd {
    pub(crate) async fn encode(&self, chunk: ChunkId, encoding: &Encoding) -> Result<Reply, Fault> {
        let Encoding { len, code, first, .. } = *encoding;
        if len > CHUNK_BYTES || encoding.holders.len() != code.width() {
            return Err(Fault::Failed("the call is out of range".into()));
        }
        let _room = self.coding.encodings.acquire().await;
        let (sources, mut blocks) =
            (Sources { replicas: &encoding.sources, stripe: encoding.stripe.as_ref() }, Blocks::default());
        self.fetch(chunk, 0..len, sources, &mut blocks).await;
        let recipes = self.coding.recipes.clone();
        let encoded = compute(&self.host, move || cut(chunk, code, first, len, blocks, &recipes))
            .await
            .ok_or(Fault::Damaged)?;
        let manifest = encoded.manifest.clone();

        self.coding.offered.lock().insert(first, Arc::new(encoded));
        let hand_out = |(number, holder)| self.hand_out(chunk, first.after(number), holder);
        let taken = join_all(encoding.holders.iter().enumerate().map(hand_out).collect::<Vec<_>>()).await;
        self.coding.offered.lock().remove(&first);
        // The master lets go of the replicas on this answer.
        taken.into_iter().collect::<Result<(), Fault>>()?;

        let beside_body = BODY_AT + manifest.encode().len() as u32;
        let bytes = manifest.bodies.iter().map(|body| beside_body + body.len).sum();
        Ok(Reply::Encoded { ends: manifest.ends(), bytes })
    }

    /// Returns once the shard is stable on its holder.
    async fn hand_out(&self, chunk: ChunkId, id: ChunkId, holder: &Peer) -> Result<(), Fault> {
        let from = Peer { server: self.identity.server, address: self.config.address.clone() };
        let take = Op::Shard { id, call: ShardCall::Take { from } };
        let why = match timeout(TAKING_TIME, chunk_api::call(&self.pool, holder, chunk, take, Bytes::new()))
            .await
        {
            Ok(Ok((Reply::Rebuilt { whole: true }, _))) => return Ok(()),
            Ok(Ok((other, _))) => other.unexpected().to_string(),
            Ok(Err(fault)) => fault.to_string(),
            Err(_) => "it took too long".into(),
        };
        Err(Fault::Failed(format!("{} cannot store its shard: {why}", holder.address)))
    }

    /// What is on offer with this shard in it, and the shard's number.
    fn offered(&self, id: ChunkId) -> Option<(Arc<Encoded>, usize)> {
        let offered = self.coding.offered.lock();
        offered.values().find_map(|encoded| Some((encoded.clone(), encoded.manifest.number_of(id)?)))
    }

    /// Of a shard that this chunkd offers or stores.
    pub(super) async fn own_manifest(&self, chunk: ChunkId, id: ChunkId) -> Result<Arc<Manifest>, Fault> {
        match self.offered(id) {
            Some((encoded, _)) => Ok(encoded.manifest.clone()),
            None => self.store.manifest(chunk, id).await,
        }
    }

    /// The same, for a range of its body.
    pub(super) async fn own_body(&self, id: ChunkId, range: Range<u32>) -> Result<Bytes, Fault> {
        if range.len() > MAX_PAYLOAD {
            return Err(Fault::Failed("the call is out of range".into()));
        }
        let Some((encoded, number)) = self.offered(id) else { return self.store.read_body(id, range).await };
        let body = &encoded.bodies[number];
        body.get(range.start as usize..range.end as usize)
            .map(|part| body.slice_ref(part))
            .ok_or(Fault::Missing)
    }
}
