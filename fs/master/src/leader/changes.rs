//! A client's change: seal what it needs sealed, recall the leases that it breaks, and log it.

use super::{
    Leader, Result, SEALS_AT_ONCE,
    departures::{Pause, departures},
    leases::Subject,
};
use crate::state::{
    State,
    command::{Applied, Command},
    rows::{Node, SERVERS},
};
use cairn_wire::{
    backup::BackupChange,
    ids::{ClientId, Inode},
    master_api::{Answer, Change, Changed, Failure, Guard, Reply, RequestId, Unsynced},
    node::Kind,
    refusal::Refusal,
    turns::Turn,
    version::Level,
};
use futures::{StreamExt, stream};
use tokio::sync::{MutexGuard, RwLockWriteGuard};

/// Some files stay without an open chunk until it is dropped.
pub struct Still<'a> {
    _turns: Vec<Turn<Inode>>,
    _no_new_chunks: Option<RwLockWriteGuard<'a, ()>>,
}

pub(super) fn only(changed: Changed) -> Reply {
    Reply::Changed { changed: Box::new(changed), stale: Vec::new(), view: None, listings: Vec::new() }
}

/// What is held from before a change is logged until it has been applied.
struct Prepared<'a> {
    pause: Pause<'a>,
    still: Still<'a>,
    large_step: Option<MutexGuard<'a, ()>>,
}

impl<'a> Prepared<'a> {
    /// The pause must last until the files that have left a grant are sealed, and sealing needs their turns.
    fn release_files(self) -> Pause<'a> {
        drop(self.large_step);
        drop(self.still);
        self.pause
    }
}

/// The leases that must end before a change that affects these nodes.
fn subjects_of(change: &Change, affected: &[Inode]) -> Vec<Subject> {
    let mut subjects = Subject::entries_of(change.entries_altered());
    subjects.extend(change.places_left().into_iter().cloned().map(Subject::from));
    subjects.extend(subjects_for_nodes(affected));
    subjects
}

/// A directory's entries include its parent, which a change to the node may alter.
fn subjects_for_nodes(nodes: &[Inode]) -> Vec<Subject> {
    nodes.iter().flat_map(|inode| [Subject::Node(*inode), Subject::Entries(*inode)]).collect()
}

impl Leader {
    /// Without an id, the change is the master's own.
    pub async fn change(
        &self,
        id: Option<RequestId>,
        guard: Guard,
        change: Change,
        unsynced: Vec<Unsynced>,
    ) -> Answer {
        let change = change.at_level(self.master.machine.level.get());
        let attempt = id.map(|id| self.attempts.begin(id)).transpose()?;
        let answer = self.change_within_quotas(id, guard, change, unsynced).await;
        if let Some((id, attempt)) = id.zip(attempt)
            && let Err(Failure::Refused(refusal)) = &answer
            && !matches!(refusal, Refusal::Later(_))
        {
            // It is held so that no other attempt is applied, and ends, between the two looks.
            let state = self.state().await;
            let is_final = match state.earlier_outcome(id) {
                Some(outcome) => outcome.is_err(),
                None => attempt.refuse(refusal),
            };
            if !is_final {
                return Err(Refusal::Later("an earlier attempt may have taken effect".into()).into());
            }
        }
        answer
    }

    async fn change_within_quotas(
        &self,
        id: Option<RequestId>,
        guard: Guard,
        change: Change,
        unsynced: Vec<Unsynced>,
    ) -> Answer {
        let reservation = match self.reserve_for(&change).await {
            // Its first attempt may be what has used the quota up.
            Err(_) if self.is_repeat(id).await => None,
            reserved => reserved?,
        };
        let brings_files = change.rules().may_requota
            && reservation.as_ref().is_some_and(|reservation| reservation.brings_content);
        let changes_quotas = brings_files || matches!(change, Change::SetQuota { .. });
        let answer = self.attempt_change(id, guard, change, unsynced).await;
        if changes_quotas {
            self.note_quotas_changed();
        }
        answer
    }

    async fn is_repeat(&self, id: Option<RequestId>) -> bool {
        let Some(id) = id else { return false };
        self.state().await.earlier_outcome(id).is_some()
    }

