//! `cairn mount`.
//!
//! A mount is two processes. The `keeper` holds the kernel's connection, and starts a `server` on it whenever
//! there is none. On a live mount the command asks the keeper to `swap` in the command's own executable.

mod child;
pub mod helper;
pub mod keeper;
mod messages;
pub mod point;
mod program;
pub mod server;
pub mod succession;
pub mod swap;
mod takeover;

use crate::{
    admin::{Admin, Target},
    daemon::{self, Daemon},
    layout::{Layout, user_directory},
    mount_table,
    output::{printable, say},
    process,
    units::{self, show_duration},
};
use anyhow::{Context, Result, bail};
use cairn_wire::{
    ids::Inode,
    master_api::{Question, Request},
};
use keeper::Keeper;
use messages::Settings;
use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};
use tokio::time::{Instant, sleep};

const DEFAULT_TIMEOUT: &str = "60s";
const EXPLAINING_TIME: Duration = Duration::from_secs(2);
/// Longer than the mount itself looks for a master, so that its own message comes first.
const MOUNTING_TIME: Duration = Duration::from_secs(120);

/// Mount a running cluster; `umount` ends it
///
/// On a live mount of the same cluster, it swaps in this executable and these options, with no error to any
/// program.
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
    /// Leave the caller's session once mounted. Not before: an automounter lets only its own process
    /// group reach the directory, and would have any other wait for this very mount.
    #[arg(long, hide = true, requires = "foreground")]
    detach: bool,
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
    #[arg(long, value_name = "DURATION", default_value = DEFAULT_TIMEOUT, value_parser = units::period)]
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
        let (cluster_file, point) = (self.target.file()?, mount_table::resolve(&self.mount)?);
        if cluster_file.starts_with(&point) {
            bail!("cannot mount {}: the cluster file is inside it", point.display());
        }
        let settings = self.settings(cluster_file)?;
        if settings.log.as_ref().is_some_and(|log| Path::new(log).starts_with(&point)) {
            bail!("cannot mount {}: the log is inside it", point.display());
        }
        if self.foreground {
            return process::block_on(self.keep(settings, point));
        }
        point::call_automounter(&point)?;
        process::block_on(async {
            match mount_table::at(&point)?.filter(|mounted| mounted.is_cairn() && !mounted.is_dead()) {
                Some(mounted) => {
                    swap::ask(&mounted, settings, swap::When::Always).await?;
                    say!(
                        "The mount at {} is now served by this executable.",
                        printable(point.as_os_str().as_encoded_bytes())
                    );
                    Ok(())
                }
                None => self.start(settings.cluster_file.as_ref(), &point).await,
            }
        })
    }

    fn settings(&self, cluster_file: PathBuf) -> Result<Settings> {
        Ok(Settings {
            cluster_file: cluster_file.into(),
            allow_other: self.allow_other,
            read_only: self.read_only,
            host: self.host.clone(),
            timeout: self.timeout,
            write_timeout: self.write_timeout,
            log: self.log.as_deref().map(mount_table::resolve).transpose()?.map(OsString::from),
        })
    }

    fn check(&self, point: &Path) -> Result<Admin> {
        let admin = self.target.connect()?;
        point::prepare(point, self.allow_other)?;
        // A filesystem without extended attributes can still be mounted on.
        drop(cairn_edge::store::mark_mount_point(point));
        Ok(admin)
    }

    async fn start(&self, cluster_file: &Path, point: &Path) -> Result<()> {
        self.check(point)?;
        let mut command = foreground_command(point, cluster_file, self.allow_other)?;
        command.args(["--detach", "--timeout", &show_duration(self.timeout)]);
        command.args(self.read_only.then_some("--read-only"));
        command.args(self.write_timeout.map(|time| format!("--write-timeout={}", show_duration(time))));
        command.args(self.host.as_ref().map(|host| format!("--host={host}")));
        let log = match &self.log {
            Some(log) => log.clone(),
            None => default_log(cluster_file, point)?,
        };
        let mut daemon = Daemon::start_attached(command, &log)?;
        await_mount(&mut daemon, point).await.inspect_err(|_| daemon.abandon())?;
        say!("{}", printable(format!("Mounted at {}. The log is {}.", point.display(), log.display())));
        Ok(())
    }

    async fn keep(&self, settings: Settings, point: PathBuf) -> Result<()> {
        settings.become_server()?;
        let admin = self.check(&point)?;
        admin.call(&Request::Ask(Question::Path { inode: Inode::ROOT })).await?;
        let cluster = admin.cluster.clone();
        drop(admin);
        let stop = process::stop_requested()?;
        let (keeper, child) = Keeper::mount(point, settings, cluster, self.detach).await?;
        keeper.run(child, stop).await
    }
}

/// Swaps this executable into the mount that `cairn up` made, if another serves it.
pub async fn refresh(point: &Path, cluster_file: &Path, allow_other: bool) -> Result<()> {
    let Some(mounted) = mount_table::at(point)? else { return Ok(()) };
    let settings = Settings {
        cluster_file: cluster_file.into(),
        allow_other,
        read_only: false,
        host: None,
        timeout: units::period(DEFAULT_TIMEOUT).map_err(anyhow::Error::msg)?,
        write_timeout: None,
        log: None,
    };
    swap::ask(&mounted, settings, swap::When::ProgramDiffers).await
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
    while !mount_table::at(point)?.is_some_and(|mounted| mounted.is_cairn()) {
        daemon.check()?;
        if Instant::now() > deadline {
            bail!("cannot mount {}: nothing happened in {}", point.display(), show_duration(MOUNTING_TIME));
        }
        sleep(daemon::POLL).await;
    }
    let Err(error) = point.metadata() else { return Ok(()) };
    // The keeper is on its way out, and its last words say why.
    let deadline = Instant::now() + EXPLAINING_TIME;
    while Instant::now() < deadline {
        daemon.check()?;
        sleep(daemon::POLL).await;
    }
    Err(error).with_context(|| format!("the mount at {} does not answer", point.display()))
}
