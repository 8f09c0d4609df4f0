//! `cairn up`.

use super::{
    down::stop_servers,
    launch::Launch,
    settings::{MOST_MASTERS, Settings},
};
use crate::{
    daemon,
    layout::{Layout, MOUNT},
    mount_table,
    mounting::point,
    output::{count, say},
    process::check_owner,
    servers::init::Safety,
    units,
};
use anyhow::{Context, Result, bail, ensure};
use cairn_wire::{
    cluster::Cluster,
    redundancy::{Code, Redundancy},
};
use clap::value_parser;
use std::{
    net::TcpListener,
    path::{Path, PathBuf},
    time::Duration,
};

const MOST_CHUNKDS: i64 = 64;

/// Start a cluster on this machine, and mount it
///
/// A server that crashes is started again.
/// Run again, `up` starts whatever is not running, with the saved settings, and replaces a dead mount.
/// If the master's directory is lost or damaged, it is rebuilt from the chunkds.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cairn up ~/mnt --dir /srv/cairn --masters 3 --chunkds 4")]
pub struct Args {
    /// An empty directory, made if it is missing
    mount: PathBuf,
    /// Where to keep the data [default: ~/.local/share/cairn]
    #[arg(long, value_name = "DATA")]
    dir: Option<PathBuf>,
    /// Masters to run; three survive the loss of one [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=i64::from(MOST_MASTERS)))]
    masters: Option<u8>,
    /// Chunk servers to run [default: 3, or one for each shard of a code]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=MOST_CHUNKDS))]
    chunkds: Option<u8>,
    #[command(flatten)]
    safety: Safety,
    /// The most that each chunkd may store [default: the disk's free space]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    capacity: Option<u64>,
    /// Use TLS on loopback too
    #[arg(long)]
    tls: bool,
    /// Let other users into the mount, under the files' permissions
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    allow_other: Option<bool>,
    /// How long a chunkd may be down before its replicas are copied again [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    grace: Option<Duration>,
    /// Open the cluster to other machines, which reach this one at HOST
    #[arg(long, value_name = "HOST", value_parser = units::host)]
    advertise: Option<String>,
    /// Serve the status page and metrics on loopback: masters from PORT, chunkds from PORT+10; 0 ends it
    #[arg(long, value_name = "PORT", value_parser = value_parser!(u16).range(..=65_000))]
    http: Option<u16>,
    /// Take the empty directory of this server, such as chunkd-2, for a new disk: the old one is lost for good
    #[arg(long, value_name = "NAME")]
    replace: Vec<String>,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let (layout, point) = (Layout::new(self.dir.as_deref())?, mount_table::resolve(&self.mount)?);
        if layout.root.starts_with(&point) {
            bail!("cannot mount {}: it would hide the data in {}", point.display(), layout.root.display());
        }
        ensure!(point.to_str().is_some(), "cannot mount {}: the path is not UTF-8", point.display());
        // Once before anything is made, so that a mistake leaves nothing behind.
        let turn = if layout.root.is_dir() { Some(layout.take_turn()?) } else { None };
        self.plan(&layout, &point)?;
        drop(turn);
        layout.create()?;
        let _turn = layout.take_turn()?;
        let Plan { settings, cluster, is_new, must_restart, is_mounted } = self.plan(&layout, &point)?;
        if must_restart {
            stop_servers(&layout, &settings).await?;
        }
        settings.save(&layout)?;
        if is_new || must_restart {
            cluster.save(&layout.cluster_file()).context("cannot write the cluster file")?;
        }
        Launch::new(&layout, settings.clone(), is_new, &self.replace, self.masters)?.run(!is_mounted).await?;
        if is_mounted {
            crate::mounting::refresh(&point, &layout.cluster_file(), settings.allow_other).await?;
        }
        // Masters may have joined since the plan was made.
        describe(&layout, &settings, &Cluster::load(&layout.cluster_file())?);
        Ok(())
    }

    fn plan(&self, layout: &Layout, point: &Path) -> Result<Plan> {
        check_owner(&layout.settings())?;
        let saved = Settings::load(layout)?;
        let is_new = !layout.cluster_file().exists();
        if is_new && !layout.is_empty("master-1") {
            bail!(
                "{} is missing, and the data here is of no use without it; restore it",
                layout.cluster_file().display()
            );
        }
        if !is_new && saved.is_none() {
            bail!(
                "{} was not made by `cairn up`; use `cairn mount`, or another --dir",
                layout.cluster_file().display()
            );
        }
        let saved = match saved {
            Some(saved) if !is_new => saved,
            _ => Settings::new(),
        };
        let cluster = if is_new { None } else { Some(self.saved_cluster(layout)?) };
        // A master that was removed keeps its port and its directory, but does not count.
        let members = cluster.as_ref().map_or(&[][..], |cluster| &cluster.masters);
        let is_member = |port: &&u16| members.contains(&saved.address(**port));
        let mut settings = self.amend(saved.clone(), saved.master_ports.iter().filter(is_member).count())?;
        settings.mount = point.to_owned();
        for name in &self.replace {
            if !saved.master_names().chain(saved.chunkd_names()).any(|known| known == *name) {
                bail!("cannot replace {name}: this cluster has no such server");
            }
            if name.starts_with("chunkd") && !layout.is_empty(name) {
                bail!("cannot replace {name}: {} is not empty", layout.root.join(name).display());
            }
        }
        let mut cluster = match cluster {
            Some(cluster) => cluster,
            None => self.new_cluster(&settings)?,
        };
        for address in &mut cluster.masters {
            if let Some(port) = saved.master_ports.iter().find(|port| saved.address(**port) == *address) {
                *address = settings.address(*port);
            }
        }
        let is_mounted = !is_new
            && daemon::holder(&layout.lock(MOUNT))?.is_some()
            && mount_table::at(&saved.mount)?.is_some_and(|mounted| mounted.is_cairn() && !mounted.is_dead());
        if is_mounted && saved.mount != point {
            bail!(
                "this cluster is mounted at {}; run `cairn down` first, or `cairn mount` for a second mount",
                saved.mount.display()
            );
        }
        if is_mounted && saved.allow_other != settings.allow_other {
            bail!("--allow-other cannot change while the cluster is mounted; run `cairn down` first");
        }
        if !is_mounted {
            point::prepare(point, settings.allow_other)?;
        }
        Ok(Plan { must_restart: settings.servers != saved.servers, settings, cluster, is_new, is_mounted })
    }

    /// The settings with this run's flags laid over them. So many of their masters are `members` of the group.
    fn amend(&self, mut settings: Settings, members: usize) -> Result<Settings> {
        if let Some(host) = &self.advertise {
            ensure!(!units::is_wildcard(host), "--advertise {host} is no address that others can call");
            TcpListener::bind(format!("{host}:0"))
                .with_context(|| format!("--advertise {host} is not this machine"))?;
        }
        settings.allow_other = self.allow_other.unwrap_or(settings.allow_other);
        let servers = &mut settings.servers;
        servers.advertise = self.advertise.clone().or(servers.advertise.take());
        servers.http = self.http.or(servers.http).filter(|port| *port != 0);
        servers.capacity = self.capacity.or(servers.capacity);
        servers.grace = self.grace.map(units::show_duration).or(servers.grace.take());
        let masters = wanted(self.masters, members, 1, "master", "remove-master")?;
        while settings.master_ports.len() < masters {
            settings.master_ports.push(settings.free_port()?);
        }
        let usual = self.safety.replicas.and_then(Redundancy::code).map_or(3, Code::width);
        let chunkds = wanted(self.chunkds, settings.chunkd_ports.len(), usual, "chunkd", "drain")?;
        while settings.chunkd_ports.len() < chunkds {
            settings.chunkd_ports.push(settings.free_port()?);
        }
        Ok(settings)
    }

    fn new_cluster(&self, settings: &Settings) -> Result<Cluster> {
        let masters = settings.master_ports.iter().map(|port| settings.address(*port)).collect();
        let mut cluster = self.safety.generate(masters)?;
        cluster.tls_on_loopback = self.tls;
        let (replicas, chunkds) = (cluster.replicas, settings.chunkd_ports.len());
        if let Some(code) = replicas.code().filter(|code| code.width() > chunkds) {
            bail!(
                "--replicas {code} needs {} chunkds, one for each shard, and --chunkds is {chunkds}",
                code.width()
            );
        }
        if replicas.width() > chunkds {
            bail!(
                "--replicas {replicas} is above --chunkds {chunkds}; each replica needs a chunkd of its own"
            );
        }
        Ok(cluster)
    }

    fn saved_cluster(&self, layout: &Layout) -> Result<Cluster> {
        let cluster = Cluster::load(&layout.cluster_file())?;
        let Safety { replicas, min_replicas } = self.safety;
        if replicas.is_some_and(|asked| asked != cluster.replicas) {
            bail!(
                "this cluster was made with --replicas {}; use `cairn replicas` to change a tree's count",
                cluster.replicas
            );
        }
        if min_replicas.is_some_and(|asked| asked != cluster.min_replicas) {
            bail!("this cluster was made with --min-replicas {}", cluster.min_replicas);
        }
        if self.tls && !cluster.tls_on_loopback {
            bail!(
                "this cluster was made without --tls; run `cairn down`, and set tls_on_loopback in its cluster file"
            );
        }
        Ok(cluster)
    }
}

