//! `cairn master`.

use super::{
    founded::Note,
    http::{self, Site},
    listen, metrics, open_disk, page,
    throughput::{self, History},
};
use crate::{
    admin::{Admin, leaderless},
    failure::Kind,
    process, units,
};
use anyhow::{Context, Result, anyhow, bail};
use cairn_master::{Config, Master};
use cairn_wire::os::OsHost;
use maud::Markup;
use parking_lot::Mutex;
use std::{
    io,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};
use tokio::{net::TcpListener, time::Instant};

/// Within Prometheus's default time limit for a scrape.
const STATUS_TIME: Duration = Duration::from_secs(4);

/// Run a master, which keeps the names, the chunk map and the locks
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  cairn master --cluster cluster.toml --dir /srv/cairn/master --listen 10.0.0.1:7000"
)]
pub struct Args {
    /// The cluster file
    #[arg(long, value_name = "FILE")]
    cluster: PathBuf,
    /// Where it keeps its state, made if it is missing
    #[arg(long)]
    dir: PathBuf,
    /// HOST:PORT to listen on
    #[arg(long, value_name = "ADDR", value_parser = units::address)]
    listen: String,
    /// HOST:PORT that others call it at, as in the cluster file [default: --listen]
    #[arg(long, value_name = "ADDR", value_parser = units::address)]
    advertise: Option<String>,
    /// Serve the status page and /metrics, without a password, at IP:PORT or at PORT on loopback
    #[arg(long, value_name = "ADDR", value_parser = units::http_address)]
    http: Option<SocketAddr>,
    /// How long a chunkd may be down before its replicas are copied again [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    grace: Option<Duration>,
    /// The most to copy each second for repair, rebalancing and encoding [default: 32MiB for each chunkd, and at least 128MiB]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    repair_rate: Option<u64>,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let stop = process::stop_requested()?;
        process::become_server(None);
        let admin = Admin::open(&self.cluster)?;
        let address = self.advertise.unwrap_or(self.listen.clone());
        if let (host, port) = units::split(&address)
            && (units::is_wildcard(host) || port == 0)
        {
            bail!("{address} is no address that others can call; give one with --advertise HOST:PORT");
        }
        let disk = open_disk(&self.dir)?;
        let founded = Note::beside(&self.cluster, &admin.cluster);
        if disk.list()?.is_empty() && admin.cluster.masters == [address.as_str()] {
            founded.refuse_second_founding(&self.dir)?;
        }
        let (listener, web) = (listen(&self.listen)?, self.http.map(listen).transpose()?);
        let mut config = Config::new(address.clone());
        config.may_found = !founded.exists();
        config.grace = self.grace.unwrap_or(config.grace);
        config.repair_bytes_per_second = self.repair_rate;
        let recover = super::recovery::recover_command(&config.address, &self.cluster, &self.dir);
        let master = Master::open(OsHost::shared(None)?, disk, &admin.cluster, config).await;
        let is_alone = admin.cluster.masters.len() == 1;
        let explain = |error| explain(error, &self.dir, is_alone, &recover);
        let master = master.map_err(explain).with_context(|| format!("cannot use {}", self.dir.display()))?;
        if !founded.exists() {
            tokio::spawn(founded.write_once_joined(master.clone()));
        }
        tracing::info!("master listening on {}", self.listen);
        if !admin.cluster.masters.contains(&address) {
            tracing::info!(
                "the cluster file does not list {address}; a new master waits for `cairn add-master`"
            );
        }
        if let Some(web) = web {
            let (members, history) = (Mutex::new(admin.cluster.masters.clone()), Mutex::default());
            let site = Arc::new(MasterSite { master: master.clone(), address, admin, members, history });
            tokio::spawn(http::serve(TcpListener::from_std(web)?, site.clone()));
            tokio::spawn(site.sample());
        }
        let stop = async {
            stop.await;
            tracing::info!("stopping");
            master.hand_over().await;
        };
        tokio::select! {
            ended = master.clone().run(Box::new(TcpListener::from_std(listener)?)) => ended.map_err(explain),
            () = stop => Ok(()),
        }
    }
}

/// Adds the next step, if the fault is the directory's.
fn explain(error: io::Error, dir: &Path, is_alone: bool, recover: &str) -> anyhow::Error {
    let replace = "move its files away, start it again and run `cairn add-master`";
    if cairn_master::is_old_copy(&error) {
        let step = if is_alone { "" } else { &format!("{replace}; if the others are lost too, ") };
        anyhow!(
            "{} is an old copy of a master's directory: {error}; start the master on its present directory or, if \
             that is lost, {step}run `{recover}`",
            dir.display()
        )
    } else if cairn_master::is_damage(&error) {
        let step = if is_alone { "rebuild it with `cairn up` or `cairn recover-master`" } else { replace };
        Kind::Damaged.error(format!("the master's directory is damaged: {error}; {step}"))
    } else {
        error.into()
    }
}

struct MasterSite {
    master: Arc<Master>,
    address: String,
    admin: Admin,
    /// The masters' addresses, as the last leader gave them.
    members: Mutex<Vec<String>>,
    history: Mutex<History>,
}

impl MasterSite {
    async fn sample(self: Arc<Self>) {
        loop {
            if let Ok(status) = self.admin.status_within(STATUS_TIME).await {
                self.history.lock().record(Instant::now(), &status.chunkds);
                *self.members.lock() = status.masters.into_iter().map(|master| master.address).collect();
            }
            tokio::time::sleep(throughput::SAMPLE_EVERY).await;
        }
    }
}

impl Site for MasterSite {
    async fn page(&self) -> Option<Markup> {
        Some(match self.admin.status_within(STATUS_TIME).await {
            Ok(status) => page::of_cluster(&self.address, &status, self.history.lock().plot(Instant::now())),
            Err(error) => {
                let members = self.members.lock().clone();
                page::without_leader(&self.address, &leaderless::status(&self.admin, &members, &error).await)
            }
        })
    }

    async fn metrics(&self) -> String {
        let counters = self.master.counters();
        // The leader alone reports on the cluster, so that a sum over all masters is right.
        let status = if counters.leader { self.admin.status_within(STATUS_TIME).await.ok() } else { None };
        metrics::master(&counters, status.as_ref())
    }
}
