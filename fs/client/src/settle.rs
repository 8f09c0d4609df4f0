//! Waiting for writes to land.

use crate::{File, Shared, open_files::OpenFile, stream::Stream};
use cairn_wire::master_api::Question;
use futures::future::join_all;
use std::{sync::Arc, time::Duration};
use tokio::time::timeout;

/// A file is blocked once nothing of it has landed in this many seconds in which a master answered.
/// That is twice what going round a hung chunkd takes.
const BLOCKED_SECONDS: u32 = 10;

impl OpenFile {
    /// Returns once all that was written before has landed or failed.
    pub async fn settle(&self, shared: &Shared) {
        self.settle_through(self.send_now(shared)).await;
    }

    /// Has all that was written sent at once, and returns the number of its last batch.
    pub fn send_now(&self, shared: &Shared) -> u64 {
        let mut stream = self.stream.lock();
        if stream.close(shared, |_| {}) {
            self.work.notify_one();
        }
        stream.last_batch
    }

    /// Returns what `look` finds, once it finds anything.
    pub async fn await_progress<T>(&self, look: impl Fn(&Stream) -> Option<T>) -> T {
        loop {
            let progress = self.progress.notified();
            if let Some(found) = look(&self.stream.lock()) {
                return found;
            }
            progress.await;
        }
    }

    pub async fn settle_through(&self, last: u64) {
        self.await_progress(|stream| stream.has_settled(last).then_some(())).await;
    }

    /// As `settle`, but if the writes have to wait for space, it returns how many bytes they are.
    pub async fn settle_unless_full(&self, shared: &Shared) -> Option<u64> {
        let last = self.send_now(shared);
        let outcome = |stream: &Stream| {
            if stream.has_settled(last) { Some(None) } else { stream.bytes_awaiting_space().map(Some) }
        };
        self.await_progress(outcome).await
    }

    /// As `settle`, but gives up on a file that is blocked while the rest of the cluster works.
    async fn settle_unless_blocked(&self, shared: &Shared) {
        let last = self.send_now(shared);
        let (mut seen, mut seconds) = (None, 0);
        loop {
            {
                let mut stream = self.stream.lock();
                if seen.replace(stream.settled) != Some(stream.settled) {
                    seconds = 0;
                }
                if seconds == BLOCKED_SECONDS {
                    tracing::warn!("freeing a lock although writes to inode {} are blocked", self.inode);
                    stream.stuck_at = seen;
                }
                if stream.has_settled(last) || stream.stuck_at == seen {
                    return;
                }
            }
            if timeout(Duration::from_secs(1), self.settle_through(last)).await.is_err()
                && shared.ask(Question::Path { inode: self.inode }).await.is_ok()
            {
                seconds += 1;
            }
        }
    }
}

impl Shared {
    /// Returns once all that this client has written, to any file, has landed or failed. Of its drafts, only those
    /// that have been released are published.
    pub async fn settle_all(self: &Arc<Self>) {
        let files = self.files.lock().all_open();
        let settle = async |file: &Arc<OpenFile>| {
            if file.stream.lock().draft.as_ref().is_some_and(|draft| draft.is_released) {
                drop(File::new(self, file.inode).take_turn().await);
            }
            file.settle(self).await;
        };
        join_all(files.iter().map(settle).collect::<Vec<_>>()).await;
    }

    /// The same, but for the files that are blocked.
    pub async fn settle_all_unblocked(&self) {
        let files = self.files.lock().all_open();
        join_all(files.iter().map(|file| file.settle_unless_blocked(self))).await;
    }
}
