//! The cluster file: where the masters are, and the secrets that admit a process.

use crate::limits;
use serde::{Deserialize, Serialize};
use std::{
    fs,
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, fchown},
    path::Path,
};

const FORMAT: &str = "cairn-cluster";
const VERSION: u32 = 1;

/// All that a process needs to join a cluster. Whoever holds it can read and change everything.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    format: String,
    version: u32,
    /// Tells this cluster from others. Not a secret.
    pub id: String,
    /// `HOST:PORT` of the masters. One that answers is enough to find the rest.
    pub masters: Vec<String>,
    /// Copies of each chunk, for files that do not say otherwise.
    pub replicas: u8,
    /// Writes wait while fewer copies than this can be made.
    pub min_replicas: u8,
    /// Use TLS on loopback too. Other connections always do.
    #[serde(default)]
    pub tls_on_loopback: bool,
    pub token: String,
    pub certificate: String,
    pub private_key: String,
}

impl Cluster {
    /// A new cluster, with a new token and certificate.
    pub fn generate(masters: Vec<String>, replicas: u8, min_replicas: u8) -> io::Result<Cluster> {
        let (certificate, private_key) = crate::tls::generate()?;
        let cluster = Cluster {
            format: FORMAT.into(),
            version: VERSION,
            id: format!("{:016x}", rand::random::<u64>()),
            masters,
            replicas,
            min_replicas,
            tls_on_loopback: false,
            token: format!("{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>()),
            certificate,
            private_key,
        };
        cluster.validate().map_err(crate::codec::invalid)?;
        Ok(cluster)
    }

    /// Reads a cluster file. An error is one line that names the file and the fault.
    pub fn load(path: &Path) -> io::Result<Cluster> {
        fs::read_to_string(path)
            .and_then(|text| Cluster::parse(&text).map_err(crate::codec::invalid))
            .map_err(|error| {
                io::Error::new(error.kind(), format!("cluster file {}: {error}", path.display()))
            })
    }

    pub fn parse(text: &str) -> Result<Cluster, String> {
        // The parser's own message quotes the line, which may hold a secret.
        let explain = |error: toml::de::Error| {
            if error.message().starts_with("missing field") {
                return error.message().to_owned();
            }
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            format!("line {}: {}", before.matches('\n').count() + 1, error.message().replace('\n', " "))
        };
        let table: toml::Table = toml::from_str(text).map_err(explain)?;
        if table.get("format").and_then(toml::Value::as_str) != Some(FORMAT) {
            return Err(format!("not a Cairn cluster file: it lacks the line format = \"{FORMAT}\""));
        }
        if let Some(version) = table.get("version").and_then(toml::Value::as_integer)
            && version != i64::from(VERSION)
        {
            return Err(format!("version {version} is unknown to this Cairn, which reads version {VERSION}"));
        }
        let cluster: Cluster = toml::from_str(text).map_err(explain)?;
        cluster.validate()?;
        Ok(cluster)
    }

    /// Writes the file durably. A new one is readable by its owner alone. One that takes another's
    /// place keeps its owner and mode, so that root's edit does not lock a service out.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        let path = std::path::absolute(path)?;
        let unfinished = path.with_added_extension("new");
        crate::disk::if_found(fs::remove_file(&unfinished))?;
        let mut file = fs::File::options().write(true).create_new(true).mode(0o600).open(&unfinished)?;
        if let Some(old) = crate::disk::if_found(path.metadata())? {
            fchown(&file, Some(old.uid()), Some(old.gid()))?;
            file.set_permissions(old.permissions())?;
        }
        file.write_all(toml::to_string(self).map_err(io::Error::other)?.as_bytes())?;
        file.sync_all()?;
        fs::rename(unfinished, &path)?;
        fs::File::open(path.parent().unwrap_or(&path))?.sync_all()
    }

    fn validate(&self) -> Result<(), String> {
        if self.masters.is_empty() {
            return Err("masters is empty; list at least one HOST:PORT".into());
        }
        for (place, address) in self.masters.iter().enumerate() {
            if !address
                .rsplit_once(':')
                .is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
            {
                return Err(format!("master address {address:?} is not HOST:PORT"));
            }
            if self.masters[..place].contains(address) {
                return Err(format!("master address {address:?} is listed twice"));
            }
        }
        if !(1..=limits::REPLICAS).contains(&self.replicas) {
            return Err(format!("replicas is {}, but must be 1 to {}", self.replicas, limits::REPLICAS));
        }
        if !(1..=self.replicas).contains(&self.min_replicas) {
            return Err(format!("min_replicas is {}, but must be 1 to {}", self.min_replicas, self.replicas));
        }
        if self.token.len() < 32 {
            return Err("token is shorter than 32 characters".into());
        }
        crate::tls::Tls::new(self).map(drop).map_err(|error| error.to_string())
    }
}
