//! Commands that take paths on a mount.

pub mod append;
pub mod attributes;
pub mod backup;
pub mod snapshot;
pub mod usage;

use crate::{admin::Admin, mounting::table};
use anyhow::{Context, Result, bail};
use cairn_wire::{ids::Inode, node::Place};
use std::{
    ffi::OsStr,
    fs::Metadata,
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
        if !table::all()?.iter().any(|mounted| mounted.device == metadata.dev() && mounted.is_cairn()) {
            bail!("{} is not on a Cairn mount", path.display());
        }
        Ok(Node { path: path.to_owned(), metadata })
    }

    fn file(path: &Path) -> Result<Node> {
        Some(Node::find(path)?)
            .filter(|node| node.metadata.is_file())
            .with_context(|| format!("{} is not a file", path.display()))
    }

    /// The directory that holds a path, and the path's place in it, whether or not that is taken.
    fn parent_of(path: &Path) -> Result<(Node, Place)> {
        let name = path.file_name().with_context(|| format!("{} does not end in a name", path.display()))?;
        let parent =
            Node::find(path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new(".")))?;
        let place = Place::new(parent.inode(), name.as_bytes());
        Ok((parent, place))
    }

    fn inode(&self) -> Inode {
        Inode(self.metadata.ino())
    }

    /// A line to the masters of the cluster that it is on.
    fn connect(&self) -> Result<Admin> {
        Admin::open(Path::new(OsStr::from_bytes(&attribute(&self.path, "cluster")?)))
    }

    /// As `connect`, for a change that involves another node too.
    fn connect_with(&self, other: &Node) -> Result<Admin> {
        let admin = self.connect()?;
        if other.connect()?.cluster.id != admin.cluster.id {
            bail!("{} and {} are on different clusters", self.path.display(), other.path.display());
        }
        Ok(admin)
    }
}

pub fn attribute(path: &Path, name: &str) -> Result<Vec<u8>> {
    let mut value = vec![0; XATTR_BYTES];
    let len = rustix::fs::getxattr(path, format!("user.cairn.{name}"), &mut value[..]);
    value.truncate(len.with_context(|| format!("cannot read user.cairn.{name} of {}", path.display()))?);
    Ok(value)
}

pub fn set_attribute(path: &Path, name: &str, value: &str) -> std::io::Result<()> {
    Ok(rustix::fs::setxattr(
        path,
        format!("user.cairn.{name}"),
        value.as_bytes(),
        rustix::fs::XattrFlags::empty(),
    )?)
}
