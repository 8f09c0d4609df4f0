//! Where a file's bytes are, as lines of text for `user.cairn.locations` and `user.cairn.shards`.

use crate::{errno::Result, filesystem::Filesystem};
use cairn_client::internal::{ids::Inode, location::Location, node::Extent};
use std::ops::Range;

/// The kernel's limit on a value.
const VALUE_BYTES: usize = 64 << 10;

/// A range of a file that is on the same chunkds throughout.
pub struct Part<'a> {
    extent: &'a Extent,
    range: Range<u64>,
    /// The data shard that has it, if its chunk is kept as shards.
    shard: Option<usize>,
}

fn parts(extent: &Extent) -> Vec<Part<'_>> {
    let Some(stripe) = &extent.stripe else {
        return vec![Part { extent, range: extent.start..extent.end(), shard: None }];
    };
    let slice = extent.in_chunk();
    let in_file = |offset: u32| extent.start + u64::from(offset.clamp(slice.start, slice.end) - slice.start);
    let part = |(number, part): (usize, Range<u32>)| Part {
        extent,
        range: in_file(part.start)..in_file(part.end),
        shard: Some(number),
    };
    stripe.parts().enumerate().map(part).filter(|part| !part.range.is_empty()).collect()
}

/// The hosts that are up and have the very bytes.
pub fn hosts(part: &Part) -> String {
    let has_bytes = |(number, location): &(usize, &Location)| {
        location.up && part.shard.is_none_or(|shard| shard == *number)
    };
    let holders = part.extent.locations().enumerate().filter(has_bytes);
    holders.map(|(_, location)| location.host.as_str()).collect::<Vec<_>>().join(",")
}

/// The code, the data shard's number from 1, and the address of every shard's chunkd. It is empty for replicas.
pub fn shards(part: &Part) -> String {
    let (Some(stripe), Some(number)) = (&part.extent.stripe, part.shard) else { return String::new() };
    let addresses: Vec<&str> = part.extent.locations().map(|location| location.address.as_str()).collect();
    format!("{} {} {}", stripe.code, number + 1, addresses.join(","))
}

impl Filesystem {
    /// A line for each part from `offset` on, as far as fits: its start, its length and what `describe` says.
    pub async fn describe_extents(
        &self,
        inode: Inode,
        mut offset: u64,
        describe: fn(&Part) -> String,
    ) -> Result<String> {
        let (mut lines, size) = (String::new(), self.nodes.stat(inode).await?.size);
        loop {
            let extents = self.nodes.extents(inode, offset).await?;
            let Some(last) = extents.last() else { return Ok(lines) };
            for part in extents.iter().flat_map(parts).filter(|part| part.range.end > offset) {
                let line = format!(
                    "{} {} {}\n",
                    part.range.start,
                    part.range.end - part.range.start,
                    describe(&part)
                );
                if lines.len() + line.len() > VALUE_BYTES {
                    return Ok(lines);
                }
                lines += &line;
            }
            offset = last.end();
            // A last chunk that keeps growing would otherwise come again and again.
            if offset >= size {
                return Ok(lines);
            }
        }
    }
}
