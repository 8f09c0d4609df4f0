//! The kernel's requests, each handed to the code that deals with it.

use crate::{
    Filesystem,
    errno::Failure,
    locks::{self, WHOLE_FILE},
    page_cache::Filling,
    replies::{attributes, created, done, entry, space, xattr},
    stat::kind_of,
    writes::Write,
};
use bytes::Bytes;
use cairn_client::{
    Kind,
    internal::{
        Change, Time,
        ids::Inode,
        node::{AttrChange, Lock, LockFamily, LockMode, NewNode, Place, RenameMode},
    },
};
use fuser::{
    BsdFileFlags, CopyFileRangeFlags, Errno, FileHandle, FopenFlags, INodeNo, InitFlags, KernelConfig,
    LockOwner, OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate, ReplyData, ReplyDirectory, ReplyEmpty,
    ReplyEntry, ReplyLock, ReplyLseek, ReplyOpen, ReplyStatfs, ReplyWrite, ReplyXattr, Request, RequestId,
    TimeOrNow, WriteFlags,
};
use std::{
    ffi::OsStr,
    io::{self, IoSlice},
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::Arc,
    time::SystemTime,
};

/// The most that the kernel sends in one write, with its default limit on pages.
const WRITE_BYTES: u32 = 1 << 20;
const BACKGROUND_REQUESTS: u16 = 1024;
/// One call to the kernel takes at most 1,024 buffers.
const MOST_PARTS: usize = 1000;

pub struct Dispatch(pub Arc<Filesystem>);

fn place(parent: INodeNo, name: &OsStr) -> Place {
    Place::new(Inode(parent.0), name.as_bytes())
}

fn new_node(kind: Kind, mode: u32, owner: Owner) -> NewNode {
    NewNode { kind, mode: mode as u16, uid: owner.uid, gid: owner.gid, ..NewNode::default() }
}

impl Dispatch {
    fn make(&self, req: &Request, place: Place, node: NewNode, reply: ReplyEntry) {
        let make = |fs: Arc<Filesystem>| async move {
            let mut made = fs.nodes.create(&place, node).await?;
            fs.before_showing_name(&place, Some(&mut made)).await;
            Ok(made)
        };
        self.0.run(req, reply, make, entry);
    }

    fn change(&self, req: &Request, change: Change, reply: ReplyEmpty) {
        self.0.run(req, reply, |fs| async move { Ok(fs.nodes.change(change).await?) }, done);
    }

    fn lock(&self, req: &Request, fh: FileHandle, lock: Lock, wait: bool, reply: ReplyEmpty) {
        let (handle, wait_as) = (self.0.handles.lock().file(fh), wait.then_some(req.request_id().0));
        self.0.run(req, reply, |fs| async move { fs.set_lock(&*handle?, lock, wait_as).await }, done);
    }
}

