//! Asking a chunkd about a replica or a shard, and what its answer means.

use super::Admin;
use anyhow::Result;
use bytes::Bytes;
use cairn_wire::{
    chunk_api::{self, Fault, Op, Reply as ChunkReply},
    ids::ChunkId,
    location::Location,
    master_api::Request,
};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Harm {
    /// No replica that answers has these bytes, or too few shards do.
    Lost,
    /// One replica or shard lacks them.
    Damaged,
    /// One replica, or the end of the file, could not be looked at.
    Unchecked,
    /// What is stored may be sound, but a write to the file was lost.
    Incomplete,
}

pub async fn ask(
    admin: &Admin,
    holder: &Location,
    chunk: ChunkId,
    op: Op,
) -> Result<(ChunkReply, Bytes), Fault> {
    if !holder.up {
        return Err(Fault::Failed("the chunkd is down".into()));
    }
    chunk_api::call(&admin.pool, &holder.into(), chunk, op, Bytes::new()).await
}

/// What a fault says of a replica or a shard. A chunkd reports damage by itself, but cannot know what it should have had.
pub async fn harm_of(
    admin: &Admin,
    fault: &Fault,
    holder: &Location,
    chunk: ChunkId,
    shard: Option<ChunkId>,
) -> Harm {
    if !matches!(fault, Fault::Missing | Fault::Damaged) {
        return Harm::Unchecked;
    }
    drop(admin.call(&Request::Suspect { chunk, server: holder.server, passes: Vec::new(), shard }).await);
    Harm::Damaged
}
