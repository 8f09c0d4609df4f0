//! The room on the masters' disks, and the changes that need some. Every master stores every change,
//! so the one with the least room decides.

use super::{Leader, Result};
use crate::{
    room::Usage,
    state::{FEW_SLICES, rows::NODE_BYTES},
};
use cairn_wire::{
    host::offload,
    latency::Recent,
    master_api::{Change, Growth, SliceWork},
    refusal::Refusal,
    status::{Room, Status},
    version::Level,
};
use futures::{FutureExt, StreamExt, future::join_all, stream};
use parking_lot::Mutex;
use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed, time::Duration};
use tokio::{
    sync::MutexGuard,
    time::{Instant, sleep, timeout},
};

/// What is logged between two answers comes out of a follower's reserves.
const ASK_EVERY: Duration = Duration::from_millis(400);
/// Longer than the checkpoint after a large snapshot takes.
const STORING_TIME: Duration = Duration::from_secs(10);
/// No snapshot costs more than this many times the database: its own rows, and the pages that it edits.
const SNAPSHOT_DATABASES: u64 = 4;
/// What changing a slice may take in the log and the database, with one that it splits.
const SLICE_BYTES: u64 = 512;

/// By id, what the other masters last said. One that does not answer is left out, and holds up nothing.
pub type Rooms = Mutex<BTreeMap<u64, Room>>;
/// By id, how long they took to say it.
pub type Delays = Mutex<BTreeMap<u64, Recent>>;

impl Leader {
    /// Its own first.
    fn rooms(&self) -> Vec<Room> {
        let own = self.master.gauge.read().room();
        [own].into_iter().chain(self.other_rooms.lock().values().copied()).collect()
    }

    /// Whether the masters have room for a change. Deleting always goes on.
    pub(super) fn check_masters_room(&self, change: &Change) -> Result<()> {
        let is_refused = match change.rules().growth {
            Growth::None => false,
            Growth::Slight => {
                self.disk_is_full.load(Relaxed) && self.rooms().iter().any(|room| room.reserve_is_low)
            }
            Growth::Lasting => self.disk_is_full.load(Relaxed),
        };
        if is_refused { Err(Refusal::NoSpace.into()) } else { Ok(()) }
    }

