//! The file `seen`: how far the masters are known to have got. Every function blocks.

use cairn_wire::{
    codec::Format,
    disk::{self, Disk},
    kept::{self, Position},
};
use serde::{Deserialize, Serialize};
use std::io;

const FILE: &str = "seen";
const FORMAT: Format = Format { name: "note of the masters' position", magic: *b"CAIRNSEE", version: 1 };
/// One sector, so that it can be rewritten in place, whole and on a full disk.
const BYTES: usize = 512;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen {
    pub position: Position,
    /// The last generation of masters that has been told of every replica here.
    pub swept: u64,
}

/// Without the file, a chunkd merely cannot tell an old master until it has heard from the present one.
pub fn load(disk: &dyn Disk) -> Seen {
    let read = || kept::disclose(&FORMAT.magic, FORMAT.check(&disk.open(FILE)?.read_vec(0, BYTES)?)?);
    let found = disk::if_found(read()).inspect_err(|error| tracing::warn!("cannot read {FILE}: {error}"));
    found.ok().flatten().unwrap_or_default()
}

pub fn save(disk: &dyn Disk, seen: &Seen, sync: bool) -> io::Result<()> {
    let mut bytes = [FORMAT.stamp(), kept::enclose(&FORMAT.magic, seen)].concat();
    bytes.resize(BYTES, 0);
    let Some(file) = disk::if_found(disk.open(FILE))? else { return disk::replace(disk, FILE, &[&bytes]) };
    file.write_at(0, &bytes)?;
    if sync { file.sync() } else { Ok(()) }
}
