//! The last resort when most masters are lost for good: one that survives becomes a group of its own.

use crate::{
    IDENTITY, IDENTITY_FILE, Identity, identify,
    state::State,
    storage::{
        kv::Kv,
        log::{Ballot, Log, Members, Payload, Point, Record},
        reserve::Reserve,
    },
};
use cairn_wire::{
    codec::invalid,
    disk::{self, Disk},
    version::Level,
};
use std::{io, sync::Arc};

/// Only a few rows are read.
const CACHE_BYTES: usize = 1 << 20;

/// Makes the stopped master of this directory the only member, at `address`. Changes that had not
/// reached it are lost. It takes the new `id`, under which no former member can address it.
///
/// If this is cut short, it can be run again. It blocks.
pub fn recover(disk: Arc<dyn Disk>, cluster: &str, address: &str, id: u64) -> io::Result<()> {
    let disk: Arc<dyn Disk> = Arc::new(Reserve::open(disk, 0)?);
    let never_joined = || invalid("it holds no master that has been a member");
    disk::load::<Identity>(&*disk, IDENTITY_FILE, &IDENTITY)?.ok_or_else(never_joined)?;
    let identity = Identity { cluster: cluster.into(), id };
    let (_, database) = identify(&*disk, identity.clone(), CACHE_BYTES)?;
    let checkpoint = State::new(Kv::new(database.rows()?));
    checkpoint.kv.check()?;
    Level::OWN.check_joining(checkpoint.meta.level).map_err(io::Error::other)?;
    let (mut log, content) = Log::open(disk.clone())?;
    let mut last = content.entries.last_key_value().map(|(_, (point, _))| *point).or(content.purged);
    // A checkpoint from the leader is stored before the log is brought up to it.
    if let Some(applied) = checkpoint.meta.applied
        && last.is_none_or(|last| last.index < applied.index)
    {
        log.write(&Record::Purge(applied))?;
        last = Some(applied);
    }
    let last = last.ok_or_else(never_joined)?;
    disk::save(&*disk, IDENTITY_FILE, &IDENTITY, &identity)?;
    let term = content.vote.map_or(0, |vote| vote.term).max(last.term) + 1;
    log.write(&Record::Vote(Ballot { term, candidate: id, won: false }))?;
    let members = Members { voters: vec![vec![id]], addresses: [(id, address.to_owned())].into() };
    let point = Point { term, leader: id, index: last.index + 1 };
    log.write(&Record::Entries(vec![(point, Payload::Members(members))]))
}
