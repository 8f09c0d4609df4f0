//! Getting a range of a chunk from the nearest replica that has it sound, and round a slow one.

use crate::{Shared, cache::Piece};
use bytes::Bytes;
use cairn_wire::{
    block::Unreadable,
    chunk_api::{self, Fault, Op, Reply},
    host::compute,
    ids::{ChunkId, ServerId},
    master_api::Request,
    node::{Extent, Location},
    refusal::Refusal,
};
use futures::{StreamExt, stream::FuturesUnordered};
use std::{collections::BTreeMap, ops::Range, time::Duration};
use tokio::time::{Instant, timeout};

/// A replica that has not answered by now is slow: the next is asked as well.
const SLOW_AFTER: Duration = Duration::from_millis(250);
/// A chunkd that was slow or out of reach is asked last for this long.
const AVOID_FOR: Duration = Duration::from_secs(10);
/// Less than this is unpacked on the spot: handing it to another thread would take longer.
const UNPACK_HERE_BYTES: usize = 128 << 10;

/// No replica gave the data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Miss {
    chunk: ChunkId,
    replicas: Vec<ServerId>,
    /// Whether each is known to be dead, or answered that it lacks the data.
    pub is_final: bool,
    /// What a reader is told if that stays so.
    pub refusal: Refusal,
}

#[derive(Default)]
pub struct Nearness {
    /// Of this client's host, once a chunkd there has been seen.
    rack: Option<String>,
    avoided: BTreeMap<ServerId, Instant>,
}

impl Shared {
    /// The live replicas, nearest first. Clients spread over those that are as near as each other.
    pub fn rank<'a>(&self, extent: &'a Extent) -> Vec<&'a Location> {
        let (mut near, now) = (self.nearness.lock(), Instant::now());
        near.avoided.retain(|_, until| *until > now);
        if near.rack.is_none() {
            near.rack = extent
                .replicas
                .iter()
                .find(|replica| replica.host == self.host_name)
                .map(|here| here.rack.clone());
        }
        let mut live: Vec<&Location> = extent.replicas.iter().filter(|replica| replica.up).collect();
        let turn = self.id.0.wrapping_add(extent.chunk.0) as usize % live.len().max(1);
        live.rotate_left(turn);
        live.sort_by_key(|replica| {
            (
                near.avoided.contains_key(&replica.server),
                replica.host != self.host_name,
                near.rack.as_ref() != Some(&replica.rack),
            )
        });
        live
    }

    fn avoid(&self, server: ServerId) {
        self.nearness.lock().avoided.insert(server, Instant::now() + AVOID_FOR);
    }

    /// Blocks that cover `range`, from as many replicas as it takes.
    pub async fn fetch(&self, extent: &Extent, range: Range<u32>) -> Result<Piece, Miss> {
        let mut all = Piece { end: range.start, ..Piece::default() };
        while all.end < range.end {
            let (more, _) = self.fetch_some(extent, all.end..range.end).await?;
            all.blocks.extend(more.blocks);
            all.end = more.end;
        }
        Ok(all)
    }

    /// At least the first block of `range`, and a run that starts with the same blocks as they are stored.
    pub async fn fetch_some(&self, extent: &Extent, range: Range<u32>) -> Result<(Piece, Bytes), Miss> {
        let (mut asked, mut is_final) = (FuturesUnordered::new(), true);
        let mut refusal = Refusal::Unreadable;
        let (mut replicas, mut newest) = (self.rank(extent).into_iter(), None);
        loop {
            if let Some(replica) = replicas.next() {
                asked.push(self.fetch_from(replica, extent, range.clone()));
                newest = Some(replica.server);
            }
            match timeout(SLOW_AFTER, asked.next()).await {
                Ok(Some(Ok(fetched))) => return Ok(fetched),
                Ok(Some(Err(Fault::NeedsNewer(why)))) => refusal = Refusal::NeedsNewer(why),
                Ok(Some(Err(fault))) => is_final &= !matches!(fault, Fault::Failed(_)),
                Ok(None) => {
                    let replicas = extent.replicas.iter().map(|replica| replica.server).collect();
                    return Err(Miss { chunk: extent.chunk, replicas, is_final, refusal });
                }
                Err(_) => newest.take().into_iter().for_each(|slow| self.avoid(slow)),
            }
        }
    }

    async fn fetch_from(
        &self,
        replica: &Location,
        extent: &Extent,
        range: Range<u32>,
    ) -> Result<(Piece, Bytes), Fault> {
        let (chunk, from, len) = (extent.chunk, range.start, range.len());
        let (peer, read) = (replica.into(), Op::Read { range });
        let piece =
            match chunk_api::call_with_passes(&self.pool, &peer, (chunk, &extent.passes), read, Bytes::new())
                .await
            {
                Ok((Reply::Blocks { .. }, run)) if len <= UNPACK_HERE_BYTES => {
                    Ok((Piece::unpack(chunk, run.clone(), from), run))
                }
                Ok((Reply::Blocks { .. }, run)) => {
                    Ok(compute(&self.host, move || (Piece::unpack(chunk, run.clone(), from), run)).await)
                }
                Ok((other, _)) => Err(other.unexpected()),
                Err(fault) => Err(fault),
            };
        let piece = piece.and_then(|(piece, run)| {
            if piece.blocks.is_empty() {
                Err(piece.obstacle.map_or(Fault::Damaged, Fault::from))
            } else {
                Ok((piece, run))
            }
        });
        match &piece {
            Err(Fault::Failed(_)) => self.avoid(replica.server),
            Err(Fault::NeedsNewer(_)) => {}
            Ok((piece, _)) if piece.obstacle != Some(Unreadable::Damaged) => {}
            _ => {
                // A chunk that has been merged into another is missing too.
                if !matches!(piece, Err(Fault::Missing)) {
                    tracing::info!("chunkd {} has no sound copy of chunk {chunk} at {from}", replica.address);
                }
                let (masters, suspect) = (
                    self.masters.clone(),
                    Request::Suspect { chunk, server: replica.server, passes: extent.passes.clone() },
                );
                self.runtime.spawn(timeout(AVOID_FOR, async move { masters.call(&suspect).await }));
            }
        }
        piece
    }
}
