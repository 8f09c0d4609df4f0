//! The settings of the two ends of a connection.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::peers::Account;

/// Where a server listens, and whom it lets in.
#[derive(Clone)]
pub struct Access {
    pub listen: SocketAddr,
    pub advertise: Option<String>,
    pub tls: Option<Tls>,
    pub users: Option<PathBuf>,
    pub shared_with: Vec<Account>,
}

impl Access {
    pub fn ca(&self) -> Option<&[u8]> {
        self.tls.as_ref().map(|tls| &tls.ca[..])
    }

    pub(super) fn validate(&self) -> Result<(), String> {
        let (listen, ip) = (self.listen, self.listen.ip().to_canonical());
        if !ip.is_loopback() && (self.tls.is_none() || self.users.is_none()) {
            return Err(format!(
                "{listen} is not loopback, so it needs TLS and authentication: pass --cert, --key and --users"
            ));
        }
        if ip.is_unspecified() && self.advertise.is_none() {
            return Err(format!("other servers cannot connect to {listen}: pass --advertise HOST:PORT"));
        }
        Ok(())
    }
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

/// The settings of a client.
#[derive(Clone)]
#[non_exhaustive]
pub struct ClientConfig {
    /// Servers of one cluster, as URLs or as `HOST:PORT`.
    pub endpoints: Vec<String>,
    /// The PEM certificates that vouch for the servers. It turns TLS on.
    pub ca: Option<Vec<u8>>,
    /// A user's name and password.
    pub login: Option<(String, String)>,
    /// How long a call goes on looking for a server that answers. Waiting for a lock does not count.
    pub patience: Duration,
    /// How long a first call takes refused connections to mean that the servers are still starting.
    #[doc(hidden)]
    pub starting_time: Duration,
}

impl ClientConfig {
    /// No TLS, no login, and a patience of 30 s.
    pub fn new(endpoints: impl IntoIterator<Item = impl Into<String>>) -> ClientConfig {
        let endpoints = endpoints.into_iter().map(Into::into).collect();
        let (patience, starting_time) = (Duration::from_secs(30), Duration::ZERO);
        ClientConfig { endpoints, ca: None, login: None, patience, starting_time }
    }
}
