//! `READDIRPLUS`: a listing that also answers the lookups which usually follow it.

use crate::{
    attributes::{file_attr, file_type},
    callers::Caller,
    directories::Listing,
    errno::Result,
    filesystem::Filesystem,
    known::Known,
    trust::{Asking, Lifetimes},
};
use cairn_client::{Attr, Entry, Kind, internal::node::Place};
use fuser::{FileAttr, Generation, INodeNo, ReplyDirectoryPlus};
use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

/// What an entry takes in the answer, but for its name.
const ENTRY_BYTES: usize = 152;
/// The kernel asks for attributes only in its first request, unless the program looks at files between requests. `du` and
/// `find` do not, so each further name costs them a lookup. A program that wants only the names pays for this many.
const MOST_DESCRIBED: usize = 1024;

/// The entries of one answer, each with its attributes if the kernel may be given them.
pub struct Described(Vec<(Place, Option<Attr>)>);

fn is_dot(place: &Place) -> bool {
    matches!(&place.name[..], b"." | b"..")
}

/// The kernel lists an entry whose size is impossible, but takes nothing else from it. The usual way to say so is a node
/// of 0, which fuser would also give as the entry's inode number.
fn undescribed(entry: &Entry) -> FileAttr {
    FileAttr {
        ino: INodeNo(entry.inode.0),
        kind: file_type(entry.kind),
        size: u64::MAX,
        ..file_attr(&Attr::default())
    }
}

impl Filesystem {
    /// Call it after `list`. `room` is the size of the answer.
    pub async fn describe_entries(
        &self,
        listing: &Listing,
        offset: u64,
        mut room: usize,
    ) -> Result<Described> {
        let (mut places, mut inodes) = (Vec::new(), Vec::new());
        for entry in listing.entries_from(offset).take(MOST_DESCRIBED) {
            let Some(left) = room.checked_sub((ENTRY_BYTES + entry.name.len()).next_multiple_of(8)) else {
                break;
            };
            room = left;
            places.push(Place { parent: listing.directory(), name: entry.name.clone() });
            inodes.push(entry.inode);
        }
        self.nodes.lease_all(places.iter().filter(|place| !is_dot(place)).cloned().collect()).await?;

        let mut described = Vec::with_capacity(places.len());
        for (place, inode) in places.into_iter().zip(inodes) {
            let attr = self.nodes.at_rest(&place).filter(|attr| attr.inode == inode && self.is_no_news(attr));
            if let Some(attr) = &attr {
                self.show(attr).await;
            }
            described.push((place, attr));
        }
        Ok(Described(described))
    }

    /// A file whose pages would first have to be dropped is left for its own lookup.
    fn is_no_news(&self, attr: &Attr) -> bool {
        let opened = self.handles.lock().opened(attr.inode);
        opened.is_none_or(|opened| opened.page_cache.is_true_to(attr))
    }

    /// So is a directory that has moved.
    fn may_describe(&self, known: &Known, place: &Place, attr: &Attr) -> bool {
        attr.kind != Kind::Directory || !known.has_moved(attr.inode, place) && self.dropping_names.is_closed()
    }

    pub fn answer_described(
        &self,
        mut reply: ReplyDirectoryPlus,
        (listing, offset): (&mut Listing, u64),
        Described(described): Described,
        caller: Caller,
    ) {
        let (mut known, mut described) = (self.known.lock(), described.into_iter());
        let filled = listing.fill(offset, |entry, next| {
            let Some((place, attr)) = described.next() else { return true };
            let (shown, Lifetimes { name, attributes }) = match attr {
                Some(attr) if self.may_describe(&known, &place, &attr) => (
                    file_attr(&attr),
                    self.trust_name(
                        &mut known,
                        &Asking { is_listed: true, ..Asking::new(place, caller) },
                        &attr,
                    ),
                ),
                _ => {
                    // The kernel will say that it forgets what it has not taken.
                    if let Some(node) = known.nodes.get_mut(&entry.inode).filter(|_| !is_dot(&place)) {
                        node.lookups += 1;
                    }
                    (undescribed(entry), Lifetimes::default())
                }
            };
            let entry_name = OsStr::from_bytes(&entry.name);
            reply.add_with_ttls(shown.ino, next, entry_name, &attributes, &name, &shown, Generation(0))
        });
        match filled {
            Ok(()) => reply.ok(),
            Err(failure) => reply.error(failure.into()),
        }
    }
}
