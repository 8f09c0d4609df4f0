//! Writes that have been accepted and not yet sent: one ordered stream for each file.

use crate::{
    Error, Shared, carried::Carried, draft_state::Draft, error::Fate, ranges::Ranges, witness::Witnesses,
};
use bytes::Bytes;
use cairn_wire::{
    block::{self, Origin},
    host::compute,
    ids::ChunkId,
    limits::{BLOCK_BYTES, RECORD_BYTES},
    master_api::Guard,
    node::{Attr, Extent, LockFamily},
    quota::Scope,
    redundancy::Redundancy,
};
use futures::{FutureExt, future::BoxFuture};
use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};
use tokio::{sync::oneshot, time::Instant};

/// A batch is sent once it has this much: enough to make each call's own cost small.
pub const BATCH_BYTES: usize = 768 << 10;
/// A file that is still small after this many batches is a slow writer's, and gets a chunk of its own.
pub const PACKED_BATCHES: usize = 4;
/// The most that one write adds to a batch.
pub const WRITE_BYTES: usize = 1 << 20;
/// How long a batch waits for more: briefly, or longer if it may yet turn out to be a whole small file.
const LINGER: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(6));
/// The rest of a record comes as soon as its writer runs again, which is long before this.
const REST_TIME: Duration = Duration::from_secs(2);
/// Less than this is encoded on the spot: handing it to another thread would take longer.
const ENCODE_HERE_BYTES: usize = 128 << 10;
/// What a batch is charged beyond its data, which bounds their number.
pub const BATCH_COST: usize = 512;

/// Writes that travel together, all to the end of the file or all to consecutive offsets.
pub struct Batch {
    pub number: u64,
    /// The offset at which it must land, if any.
    pub at: Option<u64>,
    pub len: usize,
    /// Whether that is in a hole, and not at the end.
    pub fills_hole: bool,
    pub sync: bool,
    pub epoch: u64,
    pub handles: Vec<Fate>,
    /// Told where in the file the batch ended.
    pub report_end: Option<oneshot::Sender<u64>>,
}

/// What a write must wait for.
pub enum Lack {
    EndOfDraft,
    ReplicaCount,
    Promise { replicas: Redundancy, bytes: usize },
    Allowance { bytes: usize },
    Memory,
}

/// What a batch does once it has taken a write.
pub enum Then<'a> {
    /// It waits a moment for more, unless it is full.
    Linger,
    /// It is closed, and asks for a sync.
    Sync,
    /// It is closed, and this has the last word on it.
    Close(&'a mut (dyn FnMut(&mut Batch) + Send)),
    /// The write may be only the start of a record, so nothing closes the batch until that is settled.
    AwaitRest,
}

struct Filling {
    batch: Batch,
    data: Vec<u8>,
    /// Where each block but the last ends.
    cuts: Vec<usize>,
    due: Instant,
    /// Whether all that it has is what may be the start of a record.
    awaits_rest: bool,
}

#[derive(Default)]
pub struct Stream {
    filling: Option<Filling>,
    /// Closed batches, with their blocks to come.
    pub queue: VecDeque<(Batch, BoxFuture<'static, Vec<u8>>)>,
    pub last_batch: u64,
    /// Batches up to this one have landed or failed.
    pub settled: u64,
    backlog: usize,
    /// The file's copies or code, which is `UNSET` until it is known.
    pub replicas: Redundancy,
    pub scope: Scope,
    pub has_sender: bool,
    /// Where a write may go once all has landed, if that is known and nobody else writes. That is the end of
    /// the file, unless it is in a hole that ends at `hole_end`.
    pub end: Option<u64>,
    pub hole_end: Option<u64>,
    pub draft: Option<Draft>,
    /// The handles that can write, and those of them that can store through a mapping.
    pub writers: usize,
    pub mappers: usize,
    /// How many of its batches have gone to a pack since it was empty.
    pub packed: usize,
    /// Whether this client emptied or made the file, and has since only written it front to back.
    pub written_whole: bool,
    /// Whether blocks go uncompressed, until the last handle is closed.
    pub raw: bool,
    /// The open chunk that the master last gave for writing.
    pub target: Option<Arc<Extent>>,
    /// The last block that landed, while it is not known to be stable.
    pub unsynced: Option<(ChunkId, u64)>,
    /// Whether this client made the file, and has had it open since.
    pub is_new: bool,
    pub carried: Option<Carried>,
    /// Whether a write was lost, and the master has yet to record that.
    pub has_untold_loss: bool,
    /// Reports of a loss that are on their way, beside the sender's.
    pub reports: usize,
    /// While the oldest batch waits for space: how many of its bytes have landed.
    pub awaits_space: Option<usize>,
    /// What `settled` was when an unlock gave up waiting for the file.
    pub stuck_at: Option<u64>,
    /// Grows when all the file's present handles must fail, for the reason beside it.
    pub epoch: u64,
    pub broken_by: Option<Error>,
    pub guard: Guard,
    /// Those here who may hold locks on the file.
    pub lock_owners: BTreeMap<(LockFamily, u64), Ranges>,
    pub witnesses: Witnesses,
    /// Whether the master last said that the file is about to leave this client's grant.
    pub is_departing: bool,
}

impl Stream {
    /// What keeps it from accepting `bytes` now, while its draft has `revising` bytes waiting.
    pub fn lack(&self, shared: &Shared, revising: usize, bytes: usize) -> Option<Lack> {
        match self.replicas {
            Redundancy::UNSET => Some(Lack::ReplicaCount),
            replicas if !shared.promises.covers(replicas, bytes) => Some(Lack::Promise { replicas, bytes }),
            _ if !shared.backlog.has_room(self.backlog + revising, bytes) => Some(Lack::Memory),
            _ => None,
        }
    }

