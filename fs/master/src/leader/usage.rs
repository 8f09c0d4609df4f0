//! Where the space went. The accounts have all but the open chunks, whose lengths only their chunkds know.

use super::{Leader, PAGE_ROWS, Result, trash::SLICES_WEIGHED};
use crate::state::{
    Placed, State,
    command::Command,
    item_at,
    rows::{CHUNKS, Chunk, NAMES, OPEN, QUOTAS, TRASH, TRASH_PATHS},
    start_of,
};
use bytes::Bytes;
use cairn_wire::{
    ids::{ChunkId, Inode},
    node::{Kind, Mutability},
    quota::{Held, Usage},
    redundancy::Redundancy,
    refusal::Refusal,
    version::Level,
};
use futures::{FutureExt, StreamExt, stream};
use std::sync::atomic::Ordering::Relaxed;

const ASKED_AT_ONCE: usize = 16;
/// A file's slices that are looked at before other work gets a turn.
const PAGE_SLICES: usize = 64;

/// An open chunk, and how often it counts.
pub type Counted = (ChunkId, Chunk, u64);

/// What open chunks hold.
#[derive(Clone, Copy, Default)]
pub struct Tails {
    pub bytes: u64,
    pub copies: u64,
}

/// How many of a file's names lie below a node. A file lies in itself.
fn names_within(state: &State, file: Inode, top: Inode) -> u64 {
    if file == top {
        return 1;
    }
    let lines = state.lines_above(file).filter(|(line, _)| line.iter().any(|above| above.gate.inode == top));
    if state.has_name(file) { lines.map(|(_, names)| u64::from(names)).sum() } else { 0 }
}

/// The open chunks of the files in a node that have names there.
pub fn open_chunks_in(state: &State, top: Inode) -> Vec<Counted> {
    let totals = state.account(top).unwrap_or_default().totals;
    if totals.open_chunks.total(Redundancy::of_copies(1)) == 0 {
        return Vec::new();
    }
    let counted = |chunk| {
        let row = state.kv.get(CHUNKS, &chunk)?;
        let times = names_within(state, row.inode, top);
        (times > 0).then_some((chunk, row, times))
    };
    match state.node(top).ok().and_then(|node| node.open) {
        Some(chunk) => Vec::from_iter(counted(chunk)),
        None => state.kv.all(OPEN, ChunkId(0)).filter_map(|(chunk, ())| counted(chunk)).collect(),
    }
}

/// Whether no file with a name has a snapshot's slice, and this is the first of the snapshots in `top` that do.
fn is_held_alone(state: &State, file: Inode, (end, slice): Placed, top: Inode) -> bool {
    let users =
        state.users(slice.chunk, slice.offset).take_while(|(_, (_, other))| other.offset < slice.end());
    let mut is_past_itself = false;
    for (user, (users_end, _)) in users {
        is_past_itself |= (user, users_end) == (file, end);
        let Ok(node) = state.node(user) else { continue };
        let is_live = node.attr.mutability != Mutability::Snapshot && node.attr.links > 0;
        if is_live || !is_past_itself && names_within(state, user, top) > 0 {
            return false;
        }
    }
    // A slice from below `Level::SLICES` is in no index.
    is_past_itself || state.kv.get(CHUNKS, &slice.chunk).is_some_and(|row| row.sharers == 1)
}

/// What a deleted file has in packs that are still being filled, unless a file with a name has it too.
fn alone_in_open_packs(state: &State, file: Inode) -> u64 {
    let mut copies = 0;
    for (_, slice) in state.slices(file, 0).take(SLICES_WEIGHED) {
        let Some(row) = state.kv.get(CHUNKS, &slice.chunk).filter(Chunk::is_open) else { continue };
        let mut users =
            state.users(slice.chunk, slice.offset).take_while(|(_, (_, other))| other.offset < slice.end());
        if !users.any(|(user, _)| state.has_name(user)) {
            copies += u64::from(slice.len) * row.replicas.len() as u64;
        }
    }
    copies
}

/// What is left to look at, in a count of snapshots.
enum Step {
    Names { directory: Inode, from: Bytes },
    Slices { file: Inode, offset: u64 },
}

struct SnapshotCount {
    top: Inode,
    steps: Vec<Step>,
    bytes: u64,
}

impl SnapshotCount {
    fn enter(&mut self, state: &State, inode: Inode, kind: Kind, parent: Option<Inode>) {
        let Some(account) = state.account(inode).filter(|account| account.totals.snapshot_files > 0) else {
            return;
        };
        // A file with several names is counted at the first of its directories.
        let is_first = parent.is_none() || account.parents.first().map(|(first, _)| *first) == parent;
        if kind == Kind::Directory {
            self.steps.push(Step::Names { directory: inode, from: Bytes::new() });
        } else if account.slice_bytes > 0 && is_first {
            self.steps.push(Step::Slices { file: inode, offset: 0 });
        }
    }

    /// Returns how many rows it read.
    fn take(&mut self, state: &State, step: Step) -> usize {
        match step {
            Step::Names { directory, from } => {
                let mut names: Vec<_> = state.kv.under(NAMES, directory, from).take(PAGE_ROWS + 1).collect();
                if let Some((from, _)) = names.split_off(names.len().min(PAGE_ROWS)).pop() {
                    self.steps.push(Step::Names { directory, from });
                }
                let mut nodes: Vec<(Inode, Kind)> = names.into_iter().map(|(_, node)| node).collect();
                nodes.sort_by_key(|(inode, _)| *inode);
                nodes.dedup();
                for (inode, kind) in &nodes {
                    self.enter(state, *inode, *kind, Some(directory));
                }
                nodes.len() + 1
            }
            Step::Slices { file, offset } => {
                let mut slices: Vec<Placed> = state.slices(file, offset).take(PAGE_SLICES + 1).collect();
                if let Some(next) = slices.split_off(slices.len().min(PAGE_SLICES)).pop() {
                    self.steps.push(Step::Slices { file, offset: start_of(next) });
                }
                for placed in slices.iter().filter(|placed| is_held_alone(state, file, **placed, self.top)) {
                    let row = state.kv.get(CHUNKS, &placed.1.chunk).unwrap_or_default();
                    self.bytes += row.space(state.stored_size(placed.1));
                }
                4 * slices.len() + 1
            }
        }
    }
}

