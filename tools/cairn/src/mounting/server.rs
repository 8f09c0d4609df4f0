//! `cairn serve-mount`: the process that answers the kernel's requests, on its keeper's orders.

use super::{
    messages::{Link, Order, Report, Setup},
    program::{self, inherit},
};
use crate::{mount_table, process};
use anyhow::{Context, Result, bail};
use cairn_client::Client;
use cairn_mount::{Connection, Mount, Notices, Parts, Reader};
use cairn_wire::{limits::KEEP_ALIVE, os::OsHost};
use futures::FutureExt;
use serde_json::Value;
use std::{fs::File, os::fd::RawFd, path::PathBuf, pin::pin, time::Duration};
use tokio::{
    runtime::Handle,
    task::spawn_blocking,
    time::{interval, timeout},
};

/// How long a new executable looks for a master before a swap is refused: longer than an election.
const REACHING_TIME: Duration = Duration::from_secs(10);
/// How long a server that must end gives its writes to land: longer than an election.
const SENDING_TIME: Duration = Duration::from_secs(2);

/// Serve a mount; only its keeper runs this
#[derive(clap::Args)]
pub struct Args {
    mount: PathBuf,
    /// The descriptor of the socket to the keeper
    link: RawFd,
    /// The descriptor of /dev/fuse that was mounted
    device: RawFd,
    /// The descriptor of the record of open handles
    ledger: RawFd,
    /// The descriptor of /dev/fuse to serve through
    channel: RawFd,
}

/// What the process has inherited, until it has a mount.
struct Inherited {
    device: File,
    ledger: File,
    channel: File,
    notices: Notices,
}

impl Args {
    pub fn run(self) -> Result<()> {
        program::take_own_name();
        let (link, device) = (inherit(self.link)?, inherit(self.device)?);
        let (ledger, channel) = (inherit(self.ledger)?, inherit(self.channel)?);
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let notices = Notices::start(device.try_clone()?, vec![self.link, self.channel])?;
        let outcome = runtime.block_on(async {
            // The keeper takes the end of the link for the end of the process, so `link` stays open until then.
            let mut keeper = Link::new(link.try_clone()?)?;
            let served = self.serve(&mut keeper, Inherited { device, ledger, channel, notices }).await;
            if let Err(error) = &served {
                drop(keeper.send(&Report::Failed(format!("{error:#}"))).await);
            }
            served
        });
        std::mem::forget((link, runtime));
        outcome
    }

    async fn serve(&self, keeper: &mut Link, inherited: Inherited) -> Result<()> {
        let stop = process::stop_requested()?;
        let Some(Order::Prepare(setup)) = keeper.receive().await else { bail!("the keeper has gone") };
        let mut log_failure = setup.settings.become_server_anyway();
        let client = connect(&setup)?;
        let handover = loop {
            keeper.send(&Report::Done).await?;
            match keeper.receive().await {
                Some(Order::ReachCluster) => {
                    // Only a swap asks this, and unlike a restart it can be called off.
                    if let Some(failure) = log_failure.take() {
                        return Err(failure);
                    }
                    timeout(REACHING_TIME, client.ready()).await.ok().context("no master answers")??;
                }
                Some(Order::Adopt(handover)) => break handover,
                _ => bail!("the keeper has gone"),
            }
        };
        let (mount, reader) = adopt(&client, &setup, inherited, handover).await?;
        keeper.send(&Report::Done).await?;

        let (mut reader, mut stop) = (spawn_blocking(|| reader.wait()), pin!(stop.fuse()));
        let (mut masters, mut looks) = (setup.cluster.masters, interval(KEEP_ALIVE));
        loop {
            let report = tokio::select! {
                ended = &mut reader => {
                    finish_writing(&client, keeper, stop).await;
                    client.withdraw_mount().await;
                    return Ok(ended??);
                }
                order = keeper.receive() => match order {
                    None | Some(Order::Leave) => {
                        client.nodes().leave(SENDING_TIME).await;
                        client.withdraw_mount().await;
                        return Ok(());
                    }
                    Some(order) => self.obey(&client, &mount, order).await?,
                },
                () = &mut stop => Some(Report::AskedToStop),
                _ = looks.tick() => {
                    let before = std::mem::replace(&mut masters, client.nodes().masters());
                    (masters != before).then(|| Report::Masters(masters.clone()))
                }
            };
            if let Some(report) = report {
                drop(keeper.send(&report).await);
            }
        }
    }

    async fn obey(&self, client: &Client, mount: &Mount, order: Order) -> Result<Option<Report>> {
        match order {
            Order::Serve => {
                mount.serve();
                client.announce_mount(&self.mount);
            }
            Order::Resume => mount.resume(),
            Order::HandOver => {
                let (mount, point) = (mount.clone(), self.mount.clone());
                return Ok(Some(match spawn_blocking(move || mount.hand_over(&point)).await? {
                    Ok(handover) => Report::HandedOver(serde_json::to_value(handover)?),
                    Err(error) => Report::Failed(error.to_string()),
                }));
            }
            Order::Prepare(_) | Order::ReachCluster | Order::Adopt(_) | Order::Leave => {}
        }
        Ok(None)
    }
}

/// After an unmount, writes wait for the cluster until the process is told to end.
async fn finish_writing(client: &Client, keeper: &mut Link, stop: impl Future<Output = ()>) {
    drop(keeper.send(&Report::Unmounted).await);
    let nodes = client.nodes();
    let told_to_leave = async { while !matches!(keeper.receive().await, None | Some(Order::Leave)) {} };
    tokio::select! {
        () = nodes.settle_all() => nodes.release_packs().await,
        () = told_to_leave => nodes.leave(SENDING_TIME).await,
        () = stop => nodes.leave(SENDING_TIME).await,
    }
}

/// Needs no answer from the cluster.
fn connect(Setup { settings, cluster, .. }: &Setup) -> Result<Client> {
    let mut options = cairn_client::Options::default();
    (options.patience, options.write_patience) = (settings.timeout, settings.write_timeout);
    Ok(Client::with_host(OsHost::shared(settings.host.clone())?, cluster, options)?)
}

async fn adopt(
    client: &Client,
    setup: &Setup,
    Inherited { device, ledger, channel, notices }: Inherited,
    handover: Option<Value>,
) -> Result<(Mount, Reader)> {
    let handover = handover.map(serde_json::from_value).transpose().context("cannot read the handover")?;
    let (client, runtime, filesystem) = (client.clone(), Handle::current(), setup.device);
    let parts = Parts {
        connection: Connection { device, ledger, terms: setup.terms },
        channel,
        notices,
        cluster_file: setup.settings.cluster_file.clone().into(),
        leads_to_mount: Box::new(move |name| mount_table::leads_to_mount(filesystem, name)),
    };
    Ok(spawn_blocking(move || Mount::adopt(&client, runtime, parts, handover)).await??)
}
