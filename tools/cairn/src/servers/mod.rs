//! The long-running processes, and what they serve over HTTP.

pub mod chunkd;
mod http;
pub mod init;
pub mod master;
mod metrics;
mod page;
mod throughput;

use anyhow::{Context, Result};
use std::{fmt::Display, net::TcpListener, net::ToSocketAddrs};

/// A listener that any thread's runtime can take over.
fn listen(address: impl ToSocketAddrs + Display) -> Result<TcpListener> {
    let listener = TcpListener::bind(&address).with_context(|| format!("cannot listen on {address}"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}
