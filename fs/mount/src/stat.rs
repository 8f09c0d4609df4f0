//! Attributes, in the kernel's terms.

use crate::{Filesystem, Result, errno::Failure, handles::Handle};
use bytes::Bytes;
use cairn_client::{
    Attr, Kind, RECORD_BYTES,
    internal::{
        Change, Effects,
        ids::Inode,
        node::{AttrChange, Mutability},
    },
};
use fuser::{FileAttr, FileType, INodeNo};
use std::sync::{Arc, atomic::Ordering::Relaxed};

const GROUP_MAY_RUN: u16 = 0o010;

pub fn file_type(kind: Kind) -> FileType {
    match kind {
        Kind::File => FileType::RegularFile,
        Kind::Directory => FileType::Directory,
        Kind::Symlink => FileType::Symlink,
        Kind::Fifo => FileType::NamedPipe,
        Kind::Socket => FileType::Socket,
        Kind::CharDevice => FileType::CharDevice,
        Kind::BlockDevice => FileType::BlockDevice,
    }
}

pub fn kind_of(mode: u32) -> Kind {
    match mode & libc::S_IFMT {
        libc::S_IFIFO => Kind::Fifo,
        libc::S_IFSOCK => Kind::Socket,
        libc::S_IFCHR => Kind::CharDevice,
        libc::S_IFBLK => Kind::BlockDevice,
        _ => Kind::File,
    }
}

pub fn file_attr(attr: &Attr) -> FileAttr {
    FileAttr {
        ino: INodeNo(attr.inode.0),
        size: attr.size,
        blocks: (attr.size - attr.holes).div_ceil(512),
        atime: attr.atime.into(),
        mtime: attr.mtime.into(),
        ctime: attr.ctime.into(),
        crtime: attr.ctime.into(),
        kind: file_type(attr.kind),
        perm: attr.mode,
        nlink: attr.links,
        uid: attr.uid,
        gid: attr.gid,
        rdev: attr.device,
        // Programs size their buffers by this, and each call to the mount is dear.
        blksize: RECORD_BYTES as u32,
        flags: 0,
    }
}

/// The mode once a write or a change of owner has cleared set-user-ID and set-group-ID.
pub fn without_privileges(mode: u16) -> u16 {
    mode & !(libc::S_ISUID as u16 | if mode & GROUP_MAY_RUN != 0 { libc::S_ISGID as u16 } else { 0 })
}

pub fn check_mutable(attr: &Attr) -> Result<()> {
    match attr.mutability {
        Mutability::Open => Ok(()),
        Mutability::Sealed => Err(Failure::Errno(libc::EPERM)),
        Mutability::Snapshot => Err(Failure::Errno(libc::EROFS)),
    }
}

impl Filesystem {
    /// The last step before the kernel is given attributes.
    pub async fn show(&self, attr: &Attr) {
        let opened = self.handles.lock().opened(attr.inode);
        if let Some(opened) = opened {
            opened.note_mode(attr.mode);
            self.before_showing(&opened, attr).await;
        }
    }

    /// The node's attributes, ready to be given to the kernel.
    pub async fn stat(&self, inode: Inode) -> Result<Attr> {
        let attr = self.nodes.stat(inode).await?;
        self.show(&attr).await;
        Ok(attr)
    }

    pub async fn drop_privileges(&self, inode: Inode) -> Result<()> {
        let mode = self.nodes.attr(inode).await?.mode;
        if without_privileges(mode) != mode {
            Effects::note();
            self.nodes
                .set_attr(inode, AttrChange { mode: Some(without_privileges(mode)), ..AttrChange::default() })
                .await?;
        }
        Ok(())
    }

    /// A program that is changed loses its file capabilities, whoever changes it.
    pub async fn drop_capabilities(&self, handle: &Handle) -> Result<()> {
        let (inode, name) = (handle.opened.inode, Bytes::from_static(b"security.capability"));
        if handle.may_have_capabilities.load(Relaxed)
            && self.nodes.xattrs(inode).await?.iter().any(|(known, _)| *known == name)
        {
            self.nodes.change(Change::SetXattr { inode, name, value: None, exists: None }).await?;
        }
        handle.may_have_capabilities.store(false, Relaxed);
        Ok(())
    }

    pub async fn set_attr(
        &self,
        inode: Inode,
        mut change: AttrChange,
        size: Option<u64>,
        handle: Option<Arc<Handle>>,
        drop_privileges: bool,
    ) -> Result<Attr> {
        let is_by_path = handle.is_none();
        let handle = match (handle, size) {
            (None, Some(_)) => Some(self.open(inode, libc::O_WRONLY, false).await?),
            (handle, _) => handle,
        };
        if let (Some(handle), Some(size)) = (&handle, size) {
            self.explain(handle, self.truncate(handle, size).await).await?;
            if is_by_path {
                handle.file.flush().await?;
            }
        }
        if drop_privileges && change.mode.is_none() {
            let attr = self.nodes.attr(inode).await?;
            change.mode = Some(without_privileges(attr.mode))
                .filter(|mode| *mode != attr.mode && attr.kind != Kind::Directory);
        }
        // With nothing to set, as in `chown(-1, -1)`, the ctime still moves.
        let attr = if size.is_none() || change != AttrChange::default() {
            // It may travel with writes that are already on their way.
            Effects::note();
            self.nodes.set_attr(inode, change).await?
        } else {
            self.nodes.stat(inode).await?
        };
        match handle.filter(|_| size.is_some()) {
            // The kernel writes no page back until it has this answer, so none can be dropped now.
            Some(handle) => {
                handle.opened.note_mode(attr.mode);
                handle.opened.page_cache.note_resized(&attr);
            }
            None => self.show(&attr).await,
        }
        Ok(attr)
    }
}
