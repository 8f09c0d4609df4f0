//! The model of one file's content: its bytes and holes, its draft, and what each mount sees of it.

use libc::{EOPNOTSUPP, EPERM, FALLOC_FL_KEEP_SIZE};
use std::ops::Range;

pub type Mount = usize;

#[derive(Clone, Copy, PartialEq)]
pub enum Cell {
    Stored(u8),
    Hole,
    /// A hole that was punched, copied, or cut off and grown again. It may be stored as zeros.
    Zero,
}

pub fn bytes(cells: &[Cell]) -> Vec<u8> {
    cells.iter().map(|cell| if let Cell::Stored(byte) = cell { *byte } else { 0 }).collect()
}

/// As much of a range as there is.
pub fn part(cells: &[Cell], range: Range<usize>) -> &[Cell] {
    &cells[range.start.min(cells.len())..range.end.min(cells.len())]
}

fn is_vacant(cells: &[Cell]) -> bool {
    cells.iter().all(|cell| *cell == Cell::Hole)
}

/// Whether it is open to doubt if any of them is stored.
fn is_doubtful(cells: &[Cell]) -> bool {
    cells.contains(&Cell::Zero) && !cells.iter().any(|cell| matches!(cell, Cell::Stored(_)))
}

/// What has been done since the last `close` or `fsync`.
#[derive(Clone, Default)]
enum Pending {
    #[default]
    Nothing,
    /// The other mount may or may not see it yet.
    Writes,
    /// The other mount must not see it, and sees this.
    Revision(Vec<Cell>),
}

#[derive(Clone, Default)]
pub struct Content {
    cells: Vec<Cell>,
    pending: Pending,
    /// Whose draft it is.
    author: Option<Mount>,
    /// The mounts that have had it as a draft since they last had no handle on it.
    has_drafted: [bool; 2],
    /// Those of them that may have had no lease, and so may not hear of the other's changes.
    may_lack_lease: [bool; 2],
    /// Where each mount last left the end. It takes a write there on trust, and may refuse it later.
    ends: [usize; 2],
    /// The longest that a draft was before it shrank.
    cut_from: usize,
}

impl Content {
    pub fn seen_by(&self, mount: Mount) -> &[Cell] {
        match &self.pending {
            Pending::Revision(published) if self.author != Some(mount) => published,
            _ => &self.cells,
        }
    }

    pub fn is_draft_of(&self, mount: Mount) -> bool {
        self.author == Some(mount)
    }

    pub fn hides_revision_from(&self, mount: Mount) -> bool {
        matches!(self.pending, Pending::Revision(_)) && !self.is_draft_of(mount)
    }

    /// Whether what the other mount sees is open until a `close`.
    pub fn needs_flush(&self) -> bool {
        matches!(self.pending, Pending::Writes)
    }

    pub fn flush(&mut self, mount: Mount) {
        if !self.hides_revision_from(mount) {
            self.pending = Pending::Nothing;
        }
    }

    /// For a call that may publish a revision, and need not.
    pub fn may_flush(&mut self, mount: Mount) {
        if self.is_draft_of(mount) && !matches!(self.pending, Pending::Nothing) {
            self.pending = Pending::Writes;
        }
    }

    /// What follows opening it for writing at offsets, and emptying it through such a handle.
    pub fn join_draft(&mut self, mount: Mount, gets_lease: bool) {
        if self.author.is_none() && is_vacant(&self.cells) {
            (self.author, self.ends[mount]) = (Some(mount), self.cells.len());
            self.has_drafted[mount] = true;
            self.may_lack_lease[mount] |= !gets_lease;
        }
    }

    /// The mount's last handle has been closed.
    pub fn release(&mut self, mount: Mount) {
        self.author.take_if(|author| *author == mount);
        (self.has_drafted[mount], self.may_lack_lease[mount]) = (false, false);
    }

    fn end_draft(&mut self) {
        if self.author.take().is_some() {
            self.pending = Pending::Writes;
        }
    }

    /// Call it before a change that touches nothing below `from`.
    fn begin_change(&mut self, mount: Mount, from: usize) {
        if !self.is_draft_of(mount) {
            self.end_draft();
        }
        if let Pending::Nothing = self.pending {
            let is_revision = self.is_draft_of(mount) && from < self.cells.len();
            self.pending = if is_revision { Pending::Revision(self.cells.clone()) } else { Pending::Writes };
        }
    }

    fn grow(&mut self, size: usize) {
        self.cells.resize(self.cells.len().max(size.min(self.cut_from)), Cell::Zero);
        self.cells.resize(self.cells.len().max(size), Cell::Hole);
    }

