//! Turns calls into work.

use crate::{Chunkd, chain::Link, fill::Sources, live::Order};
use bytes::{Bytes, BytesMut};
use cairn_wire::{
    chunk_api::{Fault, Op, Reply, Request, ShardCall},
    host::offload,
    ids::{ChunkId, GrantId},
    index::{Index, SLOT_BYTES},
    kept,
    limits::{BLOCK_BYTES, CHUNK_BYTES, LOCATED_BLOCKS, REPLICAS},
    rpc::{Service, frame::MAX_PAYLOAD},
};
use futures::{FutureExt, future::BoxFuture};
use std::sync::Arc;

impl Service for Chunkd {
    type Request = Request;
    type Reply = Result<Reply, Fault>;

    fn start(
        self: Arc<Self>,
        request: Request,
        payload: BytesMut,
    ) -> BoxFuture<'static, (Self::Reply, Bytes)> {
        let chunk = request.chunk;
        let started = match request.op {
            _ if request.server != self.identity.server => {
                Err(Fault::Failed(format!("{} is now another chunkd", self.config.address)))
            }
            Op::Append { chain, .. } | Op::Pack { chain } | Op::Forward { chain, .. }
                if chain.len() >= REPLICAS.into() =>
            {
                Err(Fault::Failed(format!("a chain has at most {REPLICAS} replicas")))
            }
            Op::Append { chain, after, at, sync } => {
                self.append(chunk, payload, chain, Order::Strict { after, at }, sync)
            }
            Op::Pack { chain } => self.append(chunk, payload, chain, Order::Any, true),
            Op::Forward { chain, at, sync, hop, from_neighbour } => {
                self.forward(chunk, payload.freeze(), Link { chain, at, hop, sync }, from_neighbour)
            }
            Op::Kept(call) => Ok(async move { self.keep(call, payload.freeze()).await }.boxed()),
            op => Ok(self.perform(chunk, op).boxed()),
        };
        async move {
            match async { started?.await }.await {
                Ok((reply, payload)) => (Ok(reply), payload),
                Err(fault) => (Err(fault), Bytes::new()),
            }
        }
        .boxed()
    }

    fn start_granted(
        self: Arc<Self>,
        grant: GrantId,
        request: Request,
        payload: BytesMut,
    ) -> BoxFuture<'static, (Self::Reply, Bytes)> {
        self.answer_granted(grant, request, payload)
    }

    async fn learn_of(&self, grant: GrantId) {
        self.grants.await_listing(grant).await;
    }

    fn unknown_call(&self, why: String) -> Self::Reply {
        Err(Fault::NeedsNewer(why))
    }

    fn reply_bytes(request: &Request) -> usize {
        match &request.op {
            Op::Read { range }
            | Op::Recover { range, .. }
            | Op::Shard { call: ShardCall::Read { range } | ShardCall::Body { range }, .. } => {
                (range.len() + BLOCK_BYTES).min(MAX_PAYLOAD)
            }
            Op::Locate | Op::Shard { .. } => LOCATED_BLOCKS * SLOT_BYTES,
            Op::Kept(kept::Call::Read { .. }) => kept::READ_BYTES,
            _ => 0,
        }
    }
}

impl Chunkd {
    /// Tells a client where the file of a replica or a shard is, with its index unless that is too long to send.
    pub(crate) fn located(&self, chunk: ChunkId, name: &str, index: &Index) -> (Reply, Bytes) {
        let index = if index.blocks() <= LOCATED_BLOCKS { index } else { &Index::default() };
        (Reply::Located { path: format!("{}/{name}", self.config.dir) }, index.encode(chunk).into())
    }

    /// The calls whose order does not matter.
    async fn perform(self: Arc<Self>, chunk: ChunkId, op: Op) -> Result<(Reply, Bytes), Fault> {
        let store = self.store.clone();
        // The other calls wait for their turn at the disk further in.
        let _admitted = match op {
            Op::Create { .. } | Op::FindMissing { .. } => Some(store.descriptors.admit_work().await),
            _ => None,
        };
        let reply = match op {
            Op::Read { range } => {
                self.news.lock().note_read(chunk, range.len());
                let (end, blocks) = store.read(chunk, range).await?;
                return Ok((Reply::Blocks { end }, blocks));
            }
            Op::Locate => {
                let (name, index) = store.locate(chunk).await?;
                return Ok(self.located(chunk, &name, &index));
            }
            Op::Recover { range, stripe } => {
                let (end, blocks) = self.recover(chunk, &stripe, range).await?;
                return Ok((Reply::Blocks { end }, blocks));
            }
            Op::Shard { id, call } => return self.answer_about_shard(chunk, id, call).await,
            Op::Encode(encoding) => self.encode(chunk, &encoding).await?,
            Op::Create { overdraw } => {
                offload(&self.host, move || store.create(chunk, overdraw)).await.map(|()| Reply::Done)?
            }
            Op::Freeze { verify } => Reply::Holding(self.freeze(chunk, verify).await?),
            Op::Fill { len, sources, verify, sealed, stripe } if len <= CHUNK_BYTES => {
                let sources = Sources { replicas: &sources, stripe: stripe.as_deref() };
                self.fill(chunk, len, sources, verify, sealed).await?
            }
            Op::Repack { parts } => self.repack(chunk, &parts).await?,
            Op::Verify => Reply::Holding(self.verify(chunk).await?),
            Op::FindMissing { mut chunks } => {
                let keep_missing = move || {
                    chunks.retain(|chunk| !store.exists(*chunk));
                    chunks
                };
                Reply::Missing(offload(&self.host, keep_missing).await)
            }
            Op::Fill { .. } | Op::Append { .. } | Op::Pack { .. } | Op::Forward { .. } | Op::Kept(_) => {
                return Err(Fault::Failed("the call is out of range".into()));
            }
        };
        Ok((reply, Bytes::new()))
    }
}