    /// The first count that is learnt holds until all handles are gone, as writes are charged by it.
    pub fn note_replicas(&mut self, shared: &Shared, attr: &Attr) -> Redundancy {
        self.replicas = self.replicas.or(attr.replicas).or(shared.replicas);
        self.replicas
    }

    /// Whether a batch that ends here, and is the last that the file has waiting, makes it a small file.
    pub fn is_small_at(&self, end: u64) -> bool {
        self.written_whole && end < BATCH_BYTES as u64 && self.packed < PACKED_BATCHES
    }

    /// Where the batch that is being filled ends, if it is the only one and makes a small file.
    pub fn end_of_small_file(&self) -> Option<u64> {
        let Filling { batch, .. } = self.filling.as_ref()?;
        let end = batch.at? + batch.len as u64;
        let is_alone = self.last_batch == self.settled + 1 && batch.epoch == self.epoch;
        (is_alone && !batch.fills_hole && self.target.is_none() && self.is_small_at(end)).then_some(end)
    }

    /// Whether a write goes on from the last, so that nobody need be asked whether its place is free.
    pub fn goes_on_with(&self, range: Range<u64>) -> bool {
        let fits = self.hole_end.is_none_or(|hole_end| range.end <= hole_end);
        self.end == Some(range.start) && fits && self.may_stream(Some(range.start))
    }

    /// The master has just said that the file has this size.
    pub fn note_size(&mut self, size: u64) {
        (self.end, self.hole_end) = (Some(size), None);
        if size == 0 {
            (self.written_whole, self.packed, self.target) = (true, 0, None);
        }
        if let Some(draft) = self.open_draft() {
            (draft.size, draft.skips) = (size, if size == 0 { 0 } else { draft.skips });
        }
    }

    /// Whether a write is taken for the rest of the record that was begun. If it is a record of its own, no harm is done.
    pub fn is_rest_of_record(&self, handle: &Fate, at: Option<u64>, len: usize, then: &Then<'_>) -> bool {
        let fits = |open: &Filling| open.awaits_rest && open.data.len() + len <= RECORD_BYTES;
        at.is_none()
            && matches!(then, Then::Linger)
            && self.filling.as_ref().is_some_and(fits)
            && self.is_filled_by(handle)
    }

    /// No more is to come of a record that was begun. Says whether there was one.
    pub fn end_record(&mut self, shared: &Shared) -> bool {
        let awaited = self.filling.as_mut().is_some_and(|open| std::mem::take(&mut open.awaits_rest));
        awaited && self.close(shared, |_| {})
    }

