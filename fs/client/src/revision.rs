//! What a draft has changed and not yet published. It waits in memory for a moment, and then goes to a pack.

use crate::{
    Error, File, Result, Shared,
    error::Fate,
    packs::{Packed, Packer},
    promises::AWAIT_SPACE,
    spans::{self, Spans},
    stream::{BATCH_BYTES, encode},
    witness::Witness,
};
use bytes::Bytes;
use cairn_wire::{draft::Piece, limits::BLOCK_BYTES, redundancy::Redundancy, refusal::Refusal, time::Time};
use parking_lot::Mutex;
use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};
use tokio::{sync::oneshot, time::sleep};

/// What a write is charged beyond its data, which bounds their number.
pub const WRITE_COST: usize = 128;
/// A draft that has sent this much gets packs of its own, so that its slices are long.
const SHARING_BYTES: usize = 8 << 20;
/// Ranges that are apart in the file get blocks of their own from this size on. Reading one then fetches little else.
const OWN_BLOCK_BYTES: usize = 4 << 10;

#[derive(Clone)]
pub enum Content {
    Hole,
    /// It may go on past the end of its range.
    Memory(Bytes),
    /// From an offset in a parcel on.
    Sent(Arc<Parcel>, u64),
    Packed(Packed),
}

impl spans::Content for Content {
    fn skip(&self, len: u64) -> Content {
        match self {
            Content::Hole => Content::Hole,
            Content::Memory(data) => Content::Memory(data.slice(len as usize..)),
            Content::Sent(parcel, offset) => Content::Sent(parcel.clone(), offset + len),
            Content::Packed(Packed { pack, offset }) => {
                Content::Packed(Packed { pack: pack.clone(), offset: offset + len })
            }
        }
    }
}

impl Content {
    /// The same, as anything but `Sent`.
    pub fn resolve(&self) -> Result<Content> {
        match self {
            Content::Sent(parcel, offset) => parcel
                .0
                .lock()
                .as_ref()
                .map(|whole| spans::Content::skip(whole, *offset))
                .map_err(Error::clone),
            other => Ok(other.clone()),
        }
    }

    /// Whether `next` goes on from its first `len` bytes.
    fn is_followed_by(&self, len: u64, next: &Content) -> bool {
        match (self, next) {
            (Content::Hole, Content::Hole) => true,
            (Content::Packed(this), Content::Packed(next)) => {
                Arc::ptr_eq(&this.pack, &next.pack) && this.offset + len == next.offset
            }
            _ => false,
        }
    }
}

/// Bytes that travel to a pack together. It is `Memory` until they have landed, and `Packed` then.
pub struct Parcel(Mutex<Result<Content>>);

/// Bytes that count against the client's memory and promised space, until this is dropped.
struct Charge {
    shared: Arc<Shared>,
    waiting: Arc<AtomicUsize>,
    replicas: Redundancy,
    bytes: usize,
}

impl Charge {
    fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.waiting.fetch_add(bytes, Relaxed);
        self.shared.backlog.add(bytes);
        self.shared.promises.take(self.replicas, bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.waiting.fetch_sub(self.bytes, Relaxed);
        self.shared.promises.settle(self.replicas, self.bytes);
        self.shared.backlog.remove(self.bytes);
    }
}

#[derive(Default)]
pub struct Revision {
    /// The file's size at the master.
    pub old_size: u64,
    /// When it was last changed, or the time that was set since. A store through a mapping sets none.
    pub mtime: Option<Time>,
    /// All that has been written since it was last published, even if it has been written over.
    pub unpublished_bytes: u64,
    /// The handles that have changed it since it was last published.
    authors: Vec<(Fate, Option<Arc<dyn Witness>>)>,
    /// All `Memory`. They lie over `sent`.
    unsent: Spans<Content>,
    unsent_charge: Option<Charge>,
    sent: Spans<Content>,
    sent_bytes: usize,
    /// The charges of all that has not landed.
    waiting: Arc<AtomicUsize>,
    own_packer: Option<Arc<Packer>>,
    /// Ends when the last parcel has been queued, so that parcels land in order.
    last_parcel: Option<oneshot::Receiver<()>>,
}

impl Revision {
    pub fn of_size(old_size: u64) -> Revision {
        Revision { old_size, ..Revision::default() }
    }

    pub fn is_changed(&self) -> bool {
        !self.authors.is_empty()
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting.load(Relaxed)
    }

    pub fn span_count(&self) -> usize {
        self.sent.len() + self.unsent.len()
    }

    /// `is_counted` says that its witness has been told already, by another process.
    pub fn add_author(&mut self, file: &File, is_counted: bool) {
        if !self.authors.iter().any(|(fate, _)| Arc::ptr_eq(fate, &file.fate)) {
            if let Some(witness) = &file.witness
                && !is_counted
            {
                witness.accepted();
            }
            self.authors.push((file.fate.clone(), file.witness.clone()));
        }
    }

    /// Returns whether this is the first of what is unsent.
    pub fn write(&mut self, shared: &Arc<Shared>, replicas: Redundancy, at: u64, data: &[u8]) -> bool {
        let is_first = self.unsent_charge.is_none();
        let charge = self.unsent_charge.get_or_insert_with(|| Charge {
            shared: shared.clone(),
            waiting: self.waiting.clone(),
            replicas,
            bytes: 0,
        });
        charge.add(data.len() + WRITE_COST);
        let is_full = charge.bytes >= BATCH_BYTES;
        self.unsent.insert(at..at + data.len() as u64, Content::Memory(Bytes::copy_from_slice(data)));
        if is_full {
            self.send();
        }
        is_first && !is_full
    }

