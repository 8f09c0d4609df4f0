//! A replica that this process made and has not sealed: all that it holds is known from memory.

use crate::{
    descriptors::is_shortage,
    layout::{HEAD_BYTES, PROGRESS_AT, Progress},
    store::Store,
};
use bytes::{Bytes, BytesMut};
use cairn_wire::{
    block::{self, Header},
    chunk_api::{Fault, Holding, LastBlock, Summary, Tail},
    disk::{DiskFile, is_full},
    host::offload,
    ids::ChunkId,
    index::Index,
    limits::{CHUNK_BLOCKS, CHUNK_BYTES},
};
use parking_lot::Mutex;
use std::{io, ops::Range, sync::Arc, time::Duration};
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, timeout},
};

/// A sync starts unasked once this much has come, so that the disk works while more arrives and the seal finds
/// little left to do. Merely starting the writeback leaves a disk's own cache to be flushed at the end.
const EARLY_SYNC_BYTES: u32 = 4 << 20;
/// A sync of less than this is a small one. After so many of those in a row, zeros are written ahead of
/// the blocks, so that most syncs have neither space to allocate nor a new size to record.
const SMALL_SYNC: (u32, u32) = (32 << 10, 4);
const AHEAD_BYTES: std::ops::RangeInclusive<u32> = 16 << 10..=256 << 10;
/// With less room than this, zeros would take space that writers have been promised.
const ROOM_FOR_ZEROS: u64 = 64 << 20;
/// A replica whose neighbour has the same bytes in memory gives its own pages back whenever this much more is
/// stable. What is written then takes the machine's memory once, and not once for each replica.
const SPARE_BYTES: u32 = 1 << 20;
/// A chunk is full once it has so many blocks of at most this size on average. They are slow to read, and are merged
/// only after the seal.
const MOST_TINY_BLOCKS: (usize, usize) = (16_384, 512);
/// A sync that takes longer has failed. Far above what a busy disk needs for one chunk.
const SYNC_SECONDS: u32 = 30;

/// Where appended blocks may land. See `Op::Append` and `Op::Pack`.
#[derive(Clone, Copy)]
pub enum Order {
    Strict { after: Option<u64>, at: Option<u32> },
    Any,
}

pub struct Live {
    pub chunk: ChunkId,
    pub created: Instant,
    /// Whether it may go into the reserve.
    overdraw: bool,
    pub relaying: Mutex<()>,
    state: Mutex<State>,
    /// One sync at a time; those who waited for it usually find their bytes covered.
    syncing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    index: Index,
    summary: Summary,
    file_len: u32,
    /// Where the zeros end that were written ahead, if that is past `file_len`.
    zeroed_to: u32,
    small_syncs: u32,
    /// The file's length when the last sync was begun.
    sync_begun_at: u32,
    synced: u32,
    unsynced: Unsynced,
    /// Whether an earlier replica of the chain is on this machine. Readers go to that one.
    is_cached_nearby: bool,
    /// The file's length when its pages were last given back for that reason.
    given_back_to: u32,
    frozen: bool,
    /// A write or sync failed. The file is never synced again: success would prove nothing.
    failed: bool,
}

impl State {
    fn is_full_of_tiny_blocks(&self) -> bool {
        let ((most, average), blocks) = (MOST_TINY_BLOCKS, self.index.blocks());
        blocks >= most && self.index.end() as usize <= blocks * average
    }

    /// Whether it is time to give the pages back, after a sync of the file at this length.
    fn take_spare_pages(&mut self, file_len: u32) -> bool {
        let is_due = self.is_cached_nearby && file_len >= self.given_back_to + SPARE_BYTES;
        if is_due {
            self.given_back_to = file_len;
        }
        is_due
    }
}

/// Whether there are writes to sync, and how to learn if the kernel has failed to write them back.
#[derive(Default)]
enum Unsynced {
    #[default]
    Nothing,
    /// The file has been open since the first of them, so its sync reports any error.
    Held { file: Arc<dyn DiskFile>, _permit: OwnedSemaphorePermit },
    /// Too many files were held. The kernel may forget a closed file's error, but only along with its cached
    /// pages, so reading the blocks back after the sync shows whether they are on the disk.
    Closed { from: u32 },
}

impl Unsynced {
    fn file(&self) -> Option<Arc<dyn DiskFile>> {
        match self {
            Unsynced::Held { file, .. } => Some(file.clone()),
            Unsynced::Nothing | Unsynced::Closed { .. } => None,
        }
    }
}

/// Why a sync did not succeed.
enum SyncError {
    /// Nothing suggests that a write was lost, so it can be tried again.
    Passing(io::Error),
    Failed(io::Error),
}

impl From<io::Error> for SyncError {
    fn from(error: io::Error) -> SyncError {
        SyncError::Failed(error)
    }
}

