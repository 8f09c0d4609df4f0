//! `chunkd`: one server, on a thread and a port of its own, for each disk.

use super::{
    http::{self, Site},
    listen, metrics, open_disk,
};
use crate::{failure::Kind, process, units};
use anyhow::{Context, Result, bail};
use cairn_chunkd::{Chunkd, Config};
use cairn_wire::{cluster::Cluster, masters::CallError, os::OsHost};
use futures::{StreamExt, stream::FuturesUnordered};
use maud::Markup;
use std::{io, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};
use tokio::{net::TcpListener, runtime::Handle};

/// Run a chunk server, which keeps replicas on one or more disks
#[derive(clap::Parser)]
#[command(name = "chunkd", version)]
#[command(
    after_help = "Example:\n  chunkd --cluster cluster.toml --dir /disk1/cairn --dir /disk2/cairn --listen 10.0.0.1:7100"
)]
pub struct Args {
    /// The cluster file
    #[arg(long, value_name = "FILE")]
    cluster: PathBuf,
    /// A directory for replicas, made if it is missing; give one for each disk
    ///
    /// One that is found empty where a chunkd used to be is refused, until that is given up with `cairn give-up`.
    #[arg(long, required = true)]
    dir: Vec<PathBuf>,
    /// HOST:PORT to listen on; each further --dir takes the next port
    #[arg(long, value_name = "ADDR", value_parser = units::address)]
    listen: String,
    /// The host that others call it at [default: that of --listen]
    #[arg(long, value_name = "HOST", value_parser = units::host)]
    advertise: Option<String>,
    /// Replicas are spread over racks, then over hosts
    #[arg(long, value_name = "NAME")]
    rack: Option<String>,
    /// This machine's name [default: its host name]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// The most to store in each directory [default: the disk's free space]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    capacity: Option<u64>,
    /// Serve /metrics, without a password, at IP:PORT or at PORT on loopback
    #[arg(long, value_name = "ADDR", value_parser = units::http_address)]
    http: Option<SocketAddr>,
    /// The longest that rereading every replica may take [default: 7d]
    #[arg(long, value_name = "DURATION", value_parser = units::period)]
    scrub_period: Option<Duration>,
    /// A chunk gains replicas when this much of it is read in ten seconds [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    hot_bytes: Option<u64>,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let stop = process::stop_requested()?;
        process::become_server(None);
        let cluster = Cluster::load(&self.cluster)?;
        if units::is_wildcard(self.advertised()) {
            bail!("{} is no address that others can call; give one with --advertise HOST", self.advertised());
        }
        let web = self.http.map(listen).transpose()?;
        // Every disk is opened before any serves, so that a mistake in one starts nothing.
        let mut disks = Vec::new();
        for (index, dir) in self.dir.iter().enumerate() {
            let others_are_left = !disks.is_empty() || index + 1 < self.dir.len();
            match self.open(index, &cluster).await {
                Ok(disk) => disks.push(disk),
                // A directory that can be neither found nor made is on a disk that is dead or not mounted.
                Err(error) if others_are_left && !dir.exists() => {
                    tracing::error!("{error:#}; the other disks go on");
                }
                Err(error) => return Err(error),
            }
        }
        if let Some(web) = web {
            let site = Disks(disks.iter().map(|disk| (disk.dir.clone(), disk.chunkd.clone())).collect());
            tokio::spawn(http::serve(TcpListener::from_std(web)?, Arc::new(site)));
        }
        let mut running: FuturesUnordered<_> = disks.into_iter().map(Opened::serve).collect();
        let all_ended = async {
            while let Some(ended) = running.next().await {
                match ended {
                    Err(error) if !running.is_empty() => tracing::error!("{error:#}; the other disks go on"),
                    ended => ended?,
                }
            }
            Ok(())
        };
        tokio::select! {
            ended = all_ended => ended,
            () = stop => {
                tracing::info!("stopping");
                Ok(())
            }
        }
    }

    fn advertised(&self) -> &str {
        self.advertise.as_deref().unwrap_or(units::split(&self.listen).0)
    }

    async fn open(&self, index: usize, cluster: &Cluster) -> Result<Opened> {
        let (host, first_port) = units::split(&self.listen);
        let dir = std::path::absolute(&self.dir[index])?;
        let disk = open_disk(&dir)?;
        let port = if first_port == 0 { 0 } else { usize::from(first_port) + index };
        let listener = listen(format!("{host}:{port}"))?;
        let mut config = Config::new(format!("{}:{}", self.advertised(), listener.local_addr()?.port()));
        config.dir = dir.display().to_string();
        config.rack = self.rack.clone().unwrap_or_default();
        config.capacity = self.capacity;
        config.scrub_period = self.scrub_period.unwrap_or(config.scrub_period);
        // The other half of the descriptors is for connections.
        config.open_files = config.open_files.min(process::descriptor_limit() / 2 / self.dir.len());
        config.hot_bytes = self.hot_bytes.unwrap_or(config.hot_bytes);
        let (dir, address, name, cluster) =
            (config.dir.clone(), config.address.clone(), self.host.clone(), cluster.clone());
        let runtime = start_thread()?;
        let chunkd =
            runtime.spawn(async move { Chunkd::open(OsHost::shared(name)?, disk, &cluster, config).await });
        let chunkd = chunkd.await?.with_context(|| format!("cannot use {dir}"))?;
        Ok(Opened { dir, address, chunkd, listener, runtime })
    }
}

/// A runtime on a thread of its own, for the life of the process.
fn start_thread() -> Result<Handle> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}

struct Opened {
    dir: String,
    address: String,
    chunkd: Arc<Chunkd>,
    listener: std::net::TcpListener,
    runtime: Handle,
}

impl Opened {
    async fn serve(self) -> Result<()> {
        let Opened { dir, address, chunkd, listener, runtime } = self;
        tracing::info!("serving {dir} at {address}");
        let served =
            runtime.spawn(async move { chunkd.run(Box::new(TcpListener::from_std(listener)?)).await });
        served.await?.map_err(classify).with_context(|| format!("cannot serve {dir}"))
    }
}

fn classify(error: io::Error) -> anyhow::Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(CallError::Refused(_)) => Kind::Refused.error(error.to_string()),
        _ => error.into(),
    }
}

struct Disks(Vec<(String, Arc<Chunkd>)>);

impl Site for Disks {
    async fn page(&self) -> Option<Markup> {
        None
    }

    async fn metrics(&self) -> String {
        let disks = self.0.iter().map(|(dir, chunkd)| (dir.as_str(), chunkd.load(), chunkd.latencies()));
        metrics::chunkd(&disks.collect::<Vec<_>>())
    }
}
