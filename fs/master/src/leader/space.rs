//! Promising space to writers, and freeing deleted files before anyone is told that there is none.

use super::{Leader, Result, repair::failure, ticks};
use crate::{
    plan::{
        fleet::{Fleet, Member},
        room::writable,
    },
    state::{
        command::Command,
        rows::{GARBAGE, ORPHANS, TO_DISMANTLE},
    },
};
use cairn_wire::{
    chunk_api::Fault,
    ids::{ChunkId, Inode, ServerId},
    master_api::{Answer, Reply, Wish},
    redundancy::Redundancy,
    refusal::Refusal,
};
use std::{sync::atomic::Ordering::Relaxed, time::Duration};
use tokio::time::sleep;

/// With less than this to write, deleted files are freed early. It lasts a fast writer about as long as
/// that takes.
const SHORT_BYTES: u64 = 1 << 30;
/// The longest wait for room that is on its way. It outlasts a silent client's claim to deleted files.
const WAITING_TICKS: u64 = ticks(Duration::from_secs(30));
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Unless space is short, deleted files are looked at this seldom.
const REAPING_TICKS: u64 = ticks(Duration::from_secs(2));
const REAPED_AT_ONCE: usize = 256;
/// Bounds the memory that a huge deletion takes here. The rest waits its turn.
const ORPHANS_WATCHED: usize = 250_000;

impl Leader {
    /// How much can be written to files with so many replicas. While too few chunkds are up, writes are
    /// taken against the room that they last had, and wait for them.
    pub(super) fn writable(&self, fleet: &Fleet, replicas: Redundancy) -> u64 {
        let needed = self.needed(replicas);
        let counts =
            if fleet.count(Member::is_willing) >= needed { Member::is_willing } else { Member::is_serving };
        if self.disk_is_full.load(Relaxed) {
            0
        } else {
            writable(fleet, counts, replicas.copies().into(), needed)
        }
    }

    /// The same, given the time to settle. Under a code that is more, since encoding gives space back.
    pub(super) fn storable(&self, fleet: &Fleet, replicas: Redundancy) -> u64 {
        let at_once = self.writable(fleet, replicas);
        if at_once == 0 {
            return 0;
        }
        let Some(code) = replicas.code() else { return at_once };
        let each_shard = writable(fleet, Member::is_willing, code.width(), code.width());
        at_once.max(each_shard.saturating_mul(code.data() as u64))
    }

    /// The most copies that new data gets.
    fn copies(&self, replicas: Redundancy) -> u64 {
        self.fleet.lock().count(Member::is_serving).min(replicas.copies().into()).max(1) as u64
    }

    /// What is writable and has been promised to nobody.
    fn room(&self, replicas: Redundancy) -> u64 {
        let copies = self.copies(replicas);
        let writable = self.writable(&self.fleet.lock(), replicas);
        let mut promises = self.promises.lock();
        promises.expire(self.tick());
        writable.saturating_sub(promises.spoken_for().div_ceil(copies))
    }

    pub(super) fn is_short_of_space(&self) -> bool {
        self.room(self.default_replicas()) < SHORT_BYTES
    }

    /// It needs no check with the other masters: a promise that turns out wrong costs a wait, and no data.
    pub async fn promise(&self, wish: Wish) -> Answer {
        wish.replicas.check().map_err(Refusal::Invalid)?;
        let copies = self.copies(wish.replicas);
        self.promises.lock().take_account(&wish, copies, self.tick());
        let has_room = || self.room(wish.replicas) >= wish.need.max(1);
        if !has_room() {
            self.check_room_is_known(wish.replicas)?;
            if wish.need > 0 && !self.wait_for_room(has_room).await {
                self.confirm().await?;
            }
        }
        let room = self.room(wish.replicas);
        Ok(Reply::Promised { limit: self.promises.lock().promise(&wish, room) })
    }

    /// Chunkds that are away make writes wait. They do not make a cluster full.
    pub(super) fn check_room_is_known(&self, replicas: Redundancy) -> Result<()> {
        let (fleet, needed) = (self.fleet.lock(), self.needed(replicas));
        let is_awaited = |member: &Member| {
            member.is_serving() && !member.is_dead() && (member.load.is_none() || !member.is_up())
        };
        let willing = fleet.count(Member::is_willing);
        if willing < needed {
            let why = format!("writes need {needed} chunkds, but only {willing} can take data");
            return Err(Refusal::Later(why).into());
        }
        if fleet.count(is_awaited) > 0 {
            return Err(Refusal::Later("a chunkd has not said how much room it has".into()).into());
        }
        Ok(())
    }

