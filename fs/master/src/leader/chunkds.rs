//! The leader's dealings with chunkds: their reports, its orders, and telling the dead from the living.

use super::{Leader, Result, ticks};
use crate::{
    plan::fleet::Health,
    state::{
        command::Command,
        rows::{CHUNKS, GARBAGE, HOLDS, SERVERS, Server},
    },
};
use bytes::Bytes;
use cairn_wire::{
    chunk_api::{self, Fault, Op},
    ids::{ChunkId, ServerId},
    master_api::{Answer, Heartbeat, Reply, Role},
    refusal::Refusal,
};
use std::{path::Path, sync::Arc, time::Duration};

const DEAD_AFTER: u64 = ticks(Duration::from_secs(4));
/// The most replicas that one answer orders deleted.
const DELETIONS: usize = 4096;
/// The most that are looked at for that. Those that must wait do so for a moment only.
const GARBAGE_ROWS: usize = 4 * DELETIONS;
/// A chunkd that answers its beats but not a call has a disk that hangs.
const CALL_TIME: Duration = Duration::from_secs(60);

impl Leader {
    /// A chunkd that fails a call gets no new replica until it next reports.
    pub(super) async fn call(
        &self,
        server: ServerId,
        chunk: ChunkId,
        op: Op,
    ) -> std::result::Result<chunk_api::Reply, Fault> {
        let peer = self.fleet.lock().peer(server);
        let answer = tokio::time::timeout(
            CALL_TIME,
            chunk_api::call(&self.master.pool, &peer, chunk, op, Bytes::new()),
        )
        .await;
        let answer = answer.unwrap_or_else(|_| Err(Fault::Failed(format!("{} took too long", peer.address))));
        if matches!(answer, Err(Fault::Failed(_))) {
            self.shun(server);
        }
        answer.map(|(reply, _)| reply)
    }

    pub(super) fn shun(&self, server: ServerId) {
        if let Some(member) = self.fleet.lock().0.get_mut(&server).filter(|member| member.is_up()) {
            member.health = Health::Unreachable;
        }
    }

    pub(super) fn judge_silence(&self) {
        let (now, grace) = (self.tick(), ticks(self.master.config.grace));
        for member in self.fleet.lock().0.values_mut() {
            let silence = now.saturating_sub(member.heard);
            if silence >= DEAD_AFTER {
                if !member.is_dead() {
                    tracing::warn!("chunkd {} is down", member.row.address);
                }
                member.health = if silence >= grace { Health::Lost } else { Health::Down };
            }
        }
    }

    /// An empty directory where a chunkd used to be is most likely a disk that is not mounted. Only a person can
    /// tell that from a new disk, and says so by giving the old one up.
    pub async fn admit(&self, address: String, host: String, dir: String) -> Answer {
        self.confirm().await?;
        let mut earlier = Vec::new();
        {
            let state = self.state().await;
            for (id, row) in state.kv.all(SERVERS, ServerId(0)) {
                let was_here =
                    Path::new(&row.dir) == Path::new(&dir) && (row.host == host || row.address == address);
                let is_retired = match row.role {
                    Role::Serving => false,
                    Role::Draining => state.kv.under(HOLDS, id, ChunkId(0)).next().is_none(),
                    Role::GivenUp => true,
                };
                if was_here && !is_retired {
                    earlier.push((id, row.address));
                }
            }
        }
        for (id, earlier_address) in earlier {
            // One that answers is on another machine of the same name.
            let probe = Op::FindMissing { chunks: Vec::new() };
            if earlier_address == address || self.call(id, ChunkId(0), probe).await.is_err() {
                return Err(Refusal::Invalid(format!(
                    "it is empty, but chunkd {id} was there; mount its disk or, if that is lost for good, \
                     run `cairn give-up {id}` and start again"
                ))
                .into());
            }
        }
        Ok(Reply::Done)
    }

