//! Has the blocks for a batch's reads fetched side by side.
//!
//! One thread carries out a batch, and would wait for one block after another. So it first tells the kernel of all
//! that it is about to read. On a mount those requests then share their wake-ups and their trips to the chunkds.

use std::ops::Range;

use cairn_tabled_client::access::User;
use cairn_tabled_client::filter::Filter;
use cairn_tabled_client::proto::{FileRef, Op};

use super::call::{Call, Stop};
use super::tenure::Tenure;
use crate::store::files;
use crate::store::item::Span;

/// Some bytes of a file.
type Extent = (FileRef, Range<u64>);

/// The same bytes in order, with those that touch joined.
fn join(mut extents: Vec<Extent>) -> Vec<Extent> {
    extents.sort_by_key(|(file, bytes)| (files::id(file), bytes.start));
    extents.dedup_by(|(file, next), (kept_file, kept)| {
        let touches = files::id(file) == files::id(kept_file) && next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    extents
}

impl Tenure {
    /// It reports no error, since the read itself will meet the same one.
    pub fn prefetch(&self, ops: &[Op]) {
        let mut extents = Vec::new();
        for op in ops {
            drop(self.add_first_blocks(op, &mut extents));
        }
        for (file, bytes) in join(extents) {
            drop(self.files.prefetch(&file, bytes));
        }
    }

    /// For a read of one row, adds the blocks in which its families begin, unless they are cached.
    fn add_first_blocks(&self, op: &Op, extents: &mut Vec<Extent>) -> Result<(), Stop> {
        let Some(read) = &op.read else { return Ok(()) };
        let row = match &read.ranges[..] {
            [only] if only.is_single() => only,
            _ => return Ok(()),
        };
        let (table, tablet) = self.serving(op).ok_or(Stop::Moved)?;
        let user = User::decode(&op.user);
        table.check_admits(&user)?;
        let call = Call { tenure: self, table: &table, tablet: &tablet, user: &user };
        let files = tablet.state.read().layers.files.clone();
        for (family, _) in call.wanted(read, &Filter::compile(read.filter.as_ref())?)? {
            let span = Span::rows(family.id, row);
            for file in files.iter() {
                if let Some(bytes) = self.files.first_uncached(file, &span)? {
                    extents.push((file.clone(), bytes));
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_extents_that_touch_in_one_file_are_joined() {
        let extents = [(2, 30..40), (1, 10..20), (1, 25..30), (1, 0..10), (1, 10..20)];
        let extents = extents.map(|(number, bytes)| (FileRef { number, ..FileRef::default() }, bytes));
        let joined: Vec<_> =
            join(extents.into()).into_iter().map(|(file, bytes)| (file.number, bytes)).collect();
        assert_eq!(joined, [(1, 0..20), (1, 25..30), (2, 30..40)]);
    }
}