/// Adds a chunk's next block to its summary.
pub fn summarise(summary: &mut Summary, header: &Header) {
    summary.tail = Tail { len: header.end(), time: header.origin.time };
    summary.blocks += 1;
    summary.stored = summary.stored.saturating_add(header.size() as u32);
    summary.writers.insert(header.origin.writer, LastBlock { seq: header.origin.seq, end: header.end() });
}

impl Live {
    pub fn new(chunk: ChunkId, overdraw: bool) -> Live {
        let state = Mutex::new(State { file_len: HEAD_BYTES as u32, ..State::default() });
        Live {
            chunk,
            created: Instant::now(),
            overdraw,
            relaying: Mutex::default(),
            state,
            syncing: tokio::sync::Mutex::default(),
        }
    }

    pub fn tail(&self) -> Tail {
        self.state.lock().summary.tail
    }

    pub fn find(&self, range: &Range<u32>) -> (Range<u32>, u32) {
        self.state.lock().index.find(range)
    }

    /// Its index so far, if that has at most so many blocks.
    pub fn short_index(&self, most: usize) -> Option<Index> {
        let index = &self.state.lock().index;
        (index.blocks() <= most).then(|| index.clone())
    }

    pub fn is_unsynced(&self) -> bool {
        !matches!(self.state.lock().unsynced, Unsynced::Nothing)
    }

    /// The length of its index, or 0 if it is frozen and so on its way out of memory.
    pub fn growing_blocks(&self) -> usize {
        let state = self.state.lock();
        if state.frozen { 0 } else { state.index.blocks() }
    }

    /// Stops appends for good. Says what the replica holds, unless its disk has failed it.
    pub fn freeze(&self) -> Option<Holding> {
        let mut state = self.state.lock();
        state.frozen = true;
        let all = 0..state.index.end();
        (!state.failed).then(|| Holding {
            ranges: vec![all],
            synced: state.synced,
            presumed_synced: None,
            trusted: true,
            unbroken: true,
            unread: false,
        })
    }

    /// As the primary: gives one writer's blocks the next place in the chunk, and writes them.
    /// Returns where they start, and the blocks as placed.
    pub fn order(&self, store: &Store, mut blocks: BytesMut, order: Order) -> Result<(u32, Bytes), Fault> {
        let mut headers = block::headers(&blocks)?;
        if !headers.iter().all(|(position, header)| header.matches_hash(&blocks[*position..])) {
            return Err(Fault::Damaged);
        }
        let mut state = self.state.lock();
        let start = state.index.end();
        let follows = match (order, headers.first()) {
            (Order::Strict { after, .. }, Some((_, first))) => {
                let last = state.summary.writers.get(&first.origin.writer).map(|last| last.seq);
                after.is_none_or(|after| last == Some(after))
                    && last.is_none_or(|last| last < first.origin.seq)
            }
            (Order::Any, _) | (_, None) => true,
        };
        let len: u64 = headers.iter().map(|(_, header)| u64::from(header.raw_len)).sum();
        let fits = u64::from(start) + len <= CHUNK_BYTES.into()
            && state.index.blocks() + headers.len() <= CHUNK_BLOCKS
            && (headers.is_empty() || !state.is_full_of_tiny_blocks());
        if state.frozen || !follows || !fits {
            return Err(Fault::Closed);
        }
        if matches!(order, Order::Strict { at: Some(at), .. } if at != start) {
            return Err(Fault::WrongOffset { len: start });
        }
        let mut offset = start;
        for (position, header) in &mut headers {
            block::place(&mut blocks[*position..], self.chunk, offset);
            header.offset = offset;
            offset = header.end();
        }
        store.check_room(blocks.len() as u64, self.overdraw)?;
        self.write(&mut state, store, &blocks, &headers)?;
        Ok((start, blocks.freeze()))
    }

    /// Further down the chain: writes blocks that the primary placed from `at` on.
    pub fn follow(&self, store: &Store, blocks: &[u8], at: u32, from_neighbour: bool) -> Result<(), Fault> {
        let headers = block::headers(blocks)?;
        let mut state = self.state.lock();
        if state.frozen || at != state.index.end() {
            return Err(Fault::Closed);
        }
        state.is_cached_nearby = from_neighbour;
        store.check_room(blocks.len() as u64, self.overdraw)?;
        self.write(&mut state, store, blocks, &headers)
    }

    /// While sealing: writes a block that the replica missed.
    pub fn catch_up(&self, store: &Store, header: Header, block: &[u8]) -> Result<(), Fault> {
        self.write(&mut self.state.lock(), store, block, &[(0, header)])
    }

