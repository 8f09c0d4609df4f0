//! Merging runs of tiny chunks, and chunks of tiny blocks, into ones that read at full speed.

use super::{Leader, Result, repair::failure};
use crate::{
    plan::placement,
    state::{
        State,
        command::Command,
        is_worth_merging,
        rows::{CHUNKS, Chunk, EXTENTS, FRAGMENTED},
    },
};
use cairn_wire::{
    chunk_api::{self, Fault, Op, Part},
    ids::{ChunkId, Inode},
};

/// A merged chunk stays small enough to be built in memory beside other work.
const MERGED_BYTES: u32 = 32 << 20;
const MOST_PARTS: usize = 512;

/// Adjacent chunks, each with where it ends.
#[derive(Default)]
struct Run {
    parts: Vec<(u64, ChunkId)>,
    rows: Vec<Chunk>,
}

/// The first run worth merging that ends after `after`.
fn find_run(state: &State, inode: Inode, after: u64) -> Option<Run> {
    let (mut run, mut len) = (Run::default(), 0);
    for (end, chunk) in state.kv.under(EXTENTS, inode, after + 1) {
        let row = state.kv.get(CHUNKS, &chunk)?;
        let adjacent = run.parts.last().is_some_and(|(before, _)| before + u64::from(row.len) == end);
        if !(adjacent && row.is_fragment() && len + row.len <= MERGED_BYTES && run.parts.len() < MOST_PARTS) {
            if is_worth_merging(&run.rows) {
                return Some(run);
            }
            (run, len) = (Run::default(), 0);
        }
        if row.is_fragment() {
            len += row.len;
            run.parts.push((end, chunk));
            run.rows.push(row);
        }
    }
    is_worth_merging(&run.rows).then_some(run)
}

impl Leader {
    /// `next` is the file to go on from, so that one which cannot be merged holds up no other.
    pub(super) async fn merge_fragments(&self, next: &mut Inode) -> Result<usize> {
        let mut merged = 0;
        loop {
            let found = self.state().await.kv.all(FRAGMENTED, *next).next();
            *next = Inode(found.map_or(0, |(inode, ())| inode.0 + 1));
            let Some((inode, ())) = found else { return Ok(merged) };
            let mut after = 0;
            while let Some(run) = { find_run(&*self.state().await, inode, after) } {
                after = run.parts.last().map_or(after, |(end, _)| *end);
                merged += run.parts.len();
                self.merge(inode, run).await?;
            }
            self.commit(Command::Merged { inode }).await?;
        }
    }

    async fn merge(&self, inode: Inode, Run { parts, rows }: Run) -> Result<()> {
        let chunk = self.new_chunk_id()?;
        let (len, wanted) =
            (rows.iter().map(|row| row.len).sum(), rows.iter().map(|row| row.wanted).max().unwrap_or(1));
        let (_busy, mut replicas) = (self.busy.take(chunk).await, Vec::new());
        while replicas.len() < wanted.into() {
            // With fewer replicas than the parts have, the data would be less safe than it is.
            let next = placement::choose(&self.fleet.lock(), &replicas, &[], None, self.master.host.random());
            replicas.push(
                next.ok_or_else(|| failure(chunk, Fault::Failed("too few chunkds can take it".into())))?,
            );
        }
        self.pace(len).await;
        for server in &replicas {
            self.take_room(*server, chunk, len)?;
        }
        self.commit(Command::Discard { replicas: replicas.iter().map(|server| (*server, chunk)).collect() })
            .await?;
        let part = |((_, chunk), row): (&(u64, ChunkId), &Chunk)| Part {
            chunk: *chunk,
            len: row.len,
            sources: self.fleet.lock().peers(row.replicas.iter().copied()),
        };
        let repack = Op::Repack { parts: parts.iter().zip(&rows).map(part).collect() };
        let blocks = match self.call(replicas[0], chunk, repack).await {
            Ok(chunk_api::Reply::Filled { summary, whole: true }) => summary.blocks,
            other => return Err(failure(chunk, other.err().unwrap_or(Fault::Damaged))),
        };
        for to in &replicas[1..] {
            let source = self.fleet.lock().peer(replicas[0]);
            self.pace(len).await;
            if !self.copy(chunk, len, vec![source], *to).await? {
                return Err(failure(chunk, Fault::Damaged));
            }
        }
        self.commit(Command::Merge { inode, parts, chunk, blocks, replicas }).await.map(drop)
    }
}
