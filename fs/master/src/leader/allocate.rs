//! Giving a file its next chunk.

use super::{Leader, Result, leases::Subject, questions};
use crate::{
    plan::placement,
    state::{check_no_other_draft, command::Command, rows::CHUNKS},
};
use cairn_wire::{
    chunk_api::{Fault, Op},
    draft::Demand,
    ids::{ChunkId, ClientId, Inode, ServerId},
    master_api::{Answer, Failure, Guard, Reply},
    node::Extent,
    redundancy::Redundancy,
    refusal::Refusal,
};
use futures::future::join_all;
use std::sync::atomic::Ordering::Relaxed;

/// The writer of a chunk that is forgotten merely has to ask for its length, as others do.
const SOLE_WRITERS: usize = 1 << 16;

impl Leader {
    pub async fn next_chunk(
        &self,
        inode: Inode,
        after: Option<ChunkId>,
        writer: ClientId,
        host: String,
        guard: Guard,
    ) -> Answer {
        self.confirm().await?;
        self.state().await.check_guard(guard)?;
        if after.is_some() {
            self.seal_in_turn(inode, after).await?;
        }
        self.make_way(inode, Demand::End, Some(writer)).await?;
        let (_no_snapshot, _turn) = (self.adding_chunks.read().await, self.files.take(inode).await);
        let open = match self.open_chunk(inode, writer, &host, guard).await {
            Ok(open) => {
                self.admit_writer(inode, open.chunk, writer).await;
                Ok(open)
            }
            Err(Failure::Refused(refusal)) if !matches!(refusal, Refusal::Later(_)) => Err(refusal),
            Err(failure) => return Err(failure),
        };
        Ok(Reply::Chunk { mark: self.state().await.mark(inode, writer), open })
    }

    /// Call it with the file's turn: an expired session's files are sealed under it, so the guard
    /// cannot pass and yet hand out a chunk that the lock's next holder writes to.
    async fn open_chunk(&self, inode: Inode, writer: ClientId, host: &str, guard: Guard) -> Result<Extent> {
        loop {
            let node = {
                let state = self.state().await;
                state.check_guard(guard)?;
                let node = state.file_to_write(inode)?;
                check_no_other_draft(&node, Some(writer))?;
                if let Some((chunk, row)) =
                    node.open.and_then(|chunk| Some((chunk, state.kv.get(CHUNKS, &chunk)?)))
                {
                    return Ok(questions::open_extent(&self.fleet.lock(), node.attr.size, chunk, &row));
                }
                node
            };
            let wanted = node.wanted(self.default_replicas());
            let chunk = self.new_ids(1)?;
            let _busy = self.busy.take(chunk).await;
            let replicas = self.create_replicas(chunk, wanted, host).await?;
            let _bar = self.leases.recall(vec![Subject::Node(inode)], Some(writer)).await;
            self.commit(Command::AddChunk { inode, chunk, replicas, wanted }).await?;
            let mut sole_writers = self.sole_writers.lock();
            sole_writers.insert(chunk, writer);
            if sole_writers.len() > SOLE_WRITERS {
                sole_writers.pop_first();
            }
        }
    }

    /// Returns once no other client takes itself for the chunk's only writer, whichever leader told it so.
    async fn admit_writer(&self, inode: Inode, chunk: ChunkId, writer: ClientId) {
        if self.sole_writers.lock().get(&chunk) != Some(&writer) {
            self.sole_writers.lock().remove(&chunk);
            drop(self.leases.recall(vec![Subject::Node(inode)], Some(writer)).await);
        }
    }

    /// The first of so many new ids in a row.
    pub(super) fn new_ids(&self, count: usize) -> Result<ChunkId> {
        let first = self.chunks_made.fetch_add(count as u64, Relaxed);
        // Once the ids have run out, `keep_time` ends the era.
        let last = ChunkId::new(self.era, first + count as u64 - 1);
        last.and(ChunkId::new(self.era, first)).ok_or(Failure::NotLeader(None))
    }

    /// The fewest replicas with which writing goes on.
    pub(super) fn needed(&self, wanted: Redundancy) -> usize {
        wanted.copies().min(self.master.cluster.min_replicas).into()
    }

    /// Empty replicas that are never recorded are reported by their chunkds, and deleted then.
    ///
    /// The writer has accepted its writes already. So if too few chunkds have room, full ones are asked
    /// to overdraw, and only if they cannot is the writer told to wait for space.
    async fn create_replicas(&self, chunk: ChunkId, wanted: Redundancy, host: &str) -> Result<Vec<ServerId>> {
        let (mut made, needed) = (Vec::new(), self.needed(wanted));
        let (mut refused, mut full) = (Vec::new(), 0);
        loop {
            let mut chain = made.clone();
            while chain.len() < wanted.copies().into() {
                let (near, random) = (chain.is_empty().then_some(host), self.master.host.random());
                let Some(next) = placement::choose(&self.fleet.lock(), &chain, &refused, near, random) else {
                    break;
                };
                chain.push(next);
            }
            if chain.len() < needed {
                if full == 0 && !self.fleet.lock().is_full(needed) {
                    let why = format!("writes need {needed} chunkds, but only {} can take data", chain.len());
                    return Err(Refusal::Later(why).into());
                }
                return self.overdraw(chunk, made, wanted).await;
            }
            let new = chain.split_off(made.len());
            if new.is_empty() {
                return Ok(made);
            }
            for (server, created) in self.create_on(new, chunk, false).await {
                full += usize::from(created == Err(Fault::NoSpace));
                if created.is_ok() { made.push(server) } else { refused.push(server) }
            }
        }
    }

    /// Adds to the replicas that were `made`, on the chunkds that are least full.
    async fn overdraw(
        &self,
        chunk: ChunkId,
        mut made: Vec<ServerId>,
        wanted: Redundancy,
    ) -> Result<Vec<ServerId>> {
        let mut others = placement::least_full(&self.fleet.lock(), &made).into_iter();
        loop {
            let new: Vec<ServerId> =
                others.by_ref().take(usize::from(wanted.copies()) - made.len()).collect();
            if new.is_empty() {
                return if made.len() < self.needed(wanted) {
                    Err(Refusal::NoSpace.into())
                } else {
                    Ok(made)
                };
            }
            let created = self.create_on(new, chunk, true).await.into_iter();
            made.extend(created.filter(|(_, created)| created.is_ok()).map(|(server, _)| server));
        }
    }

    async fn create_on(
        &self,
        servers: Vec<ServerId>,
        chunk: ChunkId,
        overdraw: bool,
    ) -> Vec<(ServerId, std::result::Result<(), Fault>)> {
        let create =
            async |server| (server, self.call(server, chunk, Op::Create { overdraw }).await.map(drop));
        join_all(servers.into_iter().map(create).collect::<Vec<_>>()).await
    }
}
