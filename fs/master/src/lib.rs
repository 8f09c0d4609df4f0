//! The master: the namespace, the chunk map and file locks, replicated by Raft.
//!
//! `state` is what every master agrees on, `storage` keeps it and `raft` replicates it. `plan` holds
//! the decisions about replicas. `leader` is the shell around them that runs while this master leads, and it also
//! keeps the state on the chunkds, from which `rebuild` makes a lost master again.

mod directory;
mod group;
mod housekeeping;
mod leader;
mod level;
mod plan;
mod raft;
mod rebuild;
mod room;
mod service;
mod state;
mod storage;
mod timings;

pub use directory::{is_damage, is_masters_file, is_old_copy};
pub use rebuild::{Rebuild, Rebuilt};

use cairn_wire::{
    cluster::Cluster,
    disk::Disk,
    host::{Host, Listener, offload},
    rpc::{self, Credentials, Pool},
    status::{MasterLatencies, Room},
};
use directory::{Identity, Opened};
use futures::future::BoxFuture;
use leader::Leader;
use raft::{
    LogStore, Raft,
    election::{self, Elections},
    inbox::Inbox,
    machine::Machine,
    network::Network,
};
use room::{Gauge, Usage};
use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};
use storage::reserve::Reserve;
use timings::Timings;
use tokio::{
    sync::{Mutex, mpsc, watch},
    time::timeout,
};

/// A master that stops waits this long for the chunkds to take its last changes.
const HANDING_OVER_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Config {
    /// Where others reach this master.
    pub address: String,
    /// For `cairn status`.
    pub pid: u32,
    /// The user and group of the root directory, if this master makes it.
    pub owner: (u32, u32),
    /// How long a dead chunkd has to come back before its replicas are copied again.
    pub grace: Duration,
    /// For repair, rebalancing, merging and encoding together, counted before compression. `None` grows with the cluster.
    pub repair_bytes_per_second: Option<u64>,
    /// How long a sealed chunk keeps its form before it is converted. Much that is written is deleted soon after.
    pub settling_time: Duration,
    /// The most log entries between checkpoints, which bounds the time that a restart takes. Half as
    /// many are kept behind one, for slow followers.
    pub log_entries: u64,
    /// The disk that is held back for when it is full. The bounds on the log, in memory and on disk, and
    /// on changes that await a checkpoint are shares of this.
    pub reserve_bytes: u64,
    pub cache_bytes: usize,
    /// False if the group is known to exist, so that a new directory can only be added to it.
    pub may_found: bool,
}

impl Config {
    pub fn new(address: String) -> Config {
        Config {
            address,
            pid: std::process::id(),
            owner: cairn_wire::os::owner(),
            grace: Duration::from_secs(15),
            repair_bytes_per_second: None,
            settling_time: Duration::from_secs(20),
            log_entries: 10_000,
            reserve_bytes: 64 << 20,
            cache_bytes: 64 << 20,
            may_found: true,
        }
    }
}

/// Work since the process started.
#[derive(Clone, Copy, Debug)]
pub struct Counters {
    pub leader: bool,
    pub requests: u64,
    /// Those of the requests that only read the state.
    pub questions: u64,
    /// Commands that it logged as the leader.
    pub commits: u64,
    /// The index of the last log entry applied.
    pub applied: u64,
    pub room: Room,
    pub log_bytes: u64,
    pub latencies: MasterLatencies,
}

pub struct Master {
    id: u64,
    host: Arc<dyn Host>,
    reserve: Reserve,
    gauge: Gauge,
    cluster: Cluster,
    config: Config,
    credentials: Arc<Credentials>,
    pool: Arc<Pool>,
    raft: Raft,
    log: LogStore,
    /// See `Network::log_start`.
    log_start: Arc<AtomicU64>,
    machine: Machine,
    elections: Arc<Elections>,
    inbox: Inbox,
    leader: watch::Sender<Option<Arc<Leader>>>,
    /// Takes the first reason to stop that comes up in the course of other work.
    doom: (mpsc::Sender<io::Error>, Mutex<mpsc::Receiver<io::Error>>),
    requests: AtomicU64,
    questions: AtomicU64,
    commits: AtomicU64,
    timings: Arc<Timings>,
}