impl fuser::Filesystem for Dispatch {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let needed =
            InitFlags::FUSE_ATOMIC_O_TRUNC | InitFlags::FUSE_FLOCK_LOCKS | InitFlags::FUSE_POSIX_LOCKS;
        let useful = InitFlags::FUSE_HANDLE_KILLPRIV_V2
            | InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP
            | InitFlags::FUSE_PARALLEL_DIROPS
            | InitFlags::FUSE_CACHE_SYMLINKS;
        config
            .add_capabilities(needed | useful & config.capabilities())
            .map_err(|missing| io::Error::other(format!("the kernel's FUSE lacks {missing:?}")))?;
        config
            .set_max_write(WRITE_BYTES)
            .map_err(|most| io::Error::other(format!("FUSE takes writes of only {most} bytes")))?;
        _ = config.set_max_background(BACKGROUND_REQUESTS);
        Ok(())
    }

    fn interrupt(&self, _: &Request, request: RequestId) -> std::result::Result<(), Errno> {
        self.0.interrupt(request.0);
        Ok(())
    }

    fn lookup(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let place = place(parent, name);
        let look = |fs: Arc<Filesystem>| async move {
            let mut found = fs.nodes.lookup(&place).await;
            fs.before_showing_name(&place, found.as_mut().ok()).await;
            fs.show(found?).await
        };
        self.0.run(req, reply, look, entry);
    }

    fn forget(&self, _: &Request, ino: INodeNo, lookups: u64) {
        self.0.directory_names.forget(Inode(ino.0), lookups);
    }

    fn getattr(&self, req: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.0.run(
            req,
            reply,
            |fs| async move { fs.show(fs.nodes.stat(Inode(ino.0)).await?).await },
            attributes,
        );
    }

    fn setattr(
        &self,
        req: &Request,
        ino: INodeNo,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        atime: Option<TimeOrNow>,
        mtime: Option<TimeOrNow>,
        _: Option<SystemTime>,
        fh: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        drop_privileges: bool,
        reply: ReplyAttr,
    ) {
        let now = SystemTime::now();
        let time = |time| Time::from(if let TimeOrNow::SpecificTime(time) = time { time } else { now });
        // A truncation sets its own time, if it changes anything.
        let mtime = mtime.filter(|mtime| size.is_none() || matches!(mtime, TimeOrNow::SpecificTime(_)));
        let change = AttrChange {
            mode: mode.map(|mode| mode as u16),
            uid,
            gid,
            atime: atime.map(time),
            mtime: mtime.map(time),
        };
        let handle = fh.and_then(|fh| self.0.handles.lock().file(fh).ok());
        self.0.run(
            req,
            reply,
            |fs| async move { fs.set_attr(Inode(ino.0), change, size, handle, drop_privileges).await },
            attributes,
        );
    }

    fn readlink(&self, req: &Request, ino: INodeNo, reply: ReplyData) {
        self.0.run(
            req,
            reply,
            |fs| async move { Ok(fs.nodes.read_link(Inode(ino.0)).await?) },
            |reply, target, _| reply.data(&target),
        );
    }

    fn mknod(
        &self,
        req: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        device: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        self.make(
            req,
            place(parent, name),
            NewNode { device, ..new_node(kind_of(mode), mode, owner) },
            reply,
        );
    }

    fn mkdir(
        &self,
        req: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        self.make(req, place(parent, name), new_node(Kind::Directory, mode, owner), reply);
    }

    fn symlink(
        &self,
        req: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        let target = Bytes::copy_from_slice(target.as_os_str().as_bytes());
        self.make(
            req,
            place(parent, name),
            NewNode { target, ..new_node(Kind::Symlink, 0o777, owner) },
            reply,
        );
    }

    fn unlink(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.change(req, Change::Unlink { place: place(parent, name) }, reply);
    }

    fn rmdir(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.change(req, Change::RemoveDirectory { place: place(parent, name) }, reply);
    }

    fn rename(
        &self,
        req: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let mode = match flags.bits() {
            0 => RenameMode::Replace,
            libc::RENAME_NOREPLACE => RenameMode::NoReplace,
            libc::RENAME_EXCHANGE => RenameMode::Exchange,
            _ => return reply.error(Errno::EINVAL),
        };
        let (from, to) = (place(parent, name), place(new_parent, new_name));
        let rename = |fs: Arc<Filesystem>| async move {
            fs.nodes.change(Change::Rename { from: from.clone(), to: to.clone(), mode }).await?;
            fs.directory_names.renamed(&from, &to, mode == RenameMode::Exchange);
            Ok(())
        };
        self.0.run(req, reply, rename, done);
    }

    fn link(&self, req: &Request, ino: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let (inode, place) = (Inode(ino.0), place(parent, name));
        self.0.run(req, reply, |fs| async move { fs.link(inode, place).await }, entry);
    }

    fn open(&self, req: &Request, ino: INodeNo, flags: OpenFlags, drop_privileges: bool, reply: ReplyOpen) {
        let open = |fs: Arc<Filesystem>| async move { fs.open(Inode(ino.0), flags.0, drop_privileges).await };
        self.0.run(req, reply, open, |reply, handle, fs| {
            let flags = handle.open_flags();
            let number = fs.handles.lock().add_file(handle);
            reply.opened(number, flags);
        });
    }

    fn create(
        &self,
        req: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        flags: i32,
        drop_privileges: bool,
        owner: Owner,
        reply: ReplyCreate,
    ) {
        let (place, node) = (place(parent, name), new_node(Kind::File, mode, owner));
        let create =
            |fs: Arc<Filesystem>| async move { fs.create(place, node, flags, drop_privileges).await };
        self.0.run(req, reply, create, created);
    }

    fn tmpfile(
        &self,
        req: &Request,
        parent: INodeNo,
        mode: u32,
        _: u32,
        flags: i32,
        _: bool,
        owner: Owner,
        reply: ReplyCreate,
    ) {
        let (directory, node) = (Inode(parent.0), new_node(Kind::File, mode, owner));
        self.0.run(req, reply, |fs| async move { fs.create_unnamed(directory, node, flags).await }, created);
    }

    fn lseek(&self, req: &Request, _: INodeNo, fh: FileHandle, offset: i64, whence: i32, reply: ReplyLseek) {
        let handle = self.0.handles.lock().file(fh);
        let seek = |fs: Arc<Filesystem>| async move { fs.seek(&*handle?, offset, whence).await };
        self.0.run(req, reply, seek, |reply, found, _| reply.offset(found as i64));
    }

    fn read(
        &self,
        req: &Request,
        _: INodeNo,
        fh: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        owner: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let handle = self.0.handles.lock().file(fh);
        let read = |_| async move {
            let handle = handle?;
            // Only reads into the page cache come without an owner.
            let filling = (owner.is_none() && !handle.is_immutable).then(|| Filling::begin(&handle.opened));
            let parts = handle.file.read_parts(offset, size as usize).await?;
            let len = parts.iter().map(Bytes::len).sum::<usize>() as u64;
            filling.iter().filter(|_| len < size.into()).for_each(|filling| filling.met_end(offset + len));
            Ok((if parts.len() > MOST_PARTS { vec![parts.concat().into()] } else { parts }, filling))
        };
        self.0.run(req, reply, read, |reply, (parts, _filling), _| {
            reply.data_vectored(&parts.iter().map(|part| IoSlice::new(part)).collect::<Vec<_>>());
        });
    }

    fn write(
        &self,
        req: &Request,
        _: INodeNo,
        fh: FileHandle,
        offset: u64,
        data: &[u8],
        how: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        // With O_APPEND the offset is only the kernel's guess.
        let at = (flags.0 & libc::O_APPEND == 0).then_some(offset);
        let write = Write {
            at,
            drop_privileges: how.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID),
            sync: flags.0 & libc::O_DSYNC != 0,
        };
        let (handle, len) = (self.0.handles.lock().file(fh), data.len() as u32);
        let through_mapping = how.contains(WriteFlags::FUSE_WRITE_CACHE);
        if !through_mapping && handle.as_ref().is_ok_and(|handle| handle.try_write(write, data)) {
            return reply.written(len);
        }
        let data = data.to_vec();
        let write = |fs: Arc<Filesystem>| async move {
            let handle = handle?;
            let written = if through_mapping {
                Err(Failure::APPEND_ONLY)
            } else {
                fs.write(&handle, write, &data).await
            };
            fs.explain(&handle, written).await
        };
        self.0.run(req, reply, write, move |reply, (), _| reply.written(len));
    }

    /// It comes with every `close`, of a duplicate too, and is the last call that the kernel waits for.
    fn flush(&self, req: &Request, _: INodeNo, fh: FileHandle, owner: LockOwner, reply: ReplyEmpty) {
        let handle = self.0.handles.lock().file(fh);
        let flush = |fs: Arc<Filesystem>| async move {
            let handle = handle?;
            let mut flushed = handle.finish_replacing().await;
            if handle.is_writable {
                flushed = flushed.and(handle.file.flush().await.map_err(Failure::from));
            }
            let unlocked = handle.free_locks_of(owner.0).await;
            fs.explain(&handle, flushed).await.and(unlocked)
        };
        self.0.run(req, reply, flush, done);
    }

    fn release(
        &self,
        req: &Request,
        _: INodeNo,
        fh: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        let Some(handle) = self.0.handles.lock().remove_file(fh) else { return reply.ok() };
        self.0.run(req, reply, |_| async move { handle.free_own_locks().await }, done);
    }

    fn fsync(&self, req: &Request, _: INodeNo, fh: FileHandle, _: bool, reply: ReplyEmpty) {
        let handle = self.0.handles.lock().file(fh);
        let sync = |fs: Arc<Filesystem>| async move {
            let handle = handle?;
            let synced = async {
                handle.finish_replacing().await?;
                Ok(handle.file.sync().await?)
            };
            fs.explain(&handle, synced.await).await
        };
        self.0.run(req, reply, sync, done);
    }

    fn fallocate(
        &self,
        req: &Request,
        _: INodeNo,
        fh: FileHandle,
        offset: u64,
        len: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        let handle = self.0.handles.lock().file(fh);
        self.0.run(req, reply, |fs| async move { fs.allocate(&*handle?, offset, len, mode).await }, done);
    }

    fn copy_file_range(
        &self,
        req: &Request,
        _: INodeNo,
        from: FileHandle,
        from_offset: u64,
        _: INodeNo,
        to: FileHandle,
        to_offset: u64,
        len: u64,
        _: CopyFileRangeFlags,
        reply: ReplyWrite,
    ) {
        let ([from, to], is_root) =
            ([from, to].map(|fh| self.0.handles.lock().file(fh)), req.uid() == Some(0));
        let copy = |fs: Arc<Filesystem>| async move {
            let (from, to) = (from?, to?);
            fs.explain(&to, fs.copy((&from, from_offset), (&to, to_offset), len, !is_root).await).await
        };
        self.0.run(req, reply, copy, |reply, len, _| reply.written(len));
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let number = self.0.handles.lock().add_directory();
        reply.opened(number, FopenFlags::empty());
    }

    fn readdir(&self, req: &Request, ino: INodeNo, fh: FileHandle, offset: u64, reply: ReplyDirectory) {
        let listing = self.0.handles.lock().directory(fh);
        let list = |fs: Arc<Filesystem>| async move {
            let mut listing = listing?.lock_owned().await;
            fs.list(Inode(ino.0), &mut listing, offset).await.map(|()| listing)
        };
        self.0.run(req, reply, list, move |reply, listing, _| listing.answer(reply, offset));
    }

    fn releasedir(&self, _: &Request, _: INodeNo, fh: FileHandle, _: OpenFlags, reply: ReplyEmpty) {
        self.0.handles.lock().remove_directory(fh);
        reply.ok();
    }

    /// Every change to a directory is durable when it returns.
    fn fsyncdir(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        reply.ok();
    }

    fn statfs(&self, req: &Request, _: INodeNo, reply: ReplyStatfs) {
        self.0.run(req, reply, |fs| async move { Ok(fs.nodes.space().await?) }, space);
    }

    fn setxattr(
        &self,
        req: &Request,
        ino: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        let (name, value) = (Bytes::copy_from_slice(name.as_bytes()), Bytes::copy_from_slice(value));
        self.0.run(
            req,
            reply,
            |fs| async move { fs.set_xattr(Inode(ino.0), name, Some(value), flags).await },
            done,
        );
    }

    fn removexattr(&self, req: &Request, ino: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let name = Bytes::copy_from_slice(name.as_bytes());
        self.0.run(req, reply, |fs| async move { fs.set_xattr(Inode(ino.0), name, None, 0).await }, done);
    }

    fn getxattr(&self, req: &Request, ino: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        let name = name.as_bytes().to_vec();
        self.0.run(req, reply, |fs| async move { fs.get_xattr(Inode(ino.0), &name).await }, xattr(room));
    }

    fn listxattr(&self, req: &Request, ino: INodeNo, room: u32, reply: ReplyXattr) {
        let is_root = req.uid() == Some(0);
        self.0.run(req, reply, |fs| async move { fs.list_xattrs(Inode(ino.0), is_root).await }, xattr(room));
    }

    fn getlk(
        &self,
        req: &Request,
        _: INodeNo,
        fh: FileHandle,
        owner: LockOwner,
        first: u64,
        last: u64,
        kind: i32,
        pid: u32,
        reply: ReplyLock,
    ) {
        let (handle, lock) = (
            self.0.handles.lock().file(fh),
            locks::lock(LockFamily::Fcntl, owner.0, first..=last, kind, pid),
        );
        let ask = |_| async move { handle?.obstacle(lock).await };
        self.0.run(req, reply, ask, move |reply, held, _| match held {
            Some(held @ Lock { mode: LockMode::Shared, .. }) => {
                reply.locked(held.first, held.last, libc::F_RDLCK, held.pid)
            }
            Some(held) => reply.locked(held.first, held.last, libc::F_WRLCK, held.pid),
            None => reply.locked(first, last, libc::F_UNLCK, 0),
        });
    }

    fn setlk(
        &self,
        req: &Request,
        _: INodeNo,
        fh: FileHandle,
        owner: LockOwner,
        first: u64,
        last: u64,
        kind: i32,
        pid: u32,
        wait: bool,
        reply: ReplyEmpty,
    ) {
        self.lock(req, fh, locks::lock(LockFamily::Fcntl, owner.0, first..=last, kind, pid), wait, reply);
    }

    fn flock(
        &self,
        req: &Request,
        _: INodeNo,
        fh: FileHandle,
        owner: LockOwner,
        kind: i32,
        pid: u32,
        wait: bool,
        reply: ReplyEmpty,
    ) {
        self.lock(req, fh, locks::lock(LockFamily::Flock, owner.0, WHOLE_FILE, kind, pid), wait, reply);
    }
}
