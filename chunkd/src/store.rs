//! The directory of replicas: its space, its health, and its files.
//!
//! `ID.chunk` is a replica. `ID.aside` is an earlier file of it that could not all be read or was damaged,
//! and is kept for as long as the chunk cannot be made whole without it. A replica has at most one.
//! `ID.shard` is a shard, under an id of its own.

use crate::{
    descriptors::{Descriptors, Indexed, is_shortage},
    layout::{self, HEAD_BYTES, Progress, Scan},
    live::Live,
    pace::Timings,
};
use bytes::Bytes;
use cairn_wire::{
    chunk_api::Fault,
    codec::is_unknown_version,
    disk::{self, Disk, DiskFile, UNFINISHED},
    host::{Host, offload},
    ids::ChunkId,
    index::Index,
    limits::LOCATED_BLOCKS,
    master_api::Load,
};
use parking_lot::{Mutex, RwLock};
use std::{collections::BTreeMap, io, ops::Range, sync::Arc, time::Duration};
use tokio::time::Instant;

/// Left free on the disk, so that seals and a master that shares it still have room.
const RESERVE_BYTES: u64 = 512 << 20;
/// How far a replica may go into that reserve, or past the capacity, for writes that were accepted
/// before it was known that there is no room for them.
const OVERDRAFT_BYTES: u64 = RESERVE_BYTES / 2;
/// A new replica needs room for a few of the largest appends, or its writer would get nowhere.
const ROOM_TO_START: u64 = 4 << 20;
/// After a disk error, no new replica is taken for this long.
const FAILING_FOR: Duration = Duration::from_secs(60);
/// A replica that is not sealed takes about 500 bytes of memory beside its index, so these take 128 MiB.
const LIVE_REPLICAS: usize = 1 << 18;

const SUFFIX: &str = ".chunk";
const ASIDE_SUFFIX: &str = ".aside";
const SHARD_SUFFIX: &str = ".shard";

pub struct Store {
    pub host: Arc<dyn Host>,
    pub disk: Arc<dyn Disk>,
    capacity: Option<u64>,
    /// Replicas that this process made and has not sealed. Only these take appends.
    live: Mutex<BTreeMap<ChunkId, Arc<Live>>>,
    pub descriptors: Descriptors,
    /// Held for writing while a replica has no name, between its two renames in `set_aside_and_replace`.
    names: RwLock<()>,
    /// A scan holds a whole chunk in memory.
    pub scanning: tokio::sync::Mutex<()>,
    gauge: Mutex<Gauge>,
    pub timings: Timings,
}

#[derive(Default)]
struct Gauge {
    load: Load,
    /// What is free with the overdraft.
    spare_bytes: u64,
    failed_at: Option<Instant>,
}

fn name(chunk: ChunkId) -> String {
    format!("{chunk}{SUFFIX}")
}

fn aside_name(chunk: ChunkId) -> String {
    format!("{chunk}{ASIDE_SUFFIX}")
}

pub fn shard_name(id: ChunkId) -> String {
    format!("{id}{SHARD_SUFFIX}")
}

/// Every shard among these files, with its size.
pub fn shards(files: &[(String, u64)]) -> Vec<(ChunkId, u64)> {
    with_suffix(files, SHARD_SUFFIX)
}

/// Every replica among these files, with its size.
pub fn replicas(files: &[(String, u64)]) -> Vec<(ChunkId, u64)> {
    with_suffix(files, SUFFIX)
}

fn with_suffix(files: &[(String, u64)], suffix: &str) -> Vec<(ChunkId, u64)> {
    let id = |name: &str| u64::from_str_radix(name.strip_suffix(suffix)?, 16).ok().map(ChunkId);
    files.iter().filter_map(|(name, size)| Some((id(name)?, *size))).collect()
}

