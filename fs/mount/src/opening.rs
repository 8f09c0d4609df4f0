//! Opening and making files.

use crate::{
    attributes,
    errno::{Failure, Result},
    filesystem::Filesystem,
    handle::Handle,
    ledger::{self, Flag, Slot},
    opened::Opened,
};
use cairn_client::{
    Attr, Error, Kind, Refusal,
    internal::{
        Change, Drafting,
        ids::Inode,
        node::{Mutability, NewNode, Place},
    },
};
use fuser::FileHandle;
use parking_lot::Mutex;
use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering::Relaxed},
};

const TOO_MANY: Failure = Failure::Errno(libc::ENFILE);

impl Filesystem {
    pub fn handle_for(&self, slot: Arc<Slot>) -> Arc<Handle> {
        let file = self.nodes.open(slot.inode()).with_witness(slot.clone());
        if slot.has(Flag::Writable) {
            file.start_writing();
        }
        Arc::new(Handle {
            file,
            opened: self.handles.lock().share(slot.inode()),
            slot,
            is_inherited: false.into(),
            may_have_capabilities: false.into(),
            keeps_pages: false.into(),
            copied_to: Mutex::default(),
            replacement: Mutex::default(),
            rollback: tokio::sync::Mutex::default(),
            lock_owners: Mutex::new(Some(BTreeSet::new())),
        })
    }

    /// Call `finish_opening` next.
    fn handle(&self, attr: &Attr, flags: i32) -> Result<Arc<Handle>> {
        let is_writable = flags & libc::O_ACCMODE != libc::O_RDONLY;
        let slot = self.ledger.add(ledger::Kind::File, attr.inode).ok_or(TOO_MANY)?;
        for (flag, applies) in [
            (Flag::Immutable, attr.mutability != Mutability::Open),
            (Flag::Writable, is_writable),
            (Flag::Positional, is_writable && flags & libc::O_APPEND == 0),
            (Flag::Synchronous, flags & libc::O_DSYNC != 0),
            (Flag::MayReplace, flags & (libc::O_ACCMODE | libc::O_APPEND | libc::O_TRUNC) == libc::O_WRONLY),
        ] {
            if applies {
                slot.set(flag);
            }
        }
        let handle = self.handle_for(slot);
        handle.opened.note_mode(attr.mode);
        handle.may_have_capabilities.store(attr.has_xattrs, Relaxed);
        Ok(handle)
    }

    /// Decides whether the handle uses the page cache, which is what lets it be mapped. One that could write to
    /// a finished file does not, so `mmap` refuses it.
    async fn finish_opening(&self, handle: &Handle, attr: &Attr, flags: i32) -> Result<()> {
        let (access, is_direct) = (flags & libc::O_ACCMODE, flags & libc::O_DIRECT != 0);
        let may_cache = match self.join_draft(handle, access == libc::O_RDWR).await? {
            Drafting::Map => true,
            // Its writes must reach the pages that another handle has mapped.
            Drafting::Revise => access == libc::O_WRONLY && handle.file.can_be_mapped(),
            Drafting::Nothing => access == libc::O_RDONLY && !is_direct,
        };
        if may_cache && self.terms.checks_cached_reads() {
            handle.slot.set(Flag::Cached);
        }
        let Opened { inode, page_cache, .. } = &*handle.opened;
        if access != libc::O_RDONLY || flags & libc::O_TRUNC != 0 {
            page_cache.doubt();
        }
        if access != libc::O_WRONLY {
            page_cache.add_reader(handle.slot.number(), handle.is_cached());
        }
        if page_cache.is_worth_keeping() && self.terms.checks_cached_reads() {
            handle.keeps_pages.store(page_cache.is_true_to(&self.nodes.stat(*inode).await?), Relaxed);
        }
        // The kernel will then read without asking first.
        if let Some(until) = self.trusted_until(*inode) {
            page_cache.note_trusted(attr, until);
        }
        Ok(())
    }

