//! Copying, mending, moving and dropping the replicas of sealed chunks.

use super::{Leader, Result, ticks};
use crate::{
    plan::{
        balance,
        fleet::Member,
        repair::{Step, live_copies, next_step},
    },
    state::{
        State,
        command::Command,
        rows::{CHUNKS, Chunk, GARBAGE, HOLDS, NEEDY},
    },
};
use cairn_wire::{
    chunk_api::{self, Fault, Op},
    ids::{ChunkId, ServerId},
    master_api::Failure,
    refusal::Refusal,
};
use futures::{StreamExt, stream};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};
use tokio::time::{Instant, sleep, sleep_until};

/// At least this many chunks are worked on at once, and one for each chunkd in a larger cluster.
const AT_ONCE: usize = 8;
/// A round takes on no more after this long, so that a chunk that is worse off need not wait.
const ROUND_TICKS: u64 = ticks(Duration::from_secs(10));
/// A chunk whose repair failed is left alone for this long, doubling to 64 times as long.
const RETRY_TICKS: u64 = ticks(Duration::from_secs(2));
/// Looking for work takes at most one part in this many of the master's time.
const LOOKING_SHARE: u32 = 10;
/// The most chunks that one round of rebalancing looks at on each chunkd, and the most it moves.
const BALANCE_ROUND: (usize, usize) = (10_000, 256);

/// For each chunk whose repair failed: how often, and the tick of its next try.
pub type Setbacks = BTreeMap<ChunkId, (u32, u64)>;

pub fn failure(chunk: ChunkId, fault: Fault) -> Failure {
    Refusal::Later(format!("chunk {chunk}: {fault}")).into()
}

impl Leader {
    /// Visits each chunk that may lack replicas or have too many: those that the state knows of,
    /// and those on the chunkds that `in_doubt` picks.
    pub(super) async fn survey(
        &self,
        in_doubt: fn(&Member) -> bool,
        mut visit: impl FnMut(&State, ChunkId, Chunk),
    ) {
        let doubtful: BTreeSet<ServerId> = self
            .fleet
            .lock()
            .0
            .iter()
            .filter(|(_, member)| in_doubt(member))
            .map(|(server, _)| *server)
            .collect();
        // Each chunk is visited through the first doubtful chunkd that has it, if any does.
        let mut visit_through = |state: &State, chunk, through: Option<ServerId>| {
            let first = |row: &Chunk| row.replicas.iter().copied().find(|server| doubtful.contains(server));
            if let Some(row) = state.kv.get(CHUNKS, &chunk).filter(|row| first(row) == through) {
                visit(state, chunk, row);
            }
            true
        };
        self.for_each(NEEDY, ChunkId(0), |state, chunk, ()| visit_through(state, chunk, None)).await;
        for server in doubtful.iter().copied() {
            self.for_each(HOLDS, (server, ChunkId(0)), |state, (holder, chunk), ()| {
                holder == server && visit_through(state, chunk, Some(server))
            })
            .await;
        }
    }

    pub(super) async fn repair(&self, setbacks: &mut Setbacks) -> Result<usize> {
        let (began, now, mut work) = (Instant::now(), self.tick(), Vec::new());
        let before = std::mem::take(setbacks);
        self.survey(
            |member| !member.keeps(),
            |_, chunk, row| {
                let (fleet, setback) = (self.fleet.lock(), before.get(&chunk));
                setbacks.extend(setback.map(|setback| (chunk, *setback)));
                if setback.is_none_or(|(_, retry)| *retry <= now) && next_step(&fleet, &row, 0).is_some() {
                    work.push((live_copies(&fleet, &row), chunk));
                }
            },
        )
        .await;
        if work.is_empty() {
            sleep(began.elapsed() * LOOKING_SHARE).await;
        }
        work.sort();
        let at_once = AT_ONCE.max(self.fleet.lock().count(Member::is_up));
        let end = self.tick() + ROUND_TICKS;
        let in_time = work.into_iter().take_while(move |_| self.tick() < end);
        let mut outcomes = stream::iter(in_time)
            .map(|(_, chunk)| async move { (chunk, self.repair_chunk(chunk).await) })
            .buffer_unordered(at_once)
            .boxed();
        while let Some((chunk, outcome)) = outcomes.next().await {
            let failures = setbacks.remove(&chunk).map_or(0, |(failures, _)| failures);
            if outcome.is_err() {
                setbacks.insert(chunk, (failures + 1, self.tick() + (RETRY_TICKS << failures.min(6))));
            }
            self.jobs.record("repair", outcome.as_ref().copied());
        }
        Ok(0)
    }

    /// Takes the steps that a chunk needs now, and says how many that was.
    async fn repair_chunk(&self, chunk: ChunkId) -> Result<usize> {
        let (_busy, mut steps, mut just_filled) = (self.busy.take(chunk).await, 0, false);
        loop {
            let Some(row) = self.state().await.kv.get(CHUNKS, &chunk) else { return Ok(steps) };
            let step = next_step(&self.fleet.lock(), &row, self.master.host.random());
            let Some(step) = step.filter(|_| steps <= 2 * row.target()) else { return Ok(steps) };
            if let Step::Drop(dropped) = &step
                && !just_filled
            {
                self.verify_one(chunk, &row, dropped).await?;
            }
            just_filled = true;
            self.take_step(chunk, &row, step).await?;
            steps += 1;
        }
    }

