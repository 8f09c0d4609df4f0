//! The file of one copy of the masters' state, `ID.kept`. Every function blocks.
//!
//! The head says where the last frame is. It is rewritten after each sync, so it never claims more than is stable.
//! That saves a start from reading the whole file, and tells damage from a torn tail.

use cairn_wire::{
    codec::{Format, invalid},
    disk::{self, Disk, DiskFile},
    kept::{self, Frame, HEAD_BYTES, KeptCopy},
};
use std::io;

const FORMAT: Format = Format { name: "kept state", magic: *b"CAIRNKEP", version: 1 };
const SUFFIX: &str = ".kept";
/// Space is taken this far ahead of the frames, and again when half is used. No replica is deleted before the kept
/// state has the deletion, so a disk that is full to the last byte must still take the entries of some 20,000.
const AHEAD_BYTES: u64 = 2 << 20;

pub fn name(id: u64) -> String {
    format!("{id:016x}{SUFFIX}")
}

pub fn id_of(name: &str) -> Option<u64> {
    u64::from_str_radix(name.strip_suffix(SUFFIX)?, 16).ok()
}

fn head(id: u64, last_frame: u64) -> Vec<u8> {
    [FORMAT.stamp(), kept::enclose(&id.to_le_bytes(), &last_frame)].concat()
}

fn read_head(id: u64, file: &dyn DiskFile) -> io::Result<u64> {
    kept::disclose(&id.to_le_bytes(), FORMAT.check(&file.read_vec(0, HEAD_BYTES as usize)?)?)
}

/// The frame at `at`, and where it ends.
pub fn read_frame(id: u64, file: &dyn DiskFile, at: u64) -> io::Result<(Frame, u64)> {
    let left = file.size()?.saturating_sub(at);
    let len = if left < 4 { None } else { kept::enclosed_len(&file.read_vec(at, 4)?) };
    let len = len.filter(|len| *len as u64 <= left).ok_or_else(|| invalid("a frame is cut short"))?;
    Ok((Frame::decode(id, at, &file.read_vec(at, len)?)?, at + len as u64))
}

/// Finds out what the file holds. One that cannot be read counts as damaged.
pub fn load(disk: &dyn Disk, id: u64) -> KeptCopy {
    let mut copy = KeptCopy { id, ..KeptCopy::default() };
    if let Err(error) = find_end(disk, &mut copy) {
        tracing::warn!("cannot read {}: {error}", name(id));
        copy.is_damaged = true;
    }
    copy
}

fn find_end(disk: &dyn Disk, copy: &mut KeptCopy) -> io::Result<()> {
    let file = disk.open(&name(copy.id))?;
    // What the last run wrote and never synced counts from now on.
    file.sync()?;
    file.forget_cached();
    let mut next = read_frame(copy.id, &*file, read_head(copy.id, &*file)?)?;
    loop {
        (copy.label, copy.len) = (next.0.label, next.1);
        next = match read_frame(copy.id, &*file, copy.len) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => return Ok(()),
            read => read?,
        };
    }
}

/// Checks the head, as it is on the disk.
pub fn verify_head(id: u64, file: &dyn DiskFile) -> io::Result<()> {
    file.forget_cached();
    read_head(id, file).map(drop)
}

/// Makes the file with its first frame, atomically and stably.
pub fn create(disk: &dyn Disk, id: u64, frame: &[u8]) -> io::Result<()> {
    let mut head = head(id, HEAD_BYTES);
    head.resize(HEAD_BYTES as usize, 0);
    disk::replace(disk, &name(id), &[&head, frame])?;
    take_space_ahead(&*disk.open(&name(id))?, HEAD_BYTES + frame.len() as u64)
}

/// Writes a frame at the end of the copy. It is not stable until `settle`.
pub fn write(file: &dyn DiskFile, at: u64, frame: &[u8]) -> io::Result<()> {
    file.write_at(at, frame)?;
    take_space_ahead(file, at + frame.len() as u64)
}

/// After a failure, nothing that the file holds can be trusted to be on the disk.
pub fn settle(id: u64, file: &dyn DiskFile, last_frame: u64) -> io::Result<()> {
    file.sync()?;
    file.write_at(0, &head(id, last_frame))
}

fn take_space_ahead(file: &dyn DiskFile, end: u64) -> io::Result<()> {
    let size = file.size()?;
    if size >= end + AHEAD_BYTES / 2 {
        return Ok(());
    }
    match file.allocate(size.max(end)..end + AHEAD_BYTES) {
        Err(error) if disk::is_full(&error) => Ok(()),
        allocated => allocated,
    }
}
