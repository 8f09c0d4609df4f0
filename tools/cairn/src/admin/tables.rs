//! The cluster's state in words, the same for `cairn status` and the status page.

use crate::{
    moment,
    output::{Table, count},
    units::{show_duration, show_size},
};
use cairn_wire::{
    latency::{BOUNDS_MICROS, Histogram, show_micros},
    master_api::Role,
    status::{ChunkdStatus, Coding, Df, Latencies, Margin, MasterStatus, MountStatus, Status},
    version::Version,
};
use std::time::Duration;

/// How a thing is doing, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Bad,
    Warn,
    Good,
    Plain,
}

pub struct Listing {
    pub title: &'static str,
    pub table: Table,
    /// One for each row.
    pub tones: Vec<Tone>,
}

impl Listing {
    fn of<T>(
        title: &'static str,
        headings: &'static [&'static str],
        items: impl IntoIterator<Item = T>,
        row: impl Fn(T) -> (Tone, Vec<String>),
    ) -> Listing {
        let (tones, rows) = items.into_iter().map(row).unzip();
        Listing { title, table: Table { headings, rows }, tones }
    }
}

/// The tables that have rows.
pub fn listings(status: &Status) -> Vec<Listing> {
    let all = [masters, chunkds, mounts, at_risk, schedules, backups, jobs].map(|listing| listing(status));
    all.into_iter().filter(|listing| !listing.tones.is_empty()).collect()
}

fn masters(status: &Status) -> Listing {
    let headings = &["Master", "State", "Room", "Sync", "Delay", "Pid", "Version"];
    Listing::of("Masters", headings, &status.masters, |master| {
        let (tone, state) = graded(master_state(master), master.slow.is_some());
        let cells = vec![
            master.address.clone(),
            state,
            master.room.map_or("-".into(), |room| show_size(room.growth_bytes)),
            time(master.pace.sync_micros),
            time(master.pace.delay_micros),
            pid(master.pid),
            release(master.version.as_ref()),
        ];
        (if master.room.is_some_and(|room| room.is_full()) { Tone::Bad } else { tone }, cells)
    })
}

fn chunkds(status: &Status) -> Listing {
    let headings = &[
        "Chunkd",
        "State",
        "Used",
        "Free",
        "Sync",
        "Delay",
        "Host",
        "Rack",
        "Pid",
        "Version",
        "Id",
        "Directory",
    ];
    Listing::of("Chunk servers", headings, &status.chunkds, |chunkd| {
        let (tone, state) = graded(chunkd_state(chunkd), chunkd.slow.is_some());
        let size = |bytes| if chunkd.up { show_size(bytes) } else { "-".into() };
        let cells = vec![
            chunkd.address.clone(),
            state,
            size(chunkd.load.used_bytes),
            size(chunkd.load.free_bytes),
            time(chunkd.pace.sync_micros),
            time(chunkd.pace.delay_micros),
            chunkd.host.clone(),
            if chunkd.rack.is_empty() { "-".into() } else { chunkd.rack.clone() },
            pid(chunkd.pid),
            release(chunkd.version.as_ref()),
            chunkd.id.to_string(),
            chunkd.dir.clone(),
        ];
        (tone, cells)
    })
}

fn mounts(status: &Status) -> Listing {
    let headings =
        &["Mount", "State", "Host", "Grant", "Reads", "Writes", "Delay", "Last contact", "Pid", "Version"];
    Listing::of("Mounts", headings, &status.mounts, |mount| {
        let (tone, state) = graded(if mount.silent { "silent" } else { "up" }, mount.slow);
        let rate = |bytes: Option<u64>| bytes.map_or("-".into(), |bytes| format!("{}/s", show_size(bytes)));
        let cells = vec![
            mount.point.clone(),
            state,
            mount.host.clone(),
            grant(mount).into(),
            rate(mount.activity.map(|activity| activity.read_bytes_per_second)),
            rate(mount.activity.map(|activity| activity.written_bytes_per_second)),
            time(mount.delay_micros()),
            format!("{} ago", seconds(mount.last_contact_seconds)),
            pid(mount.pid),
            mount.version.release.clone(),
        ];
        (tone, cells)
    })
}

fn at_risk(status: &Status) -> Listing {
    Listing::of("Chunks at risk", &["Chunk at risk", "Copies", "File"], &status.at_risk, |risk| {
        let unit = if risk.code.is_some() { " shards" } else { "" };
        let cells =
            vec![risk.chunk.clone(), format!("{} of {}{unit}", risk.copies, risk.wanted), risk.path.clone()];
        (if risk.is_lost() { Tone::Bad } else { Tone::Plain }, cells)
    })
}

fn schedules(status: &Status) -> Listing {
    let headings = &["Snapshots of", "Into", "Every", "Keep", "Newest"];
    Listing::of("Scheduled snapshots", headings, &status.schedules, |schedule| {
        let cells = vec![
            schedule.source.clone(),
            schedule.directory.clone(),
            seconds(schedule.every_seconds),
            schedule.keep.to_string(),
            schedule.newest.map_or("-".into(), |time| moment::show(time.into())),
        ];
        (Tone::Plain, cells)
    })
}

fn backups(status: &Status) -> Listing {
    Listing::of("Backups", &["Last backup of", "Into", "Age"], &status.backups, |backup| {
        (Tone::Plain, vec![backup.source.clone(), backup.destination.clone(), seconds(backup.age_seconds)])
    })
}

