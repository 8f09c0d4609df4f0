//! Locks, leases, small files and watches for a cluster, kept in a journal and served through etcd's API.
//!
//! A [`Server`] runs in any Tokio program. Servers that share a directory elect an owner through its journal,
//! and the others stand by and forward. A [`Client`] follows failovers, and each of its calls takes effect once.
//!
//! ```
//! use cairn_lockd::{Client, ClientConfig, Mode, Server, ServerConfig};
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?;
//! let server = Server::start(ServerConfig::new(dir.path(), "127.0.0.1:0".parse()?)).await?;
//! let client = Client::new(ClientConfig::new([server.url()]))?;
//!
//! let session = client.session(std::time::Duration::from_secs(15)).await?;
//! let lock = session.acquire("/jobs/backup", Mode::Exclusive).await?;
//! assert!(client.check("/jobs/backup", lock.token()).await?);
//! lock.release().await?;
//! session.close().await?;
//! server.stop().await?;
//! # Ok(()) }
//! ```

mod cli;
mod client;
mod layout;
pub mod proto;
mod refusal;
mod server;
mod store;

#[doc(hidden)]
pub use cli::{command, main};

/// What the fuzzer calls. It may change in any release.
#[doc(hidden)]
pub mod parsers {
    pub use crate::store::{Caller, Store, encode};
}

pub use cairn_edge::grpc::{ClientConfig, Tls};
pub use cairn_edge::peers::Account;
pub use client::{
    Client, Create, Error, Handle, Holder, Lock, Mode, Result, Session, Token, View, Views, Watch,
};
pub use server::{Server, ServerConfig, ServerError};

/// The most bytes in a value or a file.
pub const MAX_VALUE: usize = 3 << 19;
/// The most bytes in a path or in the name of a lock.
pub const MAX_NAME: usize = 4096;
