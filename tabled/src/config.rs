//! A server's settings.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::layout::Layout;

/// The settings of a [`Server`](crate::Server). All servers on one directory should have the same.
#[derive(Clone)]
#[non_exhaustive]
pub struct ServerConfig {
    /// The directory, the address, TLS, users and the log of messages, as lockd takes them.
    pub access: cairn_lockd::ServerConfig,
    /// The servers of a separate lockd. With none, this server embeds one.
    pub lockd: Vec<String>,
    /// A tablet is split when it holds more than this, before compression.
    pub tablet_bytes: u64,
    /// Half of it caches blocks, a quarter caches indexes, and a quarter is for memtables.
    pub memory_bytes: usize,
}

impl ServerConfig {
    /// No TLS, an embedded lockd, tablets of 200 MB and 512 MiB of memory.
    pub fn new(dir: impl Into<PathBuf>, listen: SocketAddr) -> ServerConfig {
        let access = cairn_lockd::ServerConfig::new(dir, listen);
        ServerConfig { access, lockd: Vec::new(), tablet_bytes: 200_000_000, memory_bytes: 512 << 20 }
    }

    /// The embedded lockd takes any free port on loopback, and otherwise the one after this server's.
    pub(crate) fn embedded(&self, layout: &Layout) -> Result<cairn_lockd::ServerConfig> {
        let mut config = self.access.clone();
        config.dir = layout.locks();
        config.log = |_| {};
        let next = |port: u16| port.checked_add(1).context("the embedded lockd needs the next port");
        let is_local = config.listen.ip().is_loopback() && config.advertise.is_none();
        config.listen.set_port(if is_local || config.listen.port() == 0 {
            0
        } else {
            next(config.listen.port())?
        });
        if let Some(address) = &mut config.advertise {
            let split = address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
            let (host, port) = split.context("--advertise takes HOST:PORT")?;
            *address = format!("{host}:{}", next(port)?);
        }
        Ok(config)
    }
}
