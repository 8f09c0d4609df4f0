//! The Rust client of tabled. The crate `cairn-tabled` has the server, and offers this client under the same names.
//!
//! The hidden modules hold what a client and a server must agree on, and what the `tabled` command and `mr` build on.
//! They may change in any release.

#[doc(hidden)]
pub mod access;
#[doc(hidden)]
pub mod binary;
#[doc(hidden)]
pub mod cache;
mod client;
#[doc(hidden)]
pub mod filter;
#[doc(hidden)]
pub mod garbage;
#[doc(hidden)]
pub mod hql;
#[doc(hidden)]
pub mod interchange;
#[doc(hidden)]
pub mod limits;
#[doc(hidden)]
pub mod order;
#[doc(hidden)]
pub mod pattern;
#[doc(hidden)]
pub mod proto;
#[doc(hidden)]
pub mod range;
#[doc(hidden)]
pub mod schema;

pub use cairn_edge::grpc::ClientConfig;
pub use client::{Client, Error, Family, Mutation, Query, Result, Scan, Tablet, Transaction};
#[doc(hidden)]
pub use client::{DEFAULT_ADDRESS, Home, Router};
#[doc(inline)]
pub use proto::{Cell, Row};
