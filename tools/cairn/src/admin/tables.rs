//! The cluster's state in words, the same for `cairn status` and the status page.

use crate::{
    moment,
    output::{Table, count},
    units::{show_duration, show_size},
};
use cairn_wire::{
    master_api::Role,
    status::{ChunkdStatus, MasterStatus, Status},
    version::Version,
};
use std::time::Duration;

/// The tables that have rows, each with its title.
pub fn tables(status: &Status) -> Vec<(&'static str, Table)> {
    fn table<T>(headings: &'static [&'static str], items: &[T], row: impl Fn(&T) -> Vec<String>) -> Table {
        Table { headings, rows: items.iter().map(row).collect() }
    }
    let masters = table(&["Master", "State", "Room", "Pid", "Version"], &status.masters, |master| {
        let room = master.room.map_or("-".into(), |room| show_size(room.growth_bytes));
        vec![
            master.address.clone(),
            master_state(master).into(),
            room,
            pid(master.pid),
            release(master.version.as_ref()),
        ]
    });
    let headings = &["Chunkd", "State", "Used", "Free", "Host", "Rack", "Pid", "Version", "Id", "Directory"];
    let chunkds = table(headings, &status.chunkds, |chunkd| {
        let size = |bytes| if chunkd.up { show_size(bytes) } else { "-".into() };
        vec![
            chunkd.address.clone(),
            chunkd_state(chunkd).into(),
            size(chunkd.load.used_bytes),
            size(chunkd.load.free_bytes),
            chunkd.host.clone(),
            if chunkd.rack.is_empty() { "-".into() } else { chunkd.rack.clone() },
            pid(chunkd.pid),
            release(chunkd.version.as_ref()),
            chunkd.id.to_string(),
            chunkd.dir.clone(),
        ]
    });
    let mounts = table(&["Mount", "Host", "Pid", "Version"], &status.mounts, |mount| {
        vec![mount.point.clone(), mount.host.clone(), pid(mount.pid), mount.version.release.clone()]
    });
    let at_risk = table(&["Chunk at risk", "Copies", "File"], &status.at_risk, |risk| {
        vec![risk.chunk.clone(), format!("{} of {}", risk.copies, risk.wanted), risk.path.clone()]
    });
    let jobs = table(&["Work", "Done", "Failures", "Last failure"], &status.jobs, |job| {
        vec![
            job.name.clone(),
            job.done.to_string(),
            job.failures.to_string(),
            job.last_failure.clone().unwrap_or_default(),
        ]
    });
    let schedules = table(&["Snapshots of", "Into", "Every", "Keep"], &status.schedules, |schedule| {
        let every = show_duration(Duration::from_secs(schedule.every_seconds));
        vec![schedule.source.clone(), schedule.directory.clone(), every, schedule.keep.to_string()]
    });
    let backups = table(&["Last backup of", "Into", "Age"], &status.backups, |backup| {
        let age = show_duration(Duration::from_secs(backup.age_seconds));
        vec![backup.source.clone(), backup.destination.clone(), age]
    });
    let all = [
        ("Masters", masters),
        ("Chunk servers", chunkds),
        ("Mounts", mounts),
        ("Chunks at risk", at_risk),
        ("Background work", jobs),
        ("Scheduled snapshots", schedules),
        ("Backups", backups),
    ];
    all.into_iter().filter(|(_, table)| !table.rows.is_empty()).collect()
}

fn pid(pid: u32) -> String {
    if pid == 0 { "-".into() } else { pid.to_string() }
}

fn release(version: Option<&Version>) -> String {
    version.map_or("-".into(), |version| version.release.clone())
}

/// The cluster's level, and the servers that keep it from a higher one.
pub fn level(status: &Status) -> String {
    let masters = status.masters.iter().map(|master| (&master.address, master.version.as_ref()));
    let chunkds = status.chunkds.iter().filter(|chunkd| chunkd.role != Role::GivenUp);
    let chunkds = chunkds.map(|chunkd| (&chunkd.address, chunkd.version.as_ref().filter(|_| chunkd.up)));
    let levels: Vec<_> = masters
        .chain(chunkds)
        .map(|(address, version)| (address, version.map(|version| version.level)))
        .collect();
    let highest = levels.iter().filter_map(|(_, level)| *level).fold(status.level, Ord::max);
    let behind: Vec<&str> = levels
        .iter()
        .filter(|(_, level)| *level != Some(highest))
        .map(|(address, _)| address.as_str())
        .collect();
    if highest == status.level || behind.is_empty() {
        return status.level.to_string();
    }
    format!("{}; level {highest} waits for {}", status.level, behind.join(", "))
}

fn master_state(master: &MasterStatus) -> &'static str {
    match master {
        MasterStatus { up: false, .. } => "down",
        MasterStatus { leader: true, .. } => "leader",
        MasterStatus { voter: false, .. } => "catching up",
        _ => "up",
    }
}

pub fn chunkd_state(chunkd: &ChunkdStatus) -> &'static str {
    match chunkd.role {
        Role::GivenUp => "given up",
        Role::Draining if !chunkd.holds_chunks => "drained",
        _ if chunkd.unknown => "unknown",
        _ if !chunkd.up => "down",
        Role::Draining => "draining",
        Role::Serving if chunkd.load.failing => "failing",
        Role::Serving if chunkd.load.free_bytes == 0 => "full",
        Role::Serving => "up",
    }
}

pub fn space(status: &Status) -> String {
    let space = status.space;
    let nodes = count(space.inodes, "inode");
    if !status.unknown.is_empty() {
        return format!("not known yet; {nodes}");
    }
    format!(
        "{} used and {} free, counting every replica; {nodes}",
        show_size(space.used_bytes),
        show_size(space.free_bytes)
    )
}

pub fn trash(status: &Status) -> String {
    let trash = status.trash;
    let Some(oldest) = trash.oldest else { return "empty".into() };
    format!(
        "{} of {}, the oldest from {}; {} of the used space is the trash's, and gives way",
        count(trash.items, "item"),
        show_size(trash.bytes),
        moment::show(oldest.into()),
        show_size(trash.stored_bytes)
    )
}

pub fn backup(status: &Status) -> String {
    match status.backups.iter().map(|backup| backup.age_seconds).min() {
        Some(age) => format!("the last good one is {} old", show_duration(Duration::from_secs(age))),
        None => "none".into(),
    }
}

pub fn names(status: &Status) -> String {
    match &status.kept {
        Some(kept) => format!("on the masters, and kept on {}", count(kept.holders.len() as u64, "chunkd")),
        None => "on the masters alone, until the level rises".into(),
    }
}

pub fn chunks(status: &Status) -> String {
    let chunks = status.chunks;
    if !status.unknown.is_empty() {
        return format!(
            "{} in all, {} open; how many lack copies is not known yet",
            chunks.total, chunks.open
        );
    }
    format!(
        "{} in all, {} open, {} under-replicated, {} lost",
        chunks.total, chunks.open, chunks.under_replicated, chunks.lost
    )
}
