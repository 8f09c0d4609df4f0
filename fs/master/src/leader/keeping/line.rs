//! Sends the state to one chunkd: the entries as they are committed, and a new base when they have outgrown the last.
//!
//! The old copy goes on getting entries while the new one is made, and is removed only once that is whole.

use super::{JOB, Leader, ROUND, Result};
use crate::{
    raft::machine::Loan,
    storage::{kept::Piece, pages::Pages},
};
use bytes::Bytes;
use cairn_wire::{
    codec,
    host::offload,
    ids::ServerId,
    kept::{Call, Frame, HEAD_BYTES, KeptCopy, Label, Position},
    master_api::Failure,
    refusal::Refusal,
};
use std::{io, sync::Arc, time::Duration};
use tokio::time::{Instant, sleep, sleep_until};

/// What a frame holds before it is packed, unless one entry is larger.
const PIECE_BYTES: usize = 1 << 20;
/// A copy that is smaller than this is not worth making anew.
const SMALL_BYTES: u64 = 4 << 20;
/// An idle line asks this often whether its copy is still sound.
const LOOK_EVERY: Duration = Duration::from_secs(2);
/// A base that has failed is not begun again for this long, nor for as long as the try took. A chunkd that has room
/// for only a part of it would otherwise be sent that part without a break.
const BASE_REST: Duration = Duration::from_secs(1);

/// A copy that still lacks some of its base.
struct Draft {
    copy: KeptCopy,
    loan: Arc<Loan>,
    pages: Pages,
    began: Instant,
}

pub struct Line<'a> {
    leader: &'a Leader,
    server: ServerId,
    /// As the chunkd last told them.
    copies: Vec<KeptCopy>,
    draft: Option<Draft>,
    next_look: Instant,
    next_base: Instant,
}

/// How far the log has been applied.
#[derive(Clone, Copy)]
struct Goal {
    next_entry: u64,
    position: Position,
    nodes: u64,
}

fn failure(error: io::Error) -> Failure {
    Refusal::Later(error.to_string()).into()
}

