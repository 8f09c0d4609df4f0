//! Where a chunkd is.

use crate::ids::ServerId;
use serde::{Deserialize, Serialize};

/// Where a replica is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub server: ServerId,
    pub address: String,
    pub host: String,
    pub rack: String,
    /// False only if the master knows the chunkd to be dead.
    pub up: bool,
}

/// One chunkd, as another is told to reach it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    pub server: ServerId,
    pub address: String,
}

impl Peer {
    /// Whether its address differs from this one only in the port.
    pub fn is_beside(&self, address: &str) -> bool {
        match (self.address.rsplit_once(':'), address.rsplit_once(':')) {
            (Some((host, _)), Some((other_host, _))) => host == other_host,
            _ => false,
        }
    }
}

impl From<&Location> for Peer {
    fn from(location: &Location) -> Peer {
        Peer { server: location.server, address: location.address.clone() }
    }
}
