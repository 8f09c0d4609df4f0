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

async fn outcome_of<T>(result: oneshot::Receiver<T>) -> T {
    match result.await {
        Ok(value) => value,
        // Work is only discarded when the whole process is stopping.
        Err(_) => std::future::pending().await,
    }
}
