//! The keeper's side of a swap.
//!
//! The new server first shows that it can start and reach the cluster, then the old one hands over. The old one
//! is ended only once the new one has taken everything up, and after any failure before that it goes on.

use super::{
    child::Child,
    keeper::Keeper,
    messages::{Link, Order, Settings, Setup},
    program::Program,
    swap::{Answer, Request, When},
};
use anyhow::{Context, Result, anyhow, bail, ensure};
use cairn_wire::cluster::Cluster;
use rustix::process::geteuid;
use std::{path::Path, time::Duration};
use tokio::{net::UnixStream, time::timeout};

/// The keeper tends nothing else while it waits for a request, which follows its connection at once.
const ASKING_TIME: Duration = Duration::from_secs(1);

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