impl Leader {
    /// A chunk that does not give its length takes no more appends, so it is sealed, and counted as it ended.
    pub(super) async fn measure(&self, chunks: Vec<Counted>) -> Tails {
        let measure = |(chunk, row, times): Counted| async move {
            let len = match self.open_length(chunk, &row).await {
                Some(len) => len,
                None => {
                    if !self.blocked.lock().contains_key(&chunk) {
                        drop(self.seal_in_turn(row.inode, Some(chunk)).await);
                    }
                    self.state().await.kv.get(CHUNKS, &chunk).map_or(0, |row| row.len)
                }
            };
            (u64::from(len) * times, u64::from(row.wanted.copies()))
        };
        let lens: Vec<(u64, u64)> =
            stream::iter(chunks).map(measure).buffer_unordered(ASKED_AT_ONCE).collect().boxed().await;
        Tails {
            bytes: lens.iter().map(|(len, _)| len).sum(),
            copies: lens.iter().map(|(len, copies)| len * copies).sum(),
        }
    }

    async fn check_accounts(&self) -> Result<()> {
        self.require_level(Level::SHARING)?;
        Ok(self.state().await.check_counted()?)
    }

    pub(super) async fn usage(&self, inode: Inode) -> Result<Usage> {
        self.check_accounts().await?;
        let (node, totals, quota, open) = {
            let state = self.state().await;
            let totals = state.account(inode).ok_or(Refusal::NotFound)?.totals;
            (state.node(inode)?, totals, state.kv.get(QUOTAS, &inode), open_chunks_in(&state, inode))
        };
        let (tails, default) = (self.measure(open).await, self.default_replicas());
        let itself = u64::from(node.attr.kind == Kind::Directory);
        let mut usage = Usage {
            files: totals.files.saturating_sub(itself),
            bytes: totals.bytes + tails.bytes,
            stored_bytes: totals.stored.space(default) + tails.copies,
            quota: quota.map(|row| row.quota).unwrap_or_default(),
            counted_files: totals.counted_files() - itself,
            counted_bytes: (totals.counted_copies(default) + tails.copies).div_ceil(default.copies().into()),
        };
        if node.attr.mutability == Mutability::Snapshot {
            (usage.files, usage.bytes) = (usage.counted_files, usage.counted_bytes);
            usage.stored_bytes = totals.snapshot_stored.space(default);
        }
        if quota.is_some() {
            let used = self.used_in(inode, &self.quotas.open, 0).await;
            usage.counted_bytes = used.copies.div_ceil(default.copies().into());
        }
        Ok(usage)
    }

    pub(super) async fn held(&self, inode: Inode) -> Result<Held> {
        self.check_accounts().await?;
        Ok(Held {
            snapshot_bytes: self.held_by_snapshots(inode).await?,
            trash_bytes: self.held_by_trash(inode).await,
        })
    }

    async fn held_by_snapshots(&self, top: Inode) -> Result<u64> {
        let mut count = SnapshotCount { top, steps: Vec::new(), bytes: 0 };
        {
            let state = self.state().await;
            count.enter(&state, top, state.node(top)?.attr.kind, None);
        }
        while !count.steps.is_empty() {
            {
                let (state, mut rows) = (self.state().await, 0);
                while rows < PAGE_ROWS
                    && let Some(step) = count.steps.pop()
                {
                    rows += count.take(&state, step);
                }
            }
            tokio::task::yield_now().await;
        }
        Ok(count.bytes)
    }

    async fn held_by_trash(&self, top: Inode) -> u64 {
        let Some(prefix) = self.state().await.trash_prefix(top) else { return 0 };
        let (mut bytes, mut open) = (0, Vec::new());
        self.for_each(TRASH_PATHS, prefix.clone(), |state, key, keep_seconds| {
            if !key.starts_with(&prefix) {
                return false;
            }
            let id = item_at(&key, keep_seconds);
            // A file that had several names has an item for each.
            if let Some(node) = state.kv.get(TRASH, &id).and_then(|item| state.node(item.inode).ok())
                && node.last_trashed.is_none_or(|last| last == id)
            {
                let weight = state.weigh(&node, SLICES_WEIGHED);
                bytes += weight.stored_bytes;
                if weight.has_more {
                    bytes += alone_in_open_packs(state, node.attr.inode);
                    if let Some(chunk) = node.open
                        && let Some(row) = state.kv.get(CHUNKS, &chunk)
                    {
                        open.push((chunk, row, 1));
                    }
                }
            }
            true
        })
        .await;
        bytes + self.measure(open).await.copies
    }

    /// Gives accounts to the files from before `Level::SHARING`.
    pub(super) async fn count_names(&self) -> Result<usize> {
        let mut steps = 0;
        while self.master.machine.level.get() >= Level::SHARING
            && !self.disk_is_full.load(Relaxed)
            && !self.state().await.has_counted_all()
        {
            self.commit(Command::CountNames).await?;
            steps += 1;
        }
        Ok(steps)
    }
}
