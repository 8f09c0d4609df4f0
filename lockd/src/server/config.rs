//! A server's settings, and why it may fail.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

/// The settings of a [`Server`](crate::Server). All servers on one directory should have the same limits.
#[derive(Clone)]
#[non_exhaustive]
pub struct ServerConfig {
    /// The journal's directory, which is created if it is missing.
    pub dir: PathBuf,
    /// Any address but loopback needs `tls` and `users`. Port 0 picks a free one.
    pub listen: SocketAddr,
    /// The `HOST:PORT` at which others reach this server, if that is not `listen`.
    pub advertise: Option<String>,
    /// Turns TLS on.
    pub tls: Option<Tls>,
    /// A file made by `lockd passwd`. It turns authentication on, for good in this directory.
    pub users: Option<PathBuf>,
    /// Writes are refused while keys and leases take more bytes than this.
    pub quota: usize,
    /// Past revisions are compacted once they take more bytes than this.
    pub history: usize,
    /// Told of changes of role and of errors that the server outlasts.
    pub log: fn(&str),
}

/// A server's identity, as PEM.
#[derive(Clone)]
pub struct Tls {
    /// Its certificate chain.
    pub certificate: Vec<u8>,
    /// Its private key.
    pub key: Vec<u8>,
    /// The certificates that vouch for the other servers.
    pub ca: Vec<u8>,
}

impl ServerConfig {
    /// No TLS, no users, a quota of 1 GiB, 64 MiB of history, and no log.
    pub fn new(dir: impl Into<PathBuf>, listen: SocketAddr) -> ServerConfig {
        let (advertise, tls, users) = Default::default();
        ServerConfig {
            dir: dir.into(),
            listen,
            advertise,
            tls,
            users,
            quota: 1 << 30,
            history: 64 << 20,
            log: |_| {},
        }
    }

    #[doc(hidden)]
    pub fn ca(&self) -> Option<&[u8]> {
        self.tls.as_ref().map(|tls| &tls.ca[..])
    }

    pub(super) fn validate(&self) -> Result<(), ServerError> {
        let (listen, ip) = (self.listen, self.listen.ip().to_canonical());
        let fault = if !ip.is_loopback() && (self.tls.is_none() || self.users.is_none()) {
            format!(
                "{listen} is not loopback, so it needs TLS and authentication: pass --cert, --key and --users"
            )
        } else if ip.is_unspecified() && self.advertise.is_none() {
            format!("other servers cannot connect to {listen}: pass --advertise HOST:PORT")
        } else {
            return Ok(());
        };
        Err(ServerError::Config(fault))
    }
}

/// Why a server did not start, or gave up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ServerError {
    #[error("{0}")]
    Config(String),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error(transparent)]
    Journal(#[from] cairn_journal::Error),
    #[error("the server panicked, and has stopped")]
    Panicked,
}