    /// Accepts at most `WRITE_BYTES`. Returns whether the sender has anything new to look at.
    pub fn push(
        &mut self,
        shared: &Shared,
        handle: &Fate,
        at: Option<u64>,
        data: &[u8],
        then: Then<'_>,
    ) -> bool {
        let (is_start, is_rest) =
            (matches!(then, Then::AwaitRest), self.is_rest_of_record(handle, at, data.len(), &then));
        if !is_rest {
            self.end_record(shared);
        }
        let linger = match at {
            _ if is_start => REST_TIME,
            Some(0) => LINGER.1,
            _ => LINGER.0,
        };
        let follows = |open: &Filling| {
            open.batch.at.map(|start| start + open.data.len() as u64) == at
                && open.batch.epoch == self.epoch
                && self.carried_by(open.batch.number).is_none()
        };
        if is_start || self.filling.as_ref().is_some_and(|open| !follows(open)) {
            self.close(shared, |_| {});
        }
        let (is_new, is_known) = (self.filling.is_none(), self.is_filled_by(handle));
        let charge = data.len() + if is_new { BATCH_COST } else { 0 };
        self.last_batch += u64::from(is_new);
        let Filling { batch, data: held, cuts, awaits_rest, .. } =
            self.filling.get_or_insert_with(|| Filling {
                batch: Batch {
                    number: self.last_batch,
                    at,
                    len: 0,
                    fills_hole: at.is_some() && self.hole_end.is_some(),
                    sync: false,
                    epoch: self.epoch,
                    handles: Vec::new(),
                    report_end: None,
                },
                data: Vec::new(),
                cuts: Vec::new(),
                due: Instant::now() + linger,
                awaits_rest: false,
            });
        if !is_known {
            batch.handles.push(handle.clone());
        }
        if !is_rest {
            cut(cuts, held.len(), data.len(), at.is_none() && data.len() <= RECORD_BYTES);
        }
        *awaits_rest = is_start;
        held.extend_from_slice(data);
        batch.len = held.len();
        let is_full = held.len() >= BATCH_BYTES || is_rest;
        self.backlog += charge;
        shared.backlog.add(charge);
        shared.promises.take(self.replicas, charge);
        shared.allowances.take(self.scope, data.len());
        self.end = at.map(|at| at + data.len() as u64);
        if let (Some(end), Some(draft)) = (self.end, self.open_draft()) {
            draft.size = end;
        }
        self.written_whole &= at.is_some();
        let is_closed = match then {
            Then::Sync => self.close(shared, |batch| batch.sync = true),
            Then::Close(finish) => self.close(shared, finish),
            Then::Linger => is_full && self.close(shared, |_| {}),
            Then::AwaitRest => false,
        };
        is_new || is_closed
    }

    /// Those that have written to the batch that is being filled.
    pub fn filling_handles(&self) -> &[Fate] {
        self.filling.as_ref().map_or(&[], |open| &open.batch.handles)
    }

    pub fn is_filled_by(&self, handle: &Fate) -> bool {
        self.filling_handles().iter().any(|known| Arc::ptr_eq(known, handle))
    }

    /// Whether the batches up to `last` have landed, or the master knows that they have not.
    pub fn has_settled(&self, last: u64) -> bool {
        self.settled >= last && !self.has_untold_loss && !self.has_stranded_attributes() && self.reports == 0
    }

    /// What has been accepted, and is not yet a part of the file.
    pub fn outstanding_bytes(&self) -> u64 {
        let revision = self.draft.as_ref().and_then(|draft| draft.revision.as_ref());
        self.backlog as u64 + revision.map_or(0, |revision| revision.unpublished_bytes)
    }

    /// While the writes wait for space: how many bytes they are.
    pub fn bytes_awaiting_space(&self) -> Option<u64> {
        let batches = (self.last_batch - self.settled) as usize;
        self.awaits_space.map(|landed| (self.backlog - batches * BATCH_COST - landed) as u64)
    }

    /// When the batch that is being filled must be closed.
    pub fn due(&self) -> Option<Instant> {
        self.filling.as_ref().map(|filling| filling.due)
    }

    /// Ends the batch that is being filled, if there is one that may end, and starts encoding it.
    pub fn close(&mut self, shared: &Shared, finish: impl FnOnce(&mut Batch)) -> bool {
        let may_end = |open: &mut Filling| !open.awaits_rest || open.due <= Instant::now();
        let Some(Filling { mut batch, data, mut cuts, .. }) = self.filling.take_if(may_end) else {
            return false;
        };
        finish(&mut batch);
        cuts.push(data.len());
        self.queue.push_back((batch, encode(shared, data.into(), cuts, self.raw)));
        true
    }

