//! Commands that take paths on a mount.

pub mod append;
pub mod attributes;
pub mod backup;
pub mod rotate;
pub mod snapshot;
pub mod tail;
pub mod usage;

use crate::{control::ticket_for, mount_table};
use anyhow::{Context, Result, bail};
use bytes::Bytes;
use cairn_wire::{control::Name, ids::Inode};
use std::{
    fs::{File, Metadata},
    io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

/// The most that Linux hands over as one attribute.
const XATTR_BYTES: usize = 64 << 10;

/// Something that exists on a Cairn mount.
struct Node {
    path: PathBuf,
    metadata: Metadata,
}

impl Node {
    /// Follows symbolic links. Like any `stat`, it waits for this mount's writes to the file.
    fn find(path: &Path) -> Result<Node> {
        let metadata = path.metadata().with_context(|| path.display().to_string())?;
        if !mount_table::all()?.iter().any(|mounted| mounted.device == metadata.dev() && mounted.is_cairn()) {
            bail!("{} is not on a Cairn mount", path.display());
        }
        Ok(Node { path: path.to_owned(), metadata })
    }

    fn file(path: &Path) -> Result<Node> {
        Some(Node::find(path)?)
            .filter(|node| node.metadata.is_file())
            .with_context(|| format!("{} is not a file", path.display()))
    }

    /// The directory that holds a path, and the path's name in it, whether or not that is taken.
    fn parent_of(path: &Path) -> Result<(Node, Bytes)> {
        let name = path.file_name().with_context(|| format!("{} does not end in a name", path.display()))?;
        let parent =
            Node::find(path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new(".")))?;
        Ok((parent, Bytes::copy_from_slice(name.as_bytes())))
    }

    fn inode(&self) -> Inode {
        Inode(self.metadata.ino())
    }

    /// Bind mounts of one mount count as the same.
    fn check_same_mount(&self, other: &Node) -> Result<()> {
        if self.metadata.dev() != other.metadata.dev() {
            bail!(
                "{} and {} are on different mounts; name both through one",
                self.path.display(),
                other.path.display()
            );
        }
        Ok(())
    }

    /// For a call about this node.
    fn open(&self) -> Result<File> {
        if !self.metadata.is_file() && !self.metadata.is_dir() {
            bail!("{} is neither a file nor a directory", self.path.display());
        }
        File::open(&self.path).with_context(|| format!("cannot read {}", self.path.display()))
    }

    /// For a call that names all that it needs by tickets. The user may be allowed to write to this directory and
    /// not to read it, so one above it will do.
    fn open_at_or_above(&self) -> Result<File> {
        if !self.metadata.is_dir() {
            bail!("{} is not a directory", self.path.display());
        }
        let (mut path, mut inode) = (self.path.clone(), self.metadata.ino());
        loop {
            if let Ok(directory) = File::open(&path) {
                return Ok(directory);
            }
            path.push("..");
            match path.metadata() {
                Ok(above) if above.dev() == self.metadata.dev() && above.ino() != inode => {
                    inode = above.ino()
                }
                _ => return self.open(),
            }
        }
    }

    /// A name in this directory, for one call.
    fn name(&self, name: &Bytes) -> io::Result<Name> {
        Ok(Name { directory: ticket_for(&self.path)?, name: name.clone() })
    }
}

pub fn attribute(path: &Path, name: &str) -> Result<Vec<u8>> {
    let mut value = vec![0; XATTR_BYTES];
    let len = rustix::fs::getxattr(path, format!("user.cairn.{name}"), &mut value[..]);
    value.truncate(len.with_context(|| format!("cannot read user.cairn.{name} of {}", path.display()))?);
    Ok(value)
}

pub fn set_attribute(path: &Path, name: &str, value: &str) -> io::Result<()> {
    Ok(rustix::fs::setxattr(
        path,
        format!("user.cairn.{name}"),
        value.as_bytes(),
        rustix::fs::XattrFlags::empty(),
    )?)
}
