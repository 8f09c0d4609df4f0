//! Makes the directory of a new store: private, and never in the place of a mount that is away.
//!
//! A mount point with nothing mounted looks like any empty directory. A store that began there would know nothing
//! of the real one, and would hand out its fencing tokens again. So Cairn marks each directory that it mounts on,
//! with an attribute that can be seen only while the mount is away. `/etc/fstab` names other mount points.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::XattrFlags;

/// Its value is the directory's inode number, so that a copy of the directory is no mount point.
const MARK: &str = "user.cairn.mount-point";
const PRIVATE: u32 = 0o700;
const SET_GROUP: u32 = 0o2000;
const OTHERS: u32 = 0o007;

/// Readies `dir` to hold a store. Call it once, at the start: a store that goes missing later is an error.
///
/// A directory that holds anything is left as it is. One that is missing or empty is made private, which covers
/// all that will be in it. An empty one with the set-group-ID bit was made for sharing, and its group keeps its rights.
/// The caller's error should name the directory.
pub fn prepare(dir: &Path) -> io::Result<()> {
    make_if_new(dir).map_err(|error| {
        let cause = match error.kind() {
            ErrorKind::NotConnected => "its mount is dead; mount it again".to_owned(),
            _ => error.to_string(),
        };
        io::Error::new(error.kind(), cause)
    })
}

fn make_if_new(dir: &Path) -> io::Result<()> {
    let dir = std::path::absolute(dir)?;
    if holds_anything(&dir)? {
        return Ok(());
    }
    check_mounted(&dir)?;
    if let Some(parent) = dir.parent() {
        fs::create_dir_all(parent)?;
    }
    match DirBuilder::new().mode(PRIVATE).create(&dir) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => make_private(&dir),
        result => result,
    }
}

fn holds_anything(dir: &Path) -> io::Result<bool> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        entries => entries?,
    };
    for entry in entries {
        if entry?.file_name() != "lost+found" {
            return Ok(true);
        }
    }
    Ok(false)
}

fn make_private(dir: &Path) -> io::Result<()> {
    let mode = fs::metadata(dir)?.mode() & 0o7777;
    let wanted = if mode & SET_GROUP != 0 { mode & !OTHERS } else { mode & PRIVATE };
    if mode == wanted {
        return Ok(());
    }
    fs::set_permissions(dir, Permissions::from_mode(wanted)).map_err(|error| {
        let why =
            format!("others can enter it, and that cannot be changed: {error}; name a new directory in it");
        io::Error::new(error.kind(), why)
    })
}

/// Marks a directory that is about to be mounted on.
pub fn mark_mount_point(point: &Path) -> io::Result<()> {
    let inode = fs::metadata(point)?.ino().to_string();
    Ok(rustix::fs::setxattr(point, MARK, inode.as_bytes(), XattrFlags::empty())?)
}

fn is_marked(dir: &Path) -> bool {
    let mut value = [0; 20];
    let Ok(length) = rustix::fs::getxattr(dir, MARK, &mut value[..]) else { return false };
    fs::metadata(dir).is_ok_and(|status| status.ino().to_string().as_bytes() == &value[..length])
}

/// Fails if `path`, which need not exist, lies under a mount point that has nothing mounted.
pub fn check_mounted(path: &Path) -> io::Result<()> {
    let mounted = mount_points(&fs::read("/proc/self/mounts")?);
    let listed = mount_points(&fs::read("/etc/fstab").unwrap_or_default());
    let path = resolve(&std::path::absolute(path)?)?;
    let is_mounted = |dir: &Path| dir.parent().is_none() || mounted.iter().any(|point| point == dir);
    for dir in path.ancestors().take_while(|dir| !is_mounted(dir)) {
        let otherwise = if is_marked(dir) {
            "remove that directory"
        } else if listed.iter().any(|point| point == dir) {
            "take it out of /etc/fstab"
        } else {
            continue;
        };
        let dir = dir.display();
        return Err(io::Error::other(format!(
            "nothing is mounted on {dir}; mount it, or {otherwise} if it is no longer a mount point"
        )));
    }
    Ok(())
}

/// An absolute path without links, as far as it exists.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == ErrorKind::NotFound => {
            Ok(resolve(parent)?.join(name))
        }
        (resolved, ..) => resolved,
    }
}

/// The second column of a table in the format of fstab(5).
fn mount_points(table: &[u8]) -> Vec<PathBuf> {
    let lines = table.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().starts_with(b"#"));
    let fields =
        lines.filter_map(|line| line.split(u8::is_ascii_whitespace).filter(|it| !it.is_empty()).nth(1));
    fields.map(unescape).collect()
}

/// A path from a table of mounts, which has a backslash and three octal digits for a space, a tab, a line end and a backslash.
pub fn unescape(field: &[u8]) -> PathBuf {
    let (mut plain, mut rest) = (Vec::new(), field);
    while let [first, after @ ..] = rest {
        let digits = after.get(..3).and_then(|digits| str::from_utf8(digits).ok());
        match digits.and_then(|digits| u8::from_str_radix(digits, 8).ok()) {
            Some(byte) if *first == b'\\' => {
                plain.push(byte);
                rest = &after[3..];
            }
            _ => {
                plain.push(*first);
                rest = after;
            }
        }
    }
    OsString::from_vec(plain).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mode_after_prepare(before: u32, is_empty: bool) -> u32 {
        let dir = tempfile::tempdir().unwrap();
        fs::set_permissions(&dir, Permissions::from_mode(before)).unwrap();
        if !is_empty {
            fs::write(dir.path().join("log"), "").unwrap();
        }
        prepare(dir.path()).unwrap();
        fs::metadata(&dir).unwrap().mode() & 0o7777
    }

    #[test]
    fn only_a_new_store_is_made_private() {
        assert_eq!(mode_after_prepare(0o775, true), 0o700);
        assert_eq!(mode_after_prepare(0o2775, true), 0o2770);
        assert_eq!(mode_after_prepare(0o755, false), 0o755);
    }

    #[test]
    fn no_store_begins_under_a_bare_mount_point() {
        let dir = tempfile::tempdir().unwrap();
        let (point, link) = (dir.path().join("mnt"), dir.path().join("link"));
        fs::create_dir(&point).unwrap();
        std::os::unix::fs::symlink(&point, &link).unwrap();
        mark_mount_point(&point).unwrap();
        for store in [point.clone(), point.join("a/b"), link.join("a")] {
            assert!(prepare(&store).unwrap_err().to_string().contains("nothing is mounted on"));
        }
        fs::remove_dir(&point).unwrap();
        prepare(&point.join("a")).unwrap();
        assert_eq!(fs::metadata(point.join("a")).unwrap().mode() & 0o777, 0o700);
    }

    #[test]
    fn fstab_names_mount_points() {
        let table = b"# a /comment\n\n  host:/x \t /mnt/my\\040disk/ nfs defaults\n";
        assert_eq!(mount_points(table), [Path::new("/mnt/my disk")]);
    }
}
