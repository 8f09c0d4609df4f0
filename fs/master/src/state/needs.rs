//! What a change's rules come to in the present state.

use super::{
    State,
    command::Command,
    rows::{CHUNKS, OPEN, SLICES, TRASH},
};
use cairn_wire::{
    draft::Right,
    ids::{ChunkId, Inode},
    master_api::{Change, Sealing, SliceWork},
};

/// Changing more slices than this takes over a few milliseconds.
pub const FEW_SLICES: usize = 512;

impl State {
    /// About how many slices a change adds, removes or looks at. It stops counting soon after `most`.
    pub fn slices_in_step(&self, change: &Change, most: usize) -> usize {
        let count = |inode: Inode| self.kv.under(SLICES, inode, 0).take(most + 1).count();
        match change.rules().slices {
            SliceWork::None | SliceWork::Tree => 0,
            SliceWork::Files(files) => files.into_iter().map(|(inode, times)| times * count(inode)).sum(),
            SliceWork::Pieces { inode, pieces, right: Right::Revision { old_size, size } } => {
                let holes =
                    pieces.iter().filter(|piece| piece.from.is_none()).map(|piece| piece.at..piece.end());
                let removed = holes.chain(std::iter::once(size..old_size)).filter(|range| !range.is_empty());
                let slices = |range| self.slices_in(inode, &range).take(most + 1).count();
                pieces.len() + if pieces.len() > most { 0 } else { removed.map(slices).sum() }
            }
            SliceWork::Pieces { pieces, right: Right::Vacancy | Right::Mapping, .. } => pieces.len(),
            SliceWork::Item(id) => self.kv.get(TRASH, &id).map_or(0, |item| count(item.inode)),
        }
    }

    /// Whether applying a command may take long enough to hold up heartbeats.
    pub fn is_heavy(&self, command: &Command) -> bool {
        let Command::Change { change, .. } = command else { return false };
        matches!(change.rules().slices, SliceWork::Tree)
            || self.slices_in_step(change, FEW_SLICES) > FEW_SLICES
    }

    /// The nodes whose leases must end first.
    pub fn affected_by(&self, change: &Change) -> Vec<Inode> {
        let rules = change.rules();
        let mut affected: Vec<Inode> =
            rules.names_left.iter().filter_map(|(place, _)| self.find(place)).collect();
        affected.extend(rules.nodes_altered);
        if let Some(action) = rules.trash_action {
            affected.extend(self.files_restored_by(action));
        }
        affected
    }

    /// The files that must have no open chunk, in order.
    pub fn to_seal_for(&self, change: &Change) -> Vec<Inode> {
        let size_of = |inode| self.node(inode).map_or(0, |node| node.attr.size);
        let mut files = match change.rules().sealing {
            Sealing::Files(files) => files,
            Sealing::Named(places) => places.into_iter().filter_map(|place| self.find(place)).collect(),
            Sealing::IfExtended { inode, end } if end > size_of(inode) => vec![inode],
            Sealing::IfFree { inode, to } if self.find(to).is_none() => vec![inode],
            Sealing::TreeIfFree { top, to } if self.find(to).is_none() => self.being_written_under(top),
            Sealing::IfReplacing { from, to } if self.find(to).is_some() => {
                self.find(from).into_iter().collect()
            }
            Sealing::Nothing
            | Sealing::IfExtended { .. }
            | Sealing::IfFree { .. }
            | Sealing::TreeIfFree { .. }
            | Sealing::IfReplacing { .. } => Vec::new(),
        };
        files.sort();
        files.dedup();
        files
    }

    /// A file with names that its node does not know might be anywhere, so it counts.
    pub(super) fn being_written_under(&self, top: Inode) -> Vec<Inode> {
        let open = self.kv.all(OPEN, ChunkId(0)).filter_map(|(chunk, ())| self.kv.get(CHUNKS, &chunk));
        let nodes = open.filter_map(|chunk| self.node(chunk.inode).ok());
        let under = nodes.filter(|node| {
            node.attr.links > u32::from(node.place.is_some()) || self.is_within(node.attr.inode, top)
        });
        under.map(|node| node.attr.inode).collect()
    }
}
