//! A handle on a file.

use crate::{
    Result, Shared,
    effects::Effects,
    error::Fate,
    losses::REPORTING_TIME,
    open_files::{Hold, OpenFile},
    read_ahead::Reading,
    rhythm::Rhythm,
    seen::Seen,
    stream::{BATCH_COST, Lack, Stream, Then},
    tail::attr_with,
    witness::Witness,
};
use bytes::Bytes;
use cairn_wire::{
    ids::{ChunkId, Inode},
    limits::{KEEP_ALIVE, RECORD_BYTES},
    master_api::{Change, Guard},
    node::Attr,
    refusal::Refusal,
};
use futures::FutureExt;
use parking_lot::Mutex;
use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};
use tokio::{sync::oneshot, time::timeout};

/// An open file. It goes on working if the file is renamed or deleted.
///
/// Once a write has failed, so does every later one through the same handle: what is in the file is
/// always a prefix of what the handle wrote. Dropping the handle does not wait for its writes, nor
/// cancel them; [`flush`](File::flush) first to learn how they ended.
pub struct File {
    pub(crate) hold: Hold,
    epoch: u64,
    pub(crate) fate: Fate,
    /// The number of the last batch that it has added to.
    last_batch: AtomicU64,
    /// Set once a write has found no room. Those before it still land, and those after it are refused.
    pub(crate) cut_off: OnceLock<Refusal>,
    /// Whether it counts in the stream's `writers`, and in its `mappers`.
    pub(crate) is_writer: AtomicBool,
    pub(crate) is_mapper: AtomicBool,
    pub(crate) reading: Mutex<Reading>,
    pub(crate) seen: Mutex<Seen>,
    pub(crate) rhythm: Mutex<Rhythm>,
    pub(crate) witness: Option<Arc<dyn Witness>>,
}

impl Drop for File {
    fn drop(&mut self) {
        self.stop_writing();
        self.hold.file.handles.fetch_sub(1, Relaxed);
    }
}

impl File {
    pub(crate) fn new(shared: &Arc<Shared>, inode: Inode) -> File {
        let hold = Hold::new(shared, inode);
        hold.file.handles.fetch_add(1, Relaxed);
        let leased = shared.leases.lock().view(inode);
        let epoch = {
            let mut stream = hold.file.stream.lock();
            if let Some(leased) = leased {
                stream.note_replicas(shared, &leased.view.attr);
                stream.note_scope(leased.view.scope);
            }
            stream.epoch
        };
        File {
            hold,
            epoch,
            fate: Fate::default(),
            last_batch: AtomicU64::new(0),
            cut_off: OnceLock::new(),
            is_writer: AtomicBool::new(false),
            is_mapper: AtomicBool::new(false),
            reading: Mutex::default(),
            seen: Mutex::default(),
            rhythm: Mutex::default(),
            witness: None,
        }
    }

    /// Appends one record of at most [`RECORD_BYTES`](crate::RECORD_BYTES), and returns its offset
    /// once every replica has it. It is stable within 2 s, or after [`sync`](File::sync).
    pub async fn append(&self, record: &[u8]) -> Result<u64> {
        if !(1..=RECORD_BYTES).contains(&record.len()) {
            return Err(Refusal::Invalid(format!(
                "a record holds 1 to {RECORD_BYTES} bytes, not {}",
                record.len()
            ))
            .into());
        }
        self.writing(async {
            let (report, end) = oneshot::channel();
            let mut report = Some(report);
            self.when_there_is_room(|| {
                self.offer(None, record, Then::Close(&mut |batch| batch.report_end = report.take()))
            })
            .await?;
            match end.await {
                Ok(end) => Ok(end - record.len() as u64),
                Err(_) => self.check_fate().and(Err(crate::Error::WritesLost)),
            }
        })
        .await
    }

    /// Appends without waiting for the replicas, which is much faster than [`append`](File::append)
    /// for many records. Up to [`RECORD_BYTES`](crate::RECORD_BYTES) are one record; more may have
    /// other writers' records among them. A failure shows in a later call.
    pub async fn write(&self, data: &[u8]) -> Result<()> {
        self.write_from(None, data).await
    }

    /// Returns once all that this client has written to the file is on every replica, where any
    /// reader sees it.
    pub async fn flush(&self) -> Result<()> {
        self.writing(async {
            self.hold.file.settle(&self.hold.shared).await;
            if self.hold.file.has_unpublished() {
                self.publish(&self.take_turn().await).await?;
            }
            self.check_fate()
        })
        .await
    }

