//! The mount's part in drafts: which handles have one, keeping that in the ledger, and stores through mappings.

use crate::{
    errno::{Failure, Result},
    filesystem::Filesystem,
    handle::Handle,
    ledger::{Flag, Kind},
    request,
};
use cairn_client::internal::{Drafting, ids::Inode};
use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

/// `munmap` leaves only so many pages to the kernel. Stores that go on for longer come from a mapping that is still there.
const WRITEBACK_TIME: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(1);

impl Filesystem {
    /// Call it when a handle is opened, and when it has emptied its file.
    pub async fn join_draft(&self, handle: &Handle, wants_mapping: bool) -> Result<Drafting> {
        if !handle.slot.has(Flag::Positional) {
            return Ok(Drafting::Nothing);
        }
        let drafting = handle.file.join_draft(wants_mapping).await?;
        if drafting != Drafting::Nothing {
            handle.slot.clear(Flag::MayReplace);
        }
        if drafting == Drafting::Map {
            handle.slot.set(Flag::Mapper);
        }
        self.record_draft(handle);
        Ok(drafting)
    }

    /// Lets the next process take the draft up. If the ledger is full, the draft ends with this one.
    pub fn record_draft(&self, handle: &Handle) {
        let mut record = handle.opened.draft_record.lock();
        if !handle.file.has_draft() {
            *record = None;
        } else if record.is_none() {
            *record = self.ledger.add(Kind::Draft, handle.opened.inode);
            if let Some(slot) = record.as_ref() {
                slot.set_author(self.nodes.client_id());
            }
        }
    }

    /// Blocks until the mappings of the file that have ended are written back and released. The kernel queues the stores
    /// before `munmap` returns, and the release while it takes the answer to the last of them.
    pub fn await_writeback(&self, inode: Inode) {
        let Some(opened) = self.handles.lock().opened(inode) else { return };
        let (stores, limit) = (&opened.stores, Instant::now() + WRITEBACK_TIME);
        while Instant::now() < limit {
            let begun = stores.begun.load(SeqCst);
            if Arc::strong_count(&stores.unanswered) > 1 {
                thread::sleep(LOOK_EVERY);
                continue;
            }
            self.intake.await_queued(limit);
            if stores.begun.load(SeqCst) == begun {
                return;
            }
        }
    }

    /// Takes pages that the kernel writes back. If they cannot land, `msync`, `fsync` and `close` all say so.
    pub async fn store(&self, handle: &Handle, at: u64, data: &[u8]) -> Result<()> {
        if !handle.slot.has(Flag::Mapper) {
            return Err(Failure::APPEND_ONLY);
        }
        request::keep_until_answered(handle.opened.stores.unanswered.clone());
        handle.opened.stores.begun.fetch_add(1, SeqCst);
        let stored = handle.file.store(at, data).await;
        if let Err(error) = &stored {
            self.nodes.note_lost_write(handle.opened.inode);
            handle.file.fail(error.clone());
        }
        Ok(stored?)
    }
}
