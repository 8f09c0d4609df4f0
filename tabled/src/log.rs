//! A journal with group commit, for a server's commit log and for the metadata table.
//!
//! A call acts at once on state that may be ahead of the journal. Its answer is then held until a batch that
//! was taken after it is confirmed. That one rule makes writes durable and reads fresh. If a batch fails, the
//! state is thrown away.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use cairn_journal::Owner;
use cairn_tabled_client::proto::Result;
use parking_lot::{Condvar, Mutex};
use tokio::sync::{oneshot, watch};
use tonic::Status;

/// What a journal is the log of.
pub trait Logged: Send + 'static {
    /// Records that replace a log of `size` bytes, if that is worth it. They may cover records that are not
    /// committed yet, so a replay must skip what it has already seen.
    fn checkpoint(&self, size: u64) -> Option<Vec<Bytes>>;
}

#[derive(Default)]
struct Batch {
    records: Vec<Bytes>,
    waiting: Vec<oneshot::Sender<()>>,
    ended: bool,
}

#[derive(Default)]
pub struct Log {
    next: Mutex<Batch>,
    work: Condvar,
    queued_bytes: AtomicU64,
    /// Why it has ended.
    ended: watch::Sender<Option<String>>,
}

impl Log {
    /// Commits on a thread of its own, until the first error or `end`.
    pub fn start(self: &Arc<Self>, mut owner: Owner, state: impl Logged) {
        let log = self.clone();
        std::thread::spawn(move || {
            if let Err(error) = log.commit_all(&mut owner, &state) {
                log.end(&error.to_string());
            }
        });
    }

    fn commit_all(&self, owner: &mut Owner, state: &impl Logged) -> cairn_journal::Result<()> {
        loop {
            let batch = {
                let mut next = self.next.lock();
                self.work.wait_while(&mut next, |next| next.waiting.is_empty() && !next.ended);
                if next.ended {
                    return Ok(());
                }
                std::mem::take(&mut *next)
            };
            owner.commit(&batch.records)?;
            self.queued_bytes
                .fetch_sub(batch.records.iter().map(|record| record.len() as u64).sum(), Relaxed);
            batch.waiting.into_iter().for_each(|confirm| _ = confirm.send(()));
            if !owner.is_rolling_over()
                && let Some(checkpoint) = state.checkpoint(owner.log_size())
            {
                owner.begin_roll_over(checkpoint)?;
            }
        }
    }

    /// The record is written with the next call of `confirm`.
    pub fn append(&self, record: Bytes) {
        self.queued_bytes.fetch_add(record.len() as u64, Relaxed);
        self.next.lock().records.push(record);
    }

    pub fn queued_bytes(&self) -> u64 {
        self.queued_bytes.load(Relaxed)
    }

    /// Ends once all that was appended before is stable, and nobody had taken the journal over by now.
    pub fn confirm(&self) -> impl Future<Output = Result<()>> + use<> {
        let (confirm, confirmed) = oneshot::channel();
        let mut next = self.next.lock();
        if !next.ended {
            next.waiting.push(confirm);
        }
        drop(next);
        self.work.notify_one();
        async { confirmed.await.map_err(|_| Status::unavailable("the server has lost its log")) }
    }

    pub fn end(&self, why: &str) {
        *self.next.lock() = Batch { ended: true, ..Batch::default() };
        self.work.notify_one();
        self.ended.send_modify(|ended| _ = ended.get_or_insert_with(|| why.to_owned()));
    }

    pub fn has_ended(&self) -> bool {
        self.ended.borrow().is_some()
    }

    pub async fn ended(&self) -> String {
        let mut ended = self.ended.subscribe();
        ended.wait_for(Option::is_some).await.ok().and_then(|why| why.clone()).unwrap_or_default()
    }
}