impl Store {
    /// Also returns the replicas that are empty.
    pub fn open(
        host: Arc<dyn Host>,
        disk: Arc<dyn Disk>,
        capacity: Option<u64>,
        open_files: usize,
    ) -> io::Result<(Store, Vec<ChunkId>)> {
        let files = disk.list()?;
        for (name, _) in files.iter().filter(|(name, _)| name.ends_with(UNFINISHED)) {
            disk.remove(name)?;
        }
        let (mut found, aside) = (replicas(&files), with_suffix(&files, ASIDE_SUFFIX));
        let shards = shards(&files);
        let used_bytes = found.iter().chain(&aside).chain(&shards).map(|(_, size)| size).sum();
        for (chunk, size) in aside {
            // The last run ended before the new file had taken this one's place.
            if files.binary_search_by_key(&&name(chunk), |(name, _)| name).is_err() {
                disk.rename(&aside_name(chunk), &name(chunk))?;
                disk.sync_names()?;
                found.push((chunk, size));
            }
        }
        let shared = disk.device().map_or(0, |device| device ^ host.boot());
        let replicas = (found.len() + shards.len()) as u64;
        let load = Load { used_bytes, replicas, disk: shared, ..Load::default() };
        let store = Store {
            host,
            disk,
            capacity,
            live: Mutex::default(),
            descriptors: Descriptors::new(open_files),
            names: RwLock::default(),
            scanning: tokio::sync::Mutex::default(),
            gauge: Mutex::new(Gauge { load, ..Gauge::default() }),
            timings: Timings::default(),
        };
        store.measure_space();
        Ok((
            store,
            found.iter().filter(|(_, size)| *size <= HEAD_BYTES as u64).map(|(chunk, _)| *chunk).collect(),
        ))
    }

    pub fn load(&self) -> Load {
        let gauge = self.gauge.lock();
        Load { failing: gauge.failed_at.is_some_and(|at| at.elapsed() < FAILING_FOR), ..gauge.load }
    }

    pub fn count(&self, update: impl FnOnce(&mut Load)) {
        update(&mut self.gauge.lock().load);
    }

    pub fn count_written(&self, bytes: usize) {
        self.count_growth(bytes as u32, bytes);
    }

    pub fn count_growth(&self, growth: u32, written: usize) {
        let Gauge { load, spare_bytes, .. } = &mut *self.gauge.lock();
        load.used_bytes += u64::from(growth);
        load.written_bytes += written as u64;
        load.free_bytes = load.free_bytes.saturating_sub(growth.into());
        *spare_bytes = spare_bytes.saturating_sub(growth.into());
    }

    pub fn count_shrinkage(&self, bytes: u32) {
        self.count(|load| load.used_bytes = load.used_bytes.saturating_sub(bytes.into()));
    }

    pub fn measure_space(&self) {
        let on_disk = self.disk.free_bytes().unwrap_or(0);
        let Gauge { load, spare_bytes, .. } = &mut *self.gauge.lock();
        let free_with = |overdraft: u64| {
            let allowed = self.capacity.unwrap_or(u64::MAX).saturating_add(overdraft);
            on_disk.saturating_sub(RESERVE_BYTES - overdraft).min(allowed.saturating_sub(load.used_bytes))
        };
        (load.free_bytes, *spare_bytes) = (free_with(0), free_with(OVERDRAFT_BYTES));
        load.disk_free_bytes = on_disk.saturating_sub(RESERVE_BYTES);
    }

    pub fn check_room(&self, bytes: u64, overdraw: bool) -> Result<(), Fault> {
        let gauge = self.gauge.lock();
        let room = if overdraw { gauge.spare_bytes } else { gauge.load.free_bytes };
        if room < bytes { Err(Fault::NoSpace) } else { Ok(()) }
    }

    /// Takes note of a failed write or sync.
    pub fn failed(&self, chunk: ChunkId, error: io::Error) -> Fault {
        tracing::error!("cannot write {}: {error}", name(chunk));
        if is_shortage(&error) {
            return error.into();
        }
        let (fault, mut gauge) = (Fault::from(error), self.gauge.lock());
        if fault == Fault::NoSpace {
            (gauge.load.free_bytes, gauge.spare_bytes) = (0, 0);
        } else {
            gauge.load.disk_errors += 1;
            gauge.failed_at = Some(Instant::now());
        }
        fault
    }

    pub fn create(&self, chunk: ChunkId, overdraw: bool) -> Result<(), Fault> {
        self.check_room(ROOM_TO_START, overdraw)?;
        if self.live.lock().len() >= LIVE_REPLICAS {
            return Err(Fault::Failed(format!("a chunkd has at most {LIVE_REPLICAS} open replicas")));
        }
        let file =
            self.making_room(|| self.disk.create(&name(chunk))).map_err(|error| match error.kind() {
                io::ErrorKind::AlreadyExists => Fault::Closed,
                _ => self.failed(chunk, error),
            })?;
        if let Err(error) = file.write_at(0, &layout::head(chunk, self.host.boot(), Progress::default())) {
            drop(self.disk.remove(&name(chunk)));
            return Err(self.failed(chunk, error));
        }
        self.count(|load| load.replicas += 1);
        self.count_written(HEAD_BYTES);
        self.descriptors.keep_live(chunk, file);
        self.live.lock().insert(chunk, Arc::new(Live::new(chunk, overdraw)));
        Ok(())
    }

