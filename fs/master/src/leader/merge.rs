//! Merging a file's runs of tiny slices, and slices of tiny blocks, into ones that read at full speed.

use super::{Leader, Result, repack::Purpose};
use crate::{
    plan::repack::{Repacking, Stretch, User},
    state::{
        Placed, State, TINY_BYTES, TINY_RUN,
        command::Command,
        rows::{CHUNKS, FRAGMENTED, SLICES, Slice, SliceRow},
    },
};
use cairn_wire::ids::Inode;

/// A slice that more files share than this is not worth looking into.
const MOST_SHARERS: usize = 64;

/// Slices that follow each other in a file, but for holes.
#[derive(Default)]
struct Run {
    repacking: Repacking,
    /// How many of them do not go on, in their chunk, from the one before.
    breaks: usize,
    has_splinters: bool,
    last: Option<Slice>,
    /// The bytes since the last break.
    unbroken: u32,
}

impl Run {
    fn goes_on_with(&self, slice: Slice) -> bool {
        self.last.is_some_and(|last| (last.chunk, last.end()) == (slice.chunk, slice.offset))
    }

    fn add(&mut self, stretch: Stretch, is_splintered: bool) {
        let slice = stretch.part;
        if !self.goes_on_with(slice) {
            (self.breaks, self.unbroken) = (self.breaks + 1, 0);
        }
        (self.last, self.unbroken) = (Some(slice), self.unbroken + slice.len);
        self.has_splinters |= is_splintered;
        self.repacking.add(stretch);
    }

    fn is_worth_merging(&self) -> bool {
        self.breaks >= TINY_RUN || self.has_splinters
    }
}

impl Leader {
    /// `next` is the file to go on from, so that one which cannot be merged holds up no other.
    pub(super) async fn merge_fragments(&self, next: &mut Inode) -> Result<usize> {
        let mut merged = 0;
        while self.may_move_slices().await {
            let found = self.state().await.kv.all(FRAGMENTED, *next).next();
            *next = Inode(found.map_or(0, |(inode, ())| inode.0 + 1));
            let Some((inode, ())) = found else { break };
            let lease = self.state().await.node(inode).ok().and_then(|node| node.draft);
            if lease.is_some_and(|lease| lease.ended_at.is_none() && !self.is_silent(lease.holder)) {
                continue;
            }
            let mut after = 0;
            while let Some(run) = self.find_run(inode, &mut after).await {
                merged += run.repacking.parts.len();
                self.repack(run.repacking, Purpose::Speed).await?;
            }
            self.commit(Command::Merged { inode }).await?;
        }
        Ok(merged)
    }

    /// The first run worth merging that ends after `after`, which is moved to its end.
    async fn find_run(&self, inode: Inode, after: &mut u64) -> Option<Run> {
        let mut run = Run::default();
        self.for_each(SLICES, (inode, *after + 1), |state, (file, end), row| {
            if file != inode {
                return false;
            }
            let Some(slice) = state.slice(row) else { return false };
            let is_splintered =
                state.kv.get(CHUNKS, &slice.chunk).is_some_and(|row| row.is_splintered(slice.len));
            let unbroken = if run.goes_on_with(slice) { run.unbroken + slice.len } else { slice.len };
            let is_fragment = unbroken < TINY_BYTES || is_splintered;
            let stretch = if is_fragment { self.with_sharers(state, inode, end, row) } else { None };
            if !stretch.as_ref().is_some_and(|stretch| run.repacking.has_room(stretch)) {
                if run.is_worth_merging() {
                    return false;
                }
                run = Run::default();
            }
            if let Some(stretch) = stretch {
                run.add(stretch, is_splintered);
            }
            *after = end;
            true
        })
        .await;
        Some(run).filter(Run::is_worth_merging)
    }

    /// A slice, with the files that have just the same one, such as its snapshots. They move along, or the
    /// bytes would be stored twice. `None` if they are not all known.
    fn with_sharers(&self, state: &State, inode: Inode, end: u64, row: SliceRow) -> Option<Stretch> {
        let part = state.slice(row)?;
        let chunk = state.kv.get(CHUNKS, &part.chunk)?;
        let sharers: Vec<(Inode, Placed)> = match row {
            SliceRow::Whole(_) if chunk.sharers == 1 => vec![(inode, (end, part))],
            SliceRow::Part(_) if chunk.users == chunk.sharers || chunk.is_open() => {
                let from_here = state.users(part.chunk, part.offset).take(MOST_SHARERS);
                from_here.take_while(|(_, (_, slice))| slice.offset == part.offset).collect()
            }
            _ => return None,
        };
        if sharers.len() == MOST_SHARERS {
            return None;
        }
        let user = |(inode, placed): (Inode, Placed)| {
            let wanted = state.node(inode).ok()?.wanted(self.default_replicas());
            (placed.1 == part).then_some(User { inode, placed, wanted })
        };
        let users: Vec<User> = sharers.into_iter().filter_map(user).collect();
        Some(Stretch { part, users }).filter(|stretch| !stretch.users.is_empty())
    }
}