    async fn attempt_change(
        &self,
        id: Option<RequestId>,
        guard: Guard,
        change: Change,
        unsynced: Vec<Unsynced>,
    ) -> Answer {
        let client = id.map(|id| id.client);
        if let Change::Snapshot { inode, to } = &change
            && self.master.machine.level.get() >= Level::SLICES
        {
            let changed = self.take_snapshot(id, *inode, Some(to.clone())).await?;
            return Ok(only(changed));
        }
        self.require_level(change.rules().level)?;
        if let Change::Backup(BackupChange::HideCopy { inode }) = change {
            let changed = self.take_snapshot(id, inode, None).await?;
            return Ok(only(changed));
        }
        let prepared = if self.is_repeat(id).await {
            None
        } else {
            Some(self.prepare(client, &change, unsynced).await?)
        };
        let (mut stale, departures) = {
            let state = self.state().await;
            (state.affected_by(&change), departures(&state, &change))
        };
        if prepared.as_ref().is_some_and(|prepared| !prepared.pause.covers(&departures)) {
            return Err(Refusal::Later("a name has passed to another file meanwhile".into()).into());
        }
        // A kernel knows what its own calls change, but does not see what an `ioctl` does.
        let knows_already = if change.rules().is_by_ioctl { None } else { client };
        let bar = self.leases.recall(subjects_of(&change, &stale), knows_already).await;
        let (replicas, to_trash) = (self.default_replicas(), self.has_room_for_trash(&change).await);
        let command = Command::Change { id, guard, change: change.clone(), replicas, to_trash };
        let Applied { changed, mut affected } = self.commit(command).await?;
        drop(bar);
        let _pause = prepared.map(Prepared::release_files);
        // A name may have passed to another node since it was looked up. Only that node's count of
        // links and its ctime are then out of date, so it is enough to tell its holders now.
        affected.retain(|inode| !stale.contains(inode));
        drop(self.leases.recall(subjects_for_nodes(&affected), knows_already).await);
        stale.extend(affected);
        self.seal_departed(departures).await;
        Ok(self.conclude(client, change, changed, stale).await)
    }