    pub async fn heartbeat(&self, beat: Heartbeat) -> Answer {
        if beat.namespace.is_some_and(|namespace| namespace != self.namespace) {
            return Err(Refusal::Invalid(
                "this chunkd's replicas belong to masters whose data these masters lack; stop these masters, \
                 and run `cairn recover-master` on an empty directory, or give the chunkd an empty one"
                    .into(),
            )
            .into());
        }
        self.admit_level(beat.version.level)?;
        self.check_history(&beat.kept).await?;
        self.register(&beat).await?;
        let server = beat.server;
        self.note_shelf(server, beat.kept);
        self.note_hot(&beat.hot);
        self.suspect(server, beat.damaged).await?;
        for same_holder in beat.suspected.chunk_by(|one, next| one.0 == next.0) {
            self.suspect(same_holder[0].0, same_holder.iter().map(|(_, shard)| *shard).collect()).await?;
        }
        let is_idle = |chunk: &ChunkId| !self.busy.is_taken(*chunk);
        let mut unused: Vec<ChunkId> = beat.unused.into_iter().filter(is_idle).collect();
        {
            let state = self.state().await;
            unused.retain(|chunk| state.kv.get(HOLDS, &(server, *chunk)).is_none());
        }
        if !unused.is_empty() {
            self.commit(Command::Discard {
                replicas: unused.into_iter().map(|chunk| (server, chunk)).collect(),
            })
            .await?;
        }
        let chunks: Vec<ChunkId> = beat.deleted.into_iter().filter(is_idle).collect();
        if !chunks.is_empty() {
            let count = chunks.len();
            self.commit(Command::Deleted { server, chunks }).await?;
            self.jobs.record("delete replicas", Ok(count));
        }
        let mut delete = Vec::new();
        if self.state().await.kv.under(GARBAGE, server, ChunkId(0)).next().is_some() {
            // A deposed leader's garbage may be the next one's new replica.
            self.confirm().await?;
            let state = self.state().await;
            let mut garbage: Vec<_> =
                state.kv.under(GARBAGE, server, ChunkId(0)).take(GARBAGE_ROWS).collect();
            // A master that was rebuilt from the chunkds would still count on the others.
            let safe_step = Some(self.safe_step(state.meta.history.position));
            garbage.retain(|(_, step)| *step <= safe_step);
            delete.extend(garbage.into_iter().map(|(chunk, _)| chunk).filter(is_idle).take(DELETIONS));
        }
        let (masters, position) = (self.master_addresses().await, self.master.machine.position());
        Ok(Reply::Orders { namespace: self.namespace, delete, masters, position, grants: None })
    }

    async fn register(&self, beat: &Heartbeat) -> Result<()> {
        let known = self.state().await.kv.get(SERVERS, &beat.server);
        let row = Server {
            address: beat.address.clone(),
            host: beat.host.clone(),
            rack: beat.rack.clone(),
            dir: beat.dir.clone(),
            role: known.as_ref().map(|known| known.role).unwrap_or_default(),
        };
        if known.as_ref() != Some(&row) {
            self.commit(Command::Register { id: beat.server, server: row.clone() }).await?;
        }
        let mut fleet = self.fleet.lock();
        if !fleet.is(beat.server, |member| member.run == beat.run) {
            // Whichever chunkd had this address is no longer there.
            for member in fleet.0.values_mut().filter(|member| member.row.address == row.address) {
                member.health = if member.is_dead() { member.health } else { Health::Down };
            }
        }
        let member = fleet.0.entry(beat.server).or_default();
        if member.run != beat.run {
            tracing::info!("chunkd {} is up", row.address);
            member.audited = None;
        } else if member.is_dead() {
            tracing::info!("chunkd {} is up again", row.address);
        }
        member.describe(row);
        (member.health, member.heard) = (Health::Up, self.tick());
        (member.load, member.pid, member.run) = (Some(beat.load), beat.pid, beat.run);
        member.version = Some(beat.version.clone());
        (member.pace, member.latencies) = (beat.pace, Arc::new(beat.latencies));
        Ok(())
    }

    /// For a reader, who may name only a shard of the chunk that it has read.
    pub async fn suspect_for_reader(
        &self,
        server: ServerId,
        chunk: ChunkId,
        shard: Option<ChunkId>,
    ) -> Answer {
        let id = shard.unwrap_or(chunk);
        if self.state().await.chunk_held_as(server, id) == Some(chunk) {
            self.suspect(server, vec![id]).await?;
        }
        Ok(Reply::Done)
    }

    /// Has replicas or shards checked, and mended if need be.
    pub(super) async fn suspect(&self, server: ServerId, mut chunks: Vec<ChunkId>) -> Result<()> {
        {
            let state = self.state().await;
            chunks.retain(|id| {
                let row = state.chunk_held_as(server, *id).and_then(|chunk| state.kv.get(CHUNKS, &chunk));
                row.is_some_and(|row| row.sound().any(|sound| sound == server))
            });
        }
        if !chunks.is_empty() {
            self.commit(Command::Damaged { server, chunks }).await?;
        }
        Ok(())
    }
}
