//! Moving sound replicas: from full chunkds to empty ones, and out of racks and hosts that they share.

use super::{Leader, PAGE_ROWS, Result};
use crate::{
    plan::{balance, step::Step},
    state::rows::{CHUNKS, Chunk, GARBAGE, HOLDS},
};
use cairn_wire::ids::{ChunkId, ServerId};
use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed};

/// The most chunkds that one round tries to take replicas from.
const GIVERS: usize = 8;
/// The most chunks that one round of rebalancing looks at on each chunkd, and the most it moves.
const BALANCE_ROUND: (usize, usize) = (10_000, 256);

impl Leader {
    /// Repair comes first, and a chunkd that is away may come back with its replicas.
    fn is_calm(&self) -> bool {
        !self.repairing.load(Relaxed)
            && self.fleet.lock().0.values().all(|member| member.is_up() || !member.keeps())
    }

    /// Takes a step that was chosen for `row`, unless things have changed since. Says how many it took.
    async fn move_replica(&self, chunk: ChunkId, row: &Chunk, step: Step) -> Result<usize> {
        if !self.is_calm() {
            return Ok(0);
        }
        self.pace(row.share().into()).await;
        let _busy = self.busy.take(chunk).await;
        if self.state().await.kv.get(CHUNKS, &chunk).as_ref() != Some(row) {
            return Ok(0);
        }
        self.take_step(chunk, row, step).await?;
        Ok(1)
    }

    /// Looks at one page of chunks. `next` is where the next look begins.
    pub(super) async fn spread(&self, next: &mut ChunkId) -> Result<usize> {
        if !self.is_calm() {
            return Ok(0);
        }
        let page: Vec<_> = self.state().await.kv.all(CHUNKS, *next).take(PAGE_ROWS).collect();
        let (is_last, mut moved) = (page.len() < PAGE_ROWS, 0);
        for (chunk, row) in page {
            *next = ChunkId(chunk.0 + 1);
            let step = balance::spread(&self.fleet.lock(), &row, self.master.host.random());
            if let Some(step) = step {
                moved += self.move_replica(chunk, &row, step).await?;
            }
        }
        if is_last {
            *next = ChunkId(0);
        }
        Ok(moved)
    }

    /// `cursors` has the round's number, and where on each chunkd the last look ended.
    pub(super) async fn rebalance(
        &self,
        (round, cursors): &mut (usize, BTreeMap<ServerId, ChunkId>),
    ) -> Result<usize> {
        *round += 1;
        let transfers =
            if self.is_calm() { balance::transfers(&self.fleet.lock(), *round) } else { Vec::new() };
        for mut transfer in transfers.into_iter().take(GIVERS) {
            let (from, mut moves, mut looked) = (transfer.from, Vec::new(), 0);
            // Its report still counts replicas that are about to go.
            if self.state().await.kv.under(GARBAGE, from, ChunkId(0)).next().is_some() {
                continue;
            }
            self.for_each(
                HOLDS,
                (from, cursors.remove(&from).unwrap_or_default()),
                |state, (holder, id), owner| {
                    let chunk = owner.unwrap_or(id);
                    looked += 1;
                    if holder == from && (looked > BALANCE_ROUND.0 || moves.len() == BALANCE_ROUND.1) {
                        cursors.insert(from, id);
                        return false;
                    }
                    if holder == from
                        && let Some(row) = state.kv.get(CHUNKS, &chunk)
                        && balance::can_move(&self.fleet.lock(), &row, transfer)
                    {
                        transfer.bytes -= u64::from(row.share());
                        moves.push((chunk, row));
                    }
                    holder == from
                },
            )
            .await;
            let mut moved = 0;
            for (chunk, row) in &moves {
                moved += self.move_replica(*chunk, row, Step::moving(row, from, transfer.to)).await?;
            }
            if !moves.is_empty() {
                return Ok(moved);
            }
        }
        Ok(0)
    }
}
