//! Listing a directory. A handle keeps the entries that it has seen, so its offsets survive deletes.

use crate::{Filesystem, Result, stat::file_type};
use bytes::Bytes;
use cairn_client::{Entry, Kind, internal::ids::Inode};
use fuser::{INodeNo, ReplyDirectory};
use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

const DOTS: usize = 2;

#[derive(Default)]
pub struct Listing {
    entries: Vec<Entry>,
    is_complete: bool,
}

impl Listing {
    pub fn answer(&self, mut reply: ReplyDirectory, offset: u64) {
        for (entry, next) in self.entries.get(offset as usize..).unwrap_or_default().iter().zip(offset + 1..)
        {
            if reply.add(INodeNo(entry.inode.0), next, file_type(entry.kind), OsStr::from_bytes(&entry.name))
            {
                break;
            }
        }
        reply.ok();
    }
}

impl Filesystem {
    /// Reads on until the listing has the entry at `offset`, or all of them. Offset 0 starts afresh.
    pub async fn list(&self, inode: Inode, listing: &mut Listing, offset: u64) -> Result<()> {
        if offset == 0 {
            *listing = Listing::default();
        }
        while !listing.is_complete && listing.entries.len() as u64 <= offset {
            let after = listing
                .entries
                .get(DOTS..)
                .and_then(<[Entry]>::last)
                .map_or(Bytes::new(), |last| last.name.clone());
            let page = self.nodes.list(inode, after).await?;
            if listing.entries.is_empty() {
                let dots = [(".", inode), ("..", page.parent)];
                listing.entries.extend(dots.map(|(name, inode)| Entry {
                    name: name.into(),
                    inode,
                    kind: Kind::Directory,
                }));
            }
            listing.entries.extend(page.entries);
            listing.is_complete = !page.more;
        }
        Ok(())
    }
}
