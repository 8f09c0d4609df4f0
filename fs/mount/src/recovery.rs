//! Taking up the handles of the process that served the mount before, whether it died or handed them over.

use crate::{
    errno::Result,
    filesystem::Filesystem,
    handle::Handle,
    handover::{HandleState, Handover, RevisionState},
    ledger::{Flag, Kind, Slot},
};
use cairn_client::{
    Error,
    internal::{
        AdoptedPacks, Position, Unpublished,
        ids::{ChunkId, Inode, SessionId},
    },
};
use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

const FENCE_AGAIN: Duration = Duration::from_secs(1);

/// Marks what died with a process. It can be cut short and done again.
fn write_off(slots: &[Arc<Slot>]) {
    let locked: HashSet<Inode> =
        slots.iter().filter(|slot| slot.has(Flag::Locked)).map(|slot| slot.inode()).collect();
    // The kernel writes a page back through any one of the handles that have the file mapped.
    let is_storing =
        |slot: &&Arc<Slot>| slot.has(Flag::Mapper) && (slot.has_unsettled_writes() || slot.has(Flag::Failed));
    let stored_to: HashSet<Inode> = slots.iter().filter(is_storing).map(|slot| slot.inode()).collect();
    for slot in slots {
        if slot.has(Flag::Mapper) && stored_to.contains(&slot.inode()) {
            slot.set(Flag::Failed);
        }
        if slot.has_unsettled_writes() || slot.has(Flag::Replacing) {
            tracing::warn!(
                "writes to inode {} may have been lost with the mount's last process",
                slot.inode()
            );
            slot.write_off();
        }
        // The database and its journal are as they were, so the file has lost nothing.
        if slot.has(Flag::RollingBack) {
            slot.set(Flag::Failed);
        }
        if locked.contains(&slot.inode()) {
            slot.set(Flag::Broken);
        }
    }
    for slot in slots.iter().filter(|slot| slot.has(Flag::Locked)) {
        tracing::warn!("the locks on inode {} were lost with the mount's last process", slot.inode());
        slot.clear(Flag::Locked);
    }
}

