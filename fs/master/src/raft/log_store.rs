//! The log as openraft sees it: written through to the disk, and read from memory.

use super::{
    Entry, StorageError, Types, from_stored, head_start::End, message::Append, network::Network,
    storage_error, to_stored,
};
use crate::{
    room::Gauge,
    storage::{
        log::{Ballot, Content, Log, Payload, Point, Record},
        reserve::Reserve,
    },
    timings::Timings,
};
use cairn_wire::host::{Host, offload};
use openraft::{
    LogId, LogState, RaftLogReader, Vote,
    storage::{LogFlushed, RaftLogStorage},
};
use parking_lot::Mutex;
use std::{
    fmt::Debug,
    io,
    ops::{Range, RangeBounds},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

/// A follower hears nothing else while entries arrive, so they must do so well within an election's timeout.
const SEND_BYTES: usize = 256 << 10;
/// The log's end is marked once it has rested this long, so a busy log pays nothing for that.
const MARK_END_AFTER: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct LogStore {
    network: Network,
    log: Arc<Mutex<Log>>,
    content: Arc<Mutex<Content>>,
    /// The last entry that this run knows to be committed.
    committed: Arc<Mutex<Option<Point>>>,
    /// The writes since the log's end was last marked.
    unmarked: Arc<AtomicU64>,
    /// See `Machine::stored_through`.
    stored_through: watch::Receiver<Option<u64>>,
    reserve: Reserve,
    gauge: Gauge,
    pub timings: Arc<Timings>,
}

impl LogStore {
    pub fn new(
        network: Network,
        log: Log,
        content: Content,
        stored_through: watch::Receiver<Option<u64>>,
        reserve: Reserve,
        gauge: Gauge,
    ) -> LogStore {
        gauge.update(|usage| (usage.log_bytes, usage.log_file_bytes) = (content.bytes, log.file_bytes()));
        LogStore {
            network,
            committed: Arc::default(),
            log: Arc::new(Mutex::new(log)),
            content: Arc::new(Mutex::new(content)),
            unmarked: Arc::default(),
            stored_through,
            reserve,
            gauge,
            timings: Arc::default(),
        }
    }

    /// The last entry that can go, if no more than these entries and bytes are kept up to `checkpoint`.
    pub fn last_to_drop(&self, checkpoint: u64, most_entries: u64, most_bytes: u64) -> Option<u64> {
        let (content, mut bytes) = (self.content.lock(), 0);
        for (index, (_, payload)) in content.entries.range(..=checkpoint).rev() {
            bytes += payload.bytes();
            if bytes > most_bytes || checkpoint - index >= most_entries {
                return Some(*index);
            }
        }
        None
    }

    pub fn has(&self, index: u64) -> bool {
        self.content.lock().entries.contains_key(&index)
    }

    /// The first of these entries, and more of them until they take so many bytes.
    pub fn stored_entries(&self, wanted: Range<u64>, most_bytes: usize) -> io::Result<Vec<(Point, Payload)>> {
        let (content, mut entries, mut bytes) = (self.content.lock(), Vec::new(), 0);
        for index in wanted {
            let entry = content
                .entries
                .get(&index)
                .ok_or_else(|| io::Error::other("it is too far behind for the log"))?;
            bytes += entry.1.bytes();
            entries.push(entry.clone());
            if bytes >= most_bytes as u64 {
                break;
            }
        }
        Ok(entries)
    }

    /// If this master leads, sends its new entries to the followers that have all before them.
    async fn give_head_start(&self, entries: &[(Point, Payload)]) -> Result<(), StorageError> {
        // A follower that alone held its own removal could neither stand nor vote for the shorter log of another.
        if entries.iter().any(|(_, payload)| matches!(payload, Payload::Members(_))) {
            return Ok(());
        }
        let (stored, after) = {
            let content = self.content.lock();
            (content.vote, content.last())
        };
        let Some(stored) = stored else { return Ok(()) };
        let ballot = Ballot { won: true, ..stored };
        // Only a leader has followers that answer to its ballot.
        let followers = self.network.followers_at(End { ballot, last: after });
        if followers.is_empty() {
            return Ok(());
        }
        // With a ballot that it has won, a master that restarts would go on leading in the same term.
        if stored.won {
            self.write(Record::Vote(Ballot { won: false, ..stored })).await?;
        }
        let append = Append { ballot, after, entries: entries.to_vec(), committed: *self.committed.lock() };
        for (follower, address) in followers {
            self.network.send_ahead(follower, &address, append.clone());
        }
        Ok(())
    }

    /// An error stops Raft, and with it the master.
    async fn write(&self, record: Record) -> Result<(), StorageError> {
        let (log, reserve, gauge) = (self.log.clone(), self.reserve.clone(), self.gauge.clone());
        let write = move || {
            let mut log = log.lock();
            let before = log.file_bytes();
            log.write(&record)?;
            // Most writes go over zeros that were written ahead, and take no space.
            if log.file_bytes() != before {
                let left = reserve.refill()?;
                gauge.update(|usage| (usage.left, usage.log_file_bytes) = (left, log.file_bytes()));
            }
            Ok(record)
        };
        let began = Instant::now();
        let record = offload(&self.network.host, write).await.map_err(storage_error)?;
        self.timings.record_sync(began.elapsed());
        self.mark_end_soon();
        let mut content = self.content.lock();
        content.take(record);
        self.gauge.update(|usage| usage.log_bytes = content.bytes);
        Ok(())
    }

    fn mark_end_soon(&self) {
        if self.unmarked.fetch_add(1, SeqCst) > 0 {
            return;
        }
        let (host, log, unmarked) =
            (self.network.host.clone(), Arc::downgrade(&self.log), self.unmarked.clone());
        tokio::spawn(async move {
            loop {
                let before = unmarked.load(SeqCst);
                sleep(MARK_END_AFTER).await;
                if unmarked.compare_exchange(before, 0, SeqCst, SeqCst).is_ok() {
                    break;
                }
            }
            if let Some(log) = log.upgrade() {
                mark_end(&host, log).await;
            }
        });
    }

    /// For a master that is about to stop.
    pub async fn mark_end(&self) {
        mark_end(&self.network.host, self.log.clone()).await;
    }
}

/// Every record is stable without it, and the next write finds out whether the disk still works.
async fn mark_end(host: &Arc<dyn Host>, log: Arc<Mutex<Log>>) {
    if let Err(error) = offload(host, move || log.lock().mark_end()).await {
        tracing::warn!("cannot mark the end of the log: {error}");
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> Result<Vec<Entry>, StorageError>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Ok(self.content.lock().entries.range(range).map(|(_, entry)| from_stored(entry)).collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> Result<Vec<Entry>, StorageError> {
        let (content, mut bytes) = (self.content.lock(), 0);
        let fitting = content.entries.range(start..end).map(|(_, entry)| entry).take_while(|(_, payload)| {
            let room = bytes < SEND_BYTES;
            bytes += if let Payload::Batch(batch) = payload { batch.len() } else { 0 };
            room
        });
        Ok(fitting.map(from_stored).collect())
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = LogStore;

    async fn get_log_state(&mut self) -> Result<LogState<Types>, StorageError> {
        let content = self.content.lock();
        let last = content.last();
        Ok(LogState { last_purged_log_id: content.purged.map(Into::into), last_log_id: last.map(Into::into) })
    }

    async fn get_log_reader(&mut self) -> LogStore {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote<u64>) -> Result<(), StorageError> {
        self.write(Record::Vote(vote.into())).await
    }

    async fn read_vote(&mut self) -> Result<Option<Vote<u64>>, StorageError> {
        Ok(self.content.lock().vote.map(Into::into))
    }

    async fn save_committed(&mut self, committed: Option<LogId<u64>>) -> Result<(), StorageError> {
        *self.committed.lock() = committed.map(Point::from);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, flushed: LogFlushed<Types>) -> Result<(), StorageError>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let entries: Vec<(Point, Payload)> = entries.into_iter().map(to_stored).collect();
        self.give_head_start(&entries).await?;
        self.write(Record::Entries(entries)).await?;
        flushed.log_io_completed(Ok(()));
        Ok(())
    }

    async fn truncate(&mut self, from: LogId<u64>) -> Result<(), StorageError> {
        self.write(Record::Truncate(from.index)).await
    }

    /// openraft asks for this while a checkpoint from the leader is still being installed. A crash
    /// between the two would leave entries that are in neither the log nor the checkpoint.
    async fn purge(&mut self, through: LogId<u64>) -> Result<(), StorageError> {
        let settled =
            self.stored_through.wait_for(|stored| stored.is_none_or(|stored| stored >= through.index));
        if !settled.await.is_ok_and(|stored| stored.is_some()) {
            return Err(storage_error(io::Error::other("the checkpoint could not be installed")));
        }
        self.write(Record::Purge(through.into())).await
    }
}
