//! The slices that make up files, and the count that each chunk has of them.

use super::{
    State,
    accounts::SliceChange,
    rows::{CHUNKS, HELD_CHUNKS, Node, SLICES, Slice, SliceRow, TO_REVIEW, USERS},
};
use cairn_wire::{
    ids::{ChunkId, Inode},
    redundancy::Redundancy,
    version::Level,
};
use std::{collections::BTreeMap, ops::Range};

/// A slice, and where it ends in its file.
pub type Placed = (u64, Slice);

/// What the command that is being applied has done to each chunk's slices. It is written once, at the end,
/// so a chunk outlasts a slice's being taken out and put back in parts.
pub type Tally = BTreeMap<ChunkId, Difference>;

#[derive(Default)]
pub struct Difference {
    sharers: i32,
    users: i32,
    /// The most replicas that any of its new files wants.
    wanted: Redundancy,
    reach: u32,
    may_have_waste: bool,
}

pub fn start_of((end, slice): Placed) -> u64 {
    end - u64::from(slice.len)
}

/// The part of a slice that lies in a range of its file, if any does.
pub fn within(placed: Placed, range: &Range<u64>) -> Option<Placed> {
    let (start, (end, slice)) = (start_of(placed), placed);
    let (from, to) = (start.max(range.start), end.min(range.end));
    if from >= to {
        return None;
    }
    Some((to, Slice { offset: slice.offset + (from - start) as u32, len: (to - from) as u32, ..slice }))
}

impl State {
    pub fn has_level(&self, level: Level) -> bool {
        self.meta.level >= level
    }

    pub fn slice(&self, row: SliceRow) -> Option<Slice> {
        match row {
            SliceRow::Whole(chunk) => Some(Slice { chunk, offset: 0, len: self.kv.get(CHUNKS, &chunk)?.len }),
            SliceRow::Part(slice) => Some(slice),
        }
    }

    /// A file's slices, from the one that holds `offset`.
    pub fn slices(&self, inode: Inode, offset: u64) -> impl Iterator<Item = Placed> {
        let rows = self.kv.under(SLICES, inode, offset.saturating_add(1));
        rows.filter_map(|(end, row)| Some((end, self.slice(row)?)))
    }

    pub(super) fn slices_in(&self, inode: Inode, range: &Range<u64>) -> impl Iterator<Item = Placed> {
        self.slices(inode, range.start).take_while(|placed| start_of(*placed) < range.end)
    }

    /// The files that have a slice of a chunk, in the order of the chunk, from an offset on.
    pub fn users(&self, chunk: ChunkId, from: u32) -> impl Iterator<Item = (Inode, Placed)> {
        let rows = self.kv.under(USERS, chunk, (from.into(), (Inode(0), 0)));
        rows.map(move |((offset, (inode, end)), len)| {
            (inode, (end, Slice { chunk, offset: offset as u32, len }))
        })
    }

    /// Its place must be a hole. The chunk gets at least `wanted` replicas.
    pub(super) fn add_slice(&mut self, inode: Inode, (end, slice): Placed, wanted: Redundancy) {
        assert!(slice.len > 0 && u64::from(slice.len) <= end, "a slice lies in its file");
        self.assert_invariant(self.kv.get(SLICES, &(inode, end)).is_none(), "no slice takes another's place");
        self.note_slice(inode, SliceChange::Added(slice));
        let is_indexed = self.has_level(Level::SLICES);
        let difference = self.tally.entry(slice.chunk).or_default();
        difference.sharers += 1;
        if !is_indexed {
            return self.kv.put(SLICES, &(inode, end), &SliceRow::Whole(slice.chunk));
        }
        difference.users += 1;
        difference.wanted = difference.wanted.max(wanted);
        difference.reach = difference.reach.max(slice.end());
        self.kv.put(SLICES, &(inode, end), &SliceRow::Part(slice));
        self.kv.put(USERS, &(slice.chunk, (slice.offset.into(), (inode, end))), &slice.len);
    }

