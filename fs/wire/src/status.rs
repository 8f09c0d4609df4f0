//! The cluster's state, as the leading master reports it to people.

use crate::{
    backup::BackupStatus,
    ids::{Inode, ServerId},
    master_api::{Load, Role},
    trash::TrashStatus,
    version::{Level, Version},
};
use serde::{Deserialize, Serialize};

/// The job whose count shows that a large snapshot is getting on.
pub const COPYING_SNAPSHOTS: &str = "copy snapshots";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub masters: Vec<MasterStatus>,
    pub chunkds: Vec<ChunkdStatus>,
    pub mounts: Vec<MountStatus>,
    /// The commands and stored formats that are in use.
    pub level: Level,
    pub chunks: ChunkCounts,
    pub space: Space,
    /// Some of the files whose open chunk cannot be sealed.
    pub blocked: Vec<Blocked>,
    /// Some of the chunks that lack copies, those with fewest first.
    pub at_risk: Vec<AtRisk>,
    pub jobs: Vec<JobStatus>,
    pub schedules: Vec<ScheduleStatus>,
    /// What the cluster is dealing with by itself.
    pub notes: Vec<String>,
    /// What needs a person.
    pub problems: Vec<String>,
    /// What a new leader has yet to find out. While there is any, the counts of chunks at risk and of
    /// space may be wrong, and problems may be missing.
    #[serde(default)]
    pub unknown: Vec<String>,
    /// The masters' state on the chunkds, from `Level::RECOVERY` on.
    #[serde(default)]
    pub kept: Option<KeptStatus>,
    /// Newest first.
    #[serde(default)]
    pub backups: Vec<BackupStatus>,
    #[serde(default)]
    pub trash: TrashStatus,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MasterStatus {
    pub address: String,
    /// 0 if it is down.
    pub pid: u32,
    /// `None` if it is down.
    pub version: Option<Version>,
    pub up: bool,
    pub leader: bool,
    /// False while it catches up.
    pub voter: bool,
    /// `None` if it is down.
    #[serde(default)]
    pub room: Option<Room>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KeptStatus {
    /// The addresses of the chunkds that are up and have all that was done 2 s ago.
    pub holders: Vec<String>,
    /// How many such there can be: the cluster's replica count, unless fewer chunkds serve.
    pub wanted: u8,
    /// What their copies take together.
    pub bytes: u64,
    /// The changes that one of them still lacks.
    pub pending_changes: u64,
    /// How often the masters have been rebuilt.
    pub rebuilds: u64,
}

/// What is left on a master's disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Room {
    /// What names, small files and attributes may still take.
    pub growth_bytes: u64,
    /// What its reserve file holds now.
    pub reserve_bytes: u64,
    /// Whether half of the reserve is gone, so that the rest is for deleting alone.
    pub reserve_is_low: bool,
    /// Whether a checkpoint or a compaction that may give room back is due or running.
    pub may_return: bool,
    /// Whether it cannot catch up, because the leader's checkpoint does not fit beside its own.
    pub refused_checkpoint: bool,
}

impl Room {
    pub fn is_full(&self) -> bool {
        self.growth_bytes == 0
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ChunkdStatus {
    pub id: ServerId,
    pub address: String,
    pub host: String,
    pub rack: String,
    pub dir: String,
    /// 0 if it has not reported to this leader.
    pub pid: u32,
    /// `None` if it has not reported to this leader.
    pub version: Option<Version>,
    pub up: bool,
    pub role: Role,
    /// Whether any chunk still counts on it. A drained chunkd can be stopped once this is false.
    pub holds_chunks: bool,
    pub load: Load,
    /// Whether the leader is so new that it cannot say yet if it is up.
    #[serde(default)]
    pub unknown: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MountStatus {
    pub host: String,
    pub point: String,
    pub pid: u32,
    pub version: Version,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ChunkCounts {
    pub total: u64,
    pub open: u64,
    /// Chunks with a sound, live copy, but fewer than they should have.
    pub under_replicated: u64,
    /// Chunks with no sound, live copy.
    pub lost: u64,
}

/// Space on the chunkds that are up, with every replica counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Space {
    pub used_bytes: u64,
    pub free_bytes: u64,
    /// What can still be written, counting one copy.
    #[serde(default)]
    pub writable_bytes: u64,
    pub inodes: u64,
    /// About how many more empty files the master with the least room can hold.
    #[serde(default)]
    pub free_inodes: u64,
    /// How much of `used_bytes` and of `inodes` is the trash's, which gives way.
    #[serde(default)]
    pub trash_bytes: u64,
    #[serde(default)]
    pub trash_inodes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blocked {
    pub path: String,
    pub why: String,
    /// The dead chunkds whose giving up would free it.
    pub waiting_for: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AtRisk {
    pub chunk: String,
    /// The file that it was written to.
    pub path: String,
    pub copies: u8,
    pub wanted: u8,
}

/// One kind of background work, since this master began to lead.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobStatus {
    pub name: String,
    /// Things done: replicas copied, chunks sealed and so on.
    pub done: u64,
    pub failures: u64,
    pub last_failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    pub source: Inode,
    pub every_seconds: u64,
    pub keep: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScheduleStatus {
    pub source: String,
    pub directory: String,
    pub every_seconds: u64,
    pub keep: u32,
}
