//! The directory of replicas: its space, its health, and the files that are kept open.

use crate::{
    index::Index,
    layout::{self, HEAD_BYTES, Progress, Scan},
    live::Live,
};
use bytes::Bytes;
use cairn_wire::{
    chunk_api::Fault,
    disk::{self, Disk, DiskFile, UNFINISHED},
    host::{Host, offload},
    ids::ChunkId,
    master_api::Load,
};
use lru::LruCache;
use parking_lot::Mutex;
use std::{collections::BTreeMap, io, num::NonZero, ops::Range, sync::Arc, time::Duration};
use tokio::time::Instant;

/// Left free on the disk, so that seals and a master that shares it still have room.
const RESERVE_BYTES: u64 = 512 << 20;
/// A new replica needs room for a few of the largest appends, or its writer would get nowhere.
const ROOM_TO_START: u64 = 4 << 20;
/// After a disk error, no new replica is taken for this long.
const FAILING_FOR: Duration = Duration::from_secs(60);
/// For each of the two caches. Together they keep well within `ulimit -n 1024`.
const OPEN_FILES: NonZero<usize> = NonZero::new(128).unwrap();

const SUFFIX: &str = ".chunk";

pub struct Store {
    pub host: Arc<dyn Host>,
    pub disk: Arc<dyn Disk>,
    capacity: Option<u64>,
    /// Replicas that this process made and has not sealed. Only these take appends.
    live: Mutex<BTreeMap<ChunkId, Arc<Live>>>,
    live_files: Mutex<LruCache<ChunkId, Arc<dyn DiskFile>>>,
    settled: Mutex<Settled>,
    /// A scan holds a whole chunk in memory.
    scanning: tokio::sync::Mutex<()>,
    gauge: Mutex<Gauge>,
}

/// The files and indexes of replicas that are not live.
struct Settled {
    open: LruCache<ChunkId, (Arc<dyn DiskFile>, Arc<Index>)>,
    /// Counts replaced files, so that one which was being opened meanwhile is not kept.
    replacements: u64,
}

#[derive(Default)]
struct Gauge {
    load: Load,
    failed_at: Option<Instant>,
}

fn name(chunk: ChunkId) -> String {
    format!("{chunk}{SUFFIX}")
}

/// Every replica among these files, with its size.
pub fn replicas(files: &[(String, u64)]) -> Vec<(ChunkId, u64)> {
    let id = |name: &str| u64::from_str_radix(name.strip_suffix(SUFFIX)?, 16).ok().map(ChunkId);
    files.iter().filter_map(|(name, size)| Some((id(name)?, *size))).collect()
}

