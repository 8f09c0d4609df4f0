//! Modes, owners, times, extended attributes and replica counts.

use super::{
    Result, State,
    checks::check_nothing_lost,
    names::check_not_snapshot,
    rows::{Node, XATTRS},
};
use bytes::Bytes;
use cairn_wire::{
    ids::{ClientId, Inode},
    limits::{NAME_BYTES, XATTR_BYTES},
    master_api::Changed,
    node::{AttrChange, Mutability},
    redundancy::Redundancy,
    refusal::Refusal,
    trash::LONGEST_KEEP_SECONDS,
};
use std::collections::BTreeSet;

impl State {
    fn node_to_change(&self, inode: Inode) -> Result<Node> {
        let node = self.node(inode)?;
        check_not_snapshot(&node)?;
        Ok(node)
    }

    pub(super) fn set_attr(&mut self, inode: Inode, change: &AttrChange, size: u64) -> Result<Changed> {
        let mut node = self.node_to_change(inode)?;
        change.apply_to(&mut node.attr);
        if change.mtime.is_some() {
            node.stamped = node.open.map(|_| size);
        }
        Ok(self.touch(node))
    }

    pub(super) fn set_xattr(
        &mut self,
        inode: Inode,
        name: Bytes,
        value: Option<Bytes>,
        exists: Option<bool>,
    ) -> Result<Changed> {
        let mut node = self.node_to_change(inode)?;
        let mut xattrs = self.kv.get(XATTRS, &inode).unwrap_or_default();
        let found = xattrs.extract_if(.., |(known, _)| *known == name).count() > 0;
        match exists {
            _ if name.len() > NAME_BYTES => return Err(Refusal::NameTooLong),
            Some(true) if !found => return Err(Refusal::NoXattr),
            Some(false) if found => return Err(Refusal::Exists),
            _ => xattrs.extend(value.map(|value| (name, value))),
        }
        if xattrs.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > XATTR_BYTES {
            return Err(Refusal::NoSpace);
        }
        node.attr.has_xattrs = !xattrs.is_empty();
        if node.attr.has_xattrs {
            self.kv.put(XATTRS, &inode, &xattrs);
        } else {
            self.kv.remove(XATTRS, &inode);
        }
        Ok(self.touch(node))
    }

    pub(super) fn set_replicas(
        &mut self,
        inode: Inode,
        replicas: Redundancy,
        default: Redundancy,
    ) -> Result<Changed> {
        let mut node = self.node_to_change(inode)?;
        replicas.or(default).check().map_err(Refusal::Invalid)?;
        node.attr.replicas = replicas;
        let wanted = node.wanted(default);
        let chunks: BTreeSet<_> =
            self.slices(inode, 0).map(|(_, slice)| slice.chunk).chain(node.open).collect();
        for chunk in chunks {
            // Other files keep their copies. A review finds out how many they need, and may move this one's slices.
            self.edit_chunk(chunk, |row| {
                row.wanted = if row.sharers > 1 { row.wanted.max(wanted) } else { wanted }
            });
            self.ask_for_review(chunk);
        }
        Ok(self.touch(node))
    }

    pub(super) fn set_keep(&mut self, inode: Inode, seconds: Option<u64>) -> Result<Changed> {
        let mut node = self.node_to_change(inode)?;
        if seconds.is_some_and(|seconds| seconds > LONGEST_KEEP_SECONDS) {
            return Err(Refusal::Invalid("the trash keeps things for at most 100 years".into()));
        }
        node.attr.keep = seconds;
        Ok(self.touch(node))
    }

    pub(super) fn set_lost_write(&mut self, inode: Inode, lost: bool) -> Result<Changed> {
        let mut node = self.node_to_change(inode)?;
        node.attr.lost_write = lost;
        Ok(self.touch(node))
    }

    pub(super) fn make_immutable(&mut self, writer: Option<ClientId>, inode: Inode) -> Result<Changed> {
        let mut node = match self.file_to_finish(inode, writer) {
            Err(Refusal::Immutable) => self.node(inode)?,
            Err(refusal) => return Err(refusal),
            Ok(node) => {
                check_nothing_lost(&node)?;
                node
            }
        };
        node.attr.mutability = Mutability::Sealed;
        Ok(self.touch(node))
    }
}
