//! A server, as its keeper sees it.

use super::{
    messages::{Link, Order, Report, Setup},
    program::Program,
};
use anyhow::{Context, Result, bail};
use cairn_mount::Connection;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus};
use serde_json::Value;
use std::{
    fs::File,
    os::{fd::AsRawFd, unix::net::UnixStream},
    path::Path,
    time::Duration,
};
use tokio::{sync::oneshot, time::timeout};

/// Longer than a server takes to give up on any order by itself.
const ANSWERING_TIME: Duration = Duration::from_secs(60);
/// A killed server is gone at once, unless a thread of it waits in the kernel for its successor.
const ENDING_TIME: Duration = Duration::from_millis(500);

pub struct Child {
    pub pid: Pid,
    pub link: Link,
    /// The keeper's copy keeps the requests that the server has read from failing when it dies.
    pub channel: File,
    /// Whether it has reported `AskedToStop`.
    pub is_asked_to_stop: bool,
}

impl Child {
    pub fn start(program: &Program, point: &Path, connection: &Connection, channel: File) -> Result<Child> {
        let (ours, theirs) = UnixStream::pair()?;
        let link = Link::new(ours)?;
        let descriptors = [
            theirs.as_raw_fd(),
            connection.device.as_raw_fd(),
            connection.ledger.as_raw_fd(),
            channel.as_raw_fd(),
        ];
        let mut command = program.command("serve-mount", descriptors.to_vec());
        command.arg(point).args(descriptors.map(|descriptor| descriptor.to_string()));
        let pid = Pid::from_child(&command.spawn().context("cannot run the executable")?);
        Ok(Child { pid, link, channel, is_asked_to_stop: false })
    }

    pub async fn prepare(&mut self, setup: &Setup) -> Result<()> {
        self.ask(&Order::Prepare(Box::new(setup.clone()))).await.map(drop)
    }

    /// Waits until the order has been carried out, and gives what was handed over, if anything.
    pub async fn ask(&mut self, order: &Order) -> Result<Option<Value>> {
        let answer = async {
            // If it has ended, its last words are still there to be read.
            drop(self.link.send(order).await);
            loop {
                match self.link.receive().await {
                    Some(Report::Done) => return Ok(None),
                    Some(Report::HandedOver(handover)) => return Ok(Some(handover)),
                    Some(Report::Failed(why)) => bail!(why),
                    Some(Report::AskedToStop) => self.is_asked_to_stop = true,
                    Some(Report::Masters(_) | Report::Unmounted) => {}
                    None => bail!("the serving process has ended; see the mount's log"),
                }
            }
        };
        match timeout(ANSWERING_TIME, answer).await {
            Ok(answer) => answer,
            Err(_) => {
                // A late answer would be taken for that of the next order.
                self.kill();
                bail!("the serving process does not answer")
            }
        }
    }

    /// A server that does not get the order has ended, which its link shows.
    pub async fn tell(&mut self, order: &Order) {
        drop(self.link.send(order).await);
    }

    /// Returns once it has ended, or can do nothing more.
    pub async fn ended(&mut self) {
        while let Some(report) = self.link.receive().await {
            self.is_asked_to_stop |= matches!(report, Report::AskedToStop);
        }
    }

    /// The number is still its own, since only `end` reaps it.
    fn kill(&self) {
        _ = rustix::process::kill_process(self.pid, Signal::KILL);
    }

    /// Kills it if need be. Gives its channel, and how it ended if that is soon known.
    pub async fn end(mut self) -> (File, Option<WaitStatus>) {
        self.kill();
        self.ended().await;
        let ((report, reaped), pid) = (oneshot::channel(), self.pid);
        std::thread::spawn(move || {
            let waited =
                rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(pid), WaitOptions::empty()));
            report.send(waited.ok().flatten().map(|(_, status)| status))
        });
        (self.channel, timeout(ENDING_TIME, reaped).await.ok().and_then(Result::ok).flatten())
    }
}
