//! Asking a live mount's keeper to swap in another executable. `takeover` answers.

use super::messages::{Link, Settings};
use crate::mount_table::Mounted;
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::{
    ffi::OsString,
    fs,
    os::{
        linux::net::SocketAddrExt,
        unix::{fs::MetadataExt, net::SocketAddr},
    },
    time::Duration,
};
use tokio::{
    net::{UnixListener, UnixStream},
    time::timeout,
};

/// Longer than the keeper waits for all the steps of a swap together.
const SWAPPING_TIME: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum When {
    Always,
    ProgramDiffers,
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub program: OsString,
    pub settings: Settings,
    pub when: When,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done,
    Refused(String),
}

/// The start of the name of a keeper's abstract socket. The rest is random, so that nobody can take it first.
fn name_prefix(device: u64) -> String {
    format!("cairn-mount/{device}/")
}

pub fn listen(device: u64) -> Result<UnixListener> {
    let name = format!("{}{:016x}", name_prefix(device), rand::random::<u64>());
    let listener = std::os::unix::net::UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    listener.set_nonblocking(true)?;
    Ok(UnixListener::from_std(listener)?)
}

/// Anyone can listen on such a name, so only a socket of the mount's owner counts.
async fn connect(mounted: &Mounted) -> Result<Link> {
    let (sockets, prefix) = (fs::read("/proc/net/unix")?, format!("@{}", name_prefix(mounted.device)));
    let sockets = String::from_utf8_lossy(&sockets);
    for name in sockets.split_whitespace().filter(|word| word.starts_with(&prefix)) {
        if let Ok(socket) = UnixStream::connect(name.replacen('@', "\0", 1)).await
            && Some(socket.peer_cred()?.uid()) == mounted.owner
        {
            return Ok(socket.into());
        }
    }
    bail!("it is in use by a mount that was made by Cairn 0.1.0, or in another network namespace")
}

/// Has the mount's keeper swap in this executable, and returns once that serves.
pub async fn ask(mounted: &Mounted, settings: Settings, when: When) -> Result<()> {
    let swap = async {
        let program = std::env::current_exe()?;
        let is_inside = program.metadata().is_ok_and(|program| program.dev() == mounted.device);
        ensure!(!is_inside, "this executable is inside it; run one from a local disk");
        let mut keeper = connect(mounted).await?;
        // A keeper that refuses this user has answered without reading.
        drop(keeper.send(&Request { program: program.into(), settings, when }).await);
        match timeout(SWAPPING_TIME, keeper.receive()).await {
            Ok(Some(Answer::Done)) => Ok(()),
            Ok(Some(Answer::Refused(why))) => bail!(why),
            Ok(None) | Err(_) => bail!("its keeper does not answer; see the mount's log"),
        }
    };
    swap.await.with_context(|| format!("cannot take over the mount at {}", mounted.point.display()))
}