    fn write(
        &self,
        state: &mut State,
        store: &Store,
        blocks: &[u8],
        headers: &[(usize, Header)],
    ) -> Result<(), Fault> {
        if blocks.is_empty() {
            return Ok(());
        }
        let next = |end, (_, header): &(usize, Header)| (header.offset == end).then(|| header.end());
        if state.failed || headers.iter().try_fold(state.index.end(), next).is_none() {
            return Err(Fault::Closed);
        }
        let file = match state.unsynced.file().map_or_else(|| store.live_file(self.chunk), Ok) {
            // Nothing was written, so the replica is in no doubt.
            Err(error) if is_shortage(&error) => return Err(store.failed(self.chunk, error)),
            opened => opened.map_err(|error| self.fail(state, store, error))?,
        };
        let (size, end) = (state.file_len.max(state.zeroed_to), state.file_len + blocks.len() as u32);
        let is_small = state.small_syncs >= SMALL_SYNC.1 && blocks.len() < SMALL_SYNC.0 as usize;
        let ahead = end > size && is_small && store.check_room(ROOM_FOR_ZEROS, false).is_ok();
        let zeroed_to = if ahead { end + end.clamp(*AHEAD_BYTES.start(), *AHEAD_BYTES.end()) } else { size };
        let written = file
            .write_at(state.file_len.into(), blocks)
            .and_then(|()| file.write_zeros(end.max(size).into()..zeroed_to.into()));
        match written {
            Ok(()) => {}
            // A full disk has harmed nothing that was there, which must still be synced.
            Err(error) if is_full(&error) && file.set_size(state.file_len.into()).is_ok() => {
                store.count_shrinkage(size - state.file_len);
                (state.frozen, state.zeroed_to) = (true, 0);
                return Err(store.failed(self.chunk, error));
            }
            Err(error) => return Err(self.fail(state, store, error)),
        }
        for (position, header) in headers {
            state.index.push(state.file_len + *position as u32, header);
            summarise(&mut state.summary, header);
        }
        if matches!(state.unsynced, Unsynced::Nothing) {
            state.unsynced = match store.descriptors.try_hold() {
                Some(_permit) => Unsynced::Held { file, _permit },
                None => Unsynced::Closed { from: state.file_len },
            };
        }
        (state.file_len, state.zeroed_to) = (end, zeroed_to);
        store.count_growth(end.max(zeroed_to) - size, blocks.len());
        Ok(())
    }

    /// A failure freezes the replica, so the next append brings on a seal.
    pub fn sync_early_if_due(self: &Arc<Self>, store: &Arc<Store>) {
        let mut state = self.state.lock();
        if state.file_len - state.sync_begun_at >= EARLY_SYNC_BYTES && self.syncing.try_lock().is_ok() {
            state.sync_begun_at = state.file_len;
            let (live, store) = (self.clone(), store.clone());
            tokio::spawn(async move { live.sync(&store, live.tail().len).await });
        }
    }

    /// Returns once the first `len` bytes are stable.
    pub async fn sync(&self, store: &Arc<Store>, len: u32) -> Result<(), Fault> {
        let _alone = self.syncing.lock().await;
        if self.state.lock().synced >= len {
            return Ok(());
        }
        self.sync_all(store, None).await
    }

    /// Adds the index to a frozen replica, and syncs it.
    pub async fn seal(&self, store: &Arc<Store>) -> Result<Summary, Fault> {
        let _alone = self.syncing.lock().await;
        let index = self.state.lock().index.encode(self.chunk);
        self.sync_all(store, Some(index)).await?;
        store.settle(self.chunk);
        Ok(self.state.lock().summary.clone())
    }