    pub fn live(&self, chunk: ChunkId) -> Option<Arc<Live>> {
        self.live.lock().get(&chunk).cloned()
    }

    pub fn all_live(&self) -> Vec<Arc<Live>> {
        self.live.lock().values().cloned().collect()
    }

    /// Runs something that opens a file, and once more with the caches closed if descriptors have run out.
    fn making_room<T>(&self, open: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match open() {
            Err(error) if is_shortage(&error) => {
                self.descriptors.empty_caches();
                open()
            }
            opened => opened,
        }
    }

    pub fn open_file(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        match self.making_room(|| self.disk.open(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let _no_renaming = self.names.read();
                self.disk.open(name)
            }
            opened => opened,
        }
    }

    pub fn live_file(&self, chunk: ChunkId) -> io::Result<Arc<dyn DiskFile>> {
        if let Some(file) = self.descriptors.live(chunk) {
            return Ok(file);
        }
        let file = self.open_file(&name(chunk))?;
        // `settle` waits for this lock, so no file of a settled replica stays behind in the cache.
        let live = self.live.lock();
        if live.contains_key(&chunk) {
            self.descriptors.keep_live(chunk, file.clone());
        }
        Ok(file)
    }

    /// From now on, only the file says what the replica holds.
    pub fn settle(&self, chunk: ChunkId) {
        let live = self.live.lock().remove(&chunk);
        if let Some(live) = live {
            live.freeze();
        }
        self.descriptors.forget(chunk);
    }

    /// Whether there is a replica or a shard with this id. Blocks.
    pub fn exists(&self, id: ChunkId) -> bool {
        [name(id), shard_name(id)]
            .iter()
            .any(|name| !matches!(disk::if_found(self.open_file(name)), Ok(None)))
    }

    /// The blocks that overlap `range`, and how far they go. Those that the disk cannot give fail their check.
    pub async fn read(self: &Arc<Self>, chunk: ChunkId, range: Range<u32>) -> Result<(u32, Bytes), Fault> {
        let _timer = self.timings.reads.start();
        let _admitted = self.descriptors.admit_work().await;
        let (file, (span, end)) = match self.live(chunk) {
            Some(live) => (self.live_file(chunk)?, live.find(&range)),
            None => self.open_settled(chunk).await.map(|(file, index)| (file, index.find(&range)))?,
        };
        Ok((end, self.read_span(file, span).await?))
    }

    /// A part of a file. Pages that the disk cannot give are zeros.
    pub async fn read_span(&self, file: Arc<dyn DiskFile>, span: Range<u32>) -> Result<Bytes, Fault> {
        let (at, len) = (u64::from(span.start), span.len());
        let bytes = match file.read_cached(at, len) {
            Some(bytes) => bytes,
            None => offload(&self.host, move || layout::read_what_remains(&*file, at, len)).await?.bytes,
        };
        self.count(|load| (load.reads, load.read_bytes) = (load.reads + 1, load.read_bytes + len as u64));
        Ok(bytes.into())
    }

    /// The name of a replica's file, and its index. A live replica's is left empty if it is too long to send.
    pub async fn locate(self: &Arc<Self>, chunk: ChunkId) -> Result<(String, Arc<Index>), Fault> {
        let _admitted = self.descriptors.admit_work().await;
        let index = match self.live(chunk) {
            Some(live) => Arc::new(live.short_index(LOCATED_BLOCKS).unwrap_or_default()),
            None => self.open_settled(chunk).await?.1,
        };
        Ok((name(chunk), index))
    }

    async fn open_settled(
        self: &Arc<Self>,
        chunk: ChunkId,
    ) -> Result<(Arc<dyn DiskFile>, Arc<Index>), Fault> {
        if let Some(Indexed::Replica(file, index)) = self.descriptors.settled(chunk) {
            return Ok((file, index));
        }
        let (replacements, store) = (self.descriptors.replacements(), self.clone());
        let (file, stored) = offload(&self.host, move || {
            let file = store.open_file(&name(chunk))?;
            layout::read_index(chunk, &*file).map(|index| (file, index))
        })
        .await?;
        let (index, unread) = match stored {
            Some(index) => (index, false),
            None => {
                let (_alone, file) = (self.scanning.lock().await, file.clone());
                let scan = offload(&self.host, move || scan_file(chunk, &*file)).await?;
                (scan.index(), scan.unread)
            }
        };
        let index = Arc::new(index);
        // An index that lacks what could not be read would go on hiding it after the error has passed.
        if !unread {
            self.descriptors.keep_settled(chunk, Indexed::Replica(file.clone(), index.clone()), replacements);
        }
        Ok((file, index))
    }