    pub fn punch(&mut self, range: Range<u64>) {
        self.unsent.remove(range.clone());
        self.sent.remove(range.clone());
        self.sent.insert(range.start..range.end.min(self.old_size), Content::Hole);
    }

    pub fn adopt(&mut self, range: Range<u64>, content: Content) {
        self.sent.insert(range, content);
    }

    /// What has changed in a range, in order.
    pub fn within(&self, range: Range<u64>) -> Spans<Content> {
        let mut spans = Spans::default();
        for (part, content) in self.sent.within(range.clone()).chain(self.unsent.within(range)) {
            spans.insert(part, content);
        }
        spans
    }

    /// Starts what is in memory on its way to a pack, in the order of the file.
    pub fn send(&mut self) {
        let (Some(charge), unsent) = (self.unsent_charge.take(), std::mem::take(&mut self.unsent)) else {
            return;
        };
        if unsent.is_empty() {
            return;
        }
        let parcel = Arc::new(Parcel(Mutex::new(Ok(Content::Hole))));
        let mut runs: Vec<(Range<u64>, usize)> = Vec::new();
        let mut data = Vec::with_capacity(charge.bytes);
        for (range, content) in unsent.iter() {
            let Content::Memory(bytes) = content else { unreachable!("only bytes wait in memory") };
            match runs.last_mut() {
                Some((last, _)) if last.end == range.start => last.end = range.end,
                _ => runs.push((range.clone(), data.len())),
            }
            data.extend_from_slice(&bytes[..(range.end - range.start) as usize]);
        }
        let (data, cuts) = (Bytes::from(data), block_ends(&runs));
        *parcel.0.lock() = Ok(Content::Memory(data.clone()));
        for (range, offset) in runs {
            self.sent.insert(range, Content::Sent(parcel.clone(), offset as u64));
        }
        self.sent_bytes += data.len();
        let shared = charge.shared.clone();
        let packer = match self.sent_bytes > SHARING_BYTES {
            true => self.own_packer.get_or_insert_with(|| shared.packers.lock().add(charge.replicas)).clone(),
            false => shared.packer(charge.replicas),
        };
        let (turn, next) = oneshot::channel();
        let (before, len) = (self.last_parcel.replace(next), data.len() as u32);
        let blocks = encode(&shared, data, cuts, false);
        shared.runtime.spawn(async move {
            let blocks = Bytes::from(blocks.await);
            if let Some(before) = before {
                drop(before.await);
            }
            let landed = deliver(&charge.shared, &packer, &parcel, (blocks, len), turn).await;
            *parcel.0.lock() = landed.map(Content::Packed);
            drop(charge);
        });
    }

    /// Joins the ranges that have landed next to each other. Call it when nothing is waiting.
    pub fn tidy(&mut self) -> Result<()> {
        let mut joined: Vec<(Range<u64>, Content)> = Vec::new();
        for (range, content) in self.sent.iter() {
            let content = content.resolve()?;
            match joined.last_mut() {
                Some((last, before))
                    if last.end == range.start && before.is_followed_by(last.end - last.start, &content) =>
                {
                    last.end = range.end;
                }
                _ => joined.push((range, content)),
            }
        }
        self.sent = Spans::default();
        for (range, content) in joined {
            self.sent.insert(range, content);
        }
        Ok(())
    }

    /// What has changed below `size`. Call it after `tidy`.
    pub fn pieces(&self, size: u64) -> Vec<Piece> {
        assert!(self.waiting_bytes() == 0, "a revision is published whole");
        let piece = |(range, content): (Range<u64>, Content)| {
            let from = match content {
                Content::Hole => None,
                Content::Packed(packed) => Some(packed.source()),
                Content::Memory(_) | Content::Sent(..) => unreachable!("all has landed, and been tidied"),
            };
            Piece { at: range.start, len: range.end - range.start, from }
        };
        self.sent.within(0..size).map(piece).collect()
    }

    /// It has been published, or no longer matters because the file was emptied.
    pub fn finish(&mut self, size: u64) {
        for witness in self.authors.drain(..).filter_map(|(_, witness)| witness) {
            witness.landed(None);
        }
        (self.old_size, self.mtime, self.unsent_charge) = (size, None, None);
        (self.sent, self.unsent, self.unpublished_bytes) = Default::default();
    }

    pub fn lose(self, why: &Error) {
        for (fate, witness) in self.authors {
            drop(fate.set(why.clone()));
            if let Some(witness) = witness {
                witness.lost();
            }
        }
    }
}

/// Where blocks end in a parcel that holds these ranges of a file, each from an offset on.
fn block_ends(runs: &[(Range<u64>, usize)]) -> Vec<usize> {
    let (mut ends, mut start, mut end) = (Vec::new(), 0, 0);
    for (range, offset) in runs {
        end = offset + (range.end - range.start) as usize;
        while end - start >= OWN_BLOCK_BYTES {
            start = end.min(start + BLOCK_BYTES);
            ends.push(start);
        }
    }
    if start < end {
        ends.push(end);
    }
    ends
}

/// Its writes have been accepted, so it waits for space for as long as any of it is a part of the draft.
async fn deliver(
    shared: &Arc<Shared>,
    packer: &Packer,
    parcel: &Arc<Parcel>,
    (blocks, len): (Bytes, u32),
    turn: oneshot::Sender<()>,
) -> Result<Packed> {
    let mut turn = Some(turn);
    loop {
        match packer.store(shared, blocks.clone(), len, turn.take()).await {
            Err(Error::Refused(Refusal::NoSpace | Refusal::SourceGone)) if Arc::strong_count(parcel) > 1 => {
                sleep(AWAIT_SPACE).await;
            }
            landed => return landed,
        }
    }
}