impl Filesystem {
    /// Needs no answer from the cluster. Every file is open in the client when it returns, so the next
    /// keep-alive claims those that were deleted.
    pub fn recover(&self, slots: Vec<Arc<Slot>>, handover: Option<&Handover>) {
        let (mut files, others): (Vec<_>, Vec<_>) = slots.into_iter().partition(|slot| slot.is(Kind::File));
        let (drafts, directories): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|slot| slot.is(Kind::Draft));
        match handover {
            None => write_off(&files),
            Some(handover) => {
                if let Some(session) = handover.session {
                    self.nodes.adopt_session(SessionId(session));
                }
                self.known.lock().adopt_directories(&handover.directories);
            }
        }
        // Breaking a handle breaks those that its file has by then.
        files.sort_by_key(|slot| !slot.has(Flag::Broken));
        for slot in files.iter().filter(|slot| slot.has(Flag::Held)) {
            let handle = self.reopen(slot.clone());
            if let Some(state) = handover.and_then(|handover| handover.handles.get(&slot.number())) {
                self.restore(&handle, state);
            }
            self.handles.lock().keep_file(handle);
        }
        for slot in files.into_iter().filter(|slot| slot.has(Flag::Locked)) {
            if let Some(opened) = self.handles.lock().opened(slot.inode()) {
                *opened.lock_record.lock() = Some(slot);
            }
        }
        self.adopt_drafts(drafts, handover);
        for slot in directories.into_iter().filter(|slot| slot.has(Flag::Held)) {
            self.handles.lock().keep_directory(slot);
        }
        let ledger = self.ledger.clone();
        let record = move |generation| ledger.note_masters_generation(generation);
        self.nodes.inherit_generation(self.ledger.masters_generation(), record);
    }

    /// Call it once the handles are open.
    fn adopt_drafts(&self, records: Vec<Arc<Slot>>, handover: Option<&Handover>) {
        let mut writers: HashMap<Inode, Vec<Arc<Handle>>> = HashMap::new();
        for handle in
            self.handles.lock().all_files().into_iter().filter(|handle| handle.slot.has(Flag::Writable))
        {
            writers.entry(handle.opened.inode).or_default().push(handle);
        }
        let mut packs = AdoptedPacks::default();
        for record in records {
            let Some(writers) = writers.get(&record.inode()) else { continue };
            let Handle { file, opened, .. } = &*writers[0];
            file.adopt_draft(record.author());
            if let Some(state) = handover.and_then(|handover| handover.revisions.get(&record.inode().0)) {
                let RevisionState { old_size, size, mtime, .. } = *state;
                file.adopt_revision(
                    &Unpublished { old_size, size, mtime, pieces: state.pieces.clone() },
                    &mut packs,
                );
                for writer in writers {
                    writer.file.adopt_authorship(writer.slot.has_unsettled_writes());
                }
            }
            *opened.draft_record.lock() = Some(record);
        }
        for inode in handover.iter().flat_map(|handover| handover.revisions.keys()).map(|inode| Inode(*inode))
        {
            if !self.nodes.open(inode).has_draft() {
                self.ledger.note_loss(inode);
                writers
                    .get(&inode)
                    .into_iter()
                    .flatten()
                    .for_each(|writer| writer.file.fail(Error::Orphaned));
            }
        }
    }

    /// Has the masters turn to this process about the drafts that it has taken up.
    pub fn claim_drafts(self: &Arc<Self>) {
        let handles = self.handles.lock().all_files();
        let drafts = handles.iter().filter(|handle| handle.opened.draft_record.lock().is_some());
        let drafts: HashMap<Inode, _> =
            drafts.map(|handle| (handle.opened.inode, handle.opened.clone())).collect();
        for (inode, opened) in drafts {
            let (file, author) = (self.nodes.open(inode), self.nodes.client_id());
            self.runtime.spawn(async move {
                file.confirm_draft().await;
                let mut record = opened.draft_record.lock();
                record.take_if(|_| !file.has_draft());
                if let Some(slot) = record.as_ref() {
                    slot.set_author(author);
                }
            });
        }
    }

    /// Whatever the ledger does not say is taken to be the case that needs more care.
    fn reopen(&self, slot: Arc<Slot>) -> Arc<Handle> {
        let handle = self.handle_for(slot.clone());
        handle.is_inherited.store(true, Relaxed);
        handle.may_have_capabilities.store(true, Relaxed);
        handle.opened.is_privileged.store(true, Relaxed);
        handle.opened.is_unnamed.fetch_or(slot.has(Flag::Unnamed), Relaxed);
        if slot.has(Flag::Immutable) {
            handle.opened.page_cache.doubt();
        } else {
            handle.opened.page_cache.suspect_all();
            handle.opened.page_cache.add_reader(slot.number(), handle.is_cached());
        }
        // The last process may have let the kernel read without asking, and the handle may now have to fail.
        self.notices.forget_attributes(slot.inode());
        if slot.has(Flag::Mapper) {
            handle.file.adopt_mapping();
        }
        for position in slot.positions() {
            handle.file.adopt_position(position);
        }
        slot.clear(Flag::RollingBack);
        if slot.has(Flag::Failed) {
            handle.file.fail(Error::Orphaned);
        }
        if slot.has(Flag::CutOff) {
            handle.file.cut_off();
        }
        if slot.has(Flag::Broken) {
            handle.file.break_handles(Error::Orphaned);
        }
        handle
    }

    fn restore(&self, handle: &Handle, state: &HandleState) {
        handle.file.adopt_lock_owners(state.file_lock_owners.iter().map(|owner| owner.key()).collect());
        *handle.lock_owners.lock() = Some(state.lock_owners.iter().map(|owner| owner.key()).collect());
        for (chunk, len) in &state.seen {
            handle.file.adopt_position(Position { chunk: ChunkId(*chunk), len: *len });
        }
        if let Some(replacement) = &state.replacement {
            self.adopt_replacement(handle, replacement);
        }
    }

    /// From now on, takes each loss out of the ledger once the master knows of it and the file is fenced.
    /// Call it before the first request is read, so that no `rename` overtakes an inherited loss.
    pub fn follow_losses(self: &Arc<Self>) {
        for inode in self.ledger.take_up_losses() {
            self.nodes.note_lost_write(inode);
            self.runtime.spawn(self.clone().clear_loss(inode));
        }
        let filesystem = self.clone();
        self.runtime.spawn(async move {
            loop {
                let changed = filesystem.ledger.losses_changed.notified();
                for inode in filesystem.ledger.take_up_losses() {
                    tokio::spawn(filesystem.clone().clear_loss(inode));
                }
                changed.await;
            }
        });
    }

    async fn clear_loss(self: Arc<Self>, inode: Inode) {
        while let Err(error) = self.nodes.fence(inode).await {
            tracing::warn!("cannot seal inode {inode}, which has lost writes: {error}");
            tokio::time::sleep(FENCE_AGAIN).await;
        }
        self.ledger.clear_loss(inode);
    }

    /// A dead process's writes must not land after a program has looked for them, or has written others.
    pub async fn await_fence(&self, inode: Inode) {
        loop {
            let changed = self.ledger.losses_changed.notified();
            if !self.ledger.has_loss(inode) {
                return;
            }
            changed.await;
        }
    }

    /// What comes before the first change through a handle that another process opened. Only that process could
    /// tell from a seal whether its unsynced writes had been taken back, so they are synced before any follows.
    pub async fn confirm(&self, handle: &Handle) -> Result<()> {
        if !handle.is_inherited.load(Relaxed) {
            return Ok(());
        }
        let (inode, synced) = (handle.opened.inode, handle.file.sync_stream().await);
        if synced == Err(Error::WritesLost) {
            self.nodes.note_lost_write(inode);
            self.ledger.note_loss(inode);
            handle.file.fail(Error::WritesLost);
        }
        synced?;
        self.await_fence(inode).await;
        handle.is_inherited.store(false, Relaxed);
        Ok(())
    }
}
