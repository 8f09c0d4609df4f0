//! The process that keeps a mount alive. It holds the kernel's connection and the record of open handles, and
//! sees to it that one server is running. It answers no request itself, so little can go wrong in it.

use super::{
    child::Child,
    messages::{Order, Report, Settings, Setup},
    program::Program,
    swap,
};
use crate::{mount_table, units::show_duration};
use anyhow::{Context, Result, bail};
use cairn_mount::Connection;
use cairn_wire::cluster::Cluster;
use futures::future::OptionFuture;
use rustix::process::{Signal, WaitStatus};
use std::{path::PathBuf, pin::pin, time::Duration};
use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep_until, timeout},
};

/// As SIGTERM, but a mount that has been unmounted, and lives on only to send its writes, is left to do that.
pub const STOP_UNLESS_SENDING: Signal = Signal::USR1;
/// From such a signal to the keeper's end, at most.
pub const STOPPING_TIME: Duration = CLOSING_TIME.saturating_add(LEAVING_TIME);
/// After SIGTERM, files that are still open get this long to be closed.
const CLOSING_TIME: Duration = Duration::from_secs(5);
/// Longer than a server that is left alone takes to send its writes.
const LEAVING_TIME: Duration = Duration::from_secs(5);
/// The least time from one start of a server to the next. It doubles with each crash in a row, up to the second.
const START_INTERVAL: (Duration, Duration) = (Duration::from_millis(100), Duration::from_millis(1600));
/// A crash after this long is not counted with those before it.
const STEADY_TIME: Duration = Duration::from_secs(10);
/// If so many servers in a row cannot start, the keeper ends, and calls fail instead of waiting for ever.
const MOST_FAILED_STARTS: u32 = 20;

pub struct Keeper {
    pub point: PathBuf,
    pub setup: Setup,
    pub connection: Connection,
    pub program: Program,
    /// Where swaps are asked for.
    pub listener: UnixListener,
}

/// How the last servers have fared.
struct Record {
    started: Instant,
    crashes: u32,
}

impl Record {
    fn next_start(&self) -> Instant {
        self.started
            + START_INTERVAL.0.saturating_mul(2u32.saturating_pow(self.crashes)).min(START_INTERVAL.1)
    }

    fn note_end(&mut self, status: Option<WaitStatus>) {
        let signal = status.and_then(WaitStatus::terminating_signal);
        let was_killed = status.is_none() || signal == Some(libc::SIGKILL);
        if was_killed || self.started.elapsed() > STEADY_TIME {
            self.crashes = 0;
        }
        self.crashes += u32::from(!was_killed);
        match (signal, status.and_then(WaitStatus::exit_status)) {
            (Some(signal), _) => tracing::error!("the serving process died of signal {signal}"),
            (_, Some(code)) => tracing::error!("the serving process ended with status {code}"),
            _ => tracing::error!("the serving process died"),
        }
    }
}

impl Keeper {
    /// Mounts, and starts the first server. A failure leaves nothing mounted. With `detach`, the two get a
    /// session of their own.
    pub async fn mount(
        point: PathBuf,
        settings: Settings,
        cluster: Cluster,
        detach: bool,
    ) -> Result<(Keeper, Child)> {
        let failure = format!("cannot mount {}", point.display());
        let program = Program::open("/proc/self/exe".as_ref())?;
        let access = cairn_mount::Access {
            allow_other: settings.allow_other,
            read_only: settings.read_only || cluster.grant.as_ref().is_some_and(|grant| grant.read_only),
            is_one_user: cluster.grant.as_ref().is_some_and(|grant| grant.user.is_some()),
        };
        let connection = Connection::mount(&point, access).context(failure.clone())?;
        let mounted =
            mount_table::at(&point)?.context("it was unmounted at once").context(failure.clone())?;
        let _the_default_still_serves = mount_table::widen_read_ahead(mounted.device);
        let setup = Setup { settings, cluster, terms: connection.terms, device: mounted.device };
        let start = async {
            if detach {
                rustix::process::setsid()?;
            }
            let keeper = Keeper { point, listener: swap::listen(setup.device)?, setup, connection, program };
            let child = keeper.start_server().await?;
            tracing::info!("mounted at {}", keeper.point.display());
            anyhow::Ok((keeper, child))
        };
        let started = start.await;
        if started.is_err() {
            drop(mounted.detach());
        }
        started.context(failure)
    }

