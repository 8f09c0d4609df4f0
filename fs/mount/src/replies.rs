//! The answers that the kernel is given.

use crate::{Filesystem, callers::Caller, handles::Handle, names::Asking, stat::file_attr};
use bytes::Bytes;
use cairn_client::internal::{Found, Space, limits::NAME_BYTES};
use fuser::{Errno, Generation, ReplyAttr, ReplyCreate, ReplyEmpty, ReplyEntry, ReplyStatfs, ReplyXattr};
use std::{sync::Arc, time::Duration};

const SPACE_UNIT: u32 = 4096;

pub trait Reply: Send + 'static {
    fn fail(self, errno: Errno);
}

macro_rules! replies {
    ($($reply:ident),*) => {$(
        impl Reply for fuser::$reply {
            fn fail(self, errno: Errno) {
                self.error(errno);
            }
        }
    )*};
}
replies!(
    ReplyAttr,
    ReplyCreate,
    ReplyData,
    ReplyDirectory,
    ReplyEmpty,
    ReplyEntry,
    ReplyIoctl,
    ReplyLock,
    ReplyLseek,
    ReplyOpen,
    ReplyStatfs,
    ReplyWrite,
    ReplyXattr
);

pub fn done<T>(reply: ReplyEmpty, _: T, _: &Filesystem) {
    reply.ok();
}

pub fn entry(reply: ReplyEntry, (asking, found): (Asking, Found), fs: &Filesystem) {
    fs.show_name(&asking, &found, |attributes_last, name_lasts| {
        reply.entry_with_ttls(&attributes_last, &name_lasts, &file_attr(&found.attr), Generation(0));
    });
}

pub fn created(request: (u64, Caller)) -> impl FnOnce(ReplyCreate, (Found, Arc<Handle>), &Filesystem) {
    move |reply, (found, handle), fs| {
        let flags = handle.open_flags();
        let number = fs.handles.lock().add_file(handle, request);
        reply.created(&Duration::ZERO, &file_attr(&found.attr), Generation(0), number, flags);
    }
}

pub fn attributes(reply: ReplyAttr, found: Found, _: &Filesystem) {
    reply.attr(&found.holds_for, &file_attr(&found.attr));
}

pub fn xattr(room: u32) -> impl FnOnce(ReplyXattr, Bytes, &Filesystem) {
    move |reply, value, _| match room as usize {
        0 => reply.size(value.len() as u32),
        room if room < value.len() => reply.error(Errno::ERANGE),
        _ => reply.data(&value),
    }
}

/// Sizes are of one copy, so that what is free is what can be written. That includes what the trash holds.
pub fn space(reply: ReplyStatfs, space: Space, fs: &Filesystem) {
    let unit = u64::from(SPACE_UNIT) * u64::from(fs.nodes.default_replicas());
    let used = (space.used_bytes - space.trash_bytes).div_ceil(unit);
    let free = space.writable_bytes / u64::from(SPACE_UNIT) + space.trash_bytes / unit;
    let (inodes, free_inodes) = (space.inodes + space.free_inodes, space.free_inodes + space.trash_inodes);
    reply.statfs(used + free, free, free, inodes, free_inodes, SPACE_UNIT, NAME_BYTES as u32, SPACE_UNIT);
}
