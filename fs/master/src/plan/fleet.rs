//! The chunkds, as the leader knows them.

use super::verdict::Verdict;
use crate::state::rows::{Server, Shard, Shards};
use cairn_wire::{
    ids::ServerId,
    location::{Location, Peer},
    master_api::{Load, Role},
    redundancy::Code,
    status::{ChunkdLatencies, Pace, Space},
    stripe::{self, Stripe},
    version::Version,
};
use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Up,
    /// A call to it failed, and it has not reported since.
    Unreachable,
    /// Silent, but it may only be restarting.
    Down,
    /// Silent for longer than the grace period.
    Lost,
}

/// A rack's or a host's name as a number. Placing a replica compares those of every chunkd.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label(u64);

impl Label {
    pub fn of(name: &str) -> Label {
        Label(BuildHasherDefault::<DefaultHasher>::default().hash_one(name))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Member {
    /// Set it with `describe`, which keeps the labels in step.
    pub row: Server,
    pub rack: Label,
    pub host: Label,
    pub health: Health,
    /// From its last report to this leader, if it has made one.
    pub load: Option<Load>,
    pub pace: Pace,
    pub latencies: Arc<ChunkdLatencies>,
    pub verdict: Verdict,
    pub version: Option<Version>,
    pub pid: u32,
    pub run: u64,
    /// The tick of that report.
    pub heard: u64,
    /// The tick at which it was last asked which of its replicas it lacks.
    pub audited: Option<u64>,
}

impl Member {
    pub fn new(row: Server, load: Option<Load>) -> Member {
        let mut member = Member { load, ..Member::default() };
        member.describe(row);
        member
    }

    pub fn describe(&mut self, row: Server) {
        (self.rack, self.host, self.row) = (Label::of(&row.rack), Label::of(&row.host), row);
    }

    pub fn is_up(&self) -> bool {
        self.health == Health::Up
    }

    /// One that was given up gets no benefit of the doubt: it is dead unless it is reporting.
    pub fn is_dead(&self) -> bool {
        matches!(self.health, Health::Down | Health::Lost)
            || self.row.role == Role::GivenUp && !(self.is_up() && self.load.is_some())
    }

    /// Whether it is dead, and the operator has said that it will stay so.
    pub fn is_gone(&self) -> bool {
        self.is_dead() && self.row.role == Role::GivenUp
    }

    /// Whether a new leader has neither heard from it nor waited long enough to call it dead.
    pub fn is_unknown(&self) -> bool {
        self.load.is_none() && !self.is_dead()
    }

    /// Whether it is meant to hold data, up or not.
    pub fn is_serving(&self) -> bool {
        self.row.role == Role::Serving
    }

    /// Whether it could take a replica, if it had room.
    pub fn is_willing(&self) -> bool {
        self.is_up() && self.is_serving() && !self.load.is_some_and(|load| load.failing)
    }

    /// One that has not reported yet is tried: it refuses if it must.
    pub fn is_eligible(&self) -> bool {
        self.is_willing() && self.load.is_none_or(|load| !load.is_full())
    }

    pub fn is_slow(&self) -> bool {
        self.verdict.slow.is_some()
    }

    /// Whether its replicas need no replacing.
    pub fn keeps(&self) -> bool {
        self.health != Health::Lost && self.is_serving()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Fleet(pub BTreeMap<ServerId, Member>);

impl Fleet {
    pub fn is(&self, server: ServerId, test: impl FnOnce(&Member) -> bool) -> bool {
        self.0.get(&server).is_some_and(test)
    }

    pub fn count(&self, test: impl Fn(&Member) -> bool) -> usize {
        self.0.values().filter(|member| test(member)).count()
    }

    pub fn peer(&self, server: ServerId) -> Peer {
        Peer {
            server,
            address: self.0.get(&server).map_or(String::new(), |member| member.row.address.clone()),
        }
    }

    /// Those of `servers` that are up.
    pub fn peers(&self, servers: impl IntoIterator<Item = ServerId>) -> Vec<Peer> {
        servers
            .into_iter()
            .filter(|server| self.is(*server, Member::is_up))
            .map(|server| self.peer(server))
            .collect()
    }

    pub fn locate(&self, server: ServerId) -> Location {
        let Server { address, host, rack, .. } =
            self.0.get(&server).map(|member| member.row.clone()).unwrap_or_default();
        Location { server, address, host, rack, up: !self.is(server, Member::is_dead) }
    }

    pub fn locate_shards(&self, Shards { code, first, ends, all, .. }: &Shards) -> Stripe {
        let locate = |shard: &Shard| stripe::Shard {
            location: self.locate(shard.server),
            is_damaged: shard.is_damaged,
        };
        Stripe { code: *code, first: *first, ends: ends.clone(), shards: all.iter().map(locate).collect() }
    }

    /// Of the chunkds that are not dead. Those that share a filesystem have its free space only once.
    pub fn space(&self) -> Space {
        let (mut space, mut left) = (Space::default(), BTreeMap::new());
        for load in self.0.values().filter(|member| !member.is_dead()).filter_map(|member| member.load) {
            let mut free = load.free_bytes;
            if load.disk != 0 {
                let left = left.entry(load.disk).or_insert(load.disk_free_bytes);
                free = free.min(*left);
                *left -= free;
            }
            space.used_bytes += load.used_bytes;
            space.free_bytes += free;
        }
        space
    }

    /// Whether it is want of space alone that keeps `needed` replicas from being made.
    pub fn is_full(&self, needed: usize) -> bool {
        let enough = |test: fn(&Member) -> bool| {
            self.0.values().filter(|member| test(member)).take(needed).count() == needed
        };
        !enough(Member::is_eligible) && enough(Member::is_willing)
    }

    /// For a replica on `server`, beside those on `others`.
    pub fn crowding(&self, server: ServerId, others: &[ServerId]) -> Crowding {
        self.crowding_under(None, server, others)
    }

    /// The same for a shard, if there is a `code`.
    pub fn crowding_under(&self, code: Option<Code>, server: ServerId, others: &[ServerId]) -> Crowding {
        let Some(member) = self.0.get(&server) else { return Crowding::default() };
        let others = others.iter().filter(|other| **other != server).filter_map(|other| self.0.get(other));
        Crowding::of(code, member, others)
    }
}

/// How many of a chunk's other holders would be lost with one. Less is safer, and the earlier fields count first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Crowding {
    /// Whether the loss of its host would take more shards than the code can bear. Even racks are not worth that.
    is_fatal: bool,
    in_rack: usize,
    on_host: usize,
    /// Only shards count this. A chunk has more of those than most clusters have hosts.
    on_disk: usize,
}

impl Crowding {
    pub fn of<'a>(code: Option<Code>, member: &Member, others: impl Iterator<Item = &'a Member>) -> Crowding {
        let disk_of = |member: &Member| member.load.map(|load| load.disk).filter(|disk| *disk != 0);
        let (mut crowding, disk) = (Crowding::default(), code.and(disk_of(member)));
        for other in others {
            crowding.in_rack += usize::from(other.rack == member.rack);
            crowding.on_host += usize::from(other.host == member.host);
            crowding.on_disk += usize::from(disk.is_some() && disk_of(other) == disk);
        }
        crowding.is_fatal = code.is_some_and(|code| crowding.on_host >= code.parity());
        crowding
    }
}

#[cfg(test)]
impl Fleet {
    /// Chunkds numbered from 0, each a rack, a host and free GiB.
    pub fn of(members: &[(&str, &str, u64)]) -> Fleet {
        let member = |&(rack, host, free): &(&str, &str, u64)| {
            let row = Server { rack: rack.into(), host: host.into(), ..Server::default() };
            Member::new(row, Some(Load { free_bytes: free << 30, ..Load::default() }))
        };
        Fleet((0..).map(ServerId).zip(members.iter().map(member)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunkd_that_was_given_up_is_dead_before_its_silence_says_so() {
        let is_dead = |role, health, load| {
            Member { health, ..Member::new(Server { role, ..Server::default() }, load) }.is_dead()
        };
        let reported = Some(Load::default());
        assert!(!is_dead(Role::Serving, Health::Unreachable, reported));
        assert!(is_dead(Role::GivenUp, Health::Unreachable, reported));
        assert!(is_dead(Role::GivenUp, Health::Up, None), "a new leader starts by hoping that all are up");
        assert!(!is_dead(Role::GivenUp, Health::Up, reported));
    }

    #[test]
    fn chunkds_on_one_filesystem_share_its_free_space() {
        let free = |loads: &[(u64, u64)]| {
            let member = |&(disk, free_bytes): &(u64, u64)| Member {
                load: Some(Load { disk, free_bytes, disk_free_bytes: 100, ..Load::default() }),
                ..Member::default()
            };
            Fleet((0..).map(ServerId).zip(loads.iter().map(member)).collect()).space().free_bytes
        };
        assert_eq!(free(&[(1, 100), (1, 100), (2, 100)]), 200);
        assert_eq!(free(&[(1, 30), (1, 30), (1, 30)]), 90);
        assert_eq!(free(&[(1, 60), (1, 60)]), 100);
        assert_eq!(free(&[(0, 100), (0, 100)]), 200);
    }
}