    pub fn open_directory(&self, inode: Inode, request: u64) -> Result<FileHandle> {
        let slot = self.ledger.add(ledger::Kind::Directory, inode).ok_or(TOO_MANY)?;
        slot.give_out(request);
        Ok(self.handles.lock().keep_directory(slot))
    }

    pub async fn open(&self, inode: Inode, flags: i32, drop_privileges: bool) -> Result<Arc<Handle>> {
        if self.ledger.has_loss(inode) {
            self.nodes.patiently(self.await_fence(inode)).await?;
        }
        let attr = self.nodes.attr_to_open(inode).await?;
        self.check_may_open(&attr, flags)?;
        let handle = self.handle(&attr, flags)?;
        if handle.slot.has(Flag::Writable) || flags & libc::O_TRUNC != 0 {
            attributes::check_mutable(&attr)?;
            self.take_attributes_back(inode).await;
        }
        let is_updating = flags & (libc::O_ACCMODE | libc::O_APPEND) == libc::O_RDWR;
        if flags & libc::O_TRUNC != 0 || is_updating && self.is_abandoned_index(&handle, &attr).await? {
            self.drop_capabilities(&handle).await?;
            handle.file.truncate(0).await?;
            handle.opened.page_cache.note_resized(&self.nodes.attr(inode).await?);
            if drop_privileges {
                self.drop_privileges(inode).await?;
            }
        }
        self.finish_opening(&handle, &attr, flags).await?;
        Ok(handle)
    }

    /// `O_TMPFILE`.
    pub async fn create_unnamed(
        &self,
        directory: Inode,
        node: NewNode,
        flags: i32,
    ) -> Result<(Attr, Arc<Handle>)> {
        let mut attr = self.nodes.change(Change::CreateUnnamed { like: directory, node }).await?;
        let handle = self.handle(&attr, flags | libc::O_TRUNC)?;
        handle.slot.set(Flag::Unnamed);
        self.finish_opening(&handle, &attr, flags).await?;
        handle.opened.is_unnamed.store(true, Relaxed);
        // The kernel takes one link off what it is told.
        attr.links = 1;
        Ok((attr, handle))
    }

    pub async fn link(&self, inode: Inode, place: Place) -> Result<Attr> {
        let unnamed = self.handles.lock().opened(inode).filter(|opened| opened.is_unnamed.load(Relaxed));
        match unnamed {
            Some(opened) if self.nodes.attr(inode).await?.links == 0 => {
                self.nodes.change(Change::GiveName { inode, place }).await?;
                opened.is_unnamed.store(false, Relaxed);
            }
            _ => _ = self.nodes.change(Change::Link { inode, place }).await?,
        }
        self.stat(inode).await
    }

    pub async fn create(
        &self,
        place: Place,
        node: NewNode,
        flags: i32,
        drop_privileges: bool,
    ) -> Result<(Attr, Arc<Handle>)> {
        loop {
            match self.nodes.create(&place, node.clone()).await {
                Err(Error::Refused(Refusal::Exists)) if flags & libc::O_EXCL == 0 => {}
                made => {
                    let made = made?;
                    let handle = self.handle(&made, flags | libc::O_TRUNC)?;
                    handle.file.note_new();
                    self.finish_opening(&handle, &made, flags).await?;
                    return Ok((made, handle));
                }
            }
            // Another mount made it after the kernel looked. The kernel checks no permissions on a
            // file that it thinks is new, so unless it is plainly allowed, it has to look again.
            let attr = match self.nodes.lookup(&place).await {
                Err(Error::Refused(Refusal::NotFound)) => continue,
                found => found?,
            };
            if attr.kind != Kind::File
                || self.nodes.user().is_none()
                    && node.uid != 0
                    && (node.uid != attr.uid || attr.mode & 0o600 != 0o600)
            {
                return Err(Failure::Errno(libc::ESTALE));
            }
            self.indexes.note_name(&place.name, attr.inode);
            let handle = self.open(attr.inode, flags, drop_privileges).await?;
            return Ok((self.stat(attr.inode).await?, handle));
        }
    }
}
