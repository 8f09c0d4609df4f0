//! Getting back the space that is dead inside chunks, and giving each file the replica count that it wants.

use super::{Leader, PAGE_ROWS, Result, repack::Purpose};
use crate::{
    plan::repack::{self, Repacking, User},
    state::{
        command::Command,
        rows::{CHUNKS, Chunk, Slice, TO_REVIEW, USERS},
    },
};
use cairn_wire::ids::{ChunkId, Inode};
use futures::future::join_all;
use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed};

/// What a round remembers for the next.
#[derive(Default)]
pub struct Compaction {
    /// A chunk that has changed since this number is left for later, as more of it may be about to go.
    rested: u64,
    /// A round failed, perhaps for one chunk that cannot be read. Until one succeeds, each is rewritten by itself.
    is_wary: bool,
}

/// What a round has yet to do.
#[derive(Default)]
struct Round {
    /// By the number of replicas.
    repackings: BTreeMap<u8, Repacking>,
    reviewed: Vec<Command>,
    rewritten: usize,
}

impl Leader {
    pub(super) async fn compact(&self, memory: &mut Compaction) -> Result<usize> {
        let last = self.state().await.meta.last_review;
        let rested = if self.is_short_of_space() { last } else { memory.rested };
        memory.rested = last;
        let (mut round, mut from, mut outcome) = (Round::default(), ChunkId(0), Ok(()));
        loop {
            let page: Vec<_> = self.state().await.kv.all(TO_REVIEW, from).take(PAGE_ROWS).collect();
            let Some((last, _)) = page.last() else { break };
            from = ChunkId(last.0 + 1);
            for (chunk, number) in page.into_iter().filter(|(_, number)| *number <= rested) {
                outcome = outcome.and(self.review(chunk, number, &mut round).await);
                if memory.is_wary {
                    outcome = outcome.and(self.finish_repackings(&mut round).await);
                }
            }
            for reviewed in join_all(round.reviewed.drain(..).map(|command| self.commit(command))).await {
                reviewed?;
            }
        }
        outcome = outcome.and(self.finish_repackings(&mut round).await);
        memory.is_wary = outcome.is_err();
        self.reviewed.store(rested, Relaxed);
        outcome.map(|()| round.rewritten)
    }

    async fn review(&self, chunk: ChunkId, number: u64, round: &mut Round) -> Result<()> {
        let row = self.state().await.kv.get(CHUNKS, &chunk);
        let Some(row) = row.filter(|row| !row.is_open()) else { return Ok(()) };
        // A sharer that is not in the index has all of the chunk, and asks for another review when it goes.
        let users = if row.users == row.sharers { self.users_of(chunk).await } else { Vec::new() };
        let stretches = repack::stretches(users);
        let is_left_alone = |row: &Chunk| stretches.is_empty() || row.sound().next().is_none();
        let verdict = if is_left_alone(&row) { Some(row.wanted) } else { repack::judge(row.len, &stretches) };
        if let Some(wanted) = verdict {
            round.reviewed.push(Command::Reviewed { chunk, number, wanted });
            return Ok(());
        }
        round.rewritten += 1;
        for stretch in stretches {
            let repacking = round.repackings.entry(stretch.wanted()).or_default();
            if !repacking.has_room(&stretch) {
                self.repack(std::mem::take(repacking), Purpose::Space).await?;
            }
            repacking.add(stretch);
        }
        Ok(())
    }

    async fn finish_repackings(&self, round: &mut Round) -> Result<()> {
        for repacking in std::mem::take(&mut round.repackings).into_values() {
            if !repacking.parts.is_empty() {
                self.repack(repacking, Purpose::Space).await?;
            }
        }
        Ok(())
    }

    /// In the order of the chunk. A deleted file that is being dismantled is left out.
    async fn users_of(&self, chunk: ChunkId) -> Vec<User> {
        let mut users = Vec::new();
        self.for_each(USERS, (chunk, (0, (Inode(0), 0))), |state, (found, (offset, (inode, end))), len| {
            if found == chunk
                && let Ok(node) = state.node(inode)
            {
                let placed = (end, Slice { chunk, offset: offset as u32, len });
                users.push(User { inode, placed, wanted: node.wanted(self.master.cluster.replicas) });
            }
            found == chunk
        })
        .await;
        users
    }
}
