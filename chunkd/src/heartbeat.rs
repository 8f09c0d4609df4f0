//! Reports to the leading master, and deletes what it says to.

use crate::{Chunkd, IDENTITY, IDENTITY_FILE, Identity, chain::UNUSED_AFTER};
use cairn_wire::{
    disk,
    host::offload,
    ids::{ChunkId, ServerId},
    latency::Recent,
    limits::{BLOCK_BYTES, HEARTBEAT},
    master_api::{Heartbeat, Reply, Request},
    status::Pace,
    version::Version,
};
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    io,
    mem::take,
    sync::atomic::Ordering::Relaxed,
    time::Duration,
};
use tokio::time::{Instant, sleep_until};

const HEAT_WINDOW: Duration = Duration::from_secs(10);
/// Deleting stops after this long, so that the next report is not late. The rest is ordered again.
const DELETING_TIME: Duration = Duration::from_millis(300);
/// The most chunks of one kind in a report.
const REPORTED: usize = 10_000;

/// What has happened since the last report.
#[derive(Default)]
pub struct News {
    pub damaged: BTreeSet<ChunkId>,
    /// See `Heartbeat::suspected`.
    pub suspected: BTreeSet<(ServerId, ChunkId)>,
    pub unused: Vec<ChunkId>,
    /// Replicas that count as unused from some time on, oldest first. The leader passes over those that it needs.
    pub doubted: VecDeque<(Instant, ChunkId)>,
    pub read_bytes: BTreeMap<ChunkId, u64>,
    /// Replicas that were filled. An order to delete one may be older than the order to fill it.
    pub touched: BTreeSet<ChunkId>,
    /// How many reports the leader has answered.
    pub answered_reports: u64,
}

impl News {
    pub fn note_read(&mut self, chunk: ChunkId, len: usize) {
        if self.read_bytes.len() < REPORTED || self.read_bytes.contains_key(&chunk) {
            *self.read_bytes.entry(chunk).or_default() += len.max(BLOCK_BYTES) as u64;
        }
    }

    /// What finds no room is found again by the next scrub.
    pub fn note_damaged(&mut self, chunk: ChunkId) {
        if self.damaged.len() < REPORTED {
            self.damaged.insert(chunk);
        }
    }

    pub fn note_suspected(&mut self, holder: ServerId, shard: ChunkId) {
        if self.suspected.len() < REPORTED {
            self.suspected.insert((holder, shard));
        }
    }

    /// The order that made the replica may have been held up until after the order to delete it.
    pub fn doubt(&mut self, chunk: ChunkId) {
        if self.doubted.len() < REPORTED {
            self.doubted.push_back((Instant::now() + UNUSED_AFTER, chunk));
        }
    }

    pub fn note_unused(&mut self, chunks: impl Iterator<Item = ChunkId>) {
        if self.unused.is_empty() {
            self.unused.extend(chunks);
        }
    }
}

