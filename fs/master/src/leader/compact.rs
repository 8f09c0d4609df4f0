//! Getting back the space that is dead inside chunks, and giving each file the replica count that it wants.

use super::{Leader, PAGE_ROWS, Result, pacing::Setbacks, repack::Purpose};
use crate::{
    plan::repack::{self, Repacking, User},
    state::{
        command::Command,
        rows::{CHUNKS, Slice, TO_REVIEW, USERS},
    },
};
use cairn_wire::{
    ids::{ChunkId, Inode},
    master_api::Failure,
    redundancy::Redundancy,
};
use futures::future::join_all;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::Ordering::Relaxed,
};

/// What a round remembers for the next.
#[derive(Default)]
pub struct Compaction {
    /// A chunk that has changed since this number is left for later, as more of it may be about to go.
    rested: u64,
    /// The chunks that were in a rewrite that failed, perhaps for one of them that cannot be read. Each is then
    /// rewritten by itself.
    setbacks: Setbacks,
}

/// What a round has yet to do.
#[derive(Default)]
struct Round {
    /// By the number of replicas.
    repackings: BTreeMap<Redundancy, Repacking>,
    reviewed: Vec<Command>,
    rewritten: usize,
    is_short_of_space: bool,
    setbacks: Setbacks,
    failure: Option<Failure>,
}

impl Leader {
    pub(super) async fn compact(&self, memory: &mut Compaction) -> Result<usize> {
        let last = self.state().await.meta.last_review;
        let is_short_of_space = self.is_short_of_space();
        let rested = if is_short_of_space { last } else { memory.rested };
        memory.rested = last;
        let mut round =
            Round { setbacks: std::mem::take(&mut memory.setbacks), is_short_of_space, ..Round::default() };
        let mut from = ChunkId(0);
        while self.may_move_slices().await {
            let page: Vec<_> = self.state().await.kv.all(TO_REVIEW, from).take(PAGE_ROWS).collect();
            let Some((last, _)) = page.last() else { break };
            from = ChunkId(last.0 + 1);
            for (chunk, number) in page {
                if number > rested || !round.setbacks.is_due(chunk, self.tick()) {
                    continue;
                }
                let goes_alone = round.setbacks.has_failed(chunk);
                if goes_alone {
                    self.finish_repackings(&mut round).await;
                }
                self.review(chunk, number, &mut round).await;
                if goes_alone {
                    self.finish_repackings(&mut round).await;
                }
            }
            for reviewed in join_all(round.reviewed.drain(..).map(|command| self.commit(command))).await {
                reviewed?;
            }
        }
        self.finish_repackings(&mut round).await;
        self.reviewed.store(rested, Relaxed);
        let state = self.state().await;
        round.setbacks.retain(|chunk| state.kv.get(TO_REVIEW, &chunk).is_some());
        memory.setbacks = round.setbacks;
        round.failure.map_or(Ok(round.rewritten), Err)
    }

    async fn review(&self, chunk: ChunkId, number: u64, round: &mut Round) {
        let row = self.state().await.kv.get(CHUNKS, &chunk);
        let Some(row) = row.filter(|row| !row.is_open()) else { return };
        // A sharer that is not in the index has all of the chunk, and asks for another review when it goes.
        let users = if row.users == row.sharers { self.users_of(chunk).await } else { Vec::new() };
        let stretches = repack::stretches(users);
        let verdict = if stretches.is_empty() {
            Some(row.wanted)
        } else {
            repack::judge(row.len, &stretches, round.is_short_of_space)
        };
        if let Some(wanted) = verdict {
            return round.reviewed.push(Command::Reviewed { chunk, number, wanted });
        }
        round.rewritten += 1;
        for stretch in stretches {
            let wanted = stretch.wanted();
            if round.repackings.get(&wanted).is_some_and(|repacking| !repacking.has_room(&stretch)) {
                self.finish_repacking(wanted, round).await;
            }
            round.repackings.entry(wanted).or_default().add(stretch);
        }
    }

    async fn finish_repackings(&self, round: &mut Round) {
        while let Some(wanted) = round.repackings.keys().next().copied() {
            self.finish_repacking(wanted, round).await;
        }
    }

    async fn finish_repacking(&self, wanted: Redundancy, round: &mut Round) {
        let Some(repacking) = round.repackings.remove(&wanted) else { return };
        let chunks: BTreeSet<ChunkId> = repacking.parts.iter().map(|(slice, _)| slice.chunk).collect();
        if let Err(failure) = self.repack(repacking, Purpose::Space).await {
            round.failure = Some(failure);
            for chunk in chunks {
                round.setbacks.note(chunk, false, self.tick());
            }
        }
    }

    /// In the order of the chunk. A deleted file that is being dismantled is left out.
    async fn users_of(&self, chunk: ChunkId) -> Vec<User> {
        let mut users = Vec::new();
        self.for_each(USERS, (chunk, (0, (Inode(0), 0))), |state, (found, (offset, (inode, end))), len| {
            if found == chunk
                && let Ok(node) = state.node(inode)
            {
                let placed = (end, Slice { chunk, offset: offset as u32, len });
                users.push(User { inode, placed, wanted: node.wanted(self.default_replicas()) });
            }
            found == chunk
        })
        .await;
        users
    }
}
