//! What a backup needs beyond files and names: its own calls to the masters, and blocks as they are stored.

use crate::{Error, Result, fetch::Miss, nodes::Nodes};
use bytes::Bytes;
use cairn_wire::{
    block::Header,
    ids::Inode,
    master_api::{Change, Question, Reply, Request},
    node::{Attr, Extent},
    refusal::Refusal,
    status::COPYING_SNAPSHOTS,
};
use std::{ops::Range, time::Duration};
use tokio::time::sleep;

/// Between tries on replicas that are out of reach but not known to be dead.
const PAUSE: Duration = Duration::from_millis(200);

/// Some checked bytes of a file, all from one block.
pub struct StoredPart {
    pub data: Bytes,
    /// The block as a chunkd has it, unless it holds more than `data`.
    pub block: Option<Bytes>,
}

impl Nodes {
    pub async fn ask(&self, question: Question) -> Result<Reply> {
        self.0.ask(question).await
    }

    /// For a change that makes a snapshot, which may take any time. It waits while the masters get on with one.
    pub async fn change_in_steps(&self, change: Change) -> Result<Attr> {
        tokio::select! {
            changed = self.0.change(None, change) => Ok(changed?.node.unwrap_or_default()),
            error = self.snapshots_stall() => Err(error),
        }
    }

    async fn snapshots_stall(&self) -> Error {
        let (shared, mut before) = (&self.0, None);
        loop {
            sleep(shared.options.patience).await;
            let status = shared.patiently(async { Ok(shared.masters.call(&Request::Status).await?) }).await;
            let steps = match status {
                Ok(Reply::Status(status)) => {
                    status.jobs.iter().find(|job| job.name == COPYING_SNAPSHOTS).map(|job| job.done)
                }
                Ok(other) => return other.into(),
                // A grant's holder sees no status. That the masters answer must do.
                Err(Error::Refused(Refusal::NotGranted)) => continue,
                Err(error) => return error,
            };
            if before.replace(steps) == Some(steps) {
                return Error::TimedOut(shared.masters.trouble());
            }
        }
    }

    /// A range that has no hole, of a file that does not change. It goes round the cache.
    pub async fn read_blocks(&self, inode: Inode, range: Range<u64>) -> Result<Vec<StoredPart>> {
        let read = async {
            let (mut parts, mut at, mut last_miss) = (Vec::new(), range.start, None);
            while at < range.end {
                let view = self.0.view(inode, at, None).await?.view;
                let extent = view.extents.iter().find(|extent| (extent.start..extent.end()).contains(&at));
                let miss = match self.read_some(extent.ok_or(Refusal::SourceGone)?, at..range.end).await {
                    Ok(more) => {
                        at += more.iter().map(|part| part.data.len() as u64).sum::<u64>();
                        parts.extend(more);
                        continue;
                    }
                    Err(miss) => miss,
                };
                // The slice or its replicas may have moved. A second miss on the same ones is the real thing.
                match last_miss.replace(miss.clone()) {
                    Some(before) if before == miss && miss.is_final => return Err(miss.refusal.into()),
                    Some(_) => sleep(PAUSE).await,
                    None => {}
                }
                self.0.leases.lock().recall(inode);
            }
            Ok(parts)
        };
        self.0.patiently(read).await
    }

    /// At least one byte from the start of `range`, which lies in the extent.
    async fn read_some(
        &self,
        extent: &Extent,
        range: Range<u64>,
    ) -> std::result::Result<Vec<StoredPart>, Miss> {
        let in_chunk = |offset: u64| extent.offset + (offset.min(extent.end()) - extent.start) as u32;
        let (from, to) = (in_chunk(range.start), in_chunk(range.end));
        let (piece, mut run) = self.0.fetch_some(extent, from..to).await?;
        let (mut parts, mut at) = (Vec::new(), from);
        while at < to.min(piece.end) {
            let header = Header::parse(&run).expect("the block has been checked");
            let (block, wanted) = (run.split_to(header.size()), at..header.end().min(to));
            let is_whole = wanted == (header.offset..header.end());
            at = wanted.end;
            let mut data = Vec::new();
            piece.copy_to(&mut data, wanted);
            let data = data.pop().expect("a block lies within one part");
            parts.push(StoredPart { data, block: is_whole.then_some(block) });
        }
        Ok(parts)
    }
}
