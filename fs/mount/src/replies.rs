//! The answers that the kernel is given.

use crate::{
    attributes::file_attr,
    callers::Caller,
    filesystem::Filesystem,
    handle::Handle,
    trust::{Asking, Lifetimes},
};
use bytes::Bytes;
use cairn_client::{
    Attr,
    internal::{Space, limits::NAME_BYTES, quota::Limits},
};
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
    ReplyDirectoryPlus,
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

pub fn entry(reply: ReplyEntry, (asking, attr): (Asking, Attr), fs: &Filesystem) {
    fs.tell_name(&asking, &attr, |lifetimes| {
        reply.entry_with_ttls(&lifetimes.attributes, &lifetimes.name, &file_attr(&attr), Generation(0));
    });
}

/// Without `asking`, the file has no name.
pub fn created(
    request: (u64, Caller),
    asking: Option<Asking>,
) -> impl FnOnce(ReplyCreate, (Attr, Arc<Handle>), &Filesystem) {
    move |reply, (attr, handle), fs| {
        let flags = handle.open_flags();
        let number = fs.handles.lock().add_file(handle, request);
        let answer = |Lifetimes { attributes, name }| {
            reply.created_with_ttls(&attributes, &name, &file_attr(&attr), Generation(0), number, flags);
        };
        match asking {
            Some(asking) => fs.tell_name(&asking, &attr, answer),
            None => answer(Lifetimes::default()),
        }
    }
}

pub fn attributes(caller: Caller) -> impl FnOnce(ReplyAttr, Attr, &Filesystem) {
    move |reply, attr, fs| {
        fs.tell_attributes(caller, &attr, |lifetime| reply.attr(&lifetime, &file_attr(&attr)))
    }
}

/// The kernel takes the answer to a change even if a recall has overtaken it, so it may not keep it.
pub fn changed_attributes(reply: ReplyAttr, attr: Attr, _: &Filesystem) {
    reply.attr(&Duration::ZERO, &file_attr(&attr));
}

pub fn xattr(room: u32) -> impl FnOnce(ReplyXattr, Bytes, &Filesystem) {
    move |reply, value, _| match room as usize {
        0 => reply.size(value.len() as u32),
        room if room < value.len() => reply.error(Errno::ERANGE),
        _ => reply.data(&value),
    }
}

/// Sizes are of one copy, so that what is free is what can be written. That includes what the trash holds.
/// Under a quota they are the quota's, though no more is free than the cluster has.
pub fn space(reply: ReplyStatfs, (space, limits): (Space, Limits), fs: &Filesystem) {
    let df = space.df(fs.nodes.default_replicas());
    let (used, free) = (df.used_bytes / u64::from(SPACE_UNIT), df.free_bytes / u64::from(SPACE_UNIT));
    let (inodes, free_inodes) = (space.inodes + space.free_inodes, space.free_inodes + space.trash_inodes);
    let (size, unused) = match limits.bytes {
        Some(limit) => (limit.most / u64::from(SPACE_UNIT), limit.left() / u64::from(SPACE_UNIT)),
        None => (used + free, free),
    };
    let (inodes, free_inodes) =
        limits.files.map_or((inodes, free_inodes), |limit| (limit.most, limit.left()));
    reply.statfs(
        size,
        unused,
        unused.min(free),
        inodes,
        free_inodes,
        SPACE_UNIT,
        NAME_BYTES as u32,
        SPACE_UNIT,
    );
}
