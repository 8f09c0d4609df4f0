//! Getting a draft out of another client's way. Its holder publishes it and ends it, or loses it by silence.

use super::{Leader, Result, leases::Subject, ticks};
use crate::state::command::Command;
use cairn_wire::{
    draft::{Demand, DraftCall, DraftLease},
    ids::{ClientId, Era, Inode},
    master_api::{Answer, Change, Reply},
    redundancy::Redundancy,
    refusal::Refusal,
};
use parking_lot::Mutex;
use std::{collections::BTreeMap, time::Duration};
use tokio::{
    sync::{Notify, oneshot},
    time::timeout,
};

/// A holder that has missed two keep-alives, and is late with the third, loses a draft that is in the way.
const SILENT_TICKS: u64 = ticks(Duration::from_secs(6));
/// One that lives never does. After this long, whoever waits for it is told why, and asks again.
const PUBLISHING_TICKS: u64 = ticks(Duration::from_secs(20));
const CALL_AGAIN: Duration = Duration::from_secs(1);

struct Pending {
    holder: ClientId,
    call: DraftCall,
    is_sent: bool,
    /// Whether the holder has asked for more since, and so does not hang.
    is_received: bool,
    /// Told whether the draft can be mapped, and so has not ended.
    answer: oneshot::Sender<bool>,
}

/// The calls that someone is waiting on.
#[derive(Default)]
pub struct DraftCalls {
    /// With the number of the last.
    pending: Mutex<(BTreeMap<u64, Pending>, u64)>,
    posted: Notify,
}

/// Withdraws a call when it is dropped.
struct Posted<'a>(&'a DraftCalls, u64);

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        self.0.pending.lock().0.remove(&self.1);
    }
}

impl DraftCalls {
    fn post(&self, holder: ClientId, inode: Inode, demand: Demand) -> (Posted<'_>, oneshot::Receiver<bool>) {
        let ((pending, last), (answer, answered)) = (&mut *self.pending.lock(), oneshot::channel());
        *last += 1;
        let call = DraftCall { number: *last, inode, demand };
        pending.insert(*last, Pending { holder, call, is_sent: false, is_received: false, answer });
        self.posted.notify_waiters();
        (Posted(self, *last), answered)
    }

    fn repeat(&self, number: u64) {
        if let Some(pending) = self.pending.lock().0.get_mut(&number) {
            pending.is_sent = false;
            self.posted.notify_waiters();
        }
    }

    pub fn holder_of(&self, number: u64) -> Option<ClientId> {
        self.pending.lock().0.get(&number).map(|pending| pending.holder)
    }

    fn is_received(&self, number: u64) -> bool {
        self.pending.lock().0.get(&number).is_some_and(|pending| pending.is_received)
    }

    /// Call it when a client asks for more.
    pub fn note_received(&self, client: ClientId) {
        for pending in self.pending.lock().0.values_mut() {
            if pending.holder == client && pending.is_sent {
                pending.is_received = true;
            }
        }
    }

    /// Returns once `take` has something for the client.
    pub async fn await_call(&self, client: ClientId) {
        loop {
            let posted = self.posted.notified();
            if self.pending.lock().0.values().any(|pending| pending.holder == client && !pending.is_sent) {
                return;
            }
            posted.await;
        }
    }

    pub fn take(&self, client: ClientId) -> Vec<DraftCall> {
        let mut calls = Vec::new();
        for pending in self.pending.lock().0.values_mut() {
            if pending.holder == client && !pending.is_sent {
                pending.is_sent = true;
                calls.push(pending.call);
            }
        }
        calls
    }
}

impl Leader {
    pub fn take_draft_answer(&self, (era, number): (Era, u64), is_mapped: bool) -> Answer {
        if era == self.era
            && let Some(pending) = self.draft_calls.pending.lock().0.remove(&number)
        {
            _ = pending.answer.send(is_mapped);
        }
        Ok(Reply::Done)
    }

    pub(super) fn is_silent(&self, client: ClientId) -> bool {
        self.tick() >= self.orphans.lock().last_heard(client) + SILENT_TICKS
    }

    async fn lease_on(&self, inode: Inode) -> Option<DraftLease> {
        self.state().await.node(inode).ok()?.draft
    }

    /// Waits while the holder publishes a draft that its program has let go of. One that hangs gets only a second.
    pub async fn await_draft(&self, inode: Inode) -> Answer {
        let Some(lease) = self.lease_on(inode).await.filter(|lease| !self.is_silent(lease.holder)) else {
            return Ok(Reply::Done);
        };
        let (posted, mut answer) = self.draft_calls.post(lease.holder, inode, Demand::CatchUp);
        let limit = self.tick() + PUBLISHING_TICKS;
        while timeout(CALL_AGAIN, &mut answer).await.is_err() {
            if !self.draft_calls.is_received(posted.1) || self.is_silent(lease.holder) || self.tick() >= limit
            {
                break;
            }
            self.draft_calls.repeat(posted.1);
        }
        Ok(Reply::Done)
    }

    /// Has the holder of a draft that is in `writer`'s way do what is demanded. Call it without the file's turn.
    pub(super) async fn make_way(
        &self,
        inode: Inode,
        demand: Demand,
        writer: Option<ClientId>,
    ) -> Result<()> {
        let is_in_the_way = |lease: &DraftLease| {
            lease.excludes(writer) || demand == Demand::Surrender && Some(lease.holder) != writer
        };
        let Some(DraftLease { holder, .. }) = self.lease_on(inode).await.filter(is_in_the_way) else {
            return Ok(());
        };
        if demand == Demand::CatchUp && !self.is_silent(holder) {
            return self.await_draft(inode).await.map(drop);
        }
        let ((posted, mut answer), began) = (self.draft_calls.post(holder, inode, demand), self.tick());
        while !self.is_silent(holder) {
            if self.tick() >= began + PUBLISHING_TICKS {
                return Err(
                    Refusal::Later("another mount cannot publish its draft of the file yet".into()).into()
                );
            }
            match timeout(CALL_AGAIN, &mut answer).await {
                Ok(Ok(true)) => return Err(Refusal::Mapped.into()),
                // The state refuses the change if the draft has not ended after all.
                Ok(_) => return Ok(()),
                Err(_) => self.draft_calls.repeat(posted.1),
            }
        }
        tracing::warn!("client {holder} is silent, and loses its draft of inode {inode}");
        let _bar = self.leases.recall(vec![Subject::Node(inode)], Some(holder)).await;
        let change = Change::EndDraft { inode, holder, keeps_mapping: false };
        self.commit(Command::Change {
            id: None,
            guard: None,
            change,
            replicas: Redundancy::UNSET,
            to_trash: false,
        })
        .await
        .map(drop)
    }
}
