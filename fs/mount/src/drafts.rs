//! The mount's part in drafts: which handles have one, keeping that in the ledger, and stores through mappings.

use crate::{
    Filesystem, Result,
    errno::Failure,
    handles::Handle,
    ledger::{Flag, Kind},
};
use cairn_client::internal::Drafting;

impl Handle {
    pub fn stop_writing(&self) {
        self.file.stop_writing();
        self.opened.draft_record.lock().take_if(|_| !self.file.has_draft());
    }
}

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
            record.iter().for_each(|slot| slot.set_author(self.nodes.client_id()));
        }
    }

    /// Takes pages that the kernel writes back. If they cannot land, `msync`, `fsync` and `close` all say so.
    pub async fn store(&self, handle: &Handle, at: u64, data: &[u8]) -> Result<()> {
        if !handle.slot.has(Flag::Mapper) {
            return Err(Failure::APPEND_ONLY);
        }
        let stored = handle.file.store(at, data).await;
        if let Err(error) = &stored {
            self.nodes.note_lost_write(handle.opened.inode);
            handle.file.fail(error.clone());
        }
        Ok(stored?)
    }
}
