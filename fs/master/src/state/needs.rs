//! What the leader must see to before it logs a change.

use super::{
    State,
    command::Command,
    rows::{CHUNKS, OPEN, SLICES, TRASH},
};
use cairn_wire::{
    draft::{Demand, Right},
    ids::{ChunkId, Inode},
    master_api::Change,
    node::RenameMode,
    trash::Action,
};

/// The file whose draft is in a change's way if it is another client's, and what that client must do.
pub fn demand_of(change: &Change) -> Option<(Inode, Demand)> {
    match change {
        Change::MakeImmutable { inode } | Change::Rotate { inode, .. } => Some((*inode, Demand::Surrender)),
        Change::WriteInline { inode, .. }
        | Change::Truncate { inode, .. }
        | Change::Replace { inode, .. }
        | Change::Trash { action: Action::Refill { inode, .. }, .. }
        | Change::Publish { inode, right: Right::Vacancy, .. }
        | Change::ClaimDraft { inode, is_writing: true, .. } => Some((*inode, Demand::End)),
        Change::ClaimDraft { inode, size: Some(_), .. } => Some((*inode, Demand::CatchUp)),
        _ => None,
    }
}

/// Changing more slices than this takes over a few milliseconds.
pub const FEW_SLICES: usize = 512;

impl State {
    /// About how many slices a change adds, removes or looks at. It stops counting soon after `most`.
    pub fn slices_in_step(&self, change: &Change, most: usize) -> usize {
        let count = |inode: Inode, from: u64| self.kv.under(SLICES, inode, from).take(most + 1).count();
        match change {
            Change::Truncate { inode, size: 0 } | Change::SetReplicas { inode, .. } => count(*inode, 0),
            Change::Rotate { inode, .. } => 2 * count(*inode, 0),
            Change::Replace { inode, with, .. } => count(*inode, 0) + 2 * count(*with, 0),
            Change::Publish { inode, pieces, right: Right::Revision { old_size, size }, .. } => {
                let holes =
                    pieces.iter().filter(|piece| piece.from.is_none()).map(|piece| piece.at..piece.end());
                let removed =
                    holes.chain(std::iter::once(*size..*old_size)).filter(|range| !range.is_empty());
                let slices = |range| self.slices_in(*inode, &range).take(most + 1).count();
                pieces.len() + if pieces.len() > most { 0 } else { removed.map(slices).sum() }
            }
            Change::Publish { pieces, .. } => pieces.len(),
            Change::Trash { action: Action::Refill { id, .. }, .. } => {
                self.kv.get(TRASH, id).map_or(0, |item| count(item.inode, 0))
            }
            _ => 0,
        }
    }

    /// Whether applying a command may take long enough to hold up heartbeats.
    pub fn is_heavy(&self, command: &Command) -> bool {
        match command {
            Command::Change { change: Change::Snapshot { .. } | Change::DeleteSnapshot { .. }, .. } => true,
            Command::Change { change, .. } => self.slices_in_step(change, FEW_SLICES) > FEW_SLICES,
            _ => false,
        }
    }

    /// The nodes whose leases must end first.
    pub fn affected_by(&self, change: &Change) -> Vec<Inode> {
        let named = change.places_left().into_iter().filter_map(|place| self.find(place));
        let restored = match change {
            Change::Trash { action, .. } => self.files_restored_by(action),
            _ => Vec::new(),
        };
        named.chain(change.nodes_altered()).chain(restored).collect()
    }

    /// The files that must have no open chunk, in order.
    pub fn to_seal_for(&self, change: &Change) -> Vec<Inode> {
        let mut files = match change {
            Change::Truncate { inode, .. } | Change::MakeImmutable { inode } => vec![*inode],
            Change::Trash { action: Action::Refill { inode, .. }, .. } => vec![*inode],
            Change::ReleasePack { inode } | Change::EndDraft { inode, keeps_mapping: true, .. } => {
                vec![*inode]
            }
            // Only a seal shows who has written to a file, and how much.
            Change::ClaimDraft { inode, .. } => vec![*inode],
            Change::Publish { inode, right: Right::Revision { .. }, .. } => vec![*inode],
            Change::Publish { inode, right: Right::Vacancy, pieces, .. } => {
                let size = self.node(*inode).map_or(0, |node| node.attr.size);
                Vec::from_iter(pieces.last().filter(|last| last.end() > size).map(|_| *inode))
            }
            Change::GiveName { inode, place } if self.find(place).is_none() => vec![*inode],
            Change::Rotate { inode, to } if self.find(to).is_none() => vec![*inode],
            Change::Replace { inode, with, .. } => vec![*inode, *with],
            // Sealing is what syncs a file before it takes another's name.
            Change::Rename { from, to, mode: RenameMode::Replace } if self.find(to).is_some() => {
                self.find(from).into_iter().collect()
            }
            Change::Rename { from, to, mode: RenameMode::Exchange } => {
                [from, to].into_iter().filter_map(|place| self.find(place)).collect()
            }
            Change::Snapshot { inode, to } if self.find(to).is_none() => self.being_written_under(*inode),
            _ => Vec::new(),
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
