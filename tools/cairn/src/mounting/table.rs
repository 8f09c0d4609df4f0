//! The kernel's table of mounts, and taking a mount out of it.

use anyhow::{Context, Result, bail};
use rustix::{io::Errno, mount::UnmountFlags};
use std::{
    ffi::OsString,
    fs, io,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

/// A dead mount refuses a call at once. One that takes this long is alive, and waiting.
const PROBE_TIME: Duration = Duration::from_secs(1);
/// The most processes named as using a busy mount.
const USERS_NAMED: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mounted {
    pub point: PathBuf,
    pub device: u64,
    pub filesystem: String,
}

pub fn all() -> io::Result<Vec<Mounted>> {
    Ok(fs::read("/proc/self/mountinfo")?.split(|byte| *byte == b'\n').filter_map(parse).collect())
}

/// The topmost mount on a resolved path.
pub fn at(point: &Path) -> io::Result<Option<Mounted>> {
    Ok(all()?.into_iter().rfind(|mounted| mounted.point == point))
}

fn parse(line: &[u8]) -> Option<Mounted> {
    let fields: Vec<&[u8]> = line.split(|byte| *byte == b' ').collect();
    let (major, minor) = str::from_utf8(fields.get(2)?).ok()?.split_once(':')?;
    let filesystem = fields.iter().skip_while(|field| **field != b"-").nth(1)?;
    // The kernel writes a space, tab, newline or backslash as a backslash and three octal digits.
    let mut pieces = fields.get(4)?.split(|byte| *byte == b'\\');
    let mut point = pieces.next()?.to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(3)?;
        point.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?);
        point.extend(rest);
    }
    Some(Mounted {
        point: OsString::from_vec(point).into(),
        device: rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?),
        filesystem: String::from_utf8_lossy(filesystem).into_owned(),
    })
}

impl Mounted {
    pub fn is_cairn(&self) -> bool {
        self.filesystem == "fuse.cairn"
    }

    /// Whether the process that served it is gone.
    pub fn is_dead(&self) -> bool {
        let ((done, answer), point) = (std::sync::mpsc::channel(), self.point.clone());
        std::thread::spawn(move || done.send(rustix::fs::statvfs(&point).err()));
        matches!(answer.recv_timeout(PROBE_TIME), Ok(Some(Errno::NOTCONN | Errno::CONNABORTED)))
    }

    /// Unmounts it, unless it is busy.
    pub fn unmount(&self) -> Result<()> {
        self.remove(UnmountFlags::empty(), "-u").map_err(|error| match self.users() {
            users if users.is_empty() => error,
            users => {
                anyhow::anyhow!("{} is busy: it is in use by {}", self.point.display(), users.join(", "))
            }
        })
    }

    /// Takes it out of the tree now. Files that are open on it stay so.
    pub fn detach(&self) -> Result<()> {
        self.remove(UnmountFlags::DETACH, "-uz")
    }

    fn remove(&self, flags: UnmountFlags, helper_flags: &str) -> Result<()> {
        let failure = || format!("cannot unmount {}", self.point.display());
        match rustix::mount::unmount(&self.point, flags) {
            Err(Errno::PERM) => {}
            outcome => return outcome.with_context(failure),
        }
        let helper = Command::new("fusermount3").args([helper_flags, "--"]).arg(&self.point).output();
        let helper = helper.context("cannot run fusermount3").with_context(failure)?;
        if !helper.status.success() {
            bail!("{}: {}", failure(), String::from_utf8_lossy(&helper.stderr).trim());
        }
        Ok(())
    }

    /// The processes, of those that this user may inspect, that hold something on it.
    fn users(&self) -> Vec<String> {
        let entries =
            |path: &Path| fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
        let mapped = [b" ", self.point.as_os_str().as_bytes(), b"/"].concat();
        let mut users = Vec::new();
        for process in entries(Path::new("/proc")) {
            let Some(pid) = process.file_name().and_then(|name| name.to_str()?.parse::<u32>().ok()) else {
                continue;
            };
            let mut links =
                entries(&process.join("fd")).chain(["cwd", "root", "exe"].map(|name| process.join(name)));
            if links.any(|link| fs::read_link(link).is_ok_and(|target| target.starts_with(&self.point)))
                || fs::read(process.join("maps"))
                    .is_ok_and(|maps| maps.windows(mapped.len()).any(|text| text == mapped))
            {
                let name = fs::read_to_string(process.join("comm")).unwrap_or_default();
                users.push(format!("{} (pid {pid})", name.trim()));
            }
        }
        if users.len() > USERS_NAMED {
            let more = users.split_off(USERS_NAMED).len();
            users.push(format!("and {more} more"));
        }
        users
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_may_hold_spaces_and_backslashes() {
        let line = br"91 25 0:57 / /srv/my\040files\134x rw,nosuid shared:4 - fuse.cairn cairn rw";
        let mounted = parse(line).unwrap();
        assert_eq!(mounted.point, Path::new(r"/srv/my files\x"));
        assert_eq!(mounted.device, rustix::fs::makedev(0, 57));
        assert!(mounted.is_cairn());
    }
}
