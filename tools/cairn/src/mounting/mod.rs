//! `cairn mount`.

pub mod helper;
pub mod point;
pub mod table;

use crate::{
    admin::{Admin, Target},
    daemon::{self, Daemon},
    local::layout::{Layout, user_directory},
    output::say,
    process,
    units::{self, show_duration},
};
use anyhow::{Context, Result, bail};
use cairn_client::Client;
use cairn_mount::Mount;
use cairn_wire::{master_api::Request, os::OsHost};
use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};
use tokio::time::{Instant, sleep, timeout};

/// After SIGTERM, files that are still open get this long to be closed.
const CLOSING_TIME: Duration = Duration::from_secs(5);
/// Longer than the mount itself looks for a master, so that its own message comes first.
const MOUNTING_TIME: Duration = Duration::from_secs(120);

/// Mount a running cluster; `umount` ends it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cairn mount /mnt/cairn --cluster cluster.toml")]
pub struct Args {
    /// An empty directory, made if it is missing
    mount: PathBuf,
    #[command(flatten)]
    target: Target,
    /// Stay until it is unmounted, and log to standard error
    #[arg(long)]
    foreground: bool,
    /// Let other users in, under the files' permissions
    #[arg(long)]
    allow_other: bool,
    /// Refuse every change
    #[arg(long)]
    read_only: bool,
    /// This machine's name, for finding the nearest replica [default: its host name]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// How long calls wait for an unreachable cluster before EIO
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = units::period)]
    timeout: Duration,
    /// The same for write, fsync and close [default: for ever]
    #[arg(long, value_name = "DURATION", value_parser = units::period)]
    write_timeout: Option<Duration>,
    /// Where to log [default: in DATA/logs, or else in ~/.local/state/cairn]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (cluster_file, point) = (self.target.file()?, point::resolve(&self.mount)?);
        if cluster_file.starts_with(&point) {
            bail!("cannot mount {}: the cluster file is inside it", point.display());
        }
        if self.foreground {
            self.serve(cluster_file, &point)
        } else {
            process::block_on(self.start(&cluster_file, &point))
        }
    }

    fn check(&self, point: &Path) -> Result<Admin> {
        let admin = self.target.connect()?;
        point::prepare(point, self.allow_other)?;
        Ok(admin)
    }

    async fn start(&self, cluster_file: &Path, point: &Path) -> Result<()> {
        self.check(point)?;
        let mut command = foreground_command(point, cluster_file, self.allow_other)?;
        command.args(["--timeout", &show_duration(self.timeout)]);
        command.args(self.read_only.then_some("--read-only"));
        command.args(self.write_timeout.map(|time| format!("--write-timeout={}", show_duration(time))));
        command.args(self.host.as_ref().map(|host| format!("--host={host}")));
        let log = self.log.clone().map_or_else(|| default_log(cluster_file, point), Ok)?;
        let mut daemon = Daemon::start(command, &log, None)?;
        await_mount(&mut daemon, point).await.inspect_err(|_| daemon.abandon())?;
        say!("Mounted at {}. The log is {}.", point.display(), log.display());
        Ok(())
    }

    fn serve(&self, cluster_file: PathBuf, point: &Path) -> Result<()> {
        process::become_server(self.log.as_deref().map(process::open_log).transpose()?);
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (client, stop) = runtime.block_on(async {
            let admin = self.check(point)?;
            admin.call(&Request::Status).await?;
            let mut options = cairn_client::Options::default();
            (options.patience, options.write_patience) = (self.timeout, self.write_timeout);
            let client = Client::with_host(OsHost::shared(self.host.clone())?, &admin.cluster, options)?;
            client.ready().await?;
            client.announce_mount(point);
            anyhow::Ok((client, process::stop_requested()?))
        })?;
        let options =
            cairn_mount::Options { allow_other: self.allow_other, read_only: self.read_only, cluster_file };
        let mount = Mount::start(client, runtime.handle().clone(), point, options)
            .with_context(|| format!("cannot mount {}", point.display()))?;
        let ours = table::at(point)?;
        tracing::info!("mounted at {}", point.display());
        let mut served = runtime.spawn_blocking(move || mount.wait());
        let outcome = runtime.block_on(async {
            tokio::select! {
                ended = &mut served => return Ok(ended??),
                () = stop => {}
            }
            if let Some(mounted) = table::at(point)?.filter(|now| Some(now) == ours.as_ref()) {
                mounted.detach()?;
            }
            match timeout(CLOSING_TIME, served).await {
                Ok(ended) => ended??,
                Err(_) => tracing::warn!("stopping while the mount is still in use"),
            }
            anyhow::Ok(())
        });
        tracing::info!("unmounted");
        runtime.shutdown_background();
        outcome
    }
}

fn default_log(cluster_file: &Path, point: &Path) -> Result<PathBuf> {
    let directory = match Layout::around(cluster_file) {
        Some(layout) => layout.logs(),
        None => user_directory("XDG_STATE_HOME", ".local/state").context("name a log with --log")?,
    };
    Ok(log_in(&directory, point))
}

fn log_in(directory: &Path, point: &Path) -> PathBuf {
    let mut name = OsString::from("mount-");
    name.push(point.file_name().unwrap_or_default());
    name.push(".log");
    directory.join(name)
}

pub fn foreground_command(point: &Path, cluster_file: &Path, allow_other: bool) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("mount").arg(point).arg("--cluster").arg(cluster_file).arg("--foreground");
    command.args(allow_other.then_some("--allow-other"));
    Ok(command)
}

/// Returns once the daemon's mount answers.
pub async fn await_mount(daemon: &mut Daemon, point: &Path) -> Result<()> {
    let deadline = Instant::now() + MOUNTING_TIME;
    while !table::at(point)?.is_some_and(|mounted| mounted.is_cairn()) {
        daemon.check()?;
        if Instant::now() > deadline {
            bail!("cannot mount {}: nothing happened in {}", point.display(), show_duration(MOUNTING_TIME));
        }
        sleep(daemon::POLL).await;
    }
    point.metadata().with_context(|| format!("the mount at {} does not answer", point.display()))?;
    Ok(())
}
