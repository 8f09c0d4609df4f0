//! The long-running processes, and what they serve over HTTP.

pub mod chunkd;
mod exposition;
pub mod founded;
mod http;
pub mod init;
pub mod master;
mod metrics;
mod page;
pub mod recovery;
mod throughput;

use anyhow::{Context, Result};
use cairn_wire::{disk::Disk, os::OsDisk};
use std::{
    fmt::Display,
    net::{TcpListener, ToSocketAddrs},
    path::Path,
    sync::Arc,
};

/// Takes a data directory that no other server is using, and whose files are this user's.
fn open_disk(dir: &Path) -> Result<Arc<dyn Disk>> {
    let disk = OsDisk::shared(dir)?;
    let mut entries = dir.read_dir()?.flatten().map(|entry| entry.path());
    if let Some(file) = entries.find(|path| path.is_file()) {
        crate::process::check_owner(&file)?;
    }
    Ok(disk)
}

/// A listener that any thread's runtime can take over.
fn listen(address: impl ToSocketAddrs + Display) -> Result<TcpListener> {
    let listener = TcpListener::bind(&address).with_context(|| format!("cannot listen on {address}"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}
