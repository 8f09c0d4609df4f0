//! Making a new chunk of parts of others, and moving their slices to it.

use super::{Leader, Result, repair::failure};
use crate::{
    plan::{placement, repack::Repacking},
    state::{
        command::{Command, NewChunk},
        rows::{CHUNKS, Unfinished},
    },
};
use cairn_wire::{
    chunk_api::{self, Fault, Op, Part},
    ids::{ChunkId, ServerId},
    refusal::Refusal,
    version::Level,
};

/// The moves in one command, which then takes a few milliseconds.
const MOVES_AT_ONCE: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// It must leave alone the space that is promised to writers.
    Speed,
    /// It may go into the chunkds' reserves, since a full cluster needs it most.
    Space,
}

impl Leader {
    pub(super) async fn repack(&self, repacking: Repacking, purpose: Purpose) -> Result<()> {
        let Repacking { parts, moves, len, wanted, .. } = repacking;
        let chunk = self.new_chunk_id()?;
        let _busy = self.busy.take(chunk).await;
        let (mut sources, mut safest) = (Vec::new(), 0);
        {
            let (state, fleet) = (self.state().await, self.fleet.lock());
            for (slice, starts_block) in parts {
                // Its files have gone meanwhile. The next round plans without it.
                let row = state.kv.get(CHUNKS, &slice.chunk).ok_or_else(|| failure(chunk, Fault::Missing))?;
                safest = safest.max(row.replicas.len());
                let (chunk, offset, len) = (slice.chunk, slice.offset, slice.len);
                sources.push(Part { chunk, offset, len, starts_block, sources: fleet.peers(row.replicas) });
            }
        }
        let replicas = self.place_repacked(chunk, len, safest.clamp(1, wanted.into()), purpose)?;
        self.pace(len).await;
        self.commit(Command::Discard { replicas: replicas.iter().map(|server| (*server, chunk)).collect() })
            .await?;
        let (blocks, stored) = match self.call(replicas[0], chunk, Op::Repack { parts: sources }).await {
            Ok(chunk_api::Reply::Filled { summary, whole: true }) => (summary.blocks, summary.stored),
            other => return Err(failure(chunk, other.err().unwrap_or(Fault::Damaged))),
        };
        for to in &replicas[1..] {
            let source = self.fleet.lock().peer(replicas[0]);
            self.pace(len).await;
            if !self.copy(chunk, len, vec![source], *to).await? {
                return Err(failure(chunk, Fault::Damaged));
            }
        }
        let to = NewChunk { chunk, len, blocks, replicas, stored };
        // If a snapshot has begun meanwhile, the new chunk is garbage, and the work is done again later.
        if !self.may_move_slices().await {
            return Err(Refusal::Later("a snapshot is being taken".into()).into());
        }
        for moves in moves.chunks(MOVES_AT_ONCE) {
            let replicas = self.master.cluster.replicas;
            self.commit(Command::Move { to: to.clone(), moves: moves.to_vec(), replicas }).await?;
        }
        Ok(())
    }

    /// A snapshot takes slices from where they were when it began, so one that moved would be stored twice.
    pub(super) async fn may_move_slices(&self) -> bool {
        let state = self.state().await;
        state.has_level(Level::SLICES) && !matches!(state.meta.snapshot, Some(Unfinished::Copying(_)))
    }

    /// With fewer than `count` replicas, the data would be less safe than it is.
    fn place_repacked(
        &self,
        chunk: ChunkId,
        len: u32,
        count: usize,
        purpose: Purpose,
    ) -> Result<Vec<ServerId>> {
        let mut replicas = Vec::new();
        while replicas.len() < count {
            let next = {
                let fleet = self.fleet.lock();
                let chosen = placement::choose(&fleet, &replicas, &[], None, self.master.host.random());
                match purpose {
                    Purpose::Speed => chosen,
                    Purpose::Space => {
                        chosen.or_else(|| placement::least_full(&fleet, &replicas).first().copied())
                    }
                }
            };
            let next =
                next.ok_or_else(|| failure(chunk, Fault::Failed("too few chunkds can take it".into())))?;
            let taken = self.take_room(next, chunk, len);
            if purpose == Purpose::Speed {
                taken?;
            }
            replicas.push(next);
        }
        Ok(replicas)
    }
}