    /// Reads the whole replica from the disk. `None` if there is no such file.
    pub async fn scan(self: &Arc<Self>, chunk: ChunkId) -> Result<Option<Scan>, Fault> {
        self.scan_named(chunk, name(chunk)).await
    }

    /// The same, for the file that was set aside.
    pub async fn scan_aside(self: &Arc<Self>, chunk: ChunkId) -> Result<Option<Scan>, Fault> {
        self.scan_named(chunk, aside_name(chunk)).await
    }

    /// Fails only for what is no fault of the file: a shortage, or a format that a later version wrote.
    async fn scan_named(self: &Arc<Self>, chunk: ChunkId, name: String) -> Result<Option<Scan>, Fault> {
        let (_alone, store) = (self.scanning.lock().await, self.clone());
        offload(&self.host, move || match store.open_file(&name).and_then(|file| scan_file(chunk, &*file)) {
            Ok(scan) => Ok(Some(scan)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) if is_unknown_version(&error) || is_shortage(&error) => Err(error.into()),
            Err(error) => {
                tracing::warn!("cannot read {name}: {error}");
                Ok(Some(Scan::of_unreadable()))
            }
        })
        .await
    }

    /// Makes `parts` the replica's file, atomically and stably. Blocks.
    pub fn replace(&self, chunk: ChunkId, parts: &[&[u8]]) -> Result<(), Fault> {
        self.changing(chunk, || disk::replace(&*self.disk, &name(chunk), parts))
    }

    /// The same, but the old file is kept aside. The replica must have none there yet. Blocks.
    pub fn set_aside_and_replace(&self, chunk: ChunkId, parts: &[&[u8]]) -> Result<(), Fault> {
        let (disk, name, aside) = (&*self.disk, name(chunk), aside_name(chunk));
        self.changing(chunk, || {
            let unfinished = disk::write_unfinished(disk, &name, parts)?;
            let swap = || {
                let _nameless = self.names.write();
                disk.rename(&name, &aside)?;
                // Were the second rename to outlast a power cut without the first, it would erase the old file.
                let renamed = disk.sync_names().and_then(|()| disk.rename(&unfinished, &name));
                renamed.inspect_err(|_| drop(disk.rename(&aside, &name)))
            };
            swap().inspect_err(|_| drop(disk.remove(&unfinished)))?;
            disk.sync_names()
        })
    }

    /// Makes `parts` the shard's file, atomically and stably. Blocks.
    pub fn replace_shard(&self, id: ChunkId, parts: &[&[u8]]) -> Result<(), Fault> {
        self.changing(id, || disk::replace(&*self.disk, &shard_name(id), parts))
    }

    /// Call it once the replica is whole. Blocks.
    pub fn remove_aside(&self, chunk: ChunkId) -> Result<(), Fault> {
        self.changing(chunk, || {
            disk::if_found(self.disk.remove(&aside_name(chunk)))?;
            self.disk.sync_names()
        })
    }

    /// Deletes the replica or the shard with this id. Blocks.
    pub fn delete(&self, chunk: ChunkId) -> Result<(), Fault> {
        self.settle(chunk);
        self.changing(chunk, || {
            disk::if_found(self.disk.remove(&aside_name(chunk)))?;
            disk::if_found(self.disk.remove(&shard_name(chunk)))?;
            disk::if_found(self.disk.remove(&name(chunk))).map(drop)
        })
    }

    /// Makes a change to a replica's files, and keeps the counts and caches true however far it gets.
    fn changing(&self, chunk: ChunkId, change: impl Fn() -> io::Result<()>) -> Result<(), Fault> {
        let sizes =
            || [name(chunk), shard_name(chunk), aside_name(chunk)].map(|name| self.disk.size_of(&name).ok());
        let before = sizes();
        let changed = self.making_room(change);
        let after = sizes();
        self.settle(chunk);
        let replicas = |[replica, shard, _]: [Option<u64>; 3]| u64::from(replica.or(shard).is_some());
        let bytes = |sizes: [Option<u64>; 3]| sizes.into_iter().flatten().sum::<u64>();
        self.count(|load| {
            load.replicas = (load.replicas + replicas(after)).saturating_sub(replicas(before));
            load.used_bytes = (load.used_bytes + bytes(after)).saturating_sub(bytes(before));
            load.free_bytes = load.free_bytes.saturating_sub(bytes(after).saturating_sub(bytes(before)));
        });
        changed.map_err(|error| self.failed(chunk, error))
    }
}

fn scan_file(chunk: ChunkId, file: &dyn DiskFile) -> io::Result<Scan> {
    file.forget_cached();
    Scan::of(chunk, file)
}