    /// As [`flush`](File::flush), and returns only once all that this handle wrote or read, and all
    /// before it in the file, survives a power cut.
    pub async fn sync(&self) -> Result<()> {
        if self.hold.file.has_unpublished() {
            self.flush().await?;
        }
        self.sync_stream().await
    }

    /// As `sync`, but it leaves a draft's revision unpublished.
    #[doc(hidden)]
    pub async fn sync_stream(&self) -> Result<()> {
        let Hold { shared, file } = &self.hold;
        let seen = self.seen.lock().clone();
        let by_last_batch = self.sync_is_on_its_way() || self.sync_with_filling_batch();
        self.writing(file.settle(shared).map(|()| self.check_fate())).await?;
        // The last batch made all before it in its own chunk stable, if that is where it went.
        let (last_chunk, unsynced) = {
            let stream = file.stream.lock();
            (stream.target.as_ref().map(|target| target.chunk), stream.unsynced)
        };
        if by_last_batch && unsynced.is_none() && seen.is_within(last_chunk) {
            return Ok(());
        }
        self.writing(async {
            let landed = file.stream.lock().unsynced;
            let (leased, _) = shared.view_to_end(file.inode, None, self.guard()?, true).await?;
            let open = leased.view.open.as_ref().map(|open| open.chunk);
            if let Some((chunk, seq)) = landed {
                let mark = if open == Some(chunk) { seq } else { shared.seal(file.inode, chunk).await?.seq };
                self.take_mark((chunk, seq), mark).await;
            }
            self.check_kept(seen, open).await?;
            self.check_fate()
        })
        .await
    }

    /// See `Stream::check_mark`. If the block that landed is gone, it returns once the master knows.
    pub(crate) async fn take_mark(&self, landed: (ChunkId, u64), mark: u64) {
        let Hold { shared, file } = &self.hold;
        file.stream.lock().check_mark(landed, mark);
        if mark < landed.1 {
            self.hold.wake_sender();
            file.settle(shared).await;
        }
    }

    /// Whether the last write has asked for the sync, and still awaits its answer. An answer that came earlier says
    /// nothing of a lock that was lost since, or of pages that another handle has cached since.
    fn sync_is_on_its_way(&self) -> bool {
        let was_foreseen = self.rhythm.lock().note_sync();
        was_foreseen && self.hold.file.stream.lock().settled < self.last_batch.load(Relaxed)
    }

    /// If this handle has written to the batch that is being filled, sends that now, to be synced.
    fn sync_with_filling_batch(&self) -> bool {
        let Hold { shared, file } = &self.hold;
        let mut stream = file.stream.lock();
        let is_closed = stream.is_filled_by(&self.fate) && stream.close(shared, |batch| batch.sync = true);
        if is_closed {
            file.work.notify_one();
        }
        is_closed
    }

