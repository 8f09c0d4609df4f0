//! Calls between processes: many at once on one connection, started in the order they were made.
//!
//! A call is a message and a payload. Blocks travel as the payload, so they are never encoded or
//! copied on the way. The order is what lets a chain of chunkds keep several appends in flight.

mod client;
pub mod frame;
mod handshake;
mod server;

pub use client::{Pool, RpcError};
pub use handshake::Credentials;
pub use server::{Service, serve};
