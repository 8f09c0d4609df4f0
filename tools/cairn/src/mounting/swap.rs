//! Swapping another executable into a live mount.
//!
//! The new server first shows that it can start and reach the cluster, then the old one hands over. The old one
//! is ended only once the new one has taken everything up, and after any failure before that it goes on.

use super::{
    child::Child,
    keeper::Keeper,
    messages::{Link, Order, Settings, Setup},
    program::Program,
    table::Mounted,
};
use anyhow::{Context, Result, anyhow, bail, ensure};
use cairn_wire::cluster::Cluster;
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};
use std::{
    ffi::OsString,
    fs,
    os::{
        linux::net::SocketAddrExt,
        unix::{fs::MetadataExt, net::SocketAddr},
    },
    path::Path,
    time::Duration,
};
use tokio::{
    net::{UnixListener, UnixStream},
    time::timeout,
};

/// The keeper tends nothing else while it waits for a request, which follows its connection at once.
const ASKING_TIME: Duration = Duration::from_secs(1);
/// Longer than the keeper waits for all the steps of a swap together.
const SWAPPING_TIME: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum When {
    Always,
    ProgramDiffers,
}

#[derive(Serialize, Deserialize)]
struct Request {
    program: OsString,
    settings: Settings,
    when: When,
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

impl Keeper {
    /// After a swap this process becomes the new executable's keeper, and the call does not return.
    pub async fn answer_swap(&mut self, asker: UnixStream, child: &mut Child) {
        let (user, mut asker) = (asker.peer_cred().map(|peer| peer.uid()), Link::from(asker));
        let swapped = match user {
            Ok(user) if user == 0 || user == geteuid().as_raw() => {
                self.swap_if_asked(&mut asker, child).await
            }
            _ => Err(anyhow!("it is in use, and only its owner or root may swap its executable")),
        };
        let answer = match swapped {
            Ok(false) => Answer::Done,
            Ok(true) => {
                let error = self.pass_on(child, &mut asker);
                tracing::warn!("the keeper stays as it was, though the server is new: {error:#}");
                Answer::Done
            }
            Err(error) => {
                tracing::warn!("refused a swap: {error:#}");
                Answer::Refused(format!("{error:#}"))
            }
        };
        drop(asker.send(&answer).await);
    }

    /// Says whether there was anything to do.
    async fn swap_if_asked(&mut self, asker: &mut Link, child: &mut Child) -> Result<bool> {
        let request = timeout(ASKING_TIME, asker.receive::<Request>()).await.ok().flatten();
        let Request { program, settings, when } = request.context("the request was not understood")?;
        let program = Program::open(Path::new(&program))?;
        if when == When::ProgramDiffers && program.is_same_as(&self.program)? {
            return Ok(false);
        }
        let setup = self.amend(settings)?;
        let mut next = Child::start(&program, &self.point, &self.connection, child.channel.try_clone()?)?;
        if let Err(error) = transfer(child, &mut next, &setup).await {
            next.end().await;
            child.tell(&Order::Resume).await;
            return Err(error);
        }
        next.is_asked_to_stop |= child.is_asked_to_stop;
        let last = std::mem::replace(child, next);
        last.end().await;
        child.tell(&Order::Serve).await;
        (self.program, self.setup) = (program, setup);
        tracing::info!("swapped in another executable");
        Ok(true)
    }

    /// The setup with these settings, if a live mount can take them.
    fn amend(&self, mut settings: Settings) -> Result<Setup> {
        let (cluster, present) = (Cluster::load(Path::new(&settings.cluster_file))?, &self.setup.settings);
        ensure!(cluster.id == self.setup.cluster.id, "it is in use: another cluster is mounted there");
        ensure!(cluster.grant == self.setup.cluster.grant, "its grant cannot change until it is unmounted");
        for (option, has, wanted) in [
            ("--allow-other", present.allow_other, settings.allow_other),
            ("--read-only", present.read_only, settings.read_only),
        ] {
            let how = if has { "with" } else { "without" };
            ensure!(
                has == wanted,
                "it was mounted {how} {option}, which cannot change until it is unmounted"
            );
        }
        settings.log = settings.log.or_else(|| present.log.clone());
        Ok(Setup { settings, cluster, ..self.setup.clone() })
    }
}

/// Leaves `next` ready to serve, and `last` stopped.
async fn transfer(last: &mut Child, next: &mut Child, setup: &Setup) -> Result<()> {
    const NO_START: &str = "this executable does not start, so the mount goes on as it was";
    let start = async {
        next.prepare(setup).await?;
        next.ask(&Order::ReachCluster).await
    };
    tokio::select! {
        started = start => started.context(NO_START)?,
        () = last.ended() => bail!("its serving process has just ended; try again"),
    };
    let handover = last.ask(&Order::HandOver).await?.context("nothing was handed over")?;
    next.ask(&Order::Adopt(Some(handover))).await.context(NO_START)?;
    Ok(())
}
