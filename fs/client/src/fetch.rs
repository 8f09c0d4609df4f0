//! Getting a range of a chunk from the nearest replica that has it sound, and round a slow one.
//!
//! Of a chunk that is kept as shards, one data shard has the range. Failing that, another holder rebuilds it.

use crate::{Shared, piece::Piece};
use bytes::Bytes;
use cairn_wire::{
    block::Unreadable,
    chunk_api::{self, Fault, Op, Reply, ShardCall},
    host::compute,
    ids::{ChunkId, ServerId},
    location::Location,
    master_api::Request,
    node::Extent,
    refusal::Refusal,
    stripe::Stripe,
};
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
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

/// One way to get a range.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub location: &'a Location,
    pub way: Way<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way<'a> {
    Replica,
    /// The data shard with this id.
    Shard(ChunkId),
    /// The chunkd reads the other shards.
    Rebuilding(&'a Stripe),
}

impl Shared {
    /// The ways to get a chunk's bytes from `at` on, the best first. Those after a healthy data shard are seldom
    /// needed, and are ranked only then.
    pub fn sources<'a>(&'a self, extent: &'a Extent, at: u32) -> impl Iterator<Item = Source<'a>> + Send {
        let healthy = self.healthy_shard(extent, at);
        let others = std::iter::once_with(move || self.other_sources(extent, at, healthy.is_some()));
        healthy.into_iter().chain(others.flatten())
    }

    /// The data shard that has the bytes, unless its chunkd is down or being avoided.
    fn healthy_shard<'a>(&self, extent: &'a Extent, at: u32) -> Option<Source<'a>> {
        let stripe = extent.stripe.as_deref()?;
        let (number, shard) = stripe.holder_of(at)?;
        let avoided_until = self.nearness.lock().avoided.get(&shard.location.server).copied();
        let is_healthy = shard.location.up && avoided_until.is_none_or(|until| until <= Instant::now());
        is_healthy.then_some(Source { location: &shard.location, way: Way::Shard(stripe.id(number)) })
    }

    fn other_sources<'a>(&self, extent: &'a Extent, at: u32, has_asked_shard: bool) -> Vec<Source<'a>> {
        let Some(stripe) = extent.stripe.as_deref() else {
            let replica = |location| Source { location, way: Way::Replica };
            return self.rank(extent).into_iter().map(replica).collect();
        };
        let Some((number, shard)) = stripe.holder_of(at) else { return Vec::new() };
        // While the chunk can be read at all, one of so many others is there.
        let others = self.rank(extent).into_iter().filter(|other| other.server != shard.location.server);
        let rebuilding = |location| Source { location, way: Way::Rebuilding(stripe) };
        let mut sources: Vec<Source> = others.take(stripe.code.parity() + 1).map(rebuilding).collect();
        if shard.location.up && !has_asked_shard {
            let place = sources.len().min(1);
            sources.insert(place, Source { location: &shard.location, way: Way::Shard(stripe.id(number)) });
        }
        sources
    }

    /// The live holders, nearest first. Clients spread over those that are as near as each other.
    fn rank<'a>(&self, extent: &'a Extent) -> Vec<&'a Location> {
        let (mut near, now) = (self.nearness.lock(), Instant::now());
        near.avoided.retain(|_, until| *until > now);
        if near.rack.is_none() {
            near.rack = extent
                .locations()
                .find(|replica| replica.host == self.host_name)
                .map(|here| here.rack.clone());
        }
        let mut live: Vec<&Location> = extent.locations().filter(|replica| replica.up).collect();
        let turn = self.id.0.wrapping_add(extent.chunk.0) as usize % live.len().max(1);
        let mut spread = live.clone();
        spread.rotate_left(turn);
        // Of several replicas on one host, the first is the one that is kept in memory. Shards all differ.
        let is_as_good = |a: &Location, b: &Location| match extent.stripe {
            Some(_) => a.server == b.server,
            None => a.host == b.host,
        };
        live.sort_by_key(|replica| {
            (
                near.avoided.contains_key(&replica.server),
                replica.host != self.host_name,
                near.rack.as_ref() != Some(&replica.rack),
                spread.iter().position(|other| is_as_good(replica, other)),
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
        let (mut sources, mut newest) = (self.sources(extent, range.start), None);
        let mut slow_shard = None;
        loop {
            if let Some(source) = sources.next() {
                asked
                    .push(self.fetch_from(source, extent, range.clone()).map(move |answer| (source, answer)));
                newest = Some(source);
            }
            match timeout(SLOW_AFTER, asked.next()).await {
                Ok(Some((source, Ok(fetched)))) => {
                    // Rebuilding reads several times as much, so a busy holder is passed over only if that was faster.
                    if let Some(slow) = slow_shard.filter(|slow| *slow != source.location.server) {
                        self.avoid(slow);
                    }
                    return Ok(fetched);
                }
                Ok(Some((_, Err(Fault::NeedsNewer(why))))) => refusal = Refusal::NeedsNewer(why),
                Ok(Some((_, Err(fault)))) => is_final &= !matches!(fault, Fault::Failed(_)),
                Ok(None) => {
                    let replicas = extent.locations().map(|holder| holder.server).collect();
                    return Err(Miss { chunk: extent.chunk, replicas, is_final, refusal });
                }
                Err(_) => match newest.take() {
                    Some(Source { location, way: Way::Replica }) => self.avoid(location.server),
                    Some(Source { location, way: Way::Shard(_) }) => slow_shard = Some(location.server),
                    Some(Source { way: Way::Rebuilding(_), .. }) | None => {}
                },
            }
        }
    }

    async fn fetch_from(
        &self,
        Source { location: replica, way }: Source<'_>,
        extent: &Extent,
        range: Range<u32>,
    ) -> Result<(Piece, Bytes), Fault> {
        let (chunk, from, len) = (extent.chunk, range.start, range.len());
        let (read, shard) = match way {
            Way::Replica => (Op::Read { range }, None),
            Way::Shard(id) => (Op::Shard { id, call: ShardCall::Read { range } }, Some(id)),
            Way::Rebuilding(stripe) => (Op::Recover { range, stripe: Box::new(stripe.clone()) }, None),
        };
        let peer = replica.into();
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
            // What went wrong may lie with any of the other holders, and the chunkd reports those itself.
            _ if matches!(way, Way::Rebuilding(_)) => {}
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
                    Request::Suspect { chunk, server: replica.server, passes: extent.passes.clone(), shard },
                );
                self.runtime.spawn(timeout(AVOID_FOR, async move { masters.call(&suspect).await }));
            }
        }
        piece
    }
}