    /// Before any replica goes, one that stays must be seen to be whole.
    async fn verify_one(&self, chunk: ChunkId, row: &Chunk, dropped: &[ServerId]) -> Result<()> {
        let staying = self.fleet.lock().peers(row.sound().filter(|server| !dropped.contains(server)));
        let server = staying.first().ok_or_else(|| failure(chunk, Fault::Missing))?.server;
        self.pace(row.len).await;
        match self.call(server, chunk, Op::Verify).await {
            Ok(chunk_api::Reply::Holding(holding))
                if crate::plan::length::readable(&[&holding]) >= row.len =>
            {
                Ok(())
            }
            Err(fault @ Fault::Failed(_)) => Err(failure(chunk, fault)),
            _ => self.suspect(server, vec![chunk]).await.and(Err(failure(chunk, Fault::Damaged))),
        }
    }

    /// Call it with the chunk busy.
    async fn take_step(&self, chunk: ChunkId, row: &Chunk, step: Step) -> Result<()> {
        let (whole, dropped) = match step {
            Step::Drop(dropped) => (None, dropped),
            Step::Mend(server) => (Some(server), Vec::new()),
            Step::Copy { to, instead_of } => (Some(to), instead_of.into_iter().collect()),
        };
        if let Some(to) = whole {
            self.pace(row.len).await;
            self.commit(Command::Discard { replicas: vec![(to, chunk)] }).await?;
            let mut sources =
                self.fleet.lock().peers(row.replicas.iter().copied().filter(|server| *server != to));
            let first = self.master.host.random() as usize % sources.len().max(1);
            sources.rotate_left(first);
            self.copy(chunk, row.len, sources, to).await?;
        }
        self.commit(Command::Repaired { chunk, whole: whole.into_iter().collect(), dropped }).await.map(drop)
    }

    pub(super) async fn copy(
        &self,
        chunk: ChunkId,
        len: u32,
        sources: Vec<chunk_api::Peer>,
        to: ServerId,
    ) -> Result<()> {
        match self.call(to, chunk, Op::Fill { len, sources, verify: true }).await {
            Ok(chunk_api::Reply::Filled { whole: true, .. }) => Ok(()),
            other => Err(failure(chunk, other.err().unwrap_or(Fault::Damaged))),
        }
    }

    /// Waits until copying so much keeps within the permitted rate.
    pub(super) async fn pace(&self, bytes: u32) {
        let start = {
            let mut until = self.copying_until.lock();
            let start = Instant::now().max(*until);
            *until = start
                + Duration::from_secs_f64(
                    f64::from(bytes) / self.master.config.repair_bytes_per_second.max(1) as f64,
                );
            start
        };
        sleep_until(start).await;
    }

    /// `cursors` has the round's number, and where on each chunkd the last look ended.
    pub(super) async fn rebalance(
        &self,
        (round, cursors): &mut (usize, BTreeMap<ServerId, ChunkId>),
    ) -> Result<usize> {
        *round += 1;
        let transfers = {
            let fleet = self.fleet.lock();
            // Repair comes first, and a chunkd that is away may come back with its replicas.
            let calm = *self.copying_until.lock() < Instant::now()
                && fleet.0.values().all(|member| member.is_up() || !member.keeps());
            if calm { balance::transfers(&fleet, *round) } else { Vec::new() }
        };
        for mut transfer in transfers.into_iter().take(AT_ONCE) {
            let (from, mut moves, mut looked) = (transfer.from, Vec::new(), 0);
            // Its report still counts replicas that are about to go.
            if self.state().await.kv.under(GARBAGE, from, ChunkId(0)).next().is_some() {
                continue;
            }
            self.for_each(
                HOLDS,
                (from, cursors.remove(&from).unwrap_or_default()),
                |state, (holder, chunk), ()| {
                    looked += 1;
                    if holder == from && (looked > BALANCE_ROUND.0 || moves.len() == BALANCE_ROUND.1) {
                        cursors.insert(from, chunk);
                        return false;
                    }
                    let row = state.kv.get(CHUNKS, &chunk).filter(|_| holder == from);
                    if let Some(row) = row.filter(|row| balance::can_move(&self.fleet.lock(), row, transfer))
                    {
                        transfer.bytes -= u64::from(row.len);
                        moves.push((chunk, row));
                    }
                    holder == from
                },
            )
            .await;
            for (chunk, row) in &moves {
                let _busy = self.busy.take(*chunk).await;
                if self.state().await.kv.get(CHUNKS, chunk).as_ref() == Some(row) {
                    self.take_step(*chunk, row, Step::Copy { to: transfer.to, instead_of: Some(from) })
                        .await?;
                }
            }
            if !moves.is_empty() {
                return Ok(moves.len());
            }
        }
        Ok(0)
    }
}
