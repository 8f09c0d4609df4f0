//! What a Cairn mount offers beyond plain files. On any other filesystem these do nothing.

use std::fs::File;
use std::path::Path;

use rustix::fs::{XattrFlags, fsetxattr, getxattr, setxattr};

const REPLICAS: &str = "user.cairn.replicas";

fn get(path: &Path, name: &str) -> Option<String> {
    let mut value = vec![0; 64 << 10];
    let length = getxattr(path, name, &mut value[..]).ok()?;
    Some(String::from_utf8_lossy(&value[..length]).trim().to_owned())
}

/// The host that a mount is on.
pub fn host(mount: &Path) -> Option<String> {
    get(mount, "user.cairn.host")
}

/// The hosts that store one byte of a file.
pub fn hosts(path: &Path, offset: u64) -> Vec<String> {
    let locations = get(path, &format!("user.cairn.locations.{offset}"));
    let hosts = locations.as_deref().and_then(|lines| lines.lines().next()?.split(' ').nth(2));
    hosts.map_or_else(Vec::new, |hosts| hosts.split(',').map(str::to_owned).collect())
}

/// For a file that is read once and then deleted, where compression would cost more time than it saves.
pub fn write_raw(file: &File) {
    let _ = fsetxattr(file, "user.cairn.compress", b"0", XattrFlags::empty());
}

/// For a directory in which all is scratch.
pub fn keep_out_of_trash(directory: &Path) {
    if host(directory).is_some() && get(directory, "user.cairn.trash").is_none() {
        cairn_journal::skip_trash(directory);
    }
}

pub fn replicas(directory: &Path) -> Option<String> {
    get(directory, REPLICAS)
}

/// A code that the cluster now has too few chunkds for gives way to the copies that it would be written with.
pub fn set_replicas(directory: &Path, replicas: &str) -> std::io::Result<()> {
    let set = |value: &str| setxattr(directory, REPLICAS, value.as_bytes(), XattrFlags::empty());
    let parity = replicas.split_once('+').and_then(|(_, parity)| parity.parse::<u8>().ok());
    match (set(replicas), parity) {
        (Err(rustix::io::Errno::RANGE), Some(parity)) => Ok(set(&(u16::from(parity) + 1).to_string())?),
        (outcome, _) => Ok(outcome?),
    }
}