    /// Takes note that the oldest batch has landed or failed.
    pub fn settle(&mut self, shared: &Shared, batch: &Batch) {
        assert_eq!(batch.number, self.settled + 1, "a file's batches end in the order of their writes");
        (self.settled, self.awaits_space) = (batch.number, None);
        self.witnesses.settled(batch.number);
        self.backlog -= batch.len + BATCH_COST;
        shared.promises.settle(self.replicas, batch.len + BATCH_COST);
        shared.backlog.remove(batch.len + BATCH_COST);
    }

    /// The last handle has gone, and all has settled.
    pub fn forget_handles(&mut self) {
        *self = Stream { last_batch: self.last_batch, settled: self.settled, ..Stream::default() };
    }

    /// Fails every present handle, and all that they have written that is not yet sent.
    pub fn break_handles(&mut self, why: Error) {
        self.epoch += 1;
        (self.broken_by, self.end, self.unsynced) = (Some(why), None, None);
    }

    /// Why what belongs to `epoch` must fail, if it must.
    pub fn check_epoch(&self, epoch: u64) -> Result<(), Error> {
        match &self.broken_by {
            Some(why) if epoch != self.epoch => Err(why.clone()),
            _ => Ok(()),
        }
    }

    /// Given the writer's mark after the chunk of `landed` was sealed: has that been taken back? Later blocks
    /// may have landed in the same chunk meanwhile.
    pub fn check_mark(&mut self, landed: (ChunkId, u64), mark: u64) {
        if mark >= landed.1 {
            self.unsynced.take_if(|unsynced| *unsynced == landed);
        } else if self.unsynced.is_some_and(|(chunk, _)| chunk == landed.0) {
            self.break_handles(Error::WritesLost);
            self.has_untold_loss = true;
        }
    }
}

/// Starts making blocks of `data`, one of which ends at each of `ends`. With `raw`, they are not compressed.
pub fn encode(shared: &Shared, data: Bytes, ends: Vec<usize>, raw: bool) -> BoxFuture<'static, Vec<u8>> {
    let first = shared.last_seq.fetch_add(ends.len() as u64, Relaxed) + 1;
    let (writer, time, len) = (shared.id, shared.host.now(), data.len());
    let encode = move || {
        let (mut blocks, mut start) = (Vec::with_capacity(len + ends.len() * block::HEADER_BYTES), 0);
        for (seq, end) in (first..).zip(ends) {
            block::encode_as(&mut blocks, Origin { writer, seq, time }, &data[start..end], raw);
            start = end;
        }
        blocks
    };
    if len < ENCODE_HERE_BYTES { async { encode() }.boxed() } else { compute(&shared.host, encode).boxed() }
}

/// Ends blocks as they fill, when `len` bytes are added to `held`. A record is never cut.
fn cut(cuts: &mut Vec<usize>, held: usize, len: usize, is_record: bool) {
    let start = cuts.last().copied().unwrap_or(0);
    if is_record {
        if held > start && held + len - start > BLOCK_BYTES {
            cuts.push(held);
        }
    } else {
        cuts.extend((held.max(start + BLOCK_BYTES)..held + len).step_by(BLOCK_BYTES));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cuts(writes: &[(usize, bool)]) -> Vec<usize> {
        let (mut cuts, mut held) = (Vec::new(), 0);
        for (kib, is_record) in writes {
            cut(&mut cuts, held, kib << 10, *is_record);
            held += kib << 10;
        }
        cuts.iter().map(|cut| cut >> 10).collect()
    }

    #[test]
    fn a_loss_fails_the_handles_even_if_more_has_landed_since() {
        let after_mark = |mark| {
            let mut stream = Stream { unsynced: Some((ChunkId(1), 17)), ..Stream::default() };
            stream.check_mark((ChunkId(1), 12), mark);
            (stream.check_epoch(0), stream.unsynced)
        };
        assert_eq!(after_mark(11), (Err(Error::WritesLost), None));
        assert_eq!(after_mark(12), (Ok(()), Some((ChunkId(1), 17))));
    }

    #[test]
    fn records_stay_whole_and_other_writes_fill_blocks() {
        assert_eq!(cuts(&[(40, true), (24, true), (1, true), (512, true), (1, true)]), [64, 65, 577]);
        assert_eq!(cuts(&[(40, false), (88, false), (1, false)]), [64, 128]);
        assert_eq!(cuts(&[(100, true), (100, false)]), [100, 164]);
    }
}