    /// A master that could not store a step would never start again. Most are small, but one may change all of
    /// a file's slices, or all of a snapshot below `Level::SLICES`. Call it once the files are sealed, and keep
    /// what it returns until the commit.
    pub(super) async fn make_sure_step_fits(&self, change: &Change) -> Result<Option<MutexGuard<'_, ()>>> {
        if matches!(change.rules().slices, SliceWork::Tree) && self.master.machine.level.get() < Level::SLICES
        {
            return self.make_sure_tree_fits(change).await;
        }
        if self.state().await.slices_in_step(change, FEW_SLICES) <= FEW_SLICES {
            return Ok(None);
        }
        let alone = self.large_step.lock().await;
        let most = (self.room_for_step(change) / SLICE_BYTES) as usize;
        let fits = self.state().await.slices_in_step(change, most) <= most;
        if fits { Ok(Some(alone)) } else { Err(Refusal::NoSpace.into()) }
    }

    async fn make_sure_tree_fits(&self, change: &Change) -> Result<Option<MutexGuard<'_, ()>>> {
        let alone = self.large_step.lock().await;
        let most_bytes = self.master.machine.database_bytes() + self.master.gauge.read().owed_bytes();
        if self.room_for_step(change) > SNAPSHOT_DATABASES * most_bytes {
            return Ok(Some(alone));
        }
        // The last such step may still be on its way to the disk.
        let is_stored = |usage: &Usage| usage.storing.is_none() && !usage.needs_checkpoint();
        drop(timeout(STORING_TIME, self.master.gauge.watch().wait_for(is_stored).map(drop)).await);
        self.ask_for_room().await;
        let (room, database_bytes) = (self.room_for_step(change), self.master.machine.database_bytes());
        let (state, change) = (self.master.machine.state.clone().read_owned().await, change.clone());
        let cost = offload(&self.master.host, move || state.snapshot_cost(&change, database_bytes)).await;
        // Any other refusal is for the state to give.
        if cost.is_ok_and(|cost| cost > room) { Err(Refusal::NoSpace.into()) } else { Ok(Some(alone)) }
    }

    /// Whether what a change takes away can be kept. A change is never refused for the trash's sake.
    pub(super) async fn has_room_for_trash(&self, change: &Change) -> bool {
        let is_in_reserve =
            self.disk_is_full.load(Relaxed) && self.rooms().iter().any(|room| room.reserve_is_low);
        if self.master.machine.level.get() < Level::RECOVERY || is_in_reserve {
            return false;
        }
        if !change.rules().trashes_slices {
            return true;
        }
        // Each slice is added to the trash as well as removed.
        let most = FEW_SLICES.max((self.room_for_step(change) / SLICE_BYTES / 2) as usize);
        self.state().await.slices_in_step(change, most) <= most
    }

    /// Of the reserve, it leaves out what earlier changes may yet take.
    fn room_for_step(&self, change: &Change) -> u64 {
        let owed_bytes = self.master.gauge.read().owed_bytes();
        let may_use_reserve = change.rules().may_use_reserve;
        let available = |room: &Room| {
            if may_use_reserve {
                (room.growth_bytes + room.reserve_bytes).saturating_sub(owed_bytes)
            } else {
                room.growth_bytes
            }
        };
        self.rooms().iter().map(available).min().unwrap_or(0)
    }

    /// A leader whose reserve is gone can commit nothing, so it makes way if the others can go on without it.
    fn make_way_if_starved(&self) {
        if self.master.gauge.read().is_starved() {
            let rooms = self.other_rooms.lock();
            let able = rooms.iter().filter(|(_, room)| !room.reserve_is_low).map(|(id, _)| *id).collect();
            self.master.elections.make_way_for(&able);
        }
    }

    /// Whether `disk_is_full` is set, but each master that is full has a checkpoint or a compaction due
    /// or running that may give room back.
    pub(super) fn room_may_return(&self) -> bool {
        self.disk_is_full.load(Relaxed) && self.rooms().iter().all(|room| !room.is_full() || room.may_return)
    }

    /// About how many more empty files the masters can hold.
    pub(super) fn free_inodes(&self) -> u64 {
        self.rooms().iter().map(|room| room.growth_bytes.div_ceil(NODE_BYTES)).min().unwrap_or(0)
    }

    /// Keeps `disk_is_full` true to the facts. It never returns.
    pub(super) async fn watch_room(&self) {
        let own = async {
            let mut changes = self.master.gauge.watch();
            loop {
                self.judge_room();
                drop(changes.changed().await);
            }
        };
        // Rounds overlap, so that a master that hangs does not delay the news of the others.
        let rounds = stream::repeat(()).then(|()| sleep(ASK_EVERY));
        let others = rounds.for_each_concurrent(None, |()| self.ask_for_room()).boxed();
        tokio::join!(own, self.ask_for_room(), others);
    }

    async fn ask_for_room(&self) {
        let mut others = {
            let metrics = self.master.raft.metrics();
            let members = metrics.borrow().membership_config.clone();
            members.nodes().map(|(id, node)| (*id, node.addr.clone())).collect::<BTreeMap<_, _>>()
        };
        others.remove(&self.master.id);
        self.other_rooms.lock().retain(|id, _| others.contains_key(id));
        self.other_delays.lock().retain(|id, _| others.contains_key(id));
        self.judge_room();
        let ask = |(id, address): (u64, String)| async move {
            let began = Instant::now();
            let found = self.master.identify(&address).await.filter(|found| found.id == id);
            if found.is_some() {
                self.other_delays.lock().entry(id).or_default().record(began.elapsed());
            }
            match found {
                Some(found) => self.other_rooms.lock().insert(id, found.room),
                None => self.other_rooms.lock().remove(&id),
            };
            self.judge_room();
        };
        join_all(others.into_iter().map(ask)).await;
        self.make_way_if_starved();
    }

    fn judge_room(&self) {
        self.disk_is_full.store(self.rooms().iter().any(Room::is_full), Relaxed);
    }

    pub(super) fn report_room(&self, status: &mut Status) {
        for master in &status.masters {
            let (Some(room), address) = (master.room, &master.address) else { continue };
            if room.refused_checkpoint {
                status.problems.push(format!(
                    "master {address} is behind, and its disk has no room for the leader's checkpoint beside \
                     its own; make room there, or start it on an empty directory and run cairn add-master"
                ));
            } else if room.is_full() {
                status.problems.push(format!(
                    "the disk of master {address} is full, so no new file can be made; \
                     make room on that disk, or delete files"
                ));
            }
        }
        if self.room_may_return() {
            status.notes.push("the masters are reclaiming space on their disks".into());
        }
    }
}
