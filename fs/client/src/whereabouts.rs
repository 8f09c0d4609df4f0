//! Where snapshots are, and where the content of a rotated file has gone.

use crate::{Error, Result, nodes::Nodes};
use bytes::Bytes;
use cairn_wire::{
    backup::{BackupQuestion, BackupReply},
    control::Snapshot,
    ids::Inode,
    master_api::{Question, Reply},
    refusal::Refusal,
    rotation::{Rotated, Rotation},
    version::Level,
};
use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

impl Nodes {
    /// `None` if it has no path from this client's root.
    async fn path_from_root(&self, inode: Inode) -> Result<Option<Bytes>> {
        match self.0.ask(Question::Path { inode }).await {
            Ok(Reply::Path(path)) => Ok(Some(path).filter(|path| path.starts_with(b"/"))),
            Ok(other) => Err(other.into()),
            Err(Error::Refused(Refusal::NotFound | Refusal::Denied)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Some of the snapshots at or below `top`, in the order of their inodes, and where to go on unless that was all.
    /// One that is moved or deleted meanwhile may be left out.
    pub async fn snapshots(&self, top: Inode, from: Option<Inode>) -> Result<(Vec<Snapshot>, Option<Inode>)> {
        let question = BackupQuestion::Snapshots { under: top, from: from.unwrap_or(Inode(0)) };
        let (entries, next) = match self.0.ask(Question::Backup(question)).await? {
            Reply::Backup(BackupReply::Snapshots { found, next }) => (found, next),
            other => return Err(other.into()),
        };
        let mut snapshots = Vec::new();
        if entries.is_empty() {
            return Ok((snapshots, next));
        }
        let top = self.path_from_root(top).await?.ok_or(Refusal::NotFound)?;
        for entry in entries {
            if let Some(path) = self.path_from_root(entry.inode).await?
                && let Ok(below) = Path::new(OsStr::from_bytes(&path)).strip_prefix(OsStr::from_bytes(&top))
            {
                let path = Bytes::copy_from_slice(below.as_os_str().as_bytes());
                snapshots.push(Snapshot { path, inode: entry.inode, taken: entry.taken });
            }
        }
        Ok((snapshots, next))
    }

    /// `None` if the cluster's level is too low for editions to be counted.
    pub async fn edition(&self, inode: Inode) -> Result<Option<u64>> {
        let view = self.0.patiently(self.0.any_view(inode, None)).await?.view;
        Ok((view.level >= Level::SHARING).then_some(view.attr.edition))
    }

    /// The file's first rotation that is remembered, of this edition or a later one.
    pub async fn rotation(&self, inode: Inode, edition: u64) -> Result<Option<Rotated>> {
        let Rotation { edition, size, holder } =
            match self.0.ask(Question::Rotation { inode, edition }).await? {
                Reply::Rotation(Some(rotation)) => rotation,
                Reply::Rotation(None) => return Ok(None),
                other => return Err(other.into()),
            };
        let holder = match holder {
            Some(inode) => self.path_from_root(inode).await?.map(|path| (inode, path)),
            None => None,
        };
        Ok(Some(Rotated { edition, size, holder }))
    }
}
