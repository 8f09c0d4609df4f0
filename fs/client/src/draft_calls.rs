//! Doing what the master, or a change on this client, demands of a draft.

use crate::{File, Result, Shared, draft_state::Lease};
use cairn_wire::{
    draft::{Demand, DraftCall},
    host::offload,
    ids::{Era, Inode},
    master_api::{Change, Request},
    refusal::Refusal,
};
use std::sync::Arc;

impl Shared {
    pub async fn answer_draft_call(
        self: Arc<Self>,
        era: Era,
        DraftCall { number, inode, demand }: DraftCall,
    ) {
        // The master sends a call again until it is answered.
        let Some(_first) = self.draft_calls.try_take((inode, number)) else { return };
        let done = File::new(&self, inode).meet(demand, true).await;
        let is_mapped = done == Err(Refusal::Mapped.into());
        let answer = Request::DraftAnswer { number: (era, number), is_mapped };
        drop(self.patiently(async { Ok(self.masters.call(&answer).await?) }).await);
    }

    /// For a change after which the file cannot be a draft.
    pub async fn surrender_draft(self: &Arc<Self>, inode: Inode) -> Result<()> {
        let open = self.files.lock().if_open(inode);
        if open.is_some_and(|file| file.stream.lock().draft.is_some()) {
            File::new(self, inode).meet(Demand::Surrender, false).await?;
        }
        Ok(())
    }

    pub async fn publish_draft(self: &Arc<Self>, inode: Inode) -> Result<()> {
        let open = self.files.lock().if_open(inode);
        if open.is_some_and(|file| file.has_unpublished()) {
            let file = File::new(self, inode);
            file.publish(&file.take_turn().await).await?;
        }
        Ok(())
    }
}

impl File {
    /// The kernel writes a mapping back, and releases its handle, only after `munmap` has returned.
    async fn await_releases(&self) {
        let (shared, inode) = (&self.hold.shared, self.inode());
        if let Some(watcher) = shared.watcher.get().cloned() {
            offload(&shared.host, move || watcher.await_releases(inode)).await;
        }
    }

    /// `is_leased` says that the master has a lease in this client's name, whatever is known here.
    async fn meet(&self, demand: Demand, is_leased: bool) -> Result<()> {
        if demand != Demand::End && self.can_be_mapped() {
            self.await_releases().await;
        }
        let turn = self.take_turn().await;
        let (lease, size) = self.with_draft(|draft| (draft.lease, draft.size)).unwrap_or_default();
        match demand {
            Demand::CatchUp => {}
            Demand::End => self.end_draft(true, &turn).await?,
            Demand::Surrender if self.can_be_mapped() && size > 0 => return Err(Refusal::Mapped.into()),
            Demand::Surrender => self.end_draft(false, &turn).await?,
        }
        let shared = &self.hold.shared;
        if is_leased && lease == Lease::Unclaimed {
            let (inode, holder) = (self.inode(), shared.id);
            if shared.any_view(inode, None).await?.view.draft.is_some_and(|lease| lease.holder == holder) {
                shared.change(None, Change::EndDraft { inode, holder, keeps_mapping: false }).await?;
            }
        }
        Ok(())
    }
}
