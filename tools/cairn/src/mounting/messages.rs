//! What the processes of a mount say to each other: a line of JSON for each message.
//!
//! The two ends may be of different releases. A field that is added must be optional, and a message that is
//! not understood is passed over. Paths are `OsString`s, which need not be UTF-8.

use crate::process;
use anyhow::Result;
use cairn_mount::Terms;
use cairn_wire::cluster::Cluster;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use std::{
    ffi::OsString,
    io,
    os::fd::{AsRawFd, OwnedFd, RawFd},
    time::Duration,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    net::UnixStream,
};

/// The options of `cairn mount`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    pub cluster_file: OsString,
    pub allow_other: bool,
    pub read_only: bool,
    pub host: Option<String>,
    pub timeout: Duration,
    pub write_timeout: Option<Duration>,
    /// Without one, the log is the standard error that the keeper was started with.
    pub log: Option<OsString>,
}

impl Settings {
    pub fn become_server(&self) -> Result<()> {
        process::become_server(self.log.as_ref().map(|log| process::open_log(log.as_ref())).transpose()?);
        Ok(())
    }

    /// A live mount matters more than its log. If that cannot be opened, this says why, and logs to standard error.
    pub fn become_server_anyway(&self) -> Option<anyhow::Error> {
        self.become_server().inspect_err(|_| process::become_server(None)).err()
    }
}

/// All that a server is told about its mount.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub settings: Settings,
    /// Kept, so that a restart depends on no file, and knows the masters that have joined since.
    pub cluster: Cluster,
    pub terms: Terms,
    /// The number of the mount's filesystem.
    pub device: u64,
}

/// From the keeper to a server.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// It comes first, and is answered with `Done`.
    Prepare(Box<Setup>),
    /// Answered with `Done` once a master has answered.
    ReachCluster,
    /// Take up the handles, with what the last server handed over unless it died. Answered with `Done`.
    Adopt(Option<Value>),
    Serve,
    /// Answered with `HandedOver`.
    HandOver,
    /// Nobody has taken up the handover.
    Resume,
    /// Send what has been written, and end. A server does the same if the keeper dies.
    Leave,
}

/// From a server to the keeper.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Done,
    HandedOver(Value),
    /// Why it could not carry out an order.
    Failed(String),
    /// Every master that it knows of, whenever that changes.
    Masters(Vec<String>),
    /// It has been sent SIGTERM or SIGINT.
    AskedToStop,
    /// The last copy of the mount has gone, and it ends once its writes have landed.
    Unmounted,
}

/// One end of a socket between two of the processes.
pub struct Link(Lines<BufReader<UnixStream>>);

impl Link {
    pub fn new(socket: impl Into<OwnedFd>) -> io::Result<Link> {
        let socket = std::os::unix::net::UnixStream::from(socket.into());
        socket.set_nonblocking(true)?;
        Ok(Link::from(UnixStream::from_std(socket)?))
    }

    pub fn descriptor(&mut self) -> RawFd {
        self.0.get_mut().get_ref().as_raw_fd()
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.get_mut().write_all(&line).await
    }

    /// `None` once the other end has gone. Nothing is lost if the future is dropped.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        loop {
            if let Ok(message) = serde_json::from_str(&self.0.next_line().await.ok()??) {
                return Some(message);
            }
        }
    }
}

impl From<UnixStream> for Link {
    fn from(socket: UnixStream) -> Link {
        Link(BufReader::new(socket).lines())
    }
}
