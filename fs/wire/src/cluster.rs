//! The cluster file: where the masters are, and the secrets that admit a process.

use crate::{grant::User, ids::GrantId, redundancy::Redundancy, tls::Tls};
use serde::{Deserialize, Serialize};
use std::{
    fs,
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, fchown},
    path::Path,
};

const FORMAT: &str = "cairn-cluster";
const VERSION: u32 = 1;
/// A grant's file has this one, so that an earlier release does not take it for damaged.
const GRANT_VERSION: u32 = 2;

/// All that a process needs to join a cluster. Whoever holds it can read and change everything, unless it
/// is a grant's. That has no token, and its `private_key` is the grant's own.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    format: String,
    version: u32,
    /// Tells this cluster from others. Not a secret.
    pub id: String,
    /// `HOST:PORT` of the masters. One that answers is enough to find the rest.
    pub masters: Vec<String>,
    /// The copies or the code of each chunk, for files that do not say otherwise.
    pub replicas: Redundancy,
    /// Writes wait while fewer copies than this can be made.
    pub min_replicas: u8,
    /// Use TLS on loopback too. Other connections always do.
    #[serde(default)]
    pub tls_on_loopback: bool,
    pub token: String,
    pub certificate: String,
    pub private_key: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<OwnGrant>,
}

/// A grant as its holder knows it. The servers go by the certificate and by their own record.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OwnGrant {
    pub name: String,
    pub certificate: String,
    pub read_only: bool,
    pub user: Option<User>,
}

fn new_token() -> String {
    format!("{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>())
}

impl Cluster {
    /// A new cluster, with a new token and certificate.
    pub fn generate(masters: Vec<String>, replicas: Redundancy, min_replicas: u8) -> io::Result<Cluster> {
        let (certificate, private_key) = crate::tls::generate()?;
        let cluster = Cluster {
            format: FORMAT.into(),
            version: VERSION,
            id: format!("{:016x}", rand::random::<u64>()),
            masters,
            replicas,
            min_replicas,
            tls_on_loopback: false,
            token: new_token(),
            certificate,
            private_key,
            grant: None,
        };
        cluster.validate().map_err(crate::codec::invalid)?;
        Ok(cluster)
    }

    /// The same cluster with another token and certificate.
    pub fn with_new_keys(&self) -> io::Result<Cluster> {
        self.check_is_operators()?;
        let (certificate, private_key) = crate::tls::generate()?;
        Ok(Cluster { token: new_token(), certificate, private_key, ..self.clone() })
    }

    /// The file of a new grant, which works once the masters have recorded it.
    pub fn with_grant(&self, name: &str, read_only: bool, user: Option<User>) -> io::Result<Cluster> {
        self.check_is_operators()?;
        let (certificate, private_key) = crate::tls::issue(&self.private_key, name)?;
        let grant = Some(OwnGrant { name: name.into(), certificate, read_only, user });
        Ok(Cluster { version: GRANT_VERSION, token: String::new(), private_key, grant, ..self.clone() })
    }

    pub fn grant_id(&self) -> io::Result<Option<GrantId>> {
        self.grant.as_ref().map(|grant| crate::tls::id_of_pem(&grant.certificate)).transpose()
    }

    /// See `Grant::issuer`.
    pub fn issuer(&self) -> io::Result<GrantId> {
        crate::tls::id_of_pem(&self.certificate)
    }

    pub fn check_is_operators(&self) -> io::Result<()> {
        let Some(OwnGrant { name, .. }) = &self.grant else { return Ok(()) };
        let why = format!("this needs the operator's cluster file, and that is the file of grant {name}");
        Err(io::Error::new(io::ErrorKind::PermissionDenied, why))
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
            // Its errors have no kinds, and a missing field has no line.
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
        let known = if table.contains_key("grant") { GRANT_VERSION } else { VERSION };
        if let Some(version) = table.get("version").and_then(toml::Value::as_integer)
            && version != i64::from(known)
        {
            return Err(format!("version {version} is unknown to this Cairn, which reads version {known}"));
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

    pub(crate) fn tls(&self) -> io::Result<Tls> {
        let grant_certificate = self.grant.as_ref().map(|grant| grant.certificate.as_str());
        Tls::new(&self.certificate, &self.private_key, grant_certificate)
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
        self.replicas.check().map_err(|why| format!("replicas is {}; {why}", self.replicas))?;
        let copies = self.replicas.copies();
        if !(1..=copies).contains(&self.min_replicas) {
            return Err(format!("min_replicas is {}, but must be 1 to {copies}", self.min_replicas));
        }
        if self.token.len() < 32 && self.grant.is_none() {
            return Err("token is shorter than 32 characters".into());
        }
        self.tls().map(drop).map_err(|error| error.to_string())
    }
}
