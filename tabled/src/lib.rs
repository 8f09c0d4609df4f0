//! A sparse, sorted, versioned table store that keeps its logs and SSTables in a shared directory.
//!
//! A [`Server`] runs in any Tokio program, and servers on one directory share its tablets. They speak Cloud
//! Bigtable's API, and a leaner one of their own for this crate's [`Client`].
//!
//! ```
//! use cairn_tabled::{Client, ClientConfig, Family, Mutation, Query, Server, ServerConfig};
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?;
//! let server = Server::start(ServerConfig::new(dir.path(), "127.0.0.1:0".parse()?)).await?;
//! let client = Client::new(ClientConfig::new([server.url()]))?;
//! client.create_table("pages", [Family::new("title").max_versions(3)]).await?;
//! client.mutate("pages", "org.example/", [Mutation::set("title", "", "Example")]).await?;
//!
//! let mut transaction = client.begin().await?;
//! let row = transaction.get("pages", Query::row("org.example/")).await?.expect("it was just written");
//! transaction.mutate("pages", "org.example/copy", [Mutation::set("title", "", row.cells[0].value.clone())]);
//! transaction.commit().await?;
//!
//! assert_eq!(client.scan("pages", Query::prefix("org.example/")).all().await?.len(), 2);
//! server.stop().await;
//! # Ok(()) }
//! ```

mod cli;
mod config;
mod google;
mod layout;
mod log;
mod master;
mod node;
mod server;
mod store;

#[doc(hidden)]
pub use cairn_tabled_client::interchange;
#[doc(hidden)]
pub use cli::{command, main};

/// What the fuzzer calls. It may change in any release.
#[doc(hidden)]
pub mod parsers {
    pub use cairn_tabled_client::binary::{from_field, to_field};
    pub use cairn_tabled_client::filter::Filter;
    pub use cairn_tabled_client::hql::{Pending, Statement, Tokens, show_create, statements};
    pub use cairn_tabled_client::order::{Change, Order};
    pub use cairn_tabled_client::pattern::{anywhere, compile, literal};
    pub use cairn_tabled_client::proto::{Family, FileRef, Range, Table, filter};

    pub use crate::server::{Record, Tablet as ServedTablet};
    pub use crate::store::files::{Files, name as file_name};
    pub use crate::store::item::{Action, Entry, Item, Span};
    pub use crate::store::sstable::Builder;
}

#[doc(inline)]
pub use cairn_tabled_client::{
    Cell, Client, ClientConfig, Error, Family, Mutation, Query, Result, Row, Scan, Tablet, Transaction,
};
pub use config::ServerConfig;
pub use master::servers_of;
pub use server::Server;
