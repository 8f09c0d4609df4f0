//! Going through a tree in a backup, depth first. What is damaged is reported and passed over.

use crate::{
    cluster::as_path,
    list::{List, ListReader},
    store::Store,
    tree::{Content, Entry, FileContent, Named, Node, Part, Snapshot},
};
use anyhow::{Error, Result, anyhow};
use std::path::PathBuf;

pub enum Visit {
    /// For a directory, its names follow, and then a `Leave`.
    Node(Box<Node>),
    Leave,
    /// The walk does not enter it.
    Snapshot(Snapshot),
    /// Some names in the directory cannot be had.
    Lost(Error),
}

/// Yields each visit with its path. Every name in it is one that a directory can have, so it never leads upwards.
pub struct Walk<'a> {
    store: &'a Store,
    top: Option<(PathBuf, Node)>,
    entered: Vec<(PathBuf, ListReader<'a, Entry>)>,
}

impl<'a> Walk<'a> {
    pub fn new(store: &'a Store, path: PathBuf, top: Node) -> Walk<'a> {
        Walk { store, top: Some((path, top)), entered: Vec::new() }
    }

    fn enter(&mut self, path: PathBuf, mut node: Box<Node>) -> (PathBuf, Visit) {
        if let Content::Directory(entries) = &mut node.content {
            let entries = std::mem::replace(entries, List::Items(Vec::new()));
            self.entered.push((path.clone(), ListReader::new(self.store, entries)));
        }
        (path, Visit::Node(node))
    }
}

impl Iterator for Walk<'_> {
    type Item = (PathBuf, Visit);

    fn next(&mut self) -> Option<(PathBuf, Visit)> {
        if let Some((path, top)) = self.top.take() {
            return Some(self.enter(path, Box::new(top)));
        }
        let (directory, entries) = self.entered.last_mut()?;
        let entry = match entries.next().map(|entry| entry.and_then(check_name)) {
            Some(Ok(entry)) => entry,
            Some(Err(error)) => {
                return Some((directory.clone(), Visit::Lost(error.context("some of its names are lost"))));
            }
            None => return self.entered.pop().map(|(directory, _)| (directory, Visit::Leave)),
        };
        let path = directory.join(as_path(&entry.name));
        Some(match entry.named {
            Named::Node(node) => self.enter(path, node),
            Named::Snapshot(snapshot) => (path, Visit::Snapshot(snapshot)),
        })
    }
}

fn check_name(entry: Entry) -> Result<Entry> {
    let name = &entry.name[..];
    if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') || name.contains(&0) {
        return Err(anyhow!("no file can be called \"{}\"", name.escape_ascii()));
    }
    Ok(entry)
}

/// All of a file's parts, in order.
pub fn parts_of<'a>(store: &'a Store, file: &FileContent) -> impl Iterator<Item = Result<Part>> + use<'a> {
    file.small.map(Ok).into_iter().chain(ListReader::new(store, file.parts.clone()))
}
