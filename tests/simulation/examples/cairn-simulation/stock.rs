//! Compares what the files are made of with what is on the chunkds' disks.

use crate::operator::Result;
use cairn_client::Client;
use cairn_simulation::disk::SimDisk;
use cairn_wire::{
    block,
    disk::Disk,
    ids::{ChunkId, Inode},
};
use std::{collections::BTreeMap, ops::Range};

/// The chunkds' disks, by address.
pub type Disks = BTreeMap<String, SimDisk>;

/// What the files need of one chunk.
#[derive(Default)]
struct Need {
    /// The path of one of them.
    user: String,
    parts: Vec<Range<u32>>,
    /// The most replicas that any of them wants.
    wanted: usize,
    addresses: Vec<String>,
}

pub struct Stock<'a> {
    disks: &'a Disks,
    needs: BTreeMap<String, (ChunkId, Need)>,
}

/// The same bytes, in order, in ranges that do not touch.
fn joined(mut ranges: Vec<Range<u32>>) -> Vec<Range<u32>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    ranges
}

impl Stock<'_> {
    pub async fn take<'a>(client: &Client, files: &[(String, Inode)], disks: &'a Disks) -> Result<Stock<'a>> {
        let (nodes, mut needs) = (client.nodes(), BTreeMap::new());
        for (path, inode) in files {
            let mut offset = 0;
            while let extents @ [.., last] = &nodes.extents(*inode, offset).await?[..] {
                offset = last.end();
                let wanted = match nodes.attr(*inode).await?.replicas {
                    0 => nodes.default_replicas(),
                    replicas => replicas,
                };
                for extent in extents {
                    let (_, need) = needs.entry(format!("{}.chunk", extent.chunk)).or_insert_with(|| {
                        let addresses =
                            extent.replicas.iter().map(|replica| replica.address.clone()).collect();
                        (extent.chunk, Need { user: path.clone(), addresses, ..Need::default() })
                    });
                    need.parts.push(extent.in_chunk());
                    need.wanted = need.wanted.max(wanted.into());
                }
            }
        }
        Ok(Stock { disks, needs })
    }

    /// The ranges of a chunk that are sound and stable on one disk.
    fn stable(&self, address: &str, name: &str, chunk: ChunkId) -> Vec<Range<u32>> {
        let blocks = block::salvage(chunk, &self.disks[address].stable(name).unwrap_or_default());
        joined(blocks.into_iter().map(|(_, block)| block.offset..block.end()).collect())
    }

    /// Every replica that a file counts on must have its slices, stably. A chunk may have more replicas than
    /// are wanted if that makes no more than `tolerated`.
    pub fn find_unsound_replica(&self, tolerated: usize) -> Option<String> {
        self.needs.iter().find_map(|(name, (chunk, Need { user, parts, wanted, addresses }))| {
            let is_whole = |address: &str| {
                let stable = self.stable(address, name, *chunk);
                parts
                    .iter()
                    .all(|part| stable.iter().any(|run| run.start <= part.start && part.end <= run.end))
            };
            let whole: Vec<_> = addresses.iter().map(|address| (address, is_whole(address))).collect();
            let is_sound = (*wanted..=tolerated.max(*wanted)).contains(&whole.len())
                && whole.iter().all(|(_, whole)| *whole);
            (!is_sound).then(|| {
                format!("chunk {chunk} of {user} wants {wanted} replicas, and is whole on {whole:?}")
            })
        })
    }

    /// A replica that a file counts on, and that has been deleted.
    pub fn find_missing_replica(&self) -> Option<String> {
        self.needs.iter().find_map(|(name, (_, Need { user, addresses, .. }))| {
            let address = addresses.iter().find(|address| self.disks[*address].open(name).is_err())?;
            Some(format!("{user} counts on {name} on {address}, which has been deleted"))
        })
    }

    /// A replica that no file counts on, or a chunk of which more than a quarter is dead.
    pub fn find_waste(&self) -> Result<Option<String>> {
        for (address, disk) in self.disks {
            for (name, _) in disk.list()?.into_iter().filter(|(name, _)| name.ends_with(".chunk")) {
                if !self.needs.get(&name).is_some_and(|(_, need)| need.addresses.contains(address)) {
                    return Ok(Some(format!("no file needs {name} on {address}")));
                }
            }
        }
        Ok(self.needs.iter().find_map(|(name, (chunk, need))| {
            let live: usize = joined(need.parts.clone()).iter().map(Range::len).sum();
            let stored =
                |address: &String| self.stable(address, name, *chunk).last().map_or(0, |last| last.end);
            // A replica may go on past the length at which its chunk was sealed.
            let len = need.addresses.iter().map(stored).min()? as usize;
            (4 * live < 3 * len)
                .then(|| format!("only {live} of the {len} bytes of chunk {chunk} of {} are live", need.user))
        }))
    }
}