    pub fn append(&mut self, cells: &[Cell]) {
        self.end_draft();
        self.pending = Pending::Writes;
        self.cells.extend(cells);
    }

    pub fn write(&mut self, mount: Mount, at: usize, cells: &[Cell]) -> Result<(), i32> {
        let range = at..at + cells.len();
        if !self.is_draft_of(mount) && !is_vacant(part(self.seen_by(mount), range.clone())) {
            return Err(EPERM);
        }
        self.begin_change(mount, at);
        self.grow(range.end);
        self.ends[mount] = range.end;
        self.cells[range].copy_from_slice(cells);
        Ok(())
    }

    pub fn truncate(&mut self, mount: Mount, size: usize) -> Result<(), i32> {
        let seen = self.seen_by(mount).len();
        if size == 0 {
            self.begin_change(mount, 0);
            (self.cells, self.pending, self.cut_from) = Default::default();
        } else if size < seen && !self.is_draft_of(mount) {
            return Err(EPERM);
        } else if size != seen {
            self.begin_change(mount, size);
            if size < self.cells.len() {
                if !self.is_draft_of(mount) {
                    return Err(EPERM);
                }
                self.cut_from = self.cut_from.max(self.cells.len());
                self.cells.truncate(size);
            }
            self.grow(size);
        }
        self.ends[mount] = size;
        Ok(())
    }

    pub fn allocate(&mut self, mount: Mount, range: Range<usize>, mode: i32) -> Result<(), i32> {
        let (size, zeroes) = (self.seen_by(mount).len(), mode & !FALLOC_FL_KEEP_SIZE != 0);
        if zeroes && self.is_draft_of(mount) && range.start < size {
            self.begin_change(mount, range.start);
            self.cells[range.start..range.end.min(size)].fill(Cell::Zero);
        } else if zeroes && !is_vacant(part(self.seen_by(mount), range.clone())) {
            return Err(EOPNOTSUPP);
        }
        if mode & FALLOC_FL_KEEP_SIZE == 0 && range.end > size {
            self.truncate(mount, range.end)?;
        }
        Ok(())
    }

    /// Writes from offset 0 through a new write-only handle, and with `cut` ends the file there.
    pub fn rewrite(&mut self, mount: Mount, cells: &[Cell], cut: bool) -> Result<(), i32> {
        self.join_draft(mount, false);
        if !self.is_draft_of(mount) && (cut || cells.len() >= self.cells.len()) {
            (self.cells, self.cut_from) = Default::default();
        }
        self.write(mount, 0, cells)?;
        if cut {
            self.truncate(mount, cells.len())?;
        }
        self.flush(mount);
        Ok(())
    }

    /// Whether a write may be sent before it is refused. It then ends the other mount's draft, and its handle.
    pub fn may_refuse_late(&self, mount: Mount, at: usize) -> bool {
        !self.is_draft_of(mount) && at == self.ends[mount] && at < self.seen_by(mount).len()
    }

    /// Whether the rules say what a write does. They leave open how much of one lands that runs from a hole into
    /// stored bytes, and when one is refused that meets a revision which its mount has not seen.
    pub fn settles_write(&self, mount: Mount, range: Range<usize>) -> bool {
        let seen = part(self.seen_by(mount), range.clone());
        self.is_draft_of(mount)
            || matches!(seen.first(), Some(Cell::Stored(_)))
            || is_vacant(seen) && is_vacant(part(&self.cells, range))
    }

    /// The same for opening it to write at offsets. Both mounts may take an empty file for their draft, and
    /// one whose draft has ended may or may not begin another.
    pub fn settles_open(&self, mount: Mount) -> bool {
        let (seen, was_draft) = (self.seen_by(mount), self.has_drafted.contains(&true));
        self.is_draft_of(mount) || !(is_doubtful(seen) || was_draft && is_vacant(seen))
    }

    /// The same for a change that may store no bytes, and so need not end a draft that has no lease.
    pub fn settles_resize(&self, mount: Mount) -> bool {
        !self.may_lack_lease[1 - mount]
    }

    pub fn settles_zeroing(&self, mount: Mount, range: Range<usize>) -> bool {
        self.is_draft_of(mount)
            || !self.may_lack_lease[mount] && !is_doubtful(part(self.seen_by(mount), range))
    }

    pub fn settles_rewrite(&self, mount: Mount, len: usize) -> bool {
        let may_be_stale = self.may_lack_lease[mount] && !self.is_draft_of(mount);
        let is_others = self.is_draft_of(1 - mount);
        self.settles_open(mount)
            && self.settles_resize(mount)
            && !is_others
            && !may_be_stale
            && !is_doubtful(part(&self.cells, 0..len))
    }
}
