//! The batches that do not go to their file's own chunk: a small file, and what fills a hole.

use super::{Flight, Sender};
use crate::{Error, Result, promises::AWAIT_SPACE, stream::PACKED_BATCHES};
use cairn_wire::{
    block,
    draft::{Piece, Right},
    limits::INLINE_BYTES,
    master_api::{Change, Guard},
    node::{AttrChange, INLINE_CHUNK},
    refusal::Refusal,
};
use futures::future::join_all;
use tokio::time::sleep;

/// The most batches that are published in one step.
pub const PACKED_AT_ONCE: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// To the end of the file's open chunk.
    Chain,
    /// Into the master's state.
    Master,
    /// To a pack, from which it is published.
    Pack,
}

impl Flight {
    pub(super) fn len(&self) -> u64 {
        (self.batch.len - self.landed) as u64
    }
}

impl Sender {
    /// `is_last` says that it is all that the file has waiting.
    pub(super) fn route(&self, flight: &Flight, is_last: bool) -> Route {
        let Some(at) = flight.batch.at else { return Route::Chain };
        if flight.batch.fills_hole {
            return Route::Pack;
        }
        let stream = self.hold.file.stream.lock();
        // Attributes come after a file's last write, as a rule.
        let is_last = is_last || stream.carried_by(flight.batch.number).is_some();
        if self.may_inline && at == 0 && is_last && flight.blocks.len() <= INLINE_BYTES {
            return Route::Master;
        }
        if is_last && self.target.is_none() && stream.is_small_at(at + flight.batch.len as u64) {
            Route::Pack
        } else {
            Route::Chain
        }
    }

    /// The attributes that go with the oldest flight.
    fn carried(&self) -> Option<AttrChange> {
        self.hold.file.stream.lock().carried_by(self.flights[0].batch.number).cloned()
    }

    /// The master has the oldest flight, and with it any attributes.
    fn finish_with_attributes(&mut self, end: u64) {
        let batch = self.flights[0].batch.number;
        self.hold.file.stream.lock().carried.take_if(|carried| carried.batch == batch);
        self.finish(Ok(end));
    }

    /// Gives a small file to the master. If the file turns out not to be empty, or the master has no
    /// room, the flight stays.
    pub(super) async fn write_inline(&mut self, guard: Guard) {
        self.may_inline = false;
        let (mut blocks, mut end) = (self.flights[0].blocks.to_vec(), 0);
        for (position, header) in block::headers(&blocks).unwrap_or_default() {
            block::place(&mut blocks[position..], INLINE_CHUNK, end);
            end += header.raw_len;
        }
        let (inode, change) = (self.hold.file.inode, self.carried().unwrap_or_default());
        match self.change(guard, Change::WriteInline { inode, blocks: blocks.into(), change }).await {
            Ok(()) => self.finish_with_attributes(end.into()),
            Err(Error::Refused(Refusal::Exists | Refusal::NoSpace)) => {}
            Err(error) => self.finish(Err(error)),
        }
    }

    /// Publishes the oldest flight from a pack, with those that go on from it. If a small file cannot be, the
    /// flight stays.
    pub(super) async fn write_packed(&mut self, guard: Guard) {
        let first = &self.flights[0].batch;
        let (fills_hole, mut end) = (first.fills_hole, first.at);
        let goes_on = |flight: &&Flight| {
            let is_alike = flight.batch.epoch == first.epoch && flight.batch.fills_hole == fills_hole;
            let has_failed = flight.batch.handles.iter().any(|fate| fate.get().is_some());
            let follows = flight.batch.at.is_some() && flight.batch.at == end;
            end = flight.batch.at.map(|at| at + flight.len());
            is_alike && follows && !has_failed
        };
        // Later writes must move a time that was set before them.
        let count =
            if self.carried().is_some() { 1 } else { self.flights.iter().take_while(goes_on).count().max(1) };
        self.hold.file.stream.lock().packed += 1;
        match self.publish(count, guard).await {
            Ok(ends) => {
                self.target = None;
                for end in ends {
                    self.finish_with_attributes(end);
                }
            }
            Err(Error::Refused(Refusal::NoSpace | Refusal::SourceGone | Refusal::NeedsNewer(_)))
                if !fills_hole =>
            {
                self.hold.file.stream.lock().packed = PACKED_BATCHES;
            }
            Err(Error::Refused(Refusal::NoSpace | Refusal::SourceGone)) => sleep(AWAIT_SPACE).await,
            Err(Error::Refused(Refusal::NeedsNewer(_))) => self.finish(Err(Refusal::AppendOnly.into())),
            Err(error) => self.finish(Err(error)),
        }
    }

    /// Returns where each of the first `count` flights ends.
    async fn publish(&mut self, count: usize, guard: Guard) -> Result<Vec<u64>> {
        let (shared, file) = (self.hold.shared.clone(), self.hold.file.clone());
        let packer = shared.packer(file.stream.lock().replicas);
        let flights: Vec<_> = self.flights.iter().take(count).collect();
        let places: Vec<(u64, u64)> =
            flights.iter().map(|flight| (flight.batch.at.unwrap_or(0), flight.len())).collect();
        let stores: Vec<_> = flights
            .iter()
            .map(|flight| packer.store(&shared, flight.blocks.clone(), flight.len() as u32, ()))
            .collect();
        let stored = join_all(stores).await.into_iter().collect::<Result<Vec<_>>>()?;
        let pieces = places.iter().zip(&stored).map(|(&(at, len), packed)| Piece {
            at,
            len,
            from: Some(packed.source()),
        });
        let change = self.carried().unwrap_or_default();
        let publish =
            Change::Publish { inode: file.inode, pieces: pieces.collect(), right: Right::Vacancy, change };
        let published = self.change(guard, publish).await;
        if published == Err(Refusal::SourceGone.into()) {
            for packed in &stored {
                packer.give_up(&packed.pack);
            }
        }
        published?;
        Ok(places.iter().map(|(at, len)| at + len).collect())
    }
}
