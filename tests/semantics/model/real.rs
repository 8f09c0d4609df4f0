//! Carries operations out on the mounts.

use super::{Attributes, Digest, Op, Outcome, Rename, Seen, Slot};
use crate::calls::{close, flush, list, read_at};
use libc::{ELOOP, O_CLOEXEC, O_NOFOLLOW, O_RDONLY, O_RDWR, O_WRONLY};
use rustix::{
    fs::{
        CWD, FallocateFlags, Mode, OFlags, RenameFlags, XattrFlags, copy_file_range, fallocate, fgetxattr,
        fremovexattr, fsetxattr, renameat_with,
    },
    io::Errno,
};
use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

const XATTR: &str = "user.model";

pub struct Real {
    roots: [PathBuf; 2],
    handles: BTreeMap<Slot, File>,
    mount: usize,
}

impl Real {
    pub fn new(roots: [PathBuf; 2]) -> Real {
        Real { roots, handles: BTreeMap::new(), mount: 0 }
    }

    pub fn apply(&mut self, mount: usize, op: &Op) -> Outcome {
        self.mount = mount;
        self.run(op).map_err(|error| error.raw_os_error().unwrap())
    }

    /// Whether this mount has a file open and one of the names is a directory. It calls `stat` on both.
    fn may_be_tied(&self, names: [&str; 2]) -> bool {
        let is_directory = names.map(|name| self.roots[self.mount].join(name).is_dir());
        is_directory.contains(&true) && self.handles.keys().any(|slot| slot % 2 == self.mount)
    }

    fn run(&mut self, op: &Op) -> io::Result<Seen> {
        let at = |name: &str| self.roots[self.mount].join(name);
        match op {
            Op::MakeDirectory(name) => fs::create_dir(at(name))?,
            Op::RemoveDirectory(name) => fs::remove_dir(at(name))?,
            Op::Symlink(name) => symlink("nowhere", at(name))?,
            Op::Link(from, to) => fs::hard_link(at(from), at(to))?,
            Op::Unlink(name) => fs::remove_file(at(name))?,
            Op::Rename(from, to, how) => {
                let flags = match how {
                    Rename::Replace => RenameFlags::empty(),
                    Rename::NoReplace => RenameFlags::NOREPLACE,
                    Rename::Exchange => RenameFlags::EXCHANGE,
                };
                let rename = || renameat_with(CWD, at(from), CWD, at(to), flags);
                match rename() {
                    // A documented limit: an open file ties the directories above it to their old names.
                    Err(Errno::STALE) if self.may_be_tied([from, to]) => rename()?,
                    renamed => renamed?,
                }
            }
            Op::Inspect(name) => return inspect(&at(name)),
            Op::Rewrite { name, data, cut } => {
                let file = open(&at(name), O_WRONLY)?;
                file.write_all_at(&data.bytes(), 0)?;
                if *cut {
                    file.set_len(data.len as u64)?;
                }
                close(file)?;
            }
            Op::Open { slot, name, flags } => {
                drop(self.handles.insert(*slot, open(&at(name), O_RDWR | flags)?))
            }
            Op::Write { slot, offset, data } => {
                self.handles[slot].write_all_at(&data.bytes(), *offset as u64)?;
            }
            Op::Read { slot, offset, len } => {
                return Ok(Seen::Bytes(Digest::of(&read_at(&self.handles[slot], *offset as u64, *len)?)));
            }
            Op::Truncate { slot, size } => self.handles[slot].set_len(*size as u64)?,
            Op::Allocate { slot, range, mode } => {
                let mode = FallocateFlags::from_bits_retain(*mode as u32);
                fallocate(&self.handles[slot], mode, range.start as u64, range.len() as u64)?;
            }
            Op::Copy { from, offset, to, at, len } => {
                let (from, to, mut done) = (&self.handles[from], &self.handles[to], 0);
                // The kernel copies no further than the size that it last heard of. `cp` asks first too.
                from.metadata()?;
                let (mut offset, mut at) = (*offset as u64, *at as u64);
                while done < *len {
                    match copy_file_range(from, Some(&mut offset), to, Some(&mut at), len - done)? {
                        0 => break,
                        copied => done += copied,
                    }
                }
                return Ok(Seen::Copied(done));
            }
            Op::Flush(slot) => flush(&self.handles[slot])?,
            Op::Chmod { slot, mode } => self.handles[slot].set_permissions(Permissions::from_mode(*mode))?,
            Op::SetXattr { slot, value: Some(value) } => {
                fsetxattr(&self.handles[slot], XATTR, &[*value], XattrFlags::empty())?;
            }
            Op::SetXattr { slot, value: None } => fremovexattr(&self.handles[slot], XATTR)?,
            Op::Stat(slot) => return attributes(&self.handles[slot]).map(Seen::Attributes),
            Op::Sync(slot) => self.handles[slot].sync_all()?,
            Op::Close(slot) => close(self.handles.remove(slot).unwrap())?,
        }
        Ok(Seen::Nothing)
    }
}

fn open(path: &Path, flags: i32) -> io::Result<File> {
    let flags = OFlags::from_bits_retain((flags | O_NOFOLLOW | O_CLOEXEC) as u32);
    Ok(rustix::fs::open(path, flags, Mode::from_raw_mode(0o600))?.into())
}

fn attributes(file: &File) -> io::Result<Attributes> {
    let (stat, mut value) = (file.metadata()?, [0u8]);
    let xattr = match fgetxattr(file, XATTR, &mut value) {
        Err(Errno::NODATA) => None,
        other => other.map(|_| Some(value[0]))?,
    };
    Ok(Attributes { size: stat.len(), links: stat.nlink(), mode: stat.mode() & 0o7777, xattr })
}

fn inspect(path: &Path) -> io::Result<Seen> {
    let mut file = match open(path, O_RDONLY) {
        Err(error) if error.raw_os_error() == Some(ELOOP) => return Ok(Seen::Symlink),
        other => other?,
    };
    if file.metadata()?.is_dir() {
        return Ok(Seen::Directory(list(path)));
    }
    let mut bytes = Vec::new();
    io::Read::read_to_end(&mut file, &mut bytes)?;
    Ok(Seen::File(attributes(&file)?, Digest::of(&bytes)))
}
