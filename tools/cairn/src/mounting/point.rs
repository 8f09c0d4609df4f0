//! What must hold before mounting, checked first so that a failure starts nothing.

use crate::mount_table;
use anyhow::{Context, Result, bail};
use rustix::fs::Access;
use std::{
    fs::{self, File},
    io,
    path::Path,
};

/// If an automounter is in charge of the path, has it mount there. It does nothing for the mount command
/// that the automounter itself has started.
pub fn call_automounter(point: &Path) -> Result<()> {
    if mount_table::at(point)?.is_some_and(|mounted| mounted.is_automounter()) {
        fs::read_dir(point).with_context(|| format!("the automounter cannot mount {}", point.display()))?;
    }
    Ok(())
}

/// Leaves an empty directory at the resolved path that this user can mount on, in place of any
/// dead mount of Cairn's.
pub fn prepare(point: &Path, allow_other: bool) -> Result<()> {
    check_fuse(allow_other)
        .and_then(|()| clear(point))
        .with_context(|| format!("cannot mount {}", point.display()))
}

fn clear(point: &Path) -> Result<()> {
    while let Some(mounted) = mount_table::at(point)?.filter(|mounted| !mounted.is_automounter()) {
        if !(mounted.is_cairn() && mounted.is_dead()) {
            bail!("it is in use: a {} filesystem is mounted there", mounted.filesystem);
        }
        mounted.detach()?;
    }
    if point.exists() && !point.is_dir() {
        bail!("it is not a directory");
    }
    fs::create_dir_all(point).context("cannot create it")?;
    if let Some(entry) = fs::read_dir(point)?.next() {
        bail!("it is not empty, and the mount would hide {:?}; use an empty directory", entry?.file_name());
    }
    rustix::fs::access(point, Access::WRITE_OK).context("this user may not write to it")
}

fn check_fuse(allow_other: bool) -> Result<()> {
    match File::options().read(true).write(true).open("/dev/fuse") {
        Ok(_) => {}
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            bail!("/dev/fuse is missing; run `modprobe fuse`, or give the container `--device /dev/fuse`")
        }
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            bail!("/dev/fuse is closed to this user; root can open it with `chmod 666 /dev/fuse`")
        }
        Err(error) => bail!("cannot open /dev/fuse: {error}"),
    }
    if rustix::process::geteuid().is_root() {
        return Ok(());
    }
    if std::process::Command::new("fusermount3").arg("--version").output().is_err() {
        bail!("fusermount3 not found; install the fuse3 package");
    }
    let permits = |settings: String| {
        settings.lines().any(|line| line.split('#').next().map(str::trim) == Some("user_allow_other"))
    };
    if allow_other && !fs::read_to_string("/etc/fuse.conf").is_ok_and(permits) {
        bail!("--allow-other needs root, or the line user_allow_other in /etc/fuse.conf");
    }
    Ok(())
}
