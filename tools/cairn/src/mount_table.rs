//! The kernel's table of mounts, and taking a mount out of it.

use anyhow::{Context, Result, bail};
use cairn_edge::store::unescape;
use rustix::{io::Errno, mount::UnmountFlags};
use std::{
    collections::HashSet,
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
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
    /// Who made it, if it is a FUSE mount.
    pub owner: Option<u32>,
    id: u32,
    parent: u32,
    /// The directory of its filesystem that it shows.
    pub root: PathBuf,
}

/// The path as the table would have it, though it may not exist or be a dead mount.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for step in std::path::absolute(path)?.components() {
        if step == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(step);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    Ok(resolved)
}

pub fn all() -> io::Result<Vec<Mounted>> {
    seen_by(Path::new("/proc/self"))
}

fn seen_by(process: &Path) -> io::Result<Vec<Mounted>> {
    Ok(fs::read(process.join("mountinfo"))?.split(|byte| *byte == b'\n').filter_map(parse).collect())
}

/// Has the kernel read a mount's files ahead in requests of 1 MiB, where it would ask for 128 KiB at a time. Only root may.
pub fn widen_read_ahead(device: u64) -> io::Result<()> {
    let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
    fs::write(format!("/sys/class/bdi/{major}:{minor}/read_ahead_kb"), "1024")
}

/// Whether any process sees something mounted inside the filesystem `device`, at a path that has this name in it.
pub fn leads_to_mount(device: u64, name: &[u8]) -> bool {
    let mut namespaces = HashSet::new();
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.path());
    // The namespace of another user's process cannot be told, though its table can be read.
    let mut tables = processes
        .filter(|process| fs::read_link(process.join("ns/mnt")).map_or(true, |seen| namespaces.insert(seen)))
        .filter_map(|process| seen_by(&process).ok());
    tables.any(|table| {
        table.iter().filter(|outer| outer.device == device).any(|outer| {
            table.iter().filter(|inner| inner.parent == outer.id).any(|inner| {
                let below = inner.point.strip_prefix(&outer.point).unwrap_or(&inner.point);
                outer.root.iter().chain(below).any(|step| step.as_bytes() == name)
            })
        })
    })
}

/// The topmost mount on a resolved path.
pub fn at(point: &Path) -> io::Result<Option<Mounted>> {
    Ok(all()?.into_iter().rfind(|mounted| mounted.point == point))
}

fn parse(line: &[u8]) -> Option<Mounted> {
    let fields: Vec<&[u8]> = line.split(|byte| *byte == b' ').collect();
    let text = |field: usize| str::from_utf8(fields.get(field)?).ok();
    let (major, minor) = text(2)?.split_once(':')?;
    // After the dash come the type, the source and the filesystem's options.
    let dash = fields.iter().position(|field| *field == b"-")?;
    let owner =
        text(dash + 3).unwrap_or_default().split(',').find_map(|option| option.strip_prefix("user_id="));
    Some(Mounted {
        point: unescape(fields.get(4)?),
        device: rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?),
        filesystem: String::from_utf8_lossy(fields.get(dash + 1)?).into_owned(),
        owner: owner.and_then(|owner| owner.parse().ok()),
        id: text(0)?.parse().ok()?,
        parent: text(1)?.parse().ok()?,
        root: unescape(fields.get(3)?),
    })
}

impl Mounted {
    pub fn is_cairn(&self) -> bool {
        self.filesystem == "fuse.cairn"
    }

    /// Whether it only holds the place of a filesystem that is mounted over it on first use.
    pub fn is_automounter(&self) -> bool {
        self.filesystem == "autofs"
    }

    /// Whether its keeper and the process that served it are gone.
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

    /// What is mounted inside it, and the processes that hold something on it, of those that this user may inspect.
    fn users(&self) -> Vec<String> {
        let entries =
            |path: &Path| fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
        let mapped = [b" ", self.point.as_os_str().as_bytes(), b"/"].concat();
        let inside = all().into_iter().flatten().filter(|inner| inner.parent == self.id);
        let mut users: Vec<String> =
            inside.map(|inner| format!("the mount at {}", inner.point.display())).collect();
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
