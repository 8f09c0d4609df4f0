//! Attributes, in the kernel's terms.

use crate::errno::{Failure, Result};
use cairn_client::{Attr, Kind, RECORD_BYTES, internal::node::Mutability};
use fuser::{FileAttr, FileType, INodeNo};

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
