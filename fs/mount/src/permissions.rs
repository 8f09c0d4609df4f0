//! The kernel's rules for modes, for the calls that it passes on without knowing what they do.

use crate::{errno::Result, filesystem::Filesystem};
use bytes::Bytes;
use cairn_client::{
    Attr, Entry, Error, Kind, Refusal,
    internal::{
        grant::{READ, SEARCH, mode_allows},
        ids::Inode,
        limits::DESCRIBED,
        node::{Mutability, Place},
        trash::Asker,
    },
};

fn is_root(asker: &Asker) -> bool {
    asker.uid == 0
}

/// Root counts as the owner of everything.
pub fn owns(asker: &Asker, node: &Attr) -> bool {
    is_root(asker) || asker.uid == node.uid
}

pub fn may(asker: &Asker, node: &Attr, wanted: u16) -> bool {
    mode_allows((node.uid, node.gid, node.mode), asker.uid, &asker.groups, wanted)
}

pub fn is_snapshot(node: &Attr) -> bool {
    node.mutability == Mutability::Snapshot
}

/// What `cp -a` needs of one node.
fn may_copy(asker: &Asker, node: &Attr) -> bool {
    match node.kind {
        Kind::File => may(asker, node, READ),
        Kind::Directory => may(asker, node, READ | SEARCH),
        Kind::Symlink | Kind::Fifo | Kind::Socket | Kind::CharDevice | Kind::BlockDevice => true,
    }
}

/// Others go on changing a tree while it is looked through.
fn unless_gone<T>(found: cairn_client::Result<T>) -> Result<Option<T>> {
    match found {
        Ok(found) => Ok(Some(found)),
        Err(Error::Refused(Refusal::NotFound | Refusal::NotDirectory)) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// A directory that a walk is in. A walk holds one page of names for each.
struct Entered {
    inode: Inode,
    /// The name that was looked at last.
    at: Bytes,
    /// The rest of its page, last first.
    left: Vec<Entry>,
    has_more_pages: bool,
    /// How many of the next names have been described.
    described: usize,
}

impl Entered {
    fn new(inode: Inode) -> Entered {
        Entered { inode, at: Bytes::new(), left: Vec::new(), has_more_pages: true, described: 0 }
    }
}

impl Filesystem {
    /// The path from the asker's top of something that a snapshot would copy and that they may not read.
    ///
    /// What changes after this look gives nothing away, since the copy has the original's modes and owners.
    pub async fn find_unreadable(&self, asker: &Asker) -> Result<Option<String>> {
        let top = self.nodes.attr(asker.top).await?;
        if !may_copy(asker, &top) {
            return Ok(Some(".".into()));
        }
        if is_root(asker) || top.kind != Kind::Directory {
            return Ok(None);
        }
        let mut entered = vec![Entered::new(top.inode)];
        while let Some(directory) = entered.last_mut() {
            let Some(node) = self.next_in(directory).await? else {
                entered.pop();
                continue;
            };
            // A snapshot leaves out those that are nested in its source.
            if is_snapshot(&node) != is_snapshot(&top) {
                continue;
            }
            if !may_copy(asker, &node) {
                let names: Vec<_> = entered.iter().map(|above| String::from_utf8_lossy(&above.at)).collect();
                return Ok(Some(names.join("/")));
            }
            if node.kind == Kind::Directory {
                entered.push(Entered::new(node.inode));
            }
        }
        Ok(None)
    }

    async fn next_in(&self, directory: &mut Entered) -> Result<Option<Attr>> {
        loop {
            if directory.left.is_empty() && directory.has_more_pages {
                let page = self.nodes.list(directory.inode, directory.at.clone()).await;
                let Some(page) = unless_gone(page)? else { return Ok(None) };
                (directory.left, directory.has_more_pages) = (page.entries, page.more);
                directory.left.reverse();
            }
            if directory.described == 0 {
                let next = directory.left.iter().rev().take(DESCRIBED);
                let places: Vec<Place> = next.map(|entry| Place::new(directory.inode, &entry.name)).collect();
                directory.described = places.len();
                self.nodes.lease_all(places).await?;
            }
            let Some(entry) = directory.left.pop() else { return Ok(None) };
            directory.described -= 1;
            directory.at = entry.name;
            if let Some(node) = unless_gone(self.nodes.attr(entry.inode).await)? {
                return Ok(Some(node));
            }
        }
    }

    /// Whether `find` would show the asker this path below their top.
    pub async fn may_find(&self, asker: &Asker, path: &[u8]) -> Result<bool> {
        if is_root(asker) {
            return Ok(true);
        }
        let mut node = self.nodes.attr(asker.top).await?;
        let names: Vec<&[u8]> = path.split(|byte| *byte == b'/').filter(|name| !name.is_empty()).collect();
        for name in names {
            if !may(asker, &node, READ | SEARCH) {
                return Ok(false);
            }
            match unless_gone(self.nodes.lookup(&Place::new(node.inode, name)).await)? {
                Some(below) => node = below,
                None => return Ok(false),
            }
        }
        Ok(true)
    }
}
