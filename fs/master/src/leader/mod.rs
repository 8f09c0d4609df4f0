//! All that a master does only while it leads. Each era has a `Leader` of its own, and whatever it
//! was doing stops when the era ends; what must outlast it is in the state.

mod allocate;
mod attempts;
mod backups;
mod ceilings;
mod census;
mod changes;
mod chunkds;
mod commit;
mod compact;
mod convert;
mod departures;
mod drafts;
mod grants;
mod holders;
mod jobs;
mod keeping;
mod leases;
mod listings;
mod members;
mod merge;
mod mount_records;
mod mounts;
mod pacing;
mod questions;
mod quotas;
mod rebalance;
mod repack;
mod repair;
mod room;
mod schedules;
mod seal;
mod sessions;
mod snapshots;
mod space;
mod status;
mod stripes;
mod trash;
mod trash_count;
mod upgrade;
mod upkeep;
mod usage;
mod warnings;

use crate::{
    Master,
    plan::{
        fleet::{Fleet, Member},
        orphans::Orphans,
        room::Promises,
        slowness,
    },
    state::{State, command::Batch, rows::SERVERS},
    storage::kv::{Key, Table},
};
use cairn_wire::{
    codec,
    ids::{ChunkId, ClientId, Era, Inode, ServerId},
    master_api::Failure,
    redundancy::Redundancy,
    trash::TrashStatus,
    turns::Turns,
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::{
    sync::{Notify, RwLock, RwLockReadGuard, mpsc},
    time::{Instant, sleep},
};

type Result<T> = std::result::Result<T, Failure>;

/// Silence is counted in ticks, not by the clock, so that a master that was itself paused or
/// overloaded does not take everyone else for dead.
const TICK: Duration = Duration::from_millis(500);
/// Rows read before other work gets a turn.
const PAGE_ROWS: usize = 1000;
/// For a change that needs many files sealed.
const SEALS_AT_ONCE: usize = 32;

const fn ticks(time: Duration) -> u64 {
    (time.as_millis() / TICK.as_millis()) as u64
}

pub struct Leader {
    master: Arc<Master>,
    era: Era,
    namespace: u64,
    tick: AtomicU64,
    proposals: mpsc::Sender<commit::Proposal>,
    confirmations: commit::Confirmations,
    /// Whether it is the only voter, and so cannot have been deposed.
    alone: AtomicBool,
    changing_members: tokio::sync::Mutex<()>,
    /// Answers every client that waits for recalls, so that it hears of the masters and the quotas.
    members_changed: Notify,
    leases: leases::Leases,
    fleet: Mutex<Fleet>,
    mounts: Mutex<mounts::Mounts>,
    mount_records: mount_records::MountRecords,
    chunks_made: AtomicU64,
    /// Recent chunks that only one client has been given to write to.
    sole_writers: Mutex<BTreeMap<ChunkId, ClientId>>,
    /// Held to seal a file's chunk or to give it a new one.
    files: Turns<Inode>,
    /// Held while replicas of a chunk, or a shard, are being made. None of them is deleted meanwhile.
    busy: Turns<ChunkId>,
    /// Shared to add a chunk; a snapshot takes it alone. It is taken before any of `files`.
    adding_chunks: RwLock<()>,
    /// Held to take the unfinished snapshot through its steps. It is taken first.
    stepping: tokio::sync::Mutex<()>,
    /// Held for a step that is not small, so that two do not count on the same room. It is taken last.
    large_step: tokio::sync::Mutex<()>,
    draft_calls: drafts::DraftCalls,
    claims: Mutex<sessions::Claims>,
    orphans: Mutex<Orphans>,
    /// Every file that had lost its last name before this tick has since been freed, or been seen open.
    orphans_swept: AtomicU64,
    /// Compaction has dealt with the chunks whose reviews have numbers up to this, as far as it can.
    reviewed: AtomicU64,
    promises: Mutex<Promises>,
    quotas: quotas::Ledger,
    holders: holders::Holders,
    departing: departures::Departing,
    pressure: trash::Pressure,
    attempts: attempts::Attempts,
    /// As it was last counted.
    trash_size: Mutex<TrashStatus>,
    locks_changed: Notify,
    /// Open chunks that could not be sealed: why, and the chunkds that they wait for.
    blocked: Mutex<BTreeMap<ChunkId, (String, Vec<ServerId>)>>,
    /// The tick at which each chunk was last said to be hot.
    heat: Mutex<BTreeMap<ChunkId, u64>>,
    /// When the copying that has been allowed so far would end at the permitted rate.
    copying_until: Mutex<Instant>,
    /// Whether repair found work when it last looked.
    repairing: AtomicBool,
    conversions: convert::Conversions,
    counts: tokio::sync::Mutex<census::Counts>,
    /// Whether some master has no room for the state to grow.
    disk_is_full: AtomicBool,
    other_rooms: room::Rooms,
    other_delays: room::Delays,
    /// By directory, the schedules whose last snapshot was refused.
    setbacks: Mutex<BTreeMap<Inode, schedules::Setback>>,
    sightings: Mutex<BTreeMap<Inode, schedules::Sighting>>,
    has_tried_schedules: AtomicBool,
    /// Whether it has looked at the chunks that earlier leaders left open, since it heard from all chunkds.
    has_tried_seals: AtomicBool,
    jobs: jobs::Jobs,
    pub keeping: keeping::Keeping,
}

impl Leader {
    /// Opens an era and works in it, until the future is dropped or Raft refuses an entry.
    pub async fn lead(master: Arc<Master>) {
        let first = master.machine.state.read().await.meta.last_inode == 0;
        let began = Instant::now();
        let namespace = master.host.random();
        let begin = Batch::Begin { time: master.host.now(), namespace, owner: master.config.owner };
        // Once this is applied, so is everything that an earlier leader may have had committed.
        if master.raft.client_write(codec::encode(&begin).into()).await.is_err() {
            return;
        }
        let (proposals, queue) = mpsc::channel(commit::PROPOSALS);
        let state = master.machine.state.read().await;
        let members = state.kv.all(SERVERS, ServerId(0)).map(|(id, row)| (id, Member::new(row, None)));
        let is_first_era = first && state.meta.namespace == namespace;
        let leader = Arc::new(Leader {
            master: master.clone(),
            era: state.meta.era,
            namespace: state.meta.namespace,
            tick: AtomicU64::new(0),
            proposals,
            confirmations: commit::Confirmations::default(),
            alone: AtomicBool::new(state.meta.members.1.voters == [[master.id]]),
            changing_members: tokio::sync::Mutex::default(),
            members_changed: Notify::new(),
            leases: leases::Leases::new(state.meta.era, began, is_first_era),
            fleet: Mutex::new(Fleet(members.collect())),
            mounts: Mutex::default(),
            mount_records: mount_records::MountRecords::default(),
            chunks_made: AtomicU64::new(0),
            sole_writers: Mutex::default(),
            files: Turns::default(),
            busy: Turns::default(),
            adding_chunks: RwLock::default(),
            stepping: tokio::sync::Mutex::default(),
            large_step: tokio::sync::Mutex::default(),
            draft_calls: drafts::DraftCalls::default(),
            claims: Mutex::default(),
            orphans: Mutex::new(Orphans::new(is_first_era)),
            orphans_swept: AtomicU64::new(0),
            reviewed: AtomicU64::new(0),
            promises: Mutex::default(),
            quotas: quotas::Ledger::default(),
            holders: holders::Holders::default(),
            departing: departures::Departing::default(),
            pressure: trash::Pressure::default(),
            attempts: attempts::Attempts::default(),
            trash_size: Mutex::default(),
            locks_changed: Notify::new(),
            blocked: Mutex::default(),
            heat: Mutex::default(),
            copying_until: Mutex::new(began),
            repairing: AtomicBool::new(false),
            conversions: convert::Conversions::default(),
            counts: tokio::sync::Mutex::default(),
            disk_is_full: AtomicBool::new(master.gauge.read().room().is_full()),
            other_rooms: Mutex::default(),
            other_delays: Mutex::default(),
            setbacks: Mutex::default(),
            sightings: Mutex::default(),
            has_tried_schedules: AtomicBool::new(false),
            has_tried_seals: AtomicBool::new(false),
            jobs: jobs::Jobs::default(),
            keeping: keeping::Keeping::default(),
        });
        drop(state);
        tracing::info!("leading, in era {}", leader.era);
        // Tasks of their own, so that a commit does not wake every job. Dropping the set stops them.
        let mut tasks = tokio::task::JoinSet::new();
        let (committer, worker) = (leader.clone(), leader.clone());
        tasks.spawn(async move { committer.commit_in_batches(queue).await });
        leader.raise_level_of_new_cluster().await;
        master.leader.send_replace(Some(leader.clone()));
        tasks.spawn(async move { worker.work_in_background().await });
        let keeper = leader.clone();
        tasks.spawn(async move { keeper.keep_state().await });
        tasks.spawn(async move { leader.keep_time().await });
        tasks.join_next().await;
    }

    /// Returns if the state turns out to be damaged, or the era has no chunk ids left.
    async fn keep_time(&self) {
        while self.state().await.kv.check().is_ok()
            && ChunkId::new(self.era, self.chunks_made.load(Relaxed)).is_some()
        {
            sleep(TICK).await;
            self.tick.fetch_add(1, Relaxed);
            self.judge_silence();
            self.leases.tidy();
            slowness::judge_chunkds(&mut self.fleet.lock());
        }
    }

    fn default_replicas(&self) -> Redundancy {
        self.master.cluster.replicas.at_level(self.master.machine.level.get())
    }

    fn tick(&self) -> u64 {
        self.tick.load(Relaxed)
    }

    /// Never hold this while waiting: nothing can be applied meanwhile.
    async fn state(&self) -> RwLockReadGuard<'_, State> {
        self.master.machine.state.read().await
    }

    /// Calls `visit` for the rows of a table from a key on, a page at a time, while it returns true.
    async fn for_each<K: Key, V: DeserializeOwned>(
        &self,
        table: Table<K, V>,
        from: K,
        mut visit: impl FnMut(&State, K, V) -> bool,
    ) {
        let mut next = Some(from);
        while let Some(from) = next.take() {
            {
                let state = self.state().await;
                for (count, (key, value)) in state.kv.all(table, from).enumerate() {
                    if count == PAGE_ROWS {
                        next = Some(key);
                        break;
                    }
                    if !visit(&state, key, value) {
                        return;
                    }
                }
            }
            tokio::task::yield_now().await;
        }
    }
}