    async fn sync_all(&self, store: &Arc<Store>, index: Option<Vec<u8>>) -> Result<(), Fault> {
        let (file, closed_from, before, len, file_len, zeroed_to) = {
            let mut state = self.state.lock();
            if state.failed {
                return Err(Fault::Closed);
            }
            state.sync_begun_at = state.file_len;
            let closed_from = if let Unsynced::Closed { from } = state.unsynced { Some(from) } else { None };
            (
                state.unsynced.file(),
                closed_from,
                state.synced,
                state.index.end(),
                state.file_len,
                state.zeroed_to,
            )
        };
        let (chunk, shared) = (self.chunk, store.clone());
        let has_spare_pages = self.state.lock().take_spare_pages(file_len);
        let sync = move || {
            let file = match file.map_or_else(|| shared.live_file(chunk), Ok) {
                Err(error) if is_shortage(&error) => return Err(SyncError::Passing(error)),
                opened => opened?,
            };
            let mut index_at = 0;
            let record =
                |synced, index_at| file.write_at(PROGRESS_AT as u64, &Progress { synced, index_at }.encode());
            if let Some(index) = &index {
                if zeroed_to > file_len {
                    file.set_size(file_len.into())?;
                    shared.count_shrinkage(zeroed_to - file_len);
                }
                match file.write_at(file_len.into(), index) {
                    // Readers can rebuild it, and emptying a file to make room needs its seal.
                    Err(error) if is_full(&error) => file.set_size(file_len.into())?,
                    written => {
                        written?;
                        shared.count_written(index.len());
                        index_at = file_len;
                        record(before, index_at)?;
                    }
                }
            }
            file.sync()?;
            if before == 0 {
                shared.disk.sync_names()?;
            }
            if let Some(from) = closed_from {
                read_back(chunk, &*file, from..file_len)?;
            }
            if has_spare_pages {
                // The first page and the last are about to be written again.
                file.forget_range(HEAD_BYTES as u64..file_len.into());
            }
            Ok(record(len, index_at)?)
        };
        let synced = unless_hung(async {
            let admitted = store.descriptors.admit_sync().await;
            let began = Instant::now();
            // The thread keeps the permit, since one that hangs outlasts this future.
            let synced = offload(&store.host, move || {
                let _admitted = admitted;
                sync()
            });
            synced.await.inspect(|()| store.timings.record_sync(began.elapsed(), len - before))
        });
        let synced = synced.await;
        let mut state = self.state.lock();
        match synced {
            Ok(()) => {}
            Err(SyncError::Passing(error)) => {
                tracing::warn!("cannot sync the replica of chunk {chunk} for now: {error}");
                return Err(Fault::Failed(error.to_string()));
            }
            Err(SyncError::Failed(error)) => return Err(self.fail(&mut state, store, error)),
        }
        state.synced = len;
        state.small_syncs = if len - before < SMALL_SYNC.0 { state.small_syncs.saturating_add(1) } else { 0 };
        if state.index.end() == len {
            state.unsynced = Unsynced::Nothing;
        } else if let Unsynced::Closed { from } = &mut state.unsynced {
            *from = file_len;
        }
        Ok(())
    }

    fn fail(&self, state: &mut State, store: &Store, error: io::Error) -> Fault {
        (state.frozen, state.failed, state.unsynced) = (true, true, Unsynced::Nothing);
        store.failed(self.chunk, error)
    }
}

/// Checks that a part of a file that was just synced holds nothing but sound blocks.
fn read_back(chunk: ChunkId, file: &dyn DiskFile, part: Range<u32>) -> Result<(), SyncError> {
    let bytes = file.read_vec(part.start.into(), part.len()).map_err(SyncError::Passing)?;
    let sound: usize = block::salvage(chunk, &bytes).iter().map(|(_, header)| header.size()).sum();
    if sound < bytes.len() {
        return Err(io::Error::other("what was written did not reach the disk").into());
    }
    Ok(())
}

/// A disk that hangs would otherwise hold up every chain through it, while its chunkd seems well. The
/// time is counted in steps, so that a process that was paused does not blame its disk.
async fn unless_hung(sync: impl Future<Output = Result<(), SyncError>>) -> Result<(), SyncError> {
    let mut sync = std::pin::pin!(sync);
    for _ in 0..SYNC_SECONDS {
        if let Ok(synced) = timeout(Duration::from_secs(1), &mut sync).await {
            return synced;
        }
    }
    Err(io::Error::new(io::ErrorKind::TimedOut, format!("a sync has taken over {SYNC_SECONDS} s")).into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chain::freeze_largest;
    use cairn_wire::{block::Origin, limits::BLOCK_BYTES};

    const CHUNK: ChunkId = ChunkId(7);

    #[test]
    fn reading_back_finds_a_write_that_the_disk_has_dropped() {
        let (file, run) =
            (tempfile::tempfile().unwrap(), block::encode_placed(CHUNK, Origin::default(), b"line"));
        let read = || read_back(CHUNK, &file, 0..run.len() as u32);
        file.write_at(0, &run).unwrap();
        assert!(read().is_ok());
        file.write_zeros(0..run.len() as u64).unwrap();
        assert!(matches!(read(), Err(SyncError::Failed(_))));
    }

    #[test]
    fn the_largest_indexes_are_frozen_until_the_rest_fit() {
        let replica = |blocks: usize| {
            let (live, run) = (
                Live::new(CHUNK, false),
                block::encode_placed(CHUNK, Origin::default(), &vec![0; blocks * BLOCK_BYTES]),
            );
            for (at, header) in block::headers(&run).unwrap() {
                live.state.lock().index.push(at as u32, &header);
            }
            Arc::new(live)
        };
        let replicas = [2, 5, 1, 4].map(replica);
        freeze_largest(&replicas, 12);
        assert_eq!(replicas.each_ref().map(|live| live.growing_blocks()), [2, 5, 1, 4]);
        freeze_largest(&replicas, 6);
        assert_eq!(replicas.each_ref().map(|live| live.growing_blocks()), [2, 0, 1, 0]);
    }
}