    /// Sees to all that the change's rules ask for.
    async fn prepare(
        &self,
        client: Option<ClientId>,
        change: &Change,
        unsynced: Vec<Unsynced>,
    ) -> Result<Prepared<'_>> {
        self.await_masters_room(change).await?;
        self.check_schedule_count(change).await?;
        if let Change::Lock { inode, lock } = change {
            self.await_closing(*inode, lock).await;
        }
        if let Some((inode, demand)) = change.rules().draft_demand {
            self.make_way(inode, demand, client).await?;
        }
        let pause = self.pause_for_departures(change).await?;
        let still = self.hold_still_for(change).await?;
        let large_step = self.make_sure_step_fits(change).await?;
        if let Some(writer) = client {
            for write in unsynced {
                self.record_if_lost(writer, write).await?;
            }
        }
        Ok(Prepared { pause, still, large_step })
    }

    /// Brings the leader's memory up to date with a change, and answers with what its caller is likely to need next.
    async fn conclude(
        &self,
        client: Option<ClientId>,
        change: Change,
        changed: Changed,
        stale: Vec<Inode>,
    ) -> Reply {
        let (state, mut view, mut listings) = (self.state().await, None, Vec::new());
        let node = || state.node(changed.node.as_ref()?.inode).ok();
        match change {
            Change::Create { place, .. } => {
                let named = node().filter(|node| state.find(&place) == Some(node.attr.inode));
                if let Some(client) = client {
                    listings = self.lease_entries_after(&state, client, place.parent, named.as_ref());
                }
                view = named.map(|node| self.view(&state, node, 0, client, Some(place)));
            }
            Change::CreateUnnamed { .. }
            | Change::WriteInline { .. }
            | Change::SetAttr { .. }
            | Change::SetQuota { .. }
            | Change::Truncate { .. } => {
                // The caller's level is not known.
                let described = node().map(|node| self.view(&state, node, 0, client, None));
                view = described.filter(|view| view.extents.iter().all(|extent| extent.offset == 0));
            }
            Change::ClaimDraft { .. } | Change::Publish { .. } => {
                view = node().map(|node| self.view(&state, node, 0, client, None));
            }
            Change::GiveName { inode, .. } | Change::ReleasePack { inode } => {
                self.orphans.lock().forget(inode)
            }
            Change::Lock { .. } => self.locks_changed.notify_waiters(),
            Change::SetRole { server, .. } => {
                if let (Some(member), Some(row)) =
                    (self.fleet.lock().0.get_mut(&server), state.kv.get(SERVERS, &server))
                {
                    member.describe(row);
                }
            }
            Change::Link { .. }
            | Change::Unlink { .. }
            | Change::RemoveDirectory { .. }
            | Change::Rename { .. }
            | Change::Replace { .. }
            | Change::SetXattr { .. }
            | Change::SetReplicas { .. }
            | Change::MakeImmutable { .. }
            | Change::Rotate { .. }
            | Change::Snapshot { .. }
            | Change::DeleteSnapshot { .. }
            | Change::SetSchedule { .. }
            | Change::OpenSession { .. }
            | Change::SetLostWrite { .. }
            | Change::CreatePack { .. }
            | Change::EndDraft { .. }
            | Change::Backup(_)
            | Change::Trash { .. }
            | Change::SetKeep { .. }
            | Change::Grant(_)
            | Change::Revoke { .. } => {}
        }
        Reply::Changed { changed: Box::new(changed), stale, view, listings }
    }

    /// With these leases, a client that fills a directory need not ask whether each name is free.
    fn lease_entries_after(
        &self,
        state: &State,
        client: ClientId,
        parent: Inode,
        made: Option<&Node>,
    ) -> Vec<Inode> {
        let mut leased = Vec::new();
        if state.meta.level < Level::CACHING {
            return leased;
        }
        if self.leases.renew_entries(client, parent) {
            leased.push(parent);
        }
        if let Some(made) = made
            && made.attr.kind == Kind::Directory
            && made.entries == 0
            && self.leases.grant_entries(client, made.attr.inode)
        {
            leased.push(made.attr.inode);
        }
        leased
    }

    /// Before a change is refused, deleted files give way. A small file need not wait: it can go to a chunk.
    pub(super) async fn await_masters_room(&self, change: &Change) -> Result<()> {
        if !matches!(change, Change::WriteInline { .. }) {
            self.wait_for_room(|| self.check_masters_room(change).is_ok()).await;
        }
        self.check_masters_room(change)
    }

    /// Only the seal shows that power loss has taken a write back, and its writer hears of that too late.
    async fn record_if_lost(&self, writer: ClientId, Unsynced { inode, chunk, seq }: Unsynced) -> Result<()> {
        let is_lost = {
            let state = self.state().await;
            let is_sealed = state.node(inode).is_ok_and(|node| node.open != Some(chunk));
            is_sealed && state.mark(inode, writer).seq < seq
        };
        if is_lost {
            let _bar = self.leases.recall(vec![Subject::Node(inode)], None).await;
            let change = Change::SetLostWrite { inode, lost: true };
            let replicas = self.default_replicas();
            self.commit(Command::Change { id: None, guard: None, change, replicas, to_trash: false }).await?;
        }
        Ok(())
    }

    /// Seals the files that the change needs sealed.
    pub(super) async fn hold_still_for(&self, change: &Change) -> Result<Still<'_>> {
        let mut no_new_chunks = None;
        if matches!(change, Change::Snapshot { .. }) {
            // Once with writers going on, so that a chunk that cannot be sealed holds up nobody.
            drop(self.seal_all_for(change).await?);
            no_new_chunks = Some(self.adding_chunks.write().await);
        }
        Ok(Still { _turns: self.seal_all_for(change).await?, _no_new_chunks: no_new_chunks })
    }

    async fn seal_all_for(&self, change: &Change) -> Result<Vec<Turn<Inode>>> {
        let (files, mut turns) = (self.state().await.to_seal_for(change), Vec::new());
        for inode in &files {
            turns.push(self.files.take(*inode).await);
        }
        let seals =
            stream::iter(files).map(|inode| Box::pin(self.seal(inode, None))).buffer_unordered(SEALS_AT_ONCE);
        // Every seal runs to its end, even if one has failed.
        for sealed in seals.collect::<Vec<_>>().await {
            sealed?;
        }
        Ok(turns)
    }
}
