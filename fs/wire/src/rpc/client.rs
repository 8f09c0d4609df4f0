//! The calling end of connections.

use super::{
    Credentials,
    frame::{self, Incoming, Outgoing},
};
use crate::{codec, host::Host};
use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::{
    runtime::Handle,
    sync::{Notify, mpsc, oneshot},
    time::{sleep, timeout},
};

/// A server that owes answers beats every second, so one that is silent for this many checks has
/// hung or been cut off. Counting checks, not time, keeps a caller that was itself paused from
/// blaming the server.
const SILENT_CHECKS: u32 = 6;
const CHECK_EVERY: Duration = Duration::from_millis(500);
const CONNECT_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RpcError {
    /// The call did not happen, and will not be let in on another try.
    #[error("refused by {0}")]
    Denied(String),
    /// The call did not happen.
    #[error("cannot reach {0}")]
    Unreachable(String),
    /// The call may or may not have happened.
    #[error("no answer from {0}")]
    Lost(String),
    /// The call may or may not have happened, and another try would end the same way.
    #[error("the answer needs a newer Cairn, from {0}")]
    UnknownAnswer(String),
}

type Waiter = oneshot::Sender<Result<Incoming, RpcError>>;

/// The calls that await answers on a connection, or why it takes no more.
struct Calls {
    waiting: Mutex<Result<BTreeMap<u64, Waiter>, RpcError>>,
    busy: Notify,
}

struct Connection {
    frames: mpsc::UnboundedSender<(Outgoing, ())>,
    calls: Arc<Calls>,
}

/// A process's connections, opened when first needed and again after a failure.
pub struct Pool {
    host: Arc<dyn Host>,
    credentials: Arc<Credentials>,
    runtime: Handle,
    next_call: AtomicU64,
    connections: Mutex<BTreeMap<(String, u8), Connection>>,
}

impl Pool {
    pub fn new(host: Arc<dyn Host>, credentials: Arc<Credentials>) -> Arc<Pool> {
        let (runtime, connections) = (Handle::current(), Mutex::default());
        Arc::new(Pool { host, credentials, runtime, next_call: AtomicU64::new(1), connections })
    }

    /// Queues a call at once, and returns its answer later. Each `lane` to an address is a
    /// connection of its own, so that calls which wait for each other cannot fill the same one.
    pub fn call<R: DeserializeOwned, Q: Serialize>(
        &self,
        address: &str,
        lane: u8,
        request: &Q,
        payload: Bytes,
    ) -> impl Future<Output = Result<(R, Bytes), RpcError>> + use<R, Q> {
        let call = self.next_call.fetch_add(1, Relaxed);
        let frame = Outgoing::new(call, request, payload);
        let (waiter, answer) = oneshot::channel();
        let key = (address.to_owned(), lane);
        let mut connections = self.connections.lock();
        if connections.get(&key).is_some_and(|open| open.calls.waiting.lock().is_err()) {
            connections.remove(&key);
        }
        let connection = connections.entry(key).or_insert_with(|| self.open(address));
        match &mut *connection.calls.waiting.lock() {
            Ok(waiting) => {
                waiting.insert(call, waiter);
                drop(connection.frames.send((frame, ())));
                if waiting.len() == 1 {
                    connection.calls.busy.notify_waiters();
                }
            }
            Err(error) => drop(waiter.send(Err(error.clone()))),
        }
        let address = address.to_owned();
        async move {
            let incoming = answer.await.map_err(|_| RpcError::Lost(address.clone()))??;
            let reply = codec::decode(&incoming.message);
            Ok((
                reply.map_err(|error| RpcError::UnknownAnswer(format!("{address}: {error}")))?,
                incoming.payload.freeze(),
            ))
        }
    }

    fn open(&self, address: &str) -> Connection {
        let (frames, queue) = mpsc::unbounded_channel();
        let calls = Arc::new(Calls { waiting: Mutex::new(Ok(BTreeMap::new())), busy: Notify::new() });
        let (host, credentials) = (self.host.clone(), self.credentials.clone());
        let (address, shared) = (address.to_owned(), calls.clone());
        self.runtime.spawn(async move {
            let error = converse(&*host, &credentials, &address, queue, &shared).await;
            let waiting = std::mem::replace(&mut *shared.waiting.lock(), Err(error.clone()));
            for waiter in waiting.unwrap_or_default().into_values() {
                drop(waiter.send(Err(error.clone())));
            }
        });
        Connection { frames, calls }
    }
}

/// Runs a connection, and returns why it ended.
async fn converse(
    host: &dyn Host,
    credentials: &Credentials,
    address: &str,
    mut queue: mpsc::UnboundedReceiver<(Outgoing, ())>,
    calls: &Calls,
) -> RpcError {
    let (reader, mut writer) = match timeout(CONNECT_TIME, credentials.dial(host, address)).await {
        Ok(Ok(stream)) => tokio::io::split(stream),
        // A firewall's refusal has the same kind, but comes with an errno.
        Ok(Err(error))
            if error.kind() == io::ErrorKind::PermissionDenied && error.raw_os_error().is_none() =>
        {
            return RpcError::Denied(format!("{address}: {error}"));
        }
        Ok(Err(error)) => return RpcError::Unreachable(format!("{address}: {error}")),
        Err(_) => return RpcError::Unreachable(format!("{address}: timed out")),
    };
    let (mut reader, heard) = (frame::buffered(reader), AtomicBool::new(false));
    let read = async {
        loop {
            let incoming = frame::read(&mut reader, || heard.store(true, Relaxed)).await?;
            if incoming.call == frame::FAREWELL {
                return Err(io::Error::other(codec::decode::<String>(&incoming.message)?));
            }
            let waiter =
                calls.waiting.lock().as_mut().ok().and_then(|waiting| waiting.remove(&incoming.call));
            if let Some(waiter) = waiter {
                drop(waiter.send(Ok(incoming)));
            }
        }
    };
    let ended: io::Result<()> = tokio::select! {
        biased;
        ended = frame::write_all(&mut writer, &mut queue) => ended,
        ended = read => ended,
        () = silence(calls, &heard) => Err(io::Error::other("it has gone silent")),
    };
    RpcError::Lost(format!("{address}: {}", ended.err().map_or("closed".into(), |error| error.to_string())))
}

/// Returns when the server owes answers and has stopped sending anything.
async fn silence(calls: &Calls, heard: &AtomicBool) {
    let mut silent = 0;
    while silent < SILENT_CHECKS {
        let busy = calls.busy.notified();
        if calls.waiting.lock().as_ref().is_ok_and(BTreeMap::is_empty) {
            busy.await;
            silent = 0;
        }
        sleep(CHECK_EVERY).await;
        silent = if heard.swap(false, Relaxed) { 0 } else { silent + 1 };
    }
}