impl Store {
    /// Also returns the replicas that are empty.
    pub fn open(
        host: Arc<dyn Host>,
        disk: Arc<dyn Disk>,
        capacity: Option<u64>,
    ) -> io::Result<(Store, Vec<ChunkId>)> {
        let files = disk.list()?;
        for (name, _) in files.iter().filter(|(name, _)| name.ends_with(UNFINISHED)) {
            disk.remove(name)?;
        }
        let found = replicas(&files);
        let used_bytes = found.iter().map(|(_, size)| size).sum();
        let shared = disk.device().map_or(0, |device| device ^ host.boot());
        let load = Load { used_bytes, replicas: found.len() as u64, disk: shared, ..Load::default() };
        let store = Store {
            host,
            disk,
            capacity,
            live: Mutex::default(),
            live_files: Mutex::new(LruCache::new(OPEN_FILES)),
            settled: Mutex::new(Settled { open: LruCache::new(OPEN_FILES), replacements: 0 }),
            scanning: tokio::sync::Mutex::default(),
            gauge: Mutex::new(Gauge { load, failed_at: None }),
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
        self.count(|load| {
            load.used_bytes += u64::from(growth);
            load.written_bytes += written as u64;
            load.free_bytes = load.free_bytes.saturating_sub(growth.into());
        });
    }

    pub fn measure_space(&self) {
        let on_disk = self.disk.free_bytes().unwrap_or(0).saturating_sub(RESERVE_BYTES);
        let allowed = self.capacity.unwrap_or(u64::MAX);
        self.count(|load| {
            load.free_bytes = on_disk.min(allowed.saturating_sub(load.used_bytes));
            load.disk_free_bytes = on_disk;
        });
    }

    /// Takes note of a failed write or sync.
    pub fn failed(&self, chunk: ChunkId, error: io::Error) -> Fault {
        tracing::error!("cannot write {}: {error}", name(chunk));
        let (fault, mut gauge) = (Fault::from(error), self.gauge.lock());
        if fault == Fault::NoSpace {
            gauge.load.free_bytes = 0;
        } else {
            gauge.load.disk_errors += 1;
            gauge.failed_at = Some(Instant::now());
        }
        fault
    }

    pub fn create(&self, chunk: ChunkId) -> Result<(), Fault> {
        if self.load().free_bytes < ROOM_TO_START {
            return Err(Fault::NoSpace);
        }
        let file = self.disk.create(&name(chunk)).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => Fault::Closed,
            _ => self.failed(chunk, error),
        })?;
        if let Err(error) = file.write_at(0, &layout::head(chunk, self.host.boot(), Progress::default())) {
            drop(self.disk.remove(&name(chunk)));
            return Err(self.failed(chunk, error));
        }
        self.count(|load| load.replicas += 1);
        self.count_written(HEAD_BYTES);
        self.live_files.lock().put(chunk, file);
        self.live.lock().insert(chunk, Arc::new(Live::new(chunk)));
        Ok(())
    }

    pub fn live(&self, chunk: ChunkId) -> Option<Arc<Live>> {
        self.live.lock().get(&chunk).cloned()
    }

    pub fn all_live(&self) -> Vec<Arc<Live>> {
        self.live.lock().values().cloned().collect()
    }

    pub fn live_file(&self, chunk: ChunkId) -> io::Result<Arc<dyn DiskFile>> {
        self.live_files.lock().try_get_or_insert(chunk, || self.disk.open(&name(chunk))).cloned()
    }

    /// From now on, only the file says what the replica holds.
    pub fn settle(&self, chunk: ChunkId) {
        if let Some(live) = self.live.lock().remove(&chunk) {
            live.freeze();
        }
        self.live_files.lock().pop(&chunk);
        let mut settled = self.settled.lock();
        settled.open.pop(&chunk);
        settled.replacements += 1;
    }

    pub fn exists(&self, chunk: ChunkId) -> bool {
        !matches!(disk::if_found(self.disk.open(&name(chunk))), Ok(None))
    }

    /// The blocks that overlap `range`, and how far they go.
    pub async fn read(self: &Arc<Self>, chunk: ChunkId, range: Range<u32>) -> Result<(u32, Bytes), Fault> {
        let (file, (span, end)) = match self.live(chunk) {
            Some(live) => (self.live_file(chunk)?, live.find(&range)),
            None => self.open_settled(chunk).await.map(|(file, index)| (file, index.find(&range)))?,
        };
        let (at, len) = (u64::from(span.start), span.len());
        let blocks = match file.read_cached(at, len) {
            Some(blocks) => blocks,
            None => offload(&self.host, move || layout::read_what_remains(&*file, at, len)).await,
        };
        self.count(|load| load.read_bytes += len as u64);
        Ok((end, blocks.into()))
    }

    async fn open_settled(
        self: &Arc<Self>,
        chunk: ChunkId,
    ) -> Result<(Arc<dyn DiskFile>, Arc<Index>), Fault> {
        let before = {
            let mut settled = self.settled.lock();
            if let Some(open) = settled.open.get(&chunk) {
                return Ok(open.clone());
            }
            settled.replacements
        };
        let disk = self.disk.clone();
        let (file, index) = offload(&self.host, move || {
            let file = disk.open(&name(chunk))?;
            layout::read_index(chunk, &*file).map(|index| (file, index))
        })
        .await?;
        let index = match index {
            Some(index) => index,
            None => self.scan_file(chunk, file.clone()).await?.index(),
        };
        let (open, mut settled) = ((file, Arc::new(index)), self.settled.lock());
        if settled.replacements == before {
            settled.open.put(chunk, open.clone());
        }
        Ok(open)
    }

    /// Reads the whole replica from the disk. `None` if there is no such file.
    pub async fn scan(&self, chunk: ChunkId) -> Result<Option<Scan>, Fault> {
        match disk::if_found(self.disk.open(&name(chunk)))? {
            Some(file) => Ok(Some(self.scan_file(chunk, file).await?)),
            None => Ok(None),
        }
    }

    async fn scan_file(&self, chunk: ChunkId, file: Arc<dyn DiskFile>) -> io::Result<Scan> {
        let _alone = self.scanning.lock().await;
        offload(&self.host, move || {
            file.forget_cached();
            Scan::of(chunk, &*file)
        })
        .await
    }

    /// Makes `parts` the replica's file, atomically and stably. Blocks.
    pub fn replace(&self, chunk: ChunkId, parts: &[&[u8]]) -> Result<(), Fault> {
        let before = self.size(chunk);
        let replaced = disk::replace(&*self.disk, &name(chunk), parts);
        self.settle(chunk);
        self.count_gone(before);
        if let Some(size) = self.size(chunk) {
            self.count(|load| load.replicas += 1);
            self.count_written(size as usize);
        }
        replaced.map_err(|error| self.failed(chunk, error))
    }

    /// Blocks.
    pub fn delete(&self, chunk: ChunkId) -> io::Result<()> {
        self.settle(chunk);
        let size = self.size(chunk);
        disk::if_found(self.disk.remove(&name(chunk)))?;
        self.settle(chunk);
        self.count_gone(size);
        Ok(())
    }

    fn size(&self, chunk: ChunkId) -> Option<u64> {
        self.disk.open(&name(chunk)).and_then(|file| file.size()).ok()
    }

    fn count_gone(&self, size: Option<u64>) {
        self.count(|load| {
            load.replicas = load.replicas.saturating_sub(size.is_some().into());
            load.used_bytes = load.used_bytes.saturating_sub(size.unwrap_or(0));
        });
    }
}