impl Chunkd {
    /// Returns only if the masters turn this chunkd away.
    pub(crate) async fn report(&self) -> io::Result<()> {
        let mut beat = Heartbeat {
            server: self.identity.server,
            namespace: self.identity.namespace,
            run: self.host.random(),
            address: self.config.address.clone(),
            host: self.host.name(),
            rack: self.config.rack.clone(),
            dir: self.config.dir.clone(),
            pid: self.config.pid,
            version: Version::own(),
            ..Heartbeat::default()
        };
        let mut window_began = Instant::now();
        // The leader passes over a chunk that it is still making, so what was found empty at the start is told twice.
        let found_empty = self.news.lock().unused.clone();
        for chunk in found_empty {
            self.news.lock().doubt(chunk);
        }
        let (mut delays, mut due) = (Recent::default(), Instant::now());
        loop {
            let began = Instant::now();
            self.store.measure_space();
            (beat.load, beat.kept) = (self.load(), self.kept.shelf());
            let sync_micros = self.store.timings.typical_sync_micros();
            beat.pace = Pace { sync_micros, delay_micros: delays.typical_micros() };
            beat.latencies = self.latencies();
            {
                let mut news = self.news.lock();
                // One that has been filled again is not gone, and the master must go on ordering that.
                beat.deleted.retain(|chunk| !news.touched.contains(chunk));
                news.touched.clear();
                while let Some((_, chunk)) = news.doubted.pop_front_if(|(due, _)| began >= *due) {
                    news.unused.push(chunk);
                }
                beat.damaged = take(&mut news.damaged).into_iter().collect();
                beat.suspected = take(&mut news.suspected).into_iter().collect();
                let kept = news.unused.len().saturating_sub(REPORTED);
                beat.unused = news.unused.split_off(kept);
                let hot = news.read_bytes.iter().filter(|(_, bytes)| **bytes >= self.config.hot_bytes);
                beat.hot = hot.map(|(chunk, _)| *chunk).collect();
                if window_began.elapsed() > HEAT_WINDOW {
                    news.read_bytes.clear();
                    window_began = began;
                }
            }
            beat.grants = self.grants.digest();
            let orders = self.masters.call(&Request::Heartbeat(Box::new(beat.clone()))).await;
            // From when it was due, so that a process that gets no processor shows as well as a slow network.
            let delay = due.elapsed();
            let (namespace, delete) = match orders.map_err(io::Error::other)? {
                Reply::Orders { namespace, mut delete, masters, position, grants } => {
                    self.grants.confirm(began, grants);
                    self.masters.learn(&masters);
                    self.news.lock().answered_reports += 1;
                    self.kept.is_in_touch.store(true, Relaxed);
                    // The masters may have been rebuilt while this report was on its way to an old one.
                    if position.generation < self.kept.shelf().seen.generation {
                        delete.clear();
                    }
                    if let Err(error) = self.note_position(position).await {
                        tracing::debug!("cannot store the masters' position: {error}");
                    }
                    (namespace, delete)
                }
                other => return Err(io::Error::other(other.unexpected())),
            };
            // Any other report has waited for the masters' disks, or for a majority of them.
            if beat.damaged.is_empty()
                && beat.suspected.is_empty()
                && beat.unused.is_empty()
                && beat.deleted.is_empty()
                && delete.is_empty()
            {
                delays.record(delay);
            }
            if beat.namespace.is_none() {
                beat.namespace = self.store_namespace(namespace).await?;
            }
            if beat.namespace.is_some() {
                beat.deleted = self.delete(delete).await;
            }
            due = Instant::now().max(began + HEARTBEAT);
            sleep_until(due).await;
        }
    }

    /// Returns it if it was stored, which a full disk puts off.
    async fn store_namespace(&self, namespace: u64) -> io::Result<Option<u64>> {
        let disk = self.store.disk.clone();
        let identity = Identity { namespace: Some(namespace), ..self.identity.clone() };
        match offload(&self.host, move || disk::save(&*disk, IDENTITY_FILE, &IDENTITY, &identity)).await {
            Err(error) if disk::is_full(&error) => Ok(None),
            saved => saved.map(|()| Some(namespace)),
        }
    }

    /// Returns those that are gone for good.
    async fn delete(&self, chunks: Vec<ChunkId>) -> Vec<ChunkId> {
        let (began, mut deleted) = (Instant::now(), Vec::new());
        for chunk in chunks.into_iter().take_while(|_| began.elapsed() < DELETING_TIME) {
            let Some(_turn) = self.turns.try_take(chunk) else { continue };
            if self.news.lock().touched.contains(&chunk) {
                continue;
            }
            let store = self.store.clone();
            if offload(&self.host, move || store.delete(chunk)).await.is_ok() {
                deleted.push(chunk);
            }
        }
        let disk = self.store.disk.clone();
        if !deleted.is_empty() && offload(&self.host, move || disk.sync_names()).await.is_err() {
            deleted.clear();
        }
        deleted
    }
}
