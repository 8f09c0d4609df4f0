//! The kernel's requests, each handed to the code that deals with it.

use crate::{
    attributes::kind_of,
    callers::Caller,
    edit::Write,
    filesystem::Filesystem,
    lock_terms::{self, WHOLE_FILE},
    replay::{self, Switch},
    replies::{attributes, changed_attributes, created, done, entry, space, xattr},
    trust::Asking,
    waiting::{
        Call::{self, Once, Persistent, Repeatable},
        first_number, is_asked_again,
    },
};
use bytes::Bytes;
use cairn_client::{
    Kind,
    internal::{
        Change, Time, control, for_program,
        ids::Inode,
        node::{AttrChange, Lock, LockFamily, NewNode, Place, RenameMode},
    },
};
use fuser::{
    AccessFlags, BsdFileFlags, CopyFileRangeFlags, Errno, FileHandle, FopenFlags, INodeNo, IoctlFlags,
    KernelConfig, LockOwner, OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate, ReplyData,
    ReplyDirectory, ReplyDirectoryPlus, ReplyEmpty, ReplyEntry, ReplyIoctl, ReplyLock, ReplyLseek, ReplyOpen,
    ReplyStatfs, ReplyWrite, ReplyXattr, Request, RequestId, TimeOrNow, WriteFlags,
};
use std::{ffi::OsStr, io, os::unix::ffi::OsStrExt, path::Path, sync::Arc, time::SystemTime};
use tokio::task::futures::TaskLocalFuture;

pub struct Dispatch(pub Arc<Filesystem>, pub Switch);

fn place(parent: INodeNo, name: &OsStr) -> Place {
    Place::new(Inode(parent.0), name.as_bytes())
}

fn new_node(kind: Kind, mode: u32, owner: Owner) -> NewNode {
    NewNode { kind, mode: mode as u16, uid: owner.uid, gid: owner.gid, ..NewNode::default() }
}

fn asking(req: &Request, place: Place) -> Asking {
    Asking::new(place, Caller(req.pid()))
}

impl Dispatch {
    /// The number under which the ledger keeps the handle that this request opens, and who opens it.
    fn opening(&self, req: &Request) -> (u64, Caller) {
        if is_asked_again(req) {
            self.0.handles.lock().remove_opened_by(first_number(req));
        }
        (first_number(req), Caller(req.pid()))
    }

    fn make(&self, req: &Request, place: Place, node: NewNode, reply: ReplyEntry) {
        let asking = asking(req, place);
        let make = |fs: Arc<Filesystem>| async move {
            let made = fs.nodes.create(&asking.place, node).await?;
            Ok((asking, made))
        };
        self.0.run(req, Once, reply, make, entry);
    }

    fn change(&self, req: &Request, change: Change, reply: ReplyEmpty) {
        for place in change.places_left() {
            self.0.note_removal_in(place.parent);
        }
        let change = |fs: Arc<Filesystem>| async move { Ok(fs.nodes.change(change).await?) };
        self.0.run(req, Once, reply, self.for_caller(req, change), done);
    }

    /// For work that may put something in the trash, which notes the program that did it.
    fn for_caller<F: Future, W: FnOnce(Arc<Filesystem>) -> F>(
        &self,
        req: &Request,
        work: W,
    ) -> impl FnOnce(Arc<Filesystem>) -> TaskLocalFuture<u32, F> + use<F, W> {
        let program = self.0.programs.of(Caller(req.pid()));
        move |fs| for_program(program, work(fs))
    }

    fn lock(&self, req: &Request, fh: FileHandle, lock: Lock, wait: bool, reply: ReplyEmpty) {
        let (handle, request, caller) = (self.0.handles.lock().file(fh), req.request_id().0, req.pid());
        let set = |fs: Arc<Filesystem>| async move {
            // One that was handed over is not this process's to answer until it serves.
            fs.waits.wake(request).await;
            fs.set_lock(&*handle?, lock, wait.then_some((request, caller))).await
        };
        self.0.run(req, Persistent, reply, set, done);
    }
}