/// How many servers of a kind to run. There can be fewer only through `cairn COMMAND`.
fn wanted(asked: Option<u8>, has: usize, default: usize, kind: &str, command: &str) -> Result<usize> {
    match asked.map(usize::from) {
        Some(asked) if asked < has => {
            bail!(
                "--{kind}s {asked} is fewer than the {has} that this cluster has; see `cairn {command} --help`"
            )
        }
        Some(asked) => Ok(asked),
        None if has == 0 => Ok(default),
        None => Ok(has),
    }
}

/// What the flags and the state of DATA come to.
struct Plan {
    settings: Settings,
    cluster: Cluster,
    is_new: bool,
    must_restart: bool,
    is_mounted: bool,
}

fn describe(layout: &Layout, settings: &Settings, cluster: &Cluster) {
    say!(
        "Cairn is mounted at {}, with {}, {} and {} of each chunk.",
        settings.mount.display(),
        count(cluster.masters.len() as u64, "master"),
        count(settings.chunkd_ports.len() as u64, "chunkd"),
        match cluster.replicas.code() {
            Some(code) => format!("{code} shards"),
            None => count(cluster.replicas.copies().into(), "replica"),
        },
    );
    say!("The data is in {}. Replicas on one disk do not survive that disk.", layout.root.display());
    if settings.servers.advertise.is_some() {
        say!("Other machines join with a copy of {}.", layout.cluster_file().display());
    }
    if let Some(port) = settings.http_port(false, 0) {
        say!("The status page is at http://127.0.0.1:{port}/.");
    }
}
