//! What `cairn up` remembers from one run to the next.

use crate::{layout::Layout, units};
use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use std::{
    fs::{self, File},
    io::Write,
    net::TcpListener,
    ops::Range,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
    path::PathBuf,
};

const FORMAT: &str = "cairn-up";
const VERSION: i64 = 1;
/// Below the ports that Linux gives to outgoing connections, one of which could otherwise take a
/// server's port while it is down.
const PORTS: Range<u16> = 12000..32000;
const PORT_TRIES: usize = 1000;
pub const MOST_MASTERS: u8 = 9;
const CHUNKD_HTTP_OFFSET: u16 = MOST_MASTERS as u16 + 1;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    format: String,
    version: i64,
    pub mount: PathBuf,
    pub allow_other: bool,
    pub master_ports: Vec<u16>,
    pub chunkd_ports: Vec<u16>,
    pub servers: ServerOptions,
}

/// What takes a restart of the servers to change.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServerOptions {
    pub advertise: Option<String>,
    pub http: Option<u16>,
    pub capacity: Option<u64>,
    pub grace: Option<String>,
}

impl Settings {
    pub fn new() -> Settings {
        Settings {
            format: FORMAT.into(),
            version: VERSION,
            mount: PathBuf::new(),
            allow_other: false,
            master_ports: Vec::new(),
            chunkd_ports: Vec::new(),
            servers: ServerOptions::default(),
        }
    }

    pub fn load(layout: &Layout) -> Result<Option<Settings>> {
        let read = || {
            if !layout
                .settings()
                .try_exists()
                .or_else(|error| if layout.root.is_dir() { Err(error) } else { Ok(false) })?
            {
                return Ok(None);
            }
            let plain = |error: toml::de::Error| anyhow::anyhow!("{}", error.message());
            let table: toml::Table = fs::read_to_string(layout.settings())?.parse().map_err(plain)?;
            if table.get("format").and_then(toml::Value::as_str) != Some(FORMAT) {
                bail!("it lacks the line format = \"{FORMAT}\"");
            }
            match table.get("version").and_then(toml::Value::as_integer) {
                Some(VERSION) | None => Ok(Some(table.try_into().map_err(plain)?)),
                Some(version) => {
                    bail!("version {version} is unknown to this Cairn, which reads version {VERSION}")
                }
            }
        };
        read().with_context(|| format!("cannot read {}", layout.settings().display()))
    }

    /// Writes nothing if they are saved already, so that a cluster can start on a full disk.
    pub fn save(&self, layout: &Layout) -> Result<()> {
        if Settings::load(layout)?.as_ref() == Some(self) {
            return Ok(());
        }
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(&layout.root)?;
            file.write_all(toml::to_string(self)?.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(layout.settings())?;
            anyhow::Ok(File::open(&layout.root)?.sync_all()?)
        };
        write().with_context(|| format!("cannot write {}", layout.settings().display()))
    }

    /// The host that the servers are called at.
    pub fn host(&self) -> &str {
        self.servers.advertise.as_deref().unwrap_or("127.0.0.1")
    }

    pub fn address(&self, port: u16) -> String {
        format!("{}:{port}", self.host())
    }

    /// An advertised server stays on loopback too, where mounts and masters may still know it.
    pub fn listen(&self, port: u16) -> String {
        match &self.servers.advertise {
            None => self.address(port),
            Some(host) if units::ip(host).is_some_and(|ip| ip.is_ipv6()) => format!("[::]:{port}"),
            Some(_) => format!("0.0.0.0:{port}"),
        }
    }

    /// `index` is the server's place among those of its kind.
    pub fn port(&self, is_chunkd: bool, index: usize) -> u16 {
        if is_chunkd { self.chunkd_ports[index] } else { self.master_ports[index] }
    }

    pub fn http_port(&self, is_chunkd: bool, index: usize) -> Option<u16> {
        let offset = index as u16 + if is_chunkd { CHUNKD_HTTP_OFFSET } else { 0 };
        self.servers.http?.checked_add(offset)
    }

    pub fn is_free(&self, port: u16) -> bool {
        TcpListener::bind(self.listen(port)).is_ok()
    }

    pub fn free_port(&self) -> Result<u16> {
        let ours = |port: &u16| self.master_ports.contains(port) || self.chunkd_ports.contains(port);
        let mut tries = std::iter::repeat_with(|| rand::random_range(PORTS)).take(PORT_TRIES);
        let found = tries.find(|port| !ours(port) && claim(*port) && self.is_free(*port));
        found.with_context(|| format!("cannot listen on any port of {}; is the interface up?", self.host()))
    }

    pub fn master_names(&self) -> impl Iterator<Item = String> + use<> {
        (1..=self.master_ports.len()).map(|number| format!("master-{number}"))
    }

    pub fn chunkd_names(&self) -> impl Iterator<Item = String> + use<> {
        (1..=self.chunkd_ports.len()).map(|number| format!("chunkd-{number}"))
    }
}

/// Keeps any other `cairn up` from choosing the port until this one has ended, by which time its server listens there.
fn claim(port: u16) -> bool {
    let name = SocketAddr::from_abstract_name(format!("cairn-port-{port}"));
    match name.and_then(|name| UnixDatagram::bind_addr(&name)) {
        Ok(claim) => {
            std::mem::forget(claim);
            true
        }
        Err(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_has_been_chosen_is_not_chosen_again_before_its_server_starts() {
        let port = Settings::new().free_port().unwrap();
        assert!(!claim(port));
    }
}
