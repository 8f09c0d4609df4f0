//! Real servers on one runtime, joined by pipes in memory. Time passes only when all of them wait.

use cairn_chunkd::Chunkd;
use cairn_master::Master;
use cairn_simulation::{dice::Dice, disk::SimDisk};
use cairn_wire::{
    cluster::Cluster,
    host::{Host, Link, Listener},
    redundancy::Redundancy,
    rpc::{Credentials, Pool},
    time::Time,
};
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::{sync::mpsc, task::AbortHandle, time::Instant};

pub const MASTER: &str = "master:1";
pub const CHUNKD: &str = "chunkd:1";
/// What `Host::random` gives a chunkd, and so its id.
pub const SERVER: u64 = 7;

pub static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
    let mut cluster =
        Cluster::generate(vec![MASTER.into()], Redundancy::of_copies(1), 1).expect("the settings are valid");
    (cluster.id, cluster.token) = ("fuzzed".into(), "token".repeat(8));
    cluster
});

pub static CREDENTIALS: LazyLock<Arc<Credentials>> =
    LazyLock::new(|| Credentials::new(&CLUSTER).expect("the certificate is new"));

#[derive(Clone)]
pub struct Bench {
    listeners: Arc<Mutex<BTreeMap<String, mpsc::UnboundedSender<Link>>>>,
    /// By address.
    servers: Arc<Mutex<BTreeMap<String, AbortHandle>>>,
    /// How many have been made.
    connections: Arc<AtomicU64>,
    /// Without them, `random` gives `SERVER`.
    dice: Option<Arc<Mutex<Dice>>>,
    began: Instant,
    /// Whether connections count as staying on one machine.
    pub loopback: bool,
}

/// Runs a test to its end. One that still waits after a simulated hour has hung.
pub fn run<T>(test: impl AsyncFnOnce(Bench) -> T) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("the runtime needs nothing of the system").block_on(async {
        let dice = Some(Arc::new(Mutex::new(Dice::new(0))));
        let bench = Bench {
            listeners: Arc::default(),
            servers: Arc::default(),
            connections: Arc::default(),
            dice,
            began: Instant::now(),
            loopback: true,
        };
        tokio::time::timeout(Duration::from_secs(3600), test(bench)).await.expect("it hangs")
    })
}

impl Bench {
    pub fn listen(&self, address: &str) -> Box<dyn Listener> {
        let (sender, links) = mpsc::unbounded_channel();
        self.listeners.lock().insert(address.to_owned(), sender);
        Box::new(Links(links))
    }

    pub fn pool(&self) -> Arc<Pool> {
        Pool::new(Arc::new(self.clone()), CREDENTIALS.clone())
    }

    pub async fn start_master(&self, disk: &SimDisk) -> io::Result<()> {
        self.start_master_of(&CLUSTER, MASTER, disk).await
    }

    pub async fn start_master_of(&self, cluster: &Cluster, address: &str, disk: &SimDisk) -> io::Result<()> {
        let config = cairn_master::Config::new(address.into());
        let master = Master::open(Arc::new(self.clone()), Arc::new(disk.clone()), cluster, config).await?;
        let running = tokio::spawn(master.run(self.listen(address)));
        self.servers.lock().insert(address.into(), running.abort_handle());
        Ok(())
    }

    pub async fn start_chunkd(&self, disk: &SimDisk) -> io::Result<()> {
        Bench { dice: None, ..self.clone() }.start_chunkd_of(&CLUSTER, CHUNKD, disk).await
    }

    pub async fn start_chunkd_of(&self, cluster: &Cluster, address: &str, disk: &SimDisk) -> io::Result<()> {
        let config = cairn_chunkd::Config::new(address.into());
        let chunkd = Chunkd::open(Arc::new(self.clone()), Arc::new(disk.clone()), cluster, config).await?;
        let running = tokio::spawn(chunkd.run(self.listen(address)));
        self.servers.lock().insert(address.into(), running.abort_handle());
        Ok(())
    }

    pub fn stop(&self, address: &str) {
        self.servers.lock()[address].abort();
    }
}

impl Host for Bench {
    fn name(&self) -> String {
        "bench".into()
    }

    fn boot(&self) -> u64 {
        1
    }

    fn now(&self) -> Time {
        Time::from_nanos(1_800_000_000_000_000_000 + self.began.elapsed().as_nanos() as i128)
    }

    fn random(&self) -> u64 {
        self.dice.as_ref().map_or(SERVER, |dice| dice.lock().roll())
    }

    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Link>> {
        let name = self.loopback.then(|| self.connections.fetch_add(1, Relaxed).to_string());
        let [ours, theirs] = <[_; 2]>::from(tokio::io::duplex(64 << 10))
            .map(|pipe| Link { socket: Box::new(pipe), loopback: name.clone() });
        let heard = self.listeners.lock().get(address).is_some_and(|listener| listener.send(theirs).is_ok());
        std::future::ready(if heard { Ok(ours) } else { Err(io::ErrorKind::ConnectionRefused.into()) })
            .boxed()
    }

    fn start_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::spawn(async { work() });
    }
}

struct Links(mpsc::UnboundedReceiver<Link>);

impl Listener for Links {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Link>> {
        async { self.0.recv().await.ok_or(io::ErrorKind::NotConnected.into()) }.boxed()
    }
}
