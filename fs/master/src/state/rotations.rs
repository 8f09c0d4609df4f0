//! Where the earlier content of a log has gone. `cairn_wire::rotation` says what that is for.

use super::{
    State,
    rows::{Node, ROTATIONS},
};
use cairn_wire::{
    ids::Inode,
    rotation::{EDITIONS_REMEMBERED, Rotation},
    version::Level,
};

/// Content that has been rotated on from one file to the next more often than this counts as gone.
const MOST_MOVES: usize = 1000;

impl State {
    /// An empty file has nothing that a reader could miss, so its edition goes on.
    fn has_edition_to_end(&self, file: &Node) -> bool {
        self.has_level(Level::SHARING) && file.attr.size > 0
    }

    /// Call it before a file that has no open chunk is cleared. The caller stores the node.
    pub(super) fn end_edition(&self, file: &mut Node) {
        if self.has_edition_to_end(file) {
            file.attr.edition += 1;
        }
    }

    /// Call it before the log is cleared.
    pub(super) fn record_rotation(&mut self, log: &Node, to: Inode) {
        if self.has_edition_to_end(log) {
            let (inode, edition) = (log.attr.inode, log.attr.edition);
            self.kv.put(ROTATIONS, &(inode, edition), &(to, log.attr.size));
            self.forget_rotations(inode, (edition + 1).saturating_sub(EDITIONS_REMEMBERED));
        }
    }

    /// Forgets those of the editions below `first_kept`.
    pub(super) fn forget_rotations(&mut self, log: Inode, first_kept: u64) {
        if first_kept == 0 {
            return;
        }
        let editions = self.kv.under(ROTATIONS, log, 0).map(|(edition, _)| edition);
        for edition in editions.take_while(|edition| *edition < first_kept).collect::<Vec<_>>() {
            self.kv.remove(ROTATIONS, &(log, edition));
        }
    }

    /// The first that is remembered, of this edition or a later one.
    pub fn rotation(&self, log: Inode, edition: u64) -> Option<Rotation> {
        let (edition, (to, size)) = self.kv.under(ROTATIONS, log, edition).next()?;
        Some(Rotation { edition, size, holder: self.holder_of_first_edition(to) })
    }

    /// A file that a rotation made may have been rotated itself.
    fn holder_of_first_edition(&self, mut file: Inode) -> Option<Inode> {
        for _ in 0..MOST_MOVES {
            let attr = self.node(file).ok()?.attr;
            if attr.edition == 0 {
                return (attr.links > 0).then_some(file);
            }
            (file, _) = self.kv.get(ROTATIONS, &(file, 0))?;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::{database::Database, kv::Kv};
    use cairn_wire::{
        node::{NewNode, Place},
        os::OsDisk,
        time::Time,
    };

    /// Gives `check` the state after a log of 7 bytes has been rotated so often at that level.
    fn after_rotations(level: Level, count: u64, check: impl FnOnce(&mut State, Inode)) {
        let directory = tempfile::tempdir().unwrap();
        let database = Database::create(&*OsDisk::shared(directory.path()).unwrap(), 1 << 20).unwrap();
        let mut state = State::new(Kv::new(database.rows().unwrap()));
        state.begin(Time::default(), 1, (0, 0));
        state.meta.level = level;
        let made = state.create(&Place::new(Inode::ROOT, "log"), &NewNode::default()).unwrap();
        let log = made.node.unwrap().inode;
        for number in 0..count {
            state.truncate(None, log, 7).unwrap();
            state.rotate(None, log, &Place::new(Inode::ROOT, number.to_string())).unwrap();
        }
        check(&mut state, log);
    }

    #[test]
    fn only_the_last_rotations_are_remembered_and_they_go_with_the_log() {
        after_rotations(Level::SHARING, EDITIONS_REMEMBERED + 5, |state, log| {
            let holder = state.find(&Place::new(Inode::ROOT, "5"));
            assert_eq!(state.rotation(log, 0), Some(Rotation { edition: 5, size: 7, holder }));
            state.remove(&Place::new(Inode::ROOT, "log"), false).unwrap();
            state.reap(log);
            assert_eq!(state.rotation(log, 0), None);
        });
    }

    #[test]
    fn nothing_new_is_stored_below_its_level() {
        after_rotations(Level::CACHING, 1, |state, log| {
            assert_eq!((state.node(log).unwrap().attr.edition, state.rotation(log, 0)), (0, None));
        });
    }
}
