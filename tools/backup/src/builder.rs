//! Turning a walk of the cluster into a tree in the store. It holds one unfinished page for each level that it is in.

use crate::{
    cluster::as_path,
    list::ListWriter,
    store::{Id, Store},
    tree::{Content, Entry, FileContent, Named, Node, Part},
};
use anyhow::{Context, Result};
use bytes::Bytes;
use cairn_wire::{
    backup::WalkedNode,
    ids::Inode,
    node::{Kind, Mutability},
};
use std::{
    collections::HashMap,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// A file with no more parts than this has them in its directory's page.
const PARTS_IN_PLACE: usize = 4;

struct Unfinished {
    walked: Box<WalkedNode>,
    small: Option<Part>,
    parts: ListWriter<Part>,
    entries: ListWriter<Entry>,
}

#[derive(Default)]
pub struct Builder {
    entered: Vec<Unfinished>,
    /// For each file with several names, the hash of the first. Its inode differs from one backup to the next.
    links: HashMap<Inode, Id>,
    top: Option<Node>,
}

impl Builder {
    pub fn enter(&mut self, walked: Box<WalkedNode>, small: Option<Part>) {
        self.entered.push(Unfinished { walked, small, parts: ListWriter::new(), entries: ListWriter::new() });
    }

    /// Of the node that was entered last, from `top` on.
    pub fn path(&self, top: &Path) -> PathBuf {
        let mut path = top.to_owned();
        path.extend(self.entered.iter().skip(1).map(|node| as_path(&node.walked.name)));
        path
    }

    fn innermost(&mut self) -> Result<&mut Unfinished> {
        self.entered.last_mut().context("the master's walk is out of order")
    }

    pub fn add_part(&mut self, store: &mut Store, part: Part) -> Result<()> {
        self.innermost()?.parts.push(store, part)
    }

    pub fn add_entry(&mut self, store: &mut Store, name: Bytes, named: Named) -> Result<()> {
        self.innermost()?.entries.push(store, Entry { name, named })
    }

    pub fn leave(&mut self, store: &mut Store) -> Result<()> {
        let link = self.link()?;
        let Unfinished { walked, small, parts, entries } = self.entered.pop().expect("`link` has found it");
        let WalkedNode { name, attr, xattrs, target, .. } = *walked;
        let content = match attr.kind {
            Kind::File => Content::File(FileContent {
                size: attr.size,
                small,
                parts: parts.finish(store, PARTS_IN_PLACE)?,
                is_sealed: attr.mutability == Mutability::Sealed,
                lost_write: attr.lost_write,
            }),
            Kind::Directory => Content::Directory(entries.finish(store, 0)?),
            Kind::Symlink => Content::Symlink(target),
            kind => Content::Special { kind, device: attr.device },
        };
        let node = Node {
            mode: attr.mode,
            uid: attr.uid,
            gid: attr.gid,
            atime: attr.atime,
            mtime: attr.mtime,
            replicas: attr.replicas,
            keep: attr.keep,
            xattrs,
            link,
            content,
        };
        if self.entered.is_empty() {
            self.top = Some(node);
            return Ok(());
        }
        self.add_entry(store, name, Named::Node(Box::new(node)))
    }

    fn link(&mut self) -> Result<Option<Id>> {
        let attr = &self.innermost()?.walked.attr;
        if attr.kind == Kind::Directory || attr.links < 2 {
            return Ok(None);
        }
        let inode = attr.inode;
        let own = Id::of(self.path(Path::new("")).as_os_str().as_bytes());
        Ok(Some(*self.links.entry(inode).or_insert(own)))
    }

    pub fn finish(self) -> Result<Node> {
        self.top.context("the master's walk ended early")
    }
}
