//! Taking items out of the trash. No data is copied, and nothing that exists is overwritten.

use super::access::Reach;
use crate::state::{
    Result, State,
    names::{MOST_LINKS, is_directory},
    rows::{SCHEDULES, TRASH},
};
use cairn_wire::{
    grant::WRITE,
    ids::{ClientId, Inode},
    master_api::Changed,
    node::Place,
    refusal::Refusal,
    status::Schedule,
    trash::{Action, Asker, ITEMS_AT_ONCE, ItemId, Loss, Restoring},
};

impl State {
    pub fn change_trash(
        &mut self,
        client: Option<ClientId>,
        asker: &Asker,
        action: &Action,
    ) -> Result<Changed> {
        let reach = self.reach(asker)?;
        match action {
            Action::Restore(items) => {
                // Most items follow one of the same directory.
                let mut last_directory = None;
                self.each(items, |state, item| state.restore(&reach, item, &mut last_directory))
            }
            Action::Refill { id, inode } => self.refill(client, &reach, *id, *inode),
            Action::Discard(ids) => self.each(ids, |state, id| state.discard_item(&reach, *id)),
        }
    }

    /// The files whose count of links an action may change.
    pub fn files_restored_by(&self, action: &Action) -> Vec<Inode> {
        let Action::Restore(items) = action else { return Vec::new() };
        let items =
            items.iter().take(ITEMS_AT_ONCE).filter_map(|restoring| self.kv.get(TRASH, &restoring.id));
        items.map(|item| item.inode).collect()
    }

    fn each<'a, T>(
        &mut self,
        items: &'a [T],
        mut act: impl FnMut(&mut State, &'a T) -> Result<()>,
    ) -> Result<Changed> {
        if items.len() > ITEMS_AT_ONCE {
            return Err(Refusal::Invalid(format!("one change takes at most {ITEMS_AT_ONCE} items")));
        }
        let mut changed = Changed::default();
        for (index, item) in (0..).zip(items) {
            if let Err(refusal) = act(self, item) {
                changed.skipped.push((index, refusal));
            }
        }
        Ok(changed)
    }

    fn restore<'a>(
        &mut self,
        reach: &Reach,
        Restoring { id, to, rewinds_parent }: &'a Restoring,
        last_directory: &mut Option<(&'a [u8], Inode)>,
    ) -> Result<()> {
        let (item, mut node) = self.item_for(reach, *id)?;
        let (path, name) =
            to.split_at(to.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1));
        let directory = match *last_directory {
            Some((known, directory)) if known == path => directory,
            _ => self.directory_for(reach, path)?,
        };
        *last_directory = Some((path, directory));
        let place = Place::new(directory, name);
        let mtime_before = self.parent_to_add(&place)?.attr.mtime;

        if is_directory(&node) {
            // A kernel that still has the old inode takes it for removed, for good.
            node = self.new_node_like(&node);
            self.purge(*id);
            self.resume_schedules(item.inode, node.attr.inode);
        } else if node.attr.links >= MOST_LINKS {
            return Err(Refusal::TooManyLinks);
        } else {
            self.remove_item(*id, &item, &mut node);
            node.attr.links += 1;
        }
        let restored = node.attr.inode;
        self.attach(&place, node)?;
        if restored != item.inode {
            self.resume_fences(item.inode, restored)?;
        }
        if *rewinds_parent {
            let mut parent = self.node(directory)?;
            parent.attr.mtime = mtime_before.min(item.parent_mtime);
            self.put(&parent);
        }
        Ok(())
    }

    /// Snapshots of a directory that was deleted go on with the one that is restored.
    fn resume_schedules(&mut self, deleted: Inode, restored: Inode) {
        let schedules = self.kv.all(SCHEDULES, Inode(0)).filter(|(_, schedule)| schedule.source == deleted);
        for (directory, schedule) in schedules.collect::<Vec<_>>() {
            self.kv.put(SCHEDULES, &directory, &Schedule { source: restored, ..schedule });
        }
    }

    fn refill(
        &mut self,
        client: Option<ClientId>,
        reach: &Reach,
        id: ItemId,
        inode: Inode,
    ) -> Result<Changed> {
        let (item, old) = self.item_for(reach, id)?;
        if item.loss != Loss::Emptied || item.original != inode {
            return Err(Refusal::Exists);
        }
        let mut file = self.file_to_finish(inode, client)?;
        if file.attr.size > 0 || file.attr.links == 0 {
            return Err(Refusal::Exists);
        }
        if !reach.may(&file.attr, WRITE) {
            return Err(Refusal::Denied);
        }
        self.share(&old, &mut file);
        self.note_author(&mut file, None);
        (file.attr.mtime, file.made) = (old.attr.mtime, old.made);
        self.purge(id);
        Ok(self.touch(file))
    }

    fn discard_item(&mut self, reach: &Reach, id: ItemId) -> Result<()> {
        let (item, node) = self.item_for(reach, id)?;
        if !reach.may_discard(&item, &node.attr) {
            return Err(Refusal::Denied);
        }
        self.purge(id);
        Ok(())
    }
}
