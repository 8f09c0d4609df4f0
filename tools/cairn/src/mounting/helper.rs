//! `mount.cairn`, which mount(8) runs for a filesystem of the type `cairn`. It is `cairn` under another name.

use super::point;
use crate::{files, mount_table, output::warn, process};
use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args as _, FromArgMatches};
use std::{
    ffi::OsString,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
};
use tokio::time::{sleep, timeout};

pub const NAME: &str = "mount.cairn";

/// These are for mount(8) and systemd, or are how Cairn mounts anyway.
const NOT_OURS: [&str; 16] = [
    "_netdev",
    "async",
    "auto",
    "comment",
    "defaults",
    "exec",
    "noatime",
    "noauto",
    "nodev",
    "nodiratime",
    "nofail",
    "nosuid",
    "nouser",
    "relatime",
    "rw",
    "default_permissions",
];

/// Mount Cairn from /etc/fstab
#[derive(clap::Parser)]
#[command(name = NAME, version)]
#[command(after_help = "Example:\n  mount.cairn /etc/cairn/cluster.toml /mnt/cairn -o allow_other\n\n\
    In /etc/fstab:\n  /etc/cairn/cluster.toml /mnt/cairn cairn allow_other,_netdev,nofail 0 0")]
pub struct Args {
    /// The cluster file
    cluster: PathBuf,
    /// An empty directory
    mount: PathBuf,
    /// ro, allow_other, host=NAME, timeout=DURATION, write_timeout=DURATION, log=FILE: as for `cairn mount`.
    /// It waits as long as `timeout` for the masters to start.
    #[arg(short, value_delimiter = ',')]
    options: Vec<String>,
    /// Ignore options that it does not know
    #[arg(short)]
    sloppy: bool,
    /// Only check the options
    #[arg(short)]
    fake: bool,
    #[arg(short, short_alias = 'v', hide = true, action = clap::ArgAction::Count)]
    no_effect: u8,
}

impl Args {
    fn translate(&self) -> Result<super::Args> {
        let mut words: Vec<OsString> = vec![NAME.into(), "--cluster".into(), self.cluster.clone().into()];
        for option in &self.options {
            match option.split('=').next().unwrap_or_default() {
                "ro" => words.push("--read-only".into()),
                name @ ("allow_other" | "host" | "timeout" | "write_timeout" | "log") => {
                    words.push(format!("--{}{}", name.replace('_', "-"), &option[name.len()..]).into());
                }
                name if self.sloppy || NOT_OURS.contains(&name) || name.to_lowercase().starts_with("x-") => {}
                name => bail!("Cairn has no mount option {name:?}; see mount.cairn(8)"),
            }
        }
        words.extend(["--".into(), self.mount.clone().into()]);
        let parser = super::Args::augment_args(clap::Command::new(NAME).args_override_self(true));
        let parsed =
            parser.try_get_matches_from(words).and_then(|words| super::Args::from_arg_matches(&words));
        parsed.map_err(|error| {
            anyhow!("{}", error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "))
        })
    }

    pub fn run(self) -> Result<()> {
        let mut args = self.translate()?;
        let (cluster_file, point) = (args.target.file()?, mount_table::resolve(&self.mount)?);
        if self.fake {
            return Ok(());
        }
        point::call_automounter(&point)?;
        // `mount -a` cannot tell that the line is mounted already, since the kernel's table does not name the file.
        let is_mounted = mount_table::at(&point)?
            .is_some_and(|mounted| mounted.is_cairn() && !mounted.is_dead())
            && files::attribute(&point, "cluster")? == cluster_file.as_os_str().as_bytes();
        if is_mounted {
            return Ok(());
        }
        if rustix::process::geteuid().is_root() {
            args.log.get_or_insert_with(|| super::log_in("/var/log/cairn".as_ref(), &point));
        }
        process::block_on(async {
            let admin = args.target.connect()?;
            // After a power cut, the masters' machines may be slower to start than this one.
            let started = async {
                while !admin.is_anyone_there().await {
                    sleep(10 * crate::daemon::POLL).await;
                }
            };
            drop(timeout(args.timeout, started).await);
            Ok(())
        })?;
        args.run()?;
        if self.options.iter().any(|option| option == "_netdev")
            && let Err(error) = record_netdev(&point)
        {
            warn(format!(
                "at shutdown, {} may be unmounted after the network has gone: {error:#}",
                point.display()
            ));
        }
        Ok(())
    }
}

/// Has mount(8) note `_netdev` in its own table, which it leaves to a helper. The kernel's table has no such option, and
/// without the note systemd takes the mount for a local one, which it may stop after the network and the servers.
fn record_netdev(point: &Path) -> Result<()> {
    let mut mount = Command::new("/bin/mount");
    mount.args([
        "--fake",
        "--internal-only",
        "--no-canonicalize",
        "-t",
        "fuse.cairn",
        "-o",
        "_netdev",
        "cairn",
    ]);
    let output = mount.arg(point).output().context("cannot run /bin/mount")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}
