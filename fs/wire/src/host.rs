//! The machine as a server or client sees it. The simulator supplies its own.

use crate::{disk::DiskFile, time::Time};
use futures::future::BoxFuture;
use std::{io, sync::Arc};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::oneshot,
};

/// A connection.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// A connection, and whether it stays on this machine. Any other must use TLS.
pub struct Link {
    pub socket: Box<dyn Socket>,
    /// If it does, its name: the same at both ends, and that of no other connection that is open
    /// anywhere. Whoever relays between two connections therefore has two names.
    pub loopback: Option<String>,
}

pub trait Listener: Send {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Link>>;
}

pub type Work = Box<dyn FnOnce() + Send>;
/// Work that may block. What it returns reports the outcome, and does not block.
pub type Errand = Box<dyn FnOnce() -> Work + Send>;

pub trait Host: Send + Sync {
    /// Names the machine, for placing replicas and finding the nearest.
    fn name(&self) -> String;
    /// Changes when the machine restarts, and so may have lost writes that were not synced.
    fn boot(&self) -> u64;
    fn now(&self) -> Time;
    fn random(&self) -> u64;
    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Link>>;
    /// Opens a file of another process on this machine, to read it. Blocks.
    fn open_to_read(&self, _path: &str) -> io::Result<Arc<dyn DiskFile>> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// Starts work that may block, away from the event loop.
    fn start_blocking(&self, work: Work);
    /// The same for work that only computes. It waits for a free processor, so that the oldest ends first.
    fn start_computing(&self, work: Work) {
        self.start_blocking(work);
    }
    /// The same for a sync, which is often over so soon that waking a thread for it would not pay. See `event_loop`.
    fn start_errand(&self, errand: Errand) {
        self.start_blocking(Box::new(move || errand()()));
    }
}

/// Starts `work` now, away from the event loop. It runs to its end even if the future is dropped.
pub fn offload<T: Send + 'static, W: FnOnce() -> T + Send + 'static>(
    host: &Arc<dyn Host>,
    work: W,
) -> impl Future<Output = T> + use<T, W> {
    let (done, result) = oneshot::channel();
    host.start_blocking(Box::new(move || drop(done.send(work()))));
    outcome_of(result)
}

/// As `offload`, for work that never blocks.
pub fn compute<T: Send + 'static, W: FnOnce() -> T + Send + 'static>(
    host: &Arc<dyn Host>,
    work: W,
) -> impl Future<Output = T> + use<T, W> {
    let (done, result) = oneshot::channel();
    host.start_computing(Box::new(move || drop(done.send(work()))));
    outcome_of(result)
}

/// A sync of more is no errand. Its bytes may be on their way to another server too, and no socket is written during an errand.
pub const ERRAND_BYTES: u64 = 32 << 10;

/// As `offload`, for a small sync that a caller is waiting for.
pub fn run_errand<T: Send + 'static, W: FnOnce() -> T + Send + 'static>(
    host: &Arc<dyn Host>,
    work: W,
) -> impl Future<Output = T> + use<T, W> {
    let (done, result) = oneshot::channel();
    host.start_errand(Box::new(move || {
        let outcome = work();
        Box::new(move || drop(done.send(outcome)))
    }));
    outcome_of(result)
}

async fn outcome_of<T>(result: oneshot::Receiver<T>) -> T {
    match result.await {
        Ok(value) => value,
        // Work is only discarded when the whole process is stopping.
        Err(_) => std::future::pending().await,
    }
}