    /// Reads `len` bytes, or fewer if the file ends first.
    pub async fn read(&self, offset: u64, len: usize) -> Result<Bytes> {
        let mut parts = self.read_parts(offset, len).await?;
        Ok(if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() })
    }

    /// The file's length now.
    pub async fn size(&self) -> Result<u64> {
        let Hold { shared, file } = &self.hold;
        let guard = self.guard()?;
        shared.patiently(file.attr_now(shared, guard)).await.map(|attr| attr.size)
    }

    pub(crate) async fn writing<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let Hold { shared, file } = &self.hold;
        let done = shared.within(shared.options.write_patience, work).await;
        if let Err(error @ crate::Error::TimedOut(_)) = &done
            && self.fate.set(error.clone()).is_ok()
        {
            let has_unsettled_writes = file.stream.lock().settled < self.last_batch.load(Relaxed);
            if has_unsettled_writes || file.has_unpublished() {
                shared.report_loss(file.inode, REPORTING_TIME).await;
            }
        }
        done
    }

    /// The session that calls for this handle depend on, if the handle still works.
    pub(crate) fn guard(&self) -> Result<Guard> {
        let stream = self.hold.file.stream.lock();
        stream.check_epoch(self.epoch).map(|()| stream.guard)
    }

    pub(crate) fn check_fate(&self) -> Result<()> {
        match self.fate.get() {
            Some(failure) => Err(failure.clone()),
            None => self.guard().map(drop),
        }
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        self.check_fate()?;
        if let Some(why) = self.cut_off.get() {
            return Err(why.clone().into());
        }
        if self.hold.shared.is_leaving.load(Relaxed) {
            return Err(crate::Error::Leaving);
        }
        Ok(())
    }

    /// Returns the file's attributes afterwards.
    pub(crate) async fn change(&self, change: Change) -> Result<Attr> {
        let (shared, guard) = (&self.hold.shared, self.guard()?);
        Ok(shared.note_expiry(guard, shared.change(guard, change).await)?.node.unwrap_or_default())
    }

    pub(crate) async fn when_there_is_room(
        &self,
        mut offer: impl FnMut() -> Result<Option<Lack>>,
    ) -> Result<()> {
        let Hold { shared, file } = &self.hold;
        loop {
            let shrunk = shared.backlog.shrunk.notified();
            match offer()? {
                None => return Ok(()),
                // The writes that are in the way may be waiting for space, and this one must then be refused.
                Some(Lack::Memory) => drop(timeout(KEEP_ALIVE, shrunk).await),
                Some(Lack::EndOfDraft) => Box::pin(self.end_draft_for_append()).await?,
                Some(Lack::ReplicaCount) => {
                    let leased = shared.any_view(file.inode, None).await?;
                    file.stream.lock().note_replicas(shared, &leased.view.attr);
                }
                Some(Lack::Promise { replicas, bytes }) => {
                    shared
                        .await_promise(replicas, bytes)
                        .await
                        .inspect_err(|error| self.note_cut_off(error))?;
                }
                Some(Lack::Allowance { bytes }) => {
                    let allowed = Box::pin(shared.await_allowance(file, bytes as u64)).await;
                    allowed.inspect_err(|error| self.note_cut_off(error))?;
                }
            }
        }
    }

    fn note_cut_off(&self, error: &crate::Error) {
        self.cut_off.get_or_init(|| match error {
            crate::Error::Refused(why) => why.clone(),
            _ => Refusal::NoSpace,
        });
    }

    /// Adds to the stream, unless something is lacking.
    pub(crate) fn offer(&self, at: Option<u64>, data: &[u8], then: Then<'_>) -> Result<Option<Lack>> {
        let Hold { shared, file } = &self.hold;
        self.check_writable()?;
        let is_news = {
            let stream: &mut Stream = &mut file.stream.lock();
            stream.check_epoch(self.epoch)?;
            if at.is_none() && !stream.may_stream(None) {
                return Ok(Some(Lack::EndOfDraft));
            }
            // The start of a record has waited for room for all of it.
            let needed = if matches!(then, Then::AwaitRest) { RECORD_BYTES } else { data.len() };
            let is_rest = stream.is_rest_of_record(&self.fate, at, data.len(), &then);
            if !is_rest
                && let Some(lack) = stream
                    .lack(shared, 0, needed + BATCH_COST)
                    .or_else(|| stream.lack_of_allowance(shared, needed))
            {
                return Ok(Some(lack));
            }
            let then = if matches!(then, Then::Linger) && !is_rest {
                if self.rhythm.lock().note_write() { Then::Sync } else { Then::Linger }
            } else {
                self.rhythm.lock().note_other_write();
                then
            };
            let is_news = stream.push(shared, &self.fate, at, data, then);
            self.last_batch.store(stream.last_batch, Relaxed);
            if let Some(witness) = &self.witness {
                stream.witnesses.accepted(stream.last_batch, &self.fate, witness);
            }
            Effects::note();
            is_news
        };
        if is_news {
            self.hold.wake_sender();
        }
        Ok(None)
    }
}

impl OpenFile {
    pub async fn attr_now(&self, shared: &Shared, guard: Guard) -> Result<Attr> {
        self.settle(shared).await;
        let (leased, tail) = shared.view_to_end(self.inode, None, guard, false).await?;
        if let Some(open) = &leased.view.open {
            self.note_tail(open.chunk, tail);
        }
        let mut attr = attr_with(&leased.view, tail);
        self.add_revision_to(&mut attr, &leased.view, shared.id);
        Ok(attr)
    }
}

#[doc(hidden)]
impl File {
    pub fn with_witness(mut self, witness: Arc<dyn Witness>) -> File {
        self.witness = Some(witness);
        self
    }

    pub fn inode(&self) -> Inode {
        self.hold.file.inode
    }

    /// Appends a few bytes that may be only the start of a record. They land in one piece with the handle's next
    /// append, unless another write, `end_record` or a long silence comes first. Until then the file does not settle.
    pub async fn begin_record(&self, start: &[u8]) -> Result<()> {
        assert!(start.len() <= RECORD_BYTES, "the start of a record is no longer than a record");
        self.writing(self.when_there_is_room(|| self.offer(None, start, Then::AwaitRest))).await
    }

    pub fn end_record(&self) {
        let Hold { shared, file } = &self.hold;
        if file.stream.lock().end_record(shared) {
            file.work.notify_one();
        }
    }
}