    /// Says whether there is room, once the trash and all that had been deleted before the call have given way.
    pub(super) async fn wait_for_room(&self, has_room: impl Fn() -> bool) -> bool {
        let (mut asked, mut trash_may_give) = (self.tick(), false);
        while !has_room() {
            let trash_may_have_given = trash_may_give;
            trash_may_give = self.ask_trash_for_room().await;
            // What the trash lets go of counts as deleted before the call, even if its last items went in this tick.
            if trash_may_give || trash_may_have_given {
                asked = self.tick();
            } else if self.tick() >= asked + WAITING_TICKS || !self.is_room_coming(asked).await {
                // The last of it may have come just now.
                return has_room();
            }
            sleep(LOOK_EVERY).await;
        }
        true
    }

    pub(super) async fn is_room_coming(&self, asked: u64) -> bool {
        let willing: Vec<ServerId> = {
            let fleet = self.fleet.lock();
            fleet.0.iter().filter(|(_, member)| member.is_willing()).map(|(server, _)| *server).collect()
        };
        let swept = self.orphans_swept.load(Relaxed);
        let state = self.state().await;
        let has_garbage = |server: ServerId| {
            state.kv.under(GARBAGE, server, ChunkId(0)).any(|(chunk, _)| !self.busy.is_taken(chunk))
        };
        swept <= asked && state.kv.all(ORPHANS, Inode(0)).next().is_some()
            || state.kv.all(TO_DISMANTLE, Inode(0)).next().is_some()
            || state.meta.last_review > self.reviewed.load(Relaxed)
            || willing.into_iter().any(has_garbage)
            || self.promises.lock().is_unreported(asked)
            || self.is_saving_space()
            || self.room_may_return()
    }

    /// Takes room on a chunkd for a copy that the leader is about to order, and leaves what is promised.
    pub(super) fn take_room(&self, server: ServerId, chunk: ChunkId, len: u32) -> Result<()> {
        let spoken_for = self.promises.lock().spoken_for();
        let mut fleet = self.fleet.lock();
        let its_share = spoken_for / fleet.count(Member::is_eligible).max(1) as u64;
        let Some(load) = fleet.0.get_mut(&server).and_then(|member| member.load.as_mut()) else {
            return Ok(());
        };
        if load.free_bytes < its_share.min(load.free_bytes / 2) + u64::from(len) {
            return Err(failure(chunk, Fault::NoSpace));
        }
        // Its next report replaces this.
        load.free_bytes -= u64::from(len);
        Ok(())
    }

    /// `next` is the tick of the next look, if space does not run short before.
    pub(super) async fn reap_orphans(&self, next: &mut u64) -> Result<usize> {
        let (now, is_short) = (self.tick(), self.is_short_of_space());
        if now < *next && !is_short {
            return Ok(0);
        }
        *next = now + REAPING_TICKS;
        // This also forgets the clients that are gone, so it is called whether or not space is short.
        let all_listed = self.orphans.lock().all_listed(now);
        let all_listed = is_short.then_some(all_listed);
        if self.mount_records.is_any_quiet() {
            self.orphans.lock().keep_packs(now);
        }
        // While chunkds are away or a master's disk is full, nothing can be written, but freeing packs would not help.
        if is_short
            && (self.disk_is_full.load(Relaxed) || self.check_room_is_known(self.default_replicas()).is_err())
        {
            self.orphans.lock().claim_packs(now);
        }
        let (mut doomed, mut seen, mut swept) = (Vec::new(), 0, now);
        self.for_each(ORPHANS, Inode(0), |state, inode, ()| {
            let is_pack = || state.node(inode).is_ok_and(|node| node.is_pack);
            match self.orphans.lock().judge(inode, is_pack, all_listed, self.tick()) {
                Some(needed) => swept = swept.min(needed),
                None => doomed.push(inode),
            }
            seen += 1;
            seen < ORPHANS_WATCHED
        })
        .await;
        self.orphans.lock().finish_look(now);
        for inodes in doomed.chunks(REAPED_AT_ONCE) {
            self.commit(Command::Reap { inodes: inodes.to_vec() }).await?;
            let mut orphans = self.orphans.lock();
            for inode in inodes {
                orphans.forget(*inode);
            }
        }
        self.orphans_swept.store(swept, Relaxed);
        Ok(doomed.len())
    }
}