    async fn start_server(&self) -> Result<Child> {
        let channel = self.connection.open_channel().context("cannot open /dev/fuse")?;
        let mut child = Child::start(&self.program, &self.point, &self.connection, channel)?;
        let ready = async {
            child.prepare(&self.setup).await?;
            child.ask(&Order::Adopt(None)).await
        };
        if let Err(error) = ready.await {
            child.end().await;
            return Err(error);
        }
        child.tell(&Order::Serve).await;
        Ok(child)
    }

    /// Returns once the mount has been unmounted, or `stop` has come and the mount has had time to close.
    pub async fn run(mut self, mut child: Child, stop: impl Future<Output = ()>) -> Result<()> {
        let (mut stop, mut closing_ends) = (pin!(stop), None);
        let mut stop_unless_sending = signal(SignalKind::from_raw(STOP_UNLESS_SENDING.as_raw()))?;
        let mut record = Record { started: Instant::now(), crashes: 0 };
        loop {
            if child.is_asked_to_stop && closing_ends.is_none() {
                self.detach()?;
                closing_ends = Some(Instant::now() + CLOSING_TIME);
            }
            tokio::select! {
                report = child.link.receive() => match report {
                    Some(Report::Masters(masters)) => self.setup.cluster.masters = masters,
                    Some(Report::AskedToStop) => child.is_asked_to_stop = true,
                    // The kernel may give the mount's number to another now. No mount has the number 0.
                    Some(Report::Unmounted) => self.listener = swap::listen(0)?,
                    Some(Report::Done | Report::HandedOver(_) | Report::Failed(_)) => {}
                    None => match self.replace(child, &mut record).await? {
                        Some(next) => child = next,
                        None => break,
                    },
                },
                Ok((asker, _)) = self.listener.accept(), if closing_ends.is_none() => {
                    self.answer_swap(asker, &mut child).await;
                }
                _ = stop_unless_sending.recv() => child.is_asked_to_stop |= !self.connection.has_ended(),
                () = &mut stop, if closing_ends.is_none() => child.is_asked_to_stop = true,
                Some(()) = OptionFuture::from(closing_ends.map(sleep_until)) => {
                    tracing::warn!("stopping while the mount is still in use");
                    child.tell(&Order::Leave).await;
                    drop(timeout(LEAVING_TIME, child.ended()).await);
                    child.end().await;
                    break;
                }
            }
        }
        tracing::info!("unmounted");
        Ok(())
    }

    fn detach(&self) -> Result<()> {
        if self.connection.has_ended() {
            return Ok(());
        }
        match mount_table::at(&self.point)?.filter(|mounted| mounted.device == self.setup.device) {
            Some(mounted) => mounted.detach(),
            None => Ok(()),
        }
    }

    /// Starts a server in place of one that has ended, unless the mount has ended too.
    async fn replace(&self, dead: Child, record: &mut Record) -> Result<Option<Child>> {
        let (channel, status) = dead.end().await;
        if self.connection.has_ended() {
            return Ok(None);
        }
        record.note_end(status);
        // A request that has crashed two servers would crash every one.
        if record.crashes < 2 {
            self.connection.ask_again();
        }
        drop(channel);
        let first_try = Instant::now();
        for _ in 0..MOST_FAILED_STARTS {
            sleep_until(record.next_start()).await;
            if self.connection.has_ended() {
                return Ok(None);
            }
            record.started = Instant::now();
            match self.start_server().await {
                Ok(child) => {
                    tracing::info!("serving again");
                    return Ok(Some(child));
                }
                Err(error) => tracing::error!("cannot start a serving process: {error:#}"),
            }
            record.crashes += 1;
        }
        let tried = Duration::from_secs(first_try.elapsed().as_secs());
        bail!("no process could be started to serve {} in {}", self.point.display(), show_duration(tried))
    }
}