fn jobs(status: &Status) -> Listing {
    let active = status.jobs.iter().filter(|job| job.done + job.failures > 0);
    Listing::of("Background work", &["Work", "Done", "Failures", "Last failure"], active, |job| {
        let last_failure = job.last_failure.clone().unwrap_or_else(|| "-".into());
        (Tone::Plain, vec![job.name.clone(), job.done.to_string(), job.failures.to_string(), last_failure])
    })
}

/// The tone of a server or mount in this state, and the state as it is shown.
fn graded(state: &str, is_slow: bool) -> (Tone, String) {
    let tone = match state {
        "down" | "failing" => Tone::Bad,
        "up" | "leader" => Tone::Good,
        "drained" | "given up" => Tone::Plain,
        _ => Tone::Warn,
    };
    if is_slow { (tone.min(Tone::Warn), format!("{state}, slow")) } else { (tone, state.into()) }
}

pub fn grant(mount: &MountStatus) -> &str {
    mount.grant.as_deref().unwrap_or("operator")
}

fn time(micros: Option<u64>) -> String {
    micros.map_or("-".into(), show_micros)
}

fn seconds(seconds: u64) -> String {
    show_duration(Duration::from_secs(seconds))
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
    let chunkds =
        chunkds.map(|chunkd| (&chunkd.address, if chunkd.up { chunkd.version.as_ref() } else { None }));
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
        Role::Serving if chunkd.load.is_full() => "full",
        Role::Serving => "up",
    }
}

/// `None` while the leader is new, or of an earlier release.
pub fn df(status: &Status) -> Option<Df> {
    if status.unknown.is_empty() { status.df } else { None }
}

pub fn space(status: &Status) -> String {
    let Some(df) = df(status) else { return "not known yet".into() };
    let [size, used, free] = [df.size_bytes, df.used_bytes, df.free_bytes].map(show_size);
    format!("{used} used of {size} ({}%), and {free} free", df.used_percent)
}

pub fn stored(status: &Status) -> String {
    let nodes = count(status.space.inodes, "inode");
    if !status.unknown.is_empty() {
        return nodes;
    }
    format!("{} on the chunkds, counting every replica; {nodes}", show_size(status.space.used_bytes))
}

/// The histograms that people are shown. The metrics have them by server and by kind of call.
pub fn latencies(status: &Status) -> [(&'static str, Histogram); 4] {
    let Latencies { leader, chunkds } = status.latencies;
    let sum = |parts: &[Histogram]| {
        let mut sum = Histogram::default();
        for part in parts {
            sum.add(part);
        }
        sum
    };
    [
        ("Calls to the leader", sum(&[leader.questions, leader.changes, leader.chunks])),
        ("Commits", leader.commits),
        ("Calls to chunkds", sum(&[chunkds.appends, chunkds.reads])),
        ("Syncs of replicas", chunkds.syncs),
    ]
}

/// The times that a histogram's bucket holds.
pub fn bucket(index: usize) -> String {
    match BOUNDS_MICROS.get(index) {
        Some(bound) => format!("within {}", show_micros(*bound)),
        None => format!("beyond {}", show_micros(BOUNDS_MICROS[index - 1])),
    }
}

/// `None` if it is empty.
pub fn times(histogram: &Histogram) -> Option<String> {
    let (half, most) = (histogram.bucket_reaching(50)?, histogram.bucket_reaching(99)?);
    Some(format!("half {}, 99% {}", bucket(half), bucket(most)))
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
    if chunks.is_partial {
        return format!(
            "{} in all, at least {} under-replicated, at least {} lost",
            chunks.total, chunks.under_replicated, chunks.lost
        );
    }
    format!(
        "{} in all, {} open, {} under-replicated, {} lost",
        chunks.total, chunks.open, chunks.under_replicated, chunks.lost
    )
}

/// `None` while a leader is new, since it takes every chunkd to be up until it knows better.
pub fn known_margin(status: &Status) -> Option<Margin> {
    if status.unknown.is_empty() { status.margin } else { None }
}

pub fn margin(status: &Status) -> String {
    let Some(Margin { chunkds, disks, hosts, racks }) = known_margin(status) else {
        return if status.chunks.total == 0 { "there are no chunks yet" } else { "not known yet" }.into();
    };
    if status.chunks.lost > 0 {
        return "none; some chunks cannot be read".into();
    }
    let mut kinds = vec![(chunkds, "chunkd"), (disks, "disk"), (hosts, "host")];
    if status.chunkds.iter().any(|chunkd| !chunkd.rack.is_empty()) {
        kinds.push((racks, "rack"));
    }
    let mut kinds: Vec<String> = kinds.into_iter().map(|(number, kind)| count(number.into(), kind)).collect();
    let last = kinds.pop().unwrap_or_default();
    format!("every chunk can bear the loss of {} or {last}", kinds.join(", "))
}

/// `None` if the cluster has no use for it.
pub fn coding(status: &Status) -> Option<String> {
    let Coding { chunks, shard_bytes, copy_bytes, waiting_chunks } = status.coding;
    let mut parts = Vec::new();
    if chunks > 0 {
        let (saved, stored) = (show_size(copy_bytes.saturating_sub(shard_bytes)), show_size(shard_bytes));
        parts.push(format!(
            "{} in {stored} of shards, which saves {saved} over copies",
            count(chunks, "chunk")
        ));
    }
    if waiting_chunks > 0 {
        parts.push(format!("{} yet to be converted", count(waiting_chunks, "chunk")));
    }
    (!parts.is_empty()).then(|| parts.join("; "))
}