impl Line<'_> {
    pub fn new(leader: &Leader, server: ServerId) -> Line<'_> {
        let now = Instant::now();
        Line { leader, server, copies: Vec::new(), draft: None, next_look: now, next_base: now }
    }

    /// It never returns.
    pub async fn run(mut self) {
        loop {
            let began = Instant::now();
            if let Err(failure) = self.round().await {
                self.leader.jobs.record(JOB, Err(&failure));
                // The call may have had its effect.
                self.next_look = began;
                if let Some(draft) = self.draft.take() {
                    self.next_base = Instant::now() + BASE_REST.max(draft.began.elapsed());
                }
            }
            match self.draft {
                // Half of the time is left to the work that clients wait for.
                Some(_) => sleep(began.elapsed().min(ROUND)).await,
                None => sleep_until(began + ROUND).await,
            }
        }
    }

    async fn round(&mut self) -> Result<()> {
        if self.draft.is_none() && Instant::now() >= self.next_look {
            self.call(Call::List, Bytes::new()).await?;
        }
        let goal = {
            let meta = &self.leader.state().await.meta;
            let next_entry = meta.applied.map_or(0, |point| point.index + 1);
            Goal { next_entry, position: meta.history.position, nodes: meta.nodes }
        };
        let mut current = self.newest().filter(|copy| self.can_go_on(copy, goal));
        if let Some(copy) = &mut current {
            self.send_entries(copy, goal).await?;
        }
        self.remove_spent(current.is_some()).await?;
        if self.draft.is_some() {
            return self.continue_draft(goal).await;
        }
        if Instant::now() >= self.next_base && current.is_none_or(|copy| self.is_outgrown(&copy, goal)) {
            self.begin_draft().await?;
        }
        Ok(())
    }

    fn newest(&self) -> Option<KeptCopy> {
        let usable = self.copies.iter().filter(|copy| copy.is_usable());
        usable.max_by_key(|copy| (copy.label.position.rank(), copy.label.first_entry)).copied()
    }

    fn can_go_on(&self, copy: &KeptCopy, goal: Goal) -> bool {
        let Label { position, next_entry, .. } = copy.label;
        let has_entries = next_entry == goal.next_entry || self.leader.master.log.has(next_entry);
        position.generation == goal.position.generation && has_entries
    }

    /// Whether a copy that began at the last checkpoint would be much smaller.
    fn is_outgrown(&self, copy: &KeptCopy, goal: Goal) -> bool {
        let Label { first_entry, base_bytes, base_nodes, .. } = copy.label;
        let has_later_checkpoint = *self.leader.master.machine.stored_through.borrow() > Some(first_entry);
        let is_mostly_past = copy.len > 2 * base_bytes || base_nodes > 2 * goal.nodes;
        has_later_checkpoint && is_mostly_past && copy.len > SMALL_BYTES
    }

    /// Removes the drafts of others and, if the newest copy `is_current`, all that it has replaced.
    async fn remove_spent(&mut self, is_current: bool) -> Result<()> {
        let (newest, draft) =
            (self.newest().map(|copy| copy.id), self.draft.as_ref().map(|draft| draft.copy.id));
        let is_spent = |copy: &&KeptCopy| {
            let is_left_unfinished = !copy.label.is_whole && !copy.is_damaged;
            ![newest, draft].contains(&Some(copy.id)) && (is_current || is_left_unfinished)
        };
        let mut copies: Vec<u64> = self.copies.iter().filter(is_spent).map(|copy| copy.id).collect();
        // One damaged copy is enough to tell a rebuild that this chunkd may have had a newer state.
        let damaged = self.copies.iter().filter(|copy| copy.is_damaged && !is_current);
        copies.extend(damaged.skip(1).map(|copy| copy.id));
        if copies.is_empty() {
            return Ok(());
        }
        self.call(Call::Remove { era: self.leader.era, copies }, Bytes::new()).await
    }

    async fn begin_draft(&mut self) -> Result<()> {
        let master = &self.leader.master;
        let (loan, meta) = master.machine.lend_checkpoint().await.map_err(failure)?;
        let first_entry = meta.applied.map_or(0, |point| point.index + 1);
        let label = Label {
            position: meta.history.position,
            first_entry,
            next_entry: first_entry,
            base_nodes: meta.nodes,
            ..Label::default()
        };
        let copy = KeptCopy { id: master.host.random(), len: HEAD_BYTES, label, is_damaged: false };
        // From now on, deletions reckon with it.
        self.leader.keeping.0.lock().shelves.entry(self.server).or_default().push(copy);
        self.draft = Some(Draft { copy, loan, pages: Pages::default(), began: Instant::now() });
        Ok(())
    }

    /// Brings its entries up to date, and sends one page of its base.
    async fn continue_draft(&mut self, goal: Goal) -> Result<()> {
        let Some(draft) = &self.draft else { return Ok(()) };
        let (mut copy, loan, mut pages) = (draft.copy, draft.loan.clone(), draft.pages.clone());
        let master = &self.leader.master;
        self.send_entries(&mut copy, goal).await?;
        let rows = loan.read_page(&master.host, &mut pages, PIECE_BYTES).await;
        let rows = rows.inspect_err(|error| master.note_read_error(error)).map_err(failure)?;
        let label = Label { is_whole: pages.is_finished(), ..copy.label };
        self.send(&mut copy, label, Piece::Rows(rows)).await?;
        if label.is_whole {
            self.leader.jobs.record(JOB, Ok(1));
            self.draft = None;
        } else if let Some(draft) = &mut self.draft {
            (draft.copy, draft.pages) = (copy, pages);
        }
        Ok(())
    }

    async fn send_entries(&mut self, copy: &mut KeptCopy, goal: Goal) -> Result<()> {
        while copy.label.next_entry < goal.next_entry {
            let wanted = copy.label.next_entry..goal.next_entry;
            let entries = self.leader.master.log.stored_entries(wanted, PIECE_BYTES).map_err(failure)?;
            let next_entry = copy.label.next_entry + entries.len() as u64;
            let position = if next_entry == goal.next_entry { goal.position } else { copy.label.position };
            self.send(copy, Label { position, next_entry, ..copy.label }, Piece::Entries(entries)).await?;
        }
        Ok(())
    }

    async fn send(&mut self, copy: &mut KeptCopy, label: Label, piece: Piece) -> Result<()> {
        let (id, at) = (copy.id, copy.len);
        let pack = move || {
            let mut frame = Frame::pack(label, &codec::encode(&piece))?;
            if matches!(piece, Piece::Rows(_)) {
                frame.label.base_bytes += frame.packed_bytes();
            }
            Ok((frame.label, Bytes::from(frame.encode(id, at))))
        };
        let (label, bytes) = offload(&self.leader.master.host, pack).await.map_err(failure)?;
        let len = at + bytes.len() as u64;
        self.call(Call::Append { era: self.leader.era, copy: id, at }, bytes).await?;
        (copy.label, copy.len) = (label, len);
        Ok(())
    }

    async fn call(&mut self, call: Call, payload: Bytes) -> Result<()> {
        self.copies = self.leader.call_holder(self.server, call, payload).await?;
        self.next_look = Instant::now() + LOOK_EVERY;
        Ok(())
    }
}
