//! Copying, mending, moving and dropping the replicas of sealed chunks.

use super::{Leader, Result, TICK, pacing::Setbacks};
use crate::{
    plan::{
        fleet::Fleet,
        repair::next_step,
        step::Step,
        survey::{Backlog, Survey},
    },
    state::{
        command::Command,
        rows::{CHUNKS, Chunk},
    },
};
use cairn_wire::{
    chunk_api::{self, Fault, Op},
    ids::{ChunkId, ServerId},
    location::Peer,
    master_api::Failure,
    refusal::Refusal,
};
use futures::{FutureExt, StreamExt};
use std::{sync::atomic::Ordering::Relaxed, time::Duration};
use tokio::time::{Instant, sleep};

/// At least this many chunks are worked on at once, and one for each chunkd in a larger cluster.
const AT_ONCE: usize = 8;
/// A round takes on no more after this long, or once another chunkd is lost, so that a chunk that is
/// worse off need not wait.
pub const ROUND_TIME: Duration = Duration::from_secs(10);
/// Looking for work takes at most one part in this many of the master's time.
const LOOKING_SHARE: u32 = 10;

pub fn failure(chunk: ChunkId, fault: Fault) -> Failure {
    Refusal::Later(format!("chunk {chunk}: {fault}")).into()
}

impl Leader {
    /// Goes through a survey, letting other work in between its pages.
    pub(super) async fn survey(&self, survey: &mut Survey, mut visit: impl FnMut(&Fleet, ChunkId, Chunk)) {
        while survey.page(&*self.state().await, |chunk, row| visit(&self.fleet.lock(), chunk, row)) {
            tokio::task::yield_now().await;
        }
    }

    pub(super) async fn repair(&self, setbacks: &mut Setbacks) -> Result<usize> {
        let (began, now, before) = (Instant::now(), self.tick(), std::mem::take(setbacks));
        let mut survey = Survey::new(&self.fleet.lock(), |member| !member.keeps());
        let mut backlog = Backlog::default();
        self.survey(&mut survey, |fleet, chunk, row| {
            setbacks.inherit(&before, chunk);
            if before.is_due(chunk, now) {
                backlog.consider(fleet, chunk, &row);
            }
        })
        .await;
        let length = began.elapsed() * LOOKING_SHARE;
        let lasts = |length: Duration| began.elapsed() < length && survey.is_current(&self.fleet.lock());
        self.repairing.store(!backlog.is_empty(), Relaxed);
        while backlog.is_empty() && lasts(length) {
            sleep(length.min(TICK)).await;
        }
        let at_once = AT_ONCE.max(self.fleet.lock().count(|member| member.is_up()));
        let due = backlog.in_order().take_while(|_| lasts(length.max(ROUND_TIME)));
        let due = due.map(|(chunk, len)| (chunk, len.into()));
        let mut outcomes =
            self.work_at_pace(due, at_once, |leader, chunk| leader.repair_chunk(chunk).boxed());
        while let Some((chunk, outcome)) = outcomes.next().await {
            setbacks.note(chunk, outcome.is_ok(), self.tick());
            self.jobs.record("repair", outcome.as_ref().copied());
        }
        Ok(0)
    }

    /// Makes at most one replica, so that every chunk gets its second before any gets its third, and
    /// drops what is then surplus. Says how many steps that was. Call it with the chunk busy.
    async fn repair_chunk(&self, chunk: ChunkId) -> Result<usize> {
        let Some((row, step)) = self.step_for(chunk).await else { return Ok(0) };
        if let Step::Drop(dropped) = &step {
            self.verify_one(chunk, &row, dropped).await?;
        }
        self.take_step(chunk, &row, step).await?;
        Ok(1)
    }

    async fn step_for(&self, chunk: ChunkId) -> Option<(Chunk, Step)> {
        let row = self.state().await.kv.get(CHUNKS, &chunk)?;
        let step = next_step(&self.fleet.lock(), &row, self.master.host.random())?;
        Some((row, step))
    }

    /// Before any replica goes, one that stays must be seen to be whole.
    async fn verify_one(&self, chunk: ChunkId, row: &Chunk, dropped: &[ServerId]) -> Result<()> {
        let staying = self.fleet.lock().peers(row.sound().filter(|server| !dropped.contains(server)));
        let server = staying.first().ok_or_else(|| failure(chunk, Fault::Missing))?.server;
        match self.call(server, chunk, Op::Verify).await {
            Ok(chunk_api::Reply::Holding(holding))
                if crate::plan::length::readable(&[&holding]) >= row.len =>
            {
                Ok(())
            }
            Err(fault @ (Fault::Failed(_) | Fault::NeedsNewer(_))) => Err(failure(chunk, fault)),
            _ => self.suspect(server, vec![chunk]).await.and(Err(failure(chunk, Fault::Damaged))),
        }
    }

