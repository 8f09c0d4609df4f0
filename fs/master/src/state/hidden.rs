//! Hidden trees, which backups read and restores build in, and the record of backups.
//!
//! A hidden copy does not copy the snapshots that are nested in its tree, as they never change. It *borrows* them:
//! it has a name for each, and one that is deleted meanwhile is dismantled only when the last copy gives it back.

use super::{
    Result, State,
    rows::{BACKUPS, BORROWED, DATED_ERAS, HIDDEN, INLINE, NAMES, Node, SNAPSHOT_TIMES},
    snapshots::is_snapshot,
};
use bytes::Bytes;
use cairn_wire::{
    backup::{BackupChange, BackupRecord},
    ids::{ClientId, Inode},
    master_api::Changed,
    node::{AttrChange, Kind, NewNode},
    redundancy::Redundancy,
    refusal::Refusal,
    time::Time,
};

/// The status lists them all, so the directory that was backed up longest ago makes way.
const MOST_RECORDS: usize = 64;
/// Two paths and a host name.
const RECORD_BYTES: usize = 16 << 10;

impl State {
    pub(super) fn change_for_backup(
        &mut self,
        client: Option<ClientId>,
        change: BackupChange,
    ) -> Result<Changed> {
        match change {
            BackupChange::HideCopy { .. } => Err(Refusal::Invalid("a copy is made in steps".into())),
            BackupChange::HideScratch => {
                let new = NewNode { kind: Kind::Directory, mode: 0o700, ..NewNode::default() };
                let top = self.new_node(&new, Redundancy::UNSET);
                Ok(self.hide(top, client.unwrap_or_default()))
            }
            BackupChange::LetGo { tree } => {
                if self.kv.get(HIDDEN, &tree).is_some() {
                    let top = self.node(tree)?;
                    self.kv.remove(HIDDEN, &tree);
                    self.orphan_top(top);
                }
                Ok(Changed::default())
            }
            BackupChange::WriteInlineLike { inode, blocks, like, change } => {
                self.write_inline_like(client, inode, &blocks, like, &change)
            }
            BackupChange::DateSnapshot { inode, taken } => {
                if self.kv.get(SNAPSHOT_TIMES, &inode).is_none() {
                    return Err(Refusal::Invalid("not a snapshot".into()));
                }
                self.kv.put(SNAPSHOT_TIMES, &inode, &taken);
                Ok(Changed::default())
            }
            BackupChange::Record(record) => self.record_backup(record),
        }
    }

    /// Stores the top of a hidden tree.
    pub(super) fn hide(&mut self, top: Node, holder: ClientId) -> Changed {
        self.kv.put(HIDDEN, &top.attr.inode, &holder);
        self.put(&top);
        Changed::of(top.attr)
    }

    /// A cluster that is put back to an earlier state goes through the same eras again, and gives their chunks' ids
    /// to other data. It does so at other times, by which a backup tells the two apart.
    pub(super) fn date_era(&mut self) {
        let era = self.meta.era.0;
        if self.kv.get(DATED_ERAS, &era).is_none() {
            self.kv.put(DATED_ERAS, &era, &self.now);
        }
    }

    /// Gives a nested snapshot a name in a directory of a hidden copy, which the caller then stores.
    pub(super) fn borrow_snapshot(&mut self, parent: &mut Node, name: Bytes, top: &Node) {
        parent.entries += 1;
        self.kv.put(NAMES, &(parent.attr.inode, name), &(top.attr.inode, top.attr.kind));
        self.kv.put(BORROWED, &(top.attr.inode, parent.attr.inode), &());
    }

    pub(super) fn is_borrowed(&self, top: Inode) -> bool {
        self.kv.under(BORROWED, top, Inode(0)).next().is_some()
    }

    /// Says whether `parent` had borrowed the node, which then is not its to delete.
    pub(super) fn give_back(&mut self, parent: Inode, node: &Node) -> bool {
        let key = (node.attr.inode, parent);
        if !is_snapshot(node) || self.kv.get(BORROWED, &key).is_none() {
            return false;
        }
        self.kv.remove(BORROWED, &key);
        if node.attr.links == 0 && !self.is_borrowed(node.attr.inode) {
            self.orphan_top(node.clone());
        }
        true
    }

    /// A snapshot from below `Level::RECOVERY` has only the time at which it last got a name.
    pub fn time_of_snapshot(&self, top: &Node) -> Time {
        self.kv.get(SNAPSHOT_TIMES, &top.attr.inode).unwrap_or(top.attr.ctime)
    }

    /// Whether a node is the top of a snapshot at or below `under`.
    pub fn is_snapshot_under(&self, node: &Node, under: Inode) -> bool {
        if !is_snapshot(node) {
            return false;
        }
        let Some(place) = &node.place else { return false };
        self.node(place.parent).is_ok_and(|parent| !is_snapshot(&parent))
            && self.is_within(node.attr.inode, under)
    }

    fn write_inline_like(
        &mut self,
        writer: Option<ClientId>,
        inode: Inode,
        blocks: &Bytes,
        like: Inode,
        change: &AttrChange,
    ) -> Result<Changed> {
        let shared = self.node(like).ok().and_then(|like| like.inline);
        let changed = self.write_inline(writer, inode, blocks, change)?;
        if let Some(shared) = shared
            && self.kv.get(INLINE, &shared.id).as_ref() == Some(blocks)
        {
            let mut node = self.node(inode)?;
            // A link's target has the same bytes only by accident, and another length.
            if let Some(own) = node.inline.filter(|own| own.len == shared.len) {
                self.unshare_inline(own.id);
                self.share_inline(shared.id);
                node.inline = Some(shared);
                self.put(&node);
            }
        }
        Ok(changed)
    }

    /// Newest first.
    pub fn backups(&self) -> Vec<BackupRecord> {
        self.kv.get(BACKUPS, &0).unwrap_or_default()
    }

    fn record_backup(&mut self, record: BackupRecord) -> Result<Changed> {
        if record.source.len() + record.destination.len() > RECORD_BYTES {
            return Err(Refusal::NameTooLong);
        }
        let mut records = self.backups();
        records.retain(|earlier| earlier.source != record.source);
        records.insert(0, record);
        records.truncate(MOST_RECORDS);
        self.kv.put(BACKUPS, &0, &records);
        Ok(Changed::default())
    }
}