impl Master {
    /// Takes up a data directory, new or old. Boxed, as `run` is, so that callers need not compile Raft again.
    #[inline(never)]
    pub fn open(
        host: Arc<dyn Host>,
        disk: Arc<dyn Disk>,
        cluster: &Cluster,
        config: Config,
    ) -> BoxFuture<'_, io::Result<Arc<Master>>> {
        Box::pin(Master::load(host, disk, cluster, config))
    }

    async fn load(
        host: Arc<dyn Host>,
        disk: Arc<dyn Disk>,
        cluster: &Cluster,
        config: Config,
    ) -> io::Result<Arc<Master>> {
        let credentials = Credentials::of_server(cluster)?;
        let fresh = Identity { cluster: cluster.id.clone(), id: host.random() };
        let Config { cache_bytes, reserve_bytes, log_entries, .. } = config;
        let (Opened { id, database, log, content }, left, reserve) = offload(&host, move || {
            let reserve = Reserve::open(disk, reserve_bytes)?;
            let disk: Arc<dyn Disk> = Arc::new(reserve.clone());
            let opened = match directory::open(&disk, &fresh.cluster, cache_bytes)? {
                Some(opened) => opened,
                None => directory::create(&disk, &fresh, cache_bytes)?,
            };
            reserve.secure()?;
            io::Result::Ok((opened, reserve.refill()?, reserve))
        })
        .await?;
        let gauge = Gauge::new(Usage { left, ..Usage::new(reserve_bytes, log_entries) });
        let pool = Pool::new(host.clone(), credentials.clone());
        let machine = Machine::new(host.clone(), database, reserve.clone(), gauge.clone())?;
        machine.check_reaches(content.purged).await?;
        let settings = openraft::Config {
            heartbeat_interval: raft::network::HEARTBEAT.as_millis() as u64,
            election_timeout_min: election::LOYALTY_MS,
            election_timeout_max: election::LOYALTY_MS + 1,
            enable_elect: false,
            // openraft counts only entries, so `keep_house` asks for checkpoints and cuts the log.
            snapshot_policy: openraft::SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            ..openraft::Config::default()
        };
        let network = Network::new(host.clone(), pool.clone(), machine.level.clone());
        let log_start = network.log_start.clone();
        let stored_through = machine.stored_through.subscribe();
        let log =
            LogStore::new(network.clone(), log, content, stored_through, reserve.clone(), gauge.clone());
        let timings = log.timings.clone();
        let raft = Raft::new(id, Arc::new(settings), network.clone(), log.clone(), machine.clone())
            .await
            .map_err(io::Error::other)?;
        let elections = Arc::new(Elections::new(id, raft.clone(), log.clone(), network));
        let inbox = Inbox {
            elections: elections.clone(),
            gauge: gauge.clone(),
            raft: raft.clone(),
            machine: machine.clone(),
            transfer: None.into(),
        };
        let (doom, doomed) = mpsc::channel(1);
        Ok(Arc::new(Master {
            id,
            host,
            reserve,
            gauge,
            cluster: cluster.clone(),
            config,
            credentials,
            pool,
            raft,
            log,
            log_start,
            machine,
            elections,
            inbox,
            leader: watch::Sender::new(None),
            doom: (doom, Mutex::new(doomed)),
            requests: AtomicU64::new(0),
            questions: AtomicU64::new(0),
            commits: AtomicU64::new(0),
            timings,
        }))
    }

    /// Serves until the future is dropped, or the disk fails.
    #[inline(never)]
    pub fn run(self: Arc<Self>, listener: Box<dyn Listener>) -> BoxFuture<'static, io::Result<()>> {
        Box::pin(self.serve(listener))
    }

    async fn serve(self: Arc<Self>, listener: Box<dyn Listener>) -> io::Result<()> {
        let watch_directory = async {
            let why = self.watch_directory().await;
            if is_damage(&why) {
                self.hand_over().await;
            }
            Err(why)
        };
        let stopped = tokio::select! {
            biased;
            () = rpc::serve(listener, self.credentials.clone(), self.clone()) => Ok(()),
            stopped = self.machine.level.outgrown() => stopped,
            stopped = self.take_part() => stopped,
            stopped = self.elections.run() => stopped,
            failed = self.keep_house() => failed,
            failed = watch_directory => failed,
        };
        // Raft passes damage on as a mere text.
        let stopped = self.machine.state.try_read().map_or(Ok(()), |state| state.kv.check()).and(stopped);
        if stopped.as_ref().is_err_and(is_damage) {
            self.mark_as_suspect().await;
        }
        stopped
    }

    /// Takes no more calls from clients, and gives the chunkds a moment to take the last changes. Call it before an
    /// orderly stop, while `run` goes on: the directory may be lost before the next start.
    pub async fn hand_over(&self) {
        if let Some(leader) = self.leader.send_replace(None) {
            drop(timeout(HANDING_OVER_TIME, leader.await_kept()).await);
        }
        drop(timeout(HANDING_OVER_TIME, self.log.mark_end()).await);
    }

    pub fn counters(&self) -> Counters {
        let usage = self.gauge.read();
        Counters {
            room: usage.room(),
            log_bytes: usage.log_bytes,
            latencies: self.timings.read(),
            leader: self.leader.borrow().is_some(),
            requests: self.requests.load(Relaxed),
            questions: self.questions.load(Relaxed),
            commits: self.commits.load(Relaxed),
            applied: self.raft.metrics().borrow().last_applied.map_or(0, |id| id.index),
        }
    }
}