    /// Call it with the chunk busy, after `pace`.
    pub(super) async fn take_step(&self, chunk: ChunkId, row: &Chunk, step: Step) -> Result<()> {
        match step {
            Step::Rebuild { number, to } => self.rebuild(chunk, row, number, to).await,
            Step::Decode => self.decode(chunk, row).await,
            Step::Drop(dropped) => {
                self.commit(Command::Repaired { chunk, whole: Vec::new(), dropped }).await.map(drop)
            }
            Step::Copy { to, instead_of } => self.make_whole(chunk, row, to, instead_of).await,
            Step::Mend(servers) => {
                let mut outcome = Err(failure(chunk, Fault::Damaged));
                for server in servers {
                    outcome = self.make_whole(chunk, row, server, None).await;
                    if outcome.is_ok() {
                        break;
                    }
                }
                outcome
            }
            Step::Salvage(server) => {
                if self.fill_replica(chunk, row, server).await? {
                    self.count_as_whole(chunk, row, server, None).await
                } else {
                    self.commit(Command::Salvaged { chunk, server }).await.map(drop)
                }
            }
        }
    }

    async fn make_whole(
        &self,
        chunk: ChunkId,
        row: &Chunk,
        to: ServerId,
        instead_of: Option<ServerId>,
    ) -> Result<()> {
        if !self.fill_replica(chunk, row, to).await? {
            return Err(failure(chunk, Fault::Damaged));
        }
        self.count_as_whole(chunk, row, to, instead_of).await
    }

    /// Makes or mends a replica from all the others. Says whether it is then whole.
    async fn fill_replica(&self, chunk: ChunkId, row: &Chunk, to: ServerId) -> Result<bool> {
        if !row.replicas.contains(&to) {
            self.take_room(to, chunk, row.len)?;
        }
        self.commit(Command::Discard { replicas: vec![(to, chunk)] }).await?;
        let mut sources =
            self.fleet.lock().peers(row.replicas.iter().copied().filter(|server| *server != to));
        let first = self.master.host.random() as usize % sources.len().max(1);
        sources.rotate_left(first);
        self.copy(chunk, row.len, sources, to).await
    }

    /// What the replica replaces goes in the same entry: a chunk that counts as repaired must pass `fsck`.
    async fn count_as_whole(
        &self,
        chunk: ChunkId,
        row: &Chunk,
        server: ServerId,
        instead_of: Option<ServerId>,
    ) -> Result<()> {
        let mut repaired = row.clone();
        repaired.damaged.retain(|other| *other != server);
        if !repaired.replicas.contains(&server) {
            repaired.replicas.push(server);
        }
        let next = next_step(&self.fleet.lock(), &repaired, 0);
        let dropped = match (instead_of, next) {
            (Some(moved), _) => vec![moved],
            (None, Some(Step::Drop(surplus))) => surplus,
            (None, _) => Vec::new(),
        };
        self.commit(Command::Repaired { chunk, whole: vec![server], dropped }).await.map(drop)
    }

    /// Makes the other `replicas` from the first, which is whole.
    pub(super) async fn copy_from_first(
        &self,
        chunk: ChunkId,
        len: u32,
        replicas: &[ServerId],
    ) -> Result<()> {
        for to in &replicas[1..] {
            let source = self.fleet.lock().peer(replicas[0]);
            self.pace(len.into()).await;
            if !self.copy(chunk, len, vec![source], *to).await? {
                return Err(failure(chunk, Fault::Damaged));
            }
        }
        Ok(())
    }

    /// Says whether the replica is then whole.
    async fn copy(&self, chunk: ChunkId, len: u32, sources: Vec<Peer>, to: ServerId) -> Result<bool> {
        match self.call(to, chunk, Op::Fill { len, sources, verify: true, sealed: true, stripe: None }).await
        {
            Ok(chunk_api::Reply::Filled { whole, .. }) => Ok(whole),
            Ok(other) => Err(failure(chunk, other.unexpected())),
            Err(fault) => Err(failure(chunk, fault)),
        }
    }
}