/// A second try at an `open` could empty the file again, or find the file that the first had made.
fn open_call(flags: i32) -> Call {
    if flags & (libc::O_TRUNC | libc::O_EXCL) == 0 { Repeatable } else { Once }
}

impl fuser::Filesystem for Dispatch {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        self.0.terms.apply(config)
    }

    fn interrupt(&self, _: &Request, request: RequestId) -> std::result::Result<(), Errno> {
        self.0.waits.interrupt(request.0);
        Ok(())
    }

    fn lookup(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let mut asking = asking(req, place(parent, name));
        let look = |fs: Arc<Filesystem>| async move {
            let found = fs.look_up(&mut asking).await?;
            Ok((asking, found))
        };
        self.0.run(req, Repeatable, reply, look, entry);
    }

    fn forget(&self, _: &Request, ino: INodeNo, lookups: u64) {
        if ino != replay::LAST {
            return self.0.known.lock().forget(Inode(ino.0), lookups);
        }
        self.0.intake.note_reader(self.1.place());
        match self.1.throw() {
            Ok(()) => self.0.intake.stop_if_asked(),
            Err(error) => tracing::error!("cannot read the kernel's requests: {error}"),
        }
    }

    /// With a handle, it comes before a read from the page cache.
    fn getattr(&self, req: &Request, ino: INodeNo, fh: Option<FileHandle>, reply: ReplyAttr) {
        let caller = Caller(req.pid());
        let reader =
            fh.and_then(|fh| self.0.handles.lock().file(fh).ok()).filter(|handle| handle.is_cached());
        if let Some(reader) = &reader {
            reader.note_thread(caller);
        }
        let stat = |fs: Arc<Filesystem>| async move {
            if let Some(reader) = &reader {
                reader.opened.page_cache.make_way_for_writers(caller).await;
            }
            let found = fs.stat(Inode(ino.0)).await?;
            if let Some(reader) = reader {
                reader.file.note_all_read()?;
            }
            Ok(found)
        };
        self.0.run(req, Repeatable, reply, stat, attributes(caller));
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
        let set = |fs: Arc<Filesystem>| async move {
            fs.set_attr(Inode(ino.0), change, size, handle, drop_privileges).await
        };
        self.0.run(req, Once, reply, self.for_caller(req, set), changed_attributes);
    }

    fn readlink(&self, req: &Request, ino: INodeNo, reply: ReplyData) {
        self.0.run(
            req,
            Repeatable,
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
        let (change, caller) =
            (Change::Rename { from: from.clone(), to: to.clone(), mode }, Caller(req.pid()));
        self.0.note_removal_in(from.parent);
        self.0.note_removal_in(to.parent);
        let rename = |fs: Arc<Filesystem>| async move { Ok(fs.nodes.change(change).await?) };
        self.0.run(req, Once, reply, self.for_caller(req, rename), move |reply, _, fs| {
            fs.tell_renamed(&from, &to, mode == RenameMode::Exchange, caller, || reply.ok());
        });
    }

    fn link(&self, req: &Request, ino: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let asking = asking(req, place(parent, name));
        let link = |fs: Arc<Filesystem>| async move {
            let linked = fs.link(Inode(ino.0), asking.place.clone()).await?;
            Ok((asking, linked))
        };
        self.0.run(req, Once, reply, link, entry);
    }

    fn open(&self, req: &Request, ino: INodeNo, flags: OpenFlags, drop_privileges: bool, reply: ReplyOpen) {
        let request = self.opening(req);
        let program = if flags.0 & libc::O_TRUNC == 0 { 0 } else { self.0.programs.of(Caller(req.pid())) };
        let open = |fs: Arc<Filesystem>| {
            for_program(program, async move { fs.open(Inode(ino.0), flags.0, drop_privileges).await })
        };
        self.0.run(req, open_call(flags.0), reply, open, move |reply, handle, fs| {
            let flags = handle.open_flags();
            let number = fs.handles.lock().add_file(handle, request);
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
        let created = created(self.opening(req), Some(asking(req, place.clone())));
        let create =
            |fs: Arc<Filesystem>| async move { fs.create(place, node, flags, drop_privileges).await };
        self.0.run(req, open_call(flags), reply, create, created);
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
        let create = |fs: Arc<Filesystem>| async move { fs.create_unnamed(directory, node, flags).await };
        self.0.run(req, Repeatable, reply, create, created(self.opening(req), None));
    }

    fn lseek(&self, req: &Request, _: INodeNo, fh: FileHandle, offset: i64, whence: i32, reply: ReplyLseek) {
        let handle = self.0.handles.lock().file(fh);
        let seek = |fs: Arc<Filesystem>| async move { fs.seek(&*handle?, offset, whence).await };
        self.0.run(req, Repeatable, reply, seek, |reply, found, _| reply.offset(found as i64));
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
        // Only reads into the page cache come without an owner.
        self.0.answer_read(req, fh, offset..offset.saturating_add(size.into()), owner.is_none(), reply);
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
        owner: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        if how.contains(WriteFlags::FUSE_WRITE_CACHE) {
            return self.0.answer_store(req, fh, offset, data, reply);
        }
        let write = Write {
            // With O_APPEND the offset is only the kernel's guess.
            at: (flags.0 & libc::O_APPEND == 0).then_some(offset),
            // Only writes from the page cache come without an owner.
            is_cached: owner.is_none(),
            drop_privileges: how.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID),
            sync: flags.0 & libc::O_DSYNC != 0,
        };
        self.0.answer_write(req, fh, (write, offset), data, reply);
    }

    /// It comes with every `close`, of a duplicate too, and is the last call that the kernel waits for.
    fn flush(&self, req: &Request, _: INodeNo, fh: FileHandle, owner: LockOwner, reply: ReplyEmpty) {
        let handle = self.0.handles.lock().file(fh);
        let flush = |fs: Arc<Filesystem>| async move { fs.flush(&*handle?, owner.0).await };
        self.0.run(req, Persistent, reply, flush, done);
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
        let release = |fs: Arc<Filesystem>| async move { fs.release(&handle).await };
        self.0.run(req, Persistent, reply, release, done);
    }

    fn fsync(&self, req: &Request, _: INodeNo, fh: FileHandle, _: bool, reply: ReplyEmpty) {
        let handle = self.0.handles.lock().file(fh);
        let sync = |fs: Arc<Filesystem>| async move { fs.sync(&*handle?).await };
        self.0.run(req, Persistent, reply, sync, done);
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
        self.0.run(
            req,
            Repeatable,
            reply,
            |fs| async move { fs.allocate(&*handle?, offset, len, mode).await },
            done,
        );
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
            fs.explain(&to, fs.confirm(&to).await).await?;
            let unanswered = to.slot.begin_write();
            let copied = fs.copy((&from, from_offset), (&to, to_offset), len, !is_root).await;
            Ok((fs.explain(&to, copied).await?, unanswered))
        };
        self.0.run(req, Repeatable, reply, copy, |reply, (len, _unanswered), _| reply.written(len));
    }

    fn opendir(&self, req: &Request, ino: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        match self.0.open_directory(Inode(ino.0), self.opening(req).0) {
            Ok(number) => reply.opened(number, FopenFlags::empty()),
            Err(failure) => reply.error(failure.into()),
        }
        self.0.intake.linger(Caller(req.pid()));
    }

    fn readdir(&self, req: &Request, _: INodeNo, fh: FileHandle, offset: u64, reply: ReplyDirectory) {
        let listing = self.0.handles.lock().directory(fh);
        let list = |fs: Arc<Filesystem>| async move {
            let mut listing = listing?.lock_owned().await;
            listing.read_to(&fs.nodes, offset).await.map(|()| listing)
        };
        self.0.run(req, Repeatable, reply, list, move |reply, mut listing, _| listing.answer(reply, offset));
    }

    fn readdirplus(&self, req: &Request, _: INodeNo, fh: FileHandle, offset: u64, reply: ReplyDirectoryPlus) {
        let (listing, room) = (self.0.handles.lock().directory(fh), reply.remaining_capacity());
        let list = |fs: Arc<Filesystem>| async move {
            let mut listing = listing?.lock_owned().await;
            listing.read_to(&fs.nodes, offset).await?;
            let described = fs.describe_entries(&listing, offset, room).await?;
            Ok((listing, described))
        };
        let caller = Caller(req.pid());
        self.0.run(req, Repeatable, reply, list, move |reply, (mut listing, described), fs| {
            fs.answer_described(reply, (&mut listing, offset), described, caller);
        });
    }

    fn releasedir(&self, req: &Request, _: INodeNo, fh: FileHandle, _: OpenFlags, reply: ReplyEmpty) {
        self.0.handles.lock().remove_directory(fh);
        reply.ok();
        self.0.intake.linger(Caller(req.pid()));
    }

    /// Every change to a directory is durable when it returns.
    fn fsyncdir(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        reply.ok();
    }

    fn statfs(&self, req: &Request, ino: INodeNo, reply: ReplyStatfs) {
        self.0.run(req, Repeatable, reply, |fs| async move { fs.space_at(Inode(ino.0)).await }, space);
        self.0.intake.stop_if_asked();
    }

    /// It comes only if the kernel checks no permissions itself.
    fn access(&self, req: &Request, ino: INodeNo, mask: AccessFlags, reply: ReplyEmpty) {
        let check = |fs: Arc<Filesystem>| async move { fs.check_access(Inode(ino.0), mask.bits()).await };
        self.0.run(req, Repeatable, reply, check, done);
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
        if name == control::TICKET_ATTRIBUTE {
            return self.0.tickets.issue(Inode(ino.0), value, reply);
        }
        let (name, value) = (Bytes::copy_from_slice(name.as_bytes()), Bytes::copy_from_slice(value));
        let user = req.uid();
        self.0.run(
            req,
            Once,
            reply,
            |fs| async move { fs.set_xattr(Inode(ino.0), name, Some(value), flags, user).await },
            done,
        );
    }

    fn removexattr(&self, req: &Request, ino: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let (name, user) = (Bytes::copy_from_slice(name.as_bytes()), req.uid());
        self.0.run(
            req,
            Once,
            reply,
            |fs| async move { fs.set_xattr(Inode(ino.0), name, None, 0, user).await },
            done,
        );
    }

    fn getxattr(&self, req: &Request, ino: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        let name = name.as_bytes().to_vec();
        self.0.run(
            req,
            Repeatable,
            reply,
            |fs| async move { fs.get_xattr(Inode(ino.0), &name).await },
            xattr(room),
        );
    }

    fn listxattr(&self, req: &Request, ino: INodeNo, room: u32, reply: ReplyXattr) {
        let is_root = req.uid() == Some(0);
        self.0.run(
            req,
            Repeatable,
            reply,
            |fs| async move { fs.list_xattrs(Inode(ino.0), is_root).await },
            xattr(room),
        );
    }

    fn ioctl(
        &self,
        req: &Request,
        ino: INodeNo,
        _: FileHandle,
        _: IoctlFlags,
        command: u32,
        buffer: &[u8],
        _: u32,
        reply: ReplyIoctl,
    ) {
        self.0.answer_ioctl(req, Inode(ino.0), command, buffer, reply);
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
            lock_terms::lock(LockFamily::Fcntl, owner.0, first..=last, kind, pid),
        );
        let ask = |_| async move { handle?.obstacle(lock).await };
        self.0.run(req, Repeatable, reply, ask, move |reply, held, _| match held {
            Some(held) => reply.locked(held.first, held.last, lock_terms::kind(held.mode), held.pid),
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
        self.lock(
            req,
            fh,
            lock_terms::lock(LockFamily::Fcntl, owner.0, first..=last, kind, pid),
            wait,
            reply,
        );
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
        self.lock(req, fh, lock_terms::lock(LockFamily::Flock, owner.0, WHOLE_FILE, kind, pid), wait, reply);
    }
}
