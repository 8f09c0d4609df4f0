//! A server's settings, and why it may fail.

use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use cairn_edge::grpc::{Access, ListenError, Tls};
use cairn_edge::peers::Account;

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
    /// The local users who may connect, besides this one and root. With `users`, passwords decide instead.
    pub shared_with: Vec<Account>,
    /// Writes are refused while keys and leases take more bytes than this.
    pub quota: usize,
    /// Past revisions are compacted once they take more bytes than this.
    pub history: usize,
    /// Told of changes of role and of errors that the server outlasts.
    pub log: fn(&str),
}

impl ServerConfig {
    /// For this user and root only, with no TLS, a quota of 1 GiB, 64 MiB of history, and no log.
    pub fn new(dir: impl Into<PathBuf>, listen: SocketAddr) -> ServerConfig {
        let (advertise, tls, users, shared_with) = Default::default();
        ServerConfig::with_access(dir, Access { listen, advertise, tls, users, shared_with })
    }

    #[doc(hidden)]
    pub fn with_access(dir: impl Into<PathBuf>, access: Access) -> ServerConfig {
        let Access { listen, advertise, tls, users, shared_with } = access;
        ServerConfig {
            dir: dir.into(),
            listen,
            advertise,
            tls,
            users,
            shared_with,
            quota: 1 << 30,
            history: 64 << 20,
            log: |_| {},
        }
    }

    #[doc(hidden)]
    pub fn access(&self) -> Access {
        let ServerConfig { listen, advertise, tls, users, mut shared_with, dir, .. } = self.clone();
        // So root can run a server beside those of the user whose store it is.
        if let Ok(store) = dir.metadata() {
            shared_with.push(Account::User(store.uid()));
        }
        Access { listen, advertise, tls, users, shared_with }
    }

    #[doc(hidden)]
    pub fn ca(&self) -> Option<&[u8]> {
        self.tls.as_ref().map(|tls| &tls.ca[..])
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

impl From<ListenError> for ServerError {
    fn from(error: ListenError) -> ServerError {
        match error {
            ListenError::Config(why) => ServerError::Config(why),
            ListenError::Listen { address, cause } => ServerError::Listen { address, cause },
        }
    }
}
