//! Calls to the masters: time limits, request ids, and keeping leases in step with our own changes.

use crate::{
    Error, Result, Shared,
    effects::Effects,
    leases::{Aftermath, Leased},
    trash,
};
use cairn_wire::{
    ids::Inode,
    master_api::{Change, Changed, Guard, Question, Reply, Request, RequestId, Unsynced},
    node::Place,
    refusal::Refusal,
    version::Level,
};
use std::time::Duration;

#[derive(Default)]
pub struct Slots {
    free: Vec<u32>,
    made: u32,
    last_seq: u64,
}

struct Slot<'a>(&'a Shared, u32);

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.0.leases.lock().end_change(self.1);
        self.0.slots.lock().free.push(self.1);
    }
}

impl Shared {
    pub async fn within<T>(
        &self,
        limit: Option<Duration>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Some(limit) = limit else { return work.await };
        tokio::time::timeout(limit, work)
            .await
            .unwrap_or_else(|_| Err(Error::TimedOut(self.masters.trouble())))
    }

    pub async fn patiently<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.within(Some(self.options.patience), work).await
    }

    pub async fn ask(&self, question: Question) -> Result<Reply> {
        self.patiently(async { Ok(self.masters.call(&Request::Ask(question)).await?) }).await
    }

    /// The node as it is now, with its extents from `offset` on. Sets no time limit.
    pub async fn view(&self, inode: Inode, offset: u64, guard: Guard) -> Result<Leased> {
        if let Some(leased) =
            self.leases.lock().view(inode).filter(|leased| leased.view.covers.contains(&offset))
        {
            return Ok(leased);
        }
        let question = Question::View { inode, offset, lease: Some(self.id), guard, level: Level::OWN };
        Box::pin(self.ask_view(question, None)).await
    }

    /// The same, for a caller that needs no particular extents.
    pub async fn any_view(&self, inode: Inode, guard: Guard) -> Result<Leased> {
        let leased = self.leases.lock().view(inode);
        match leased {
            Some(leased) => Ok(leased),
            None => self.view(inode, 0, guard).await,
        }
    }

    /// What a lookup would give, if that is known without asking.
    pub fn leased_lookup(&self, place: &Place) -> Option<Result<Leased>> {
        let leases = self.leases.lock();
        match leases.lookup(place) {
            Some(leased) => Some(Ok(leased)),
            None if leases.is_free(place) => Some(Err(Refusal::NotFound.into())),
            None => None,
        }
    }

    pub async fn lookup(&self, place: &Place) -> Result<Leased> {
        if let Some(known) = self.leased_lookup(place) {
            return known;
        }
        let question = Question::Lookup { place: place.clone(), lease: Some(self.id), level: Level::OWN };
        Box::pin(self.ask_view(question, Some(place))).await
    }

    /// Its callers box it, so that those which find a lease need not carry its state.
    async fn ask_view(&self, question: Question, place: Option<&Place>) -> Result<Leased> {
        let asked = self.leases.lock().now();
        match self.masters.call(&Request::Ask(question)).await? {
            Reply::View(view) => {
                self.allowances.note_epoch(view.scope.epoch);
                Ok(self.leases.lock().accept(asked, *view, place.cloned()))
            }
            other => Err(other.into()),
        }
    }

    /// Takes effect once, however often it has to be sent. Sets no time limit.
    pub async fn change(&self, guard: Guard, change: Change) -> Result<Changed> {
        Box::pin(self.send_change(guard, change, Vec::new())).await
    }

    pub async fn send_change(
        &self,
        guard: Guard,
        change: Change,
        unsynced: Vec<Unsynced>,
    ) -> Result<Changed> {
        Effects::note();
        let (slot, seq) = {
            let slots = &mut *self.slots.lock();
            slots.made += u32::from(slots.free.is_empty());
            slots.last_seq += 1;
            (Slot(self, slots.free.pop().unwrap_or(slots.made)), slots.last_seq)
        };
        let id = RequestId { client: self.id, slot: slot.1, seq, program: trash::current_program() };
        let asked = self.leases.lock().begin_change(slot.1, change.clone());
        match self.masters.call(&Request::Change { id, guard, change, unsynced }).await? {
            Reply::Changed { changed, stale, view, listings } => {
                if let Some(view) = &view {
                    self.allowances.note_epoch(view.scope.epoch);
                }
                self.leases.lock().follow_change(
                    slot.1,
                    asked,
                    &changed,
                    Aftermath { stale, view, listings },
                );
                Ok(*changed)
            }
            other => Err(other.into()),
        }
    }
}