    /// As `add_slice`, but it joins the slice before it if it goes on from that.
    pub(super) fn extend_slices(&mut self, inode: Inode, (end, mut slice): Placed, wanted: Redundancy) {
        let start = start_of((end, slice));
        if let Some(SliceRow::Part(before)) = self.kv.get(SLICES, &(inode, start))
            && (before.chunk, before.end()) == (slice.chunk, slice.offset)
        {
            self.remove_slice(inode, start);
            slice = Slice { len: before.len + slice.len, ..before };
        }
        self.add_slice(inode, (end, slice), wanted);
    }

    pub(super) fn remove_slice(&mut self, inode: Inode, end: u64) {
        let Some(row) = self.kv.get(SLICES, &(inode, end)) else { return };
        self.kv.remove(SLICES, &(inode, end));
        if let Some(slice) = self.slice(row) {
            self.note_slice(inode, SliceChange::Removed(slice));
        }
        let chunk = match row {
            SliceRow::Whole(chunk) => chunk,
            SliceRow::Part(Slice { chunk, offset, .. }) => {
                self.kv.remove(USERS, &(chunk, (offset.into(), (inode, end))));
                self.tally.entry(chunk).or_default().users -= 1;
                chunk
            }
        };
        if self.kv.has_past(inode) && self.kv.get(HELD_CHUNKS, &chunk).is_none() {
            // The unfinished snapshot takes over the slice's share.
            self.kv.put(HELD_CHUNKS, &chunk, &());
        } else {
            self.release_chunk(chunk);
        }
    }

    /// Makes a range a hole, and returns how many bytes it had stored.
    pub(super) fn remove_range(&mut self, inode: Inode, range: Range<u64>) -> u64 {
        let mut removed = 0;
        for placed in self.slices_in(inode, &range).collect::<Vec<_>>() {
            removed += within(placed, &range).map_or(0, |(_, slice)| u64::from(slice.len));
            self.remove_slice(inode, placed.0);
            for kept in [0..range.start, range.end..u64::MAX].iter().filter_map(|rest| within(placed, rest)) {
                self.add_slice(inode, kept, Redundancy::UNSET);
            }
        }
        removed
    }

    pub(super) fn release_chunk(&mut self, chunk: ChunkId) {
        let difference = self.tally.entry(chunk).or_default();
        difference.sharers -= 1;
        difference.may_have_waste = true;
    }

    /// The chunk's share as a file's open chunk becomes a slice of all of it.
    pub(super) fn add_sealed(&mut self, node: &Node, chunk: ChunkId, len: u32) {
        self.add_slice(node.attr.inode, (node.attr.size, Slice { chunk, offset: 0, len }), Redundancy::UNSET);
        self.tally.entry(chunk).or_default().sharers -= 1;
    }

    pub(super) fn write_tally(&mut self) {
        for (chunk, difference) in std::mem::take(&mut self.tally) {
            // A review that is under way must start again, as it does not know of a new slice.
            let mut needs_review = difference.may_have_waste || self.kv.get(TO_REVIEW, &chunk).is_some();
            let Some(mut row) = self.kv.get(CHUNKS, &chunk) else {
                self.assert_invariant(difference.sharers <= 0, "a new slice has a chunk");
                continue;
            };
            let sharers = row.sharers.checked_add_signed(difference.sharers);
            let users = row.users.checked_add_signed(difference.users);
            self.assert_invariant(users.is_some() && users <= sharers, "a chunk counts all its slices");
            (row.sharers, row.users) = (sharers.unwrap_or(0), users.unwrap_or(0));
            needs_review |= difference.wanted > row.wanted;
            row.wanted = row.wanted.max(difference.wanted);
            if row.is_open() {
                row.published = row.published.max(difference.reach);
            } else {
                self.assert_invariant(difference.reach <= row.len, "a slice lies in its chunk");
            }
            self.set_chunk(chunk, (row.sharers > 0).then_some(row));
            if needs_review {
                self.ask_for_review(chunk);
            }
        }
    }

    pub(super) fn ask_for_review(&mut self, chunk: ChunkId) {
        if self.has_level(Level::SLICES) && self.kv.get(CHUNKS, &chunk).is_some() {
            self.meta.last_review += 1;
            self.kv.put(TO_REVIEW, &chunk, &self.meta.last_review);
        }
    }
}
