//! The second half of a restore onto Cairn: making one tree's names, and giving its files their content.
//!
//! Each change waits for the masters' disks, so many files are made at once and share those waits.

use super::{
    damaged::{DAMAGED, report_damaged},
    data::Data,
    node::{Leaf, Small, add_piece, attributes, fill, new_node, set_extras},
};
use crate::{
    cluster::Cluster,
    list::ListReader,
    store::{Id, Store},
    tree::{Content, Node, Snapshot},
    walk::{Visit, Walk},
    watch::{Stage, Tally},
};
use anyhow::{Context, Error, Result};
use cairn_client::Refusal;
use cairn_wire::{
    ids::Inode,
    master_api::Change,
    node::{Attr, AttrChange, Place},
};
use std::{
    collections::HashMap,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};
use tokio::task::JoinSet;

/// Enough to fill an entry of the masters' log.
const FILES_AT_ONCE: usize = 128;

/// Where the top of a tree goes.
pub enum Top {
    /// A directory that exists.
    Existing(Attr),
    New(Place),
}

/// What is left to do once a tree's names are there.
#[derive(Default)]
pub struct Rest {
    pub snapshots: Vec<(PathBuf, Place, Snapshot)>,
    /// The modes, owners and times of its directories, innermost first. Until then they are closed to others.
    pub directories: Vec<Change>,
}

/// A directory that is being filled.
struct Filling {
    inode: Inode,
    change: AttrChange,
    /// They are made once all other names are taken.
    damaged: Vec<(Place, Leaf)>,
}

pub struct Maker<'a> {
    cluster: &'a Cluster<'a>,
    store: &'a Store,
    data: &'a Data<'a>,
    /// The last file that was given each small content.
    small_files: HashMap<Id, Inode>,
    making: JoinSet<Result<Option<(Id, Inode)>>>,
    pub tally: Tally,
}

impl<'a> Maker<'a> {
    pub fn new(cluster: &'a Cluster, store: &'a Store, data: &'a Data) -> Maker<'a> {
        Maker {
            cluster,
            store,
            data,
            small_files: HashMap::new(),
            making: JoinSet::new(),
            tally: Tally::default(),
        }
    }

    pub fn make_tree(&mut self, (path, node): (PathBuf, Node), top: &Top) -> Result<Rest> {
        let (mut rest, mut entered, mut links) = (Rest::default(), Vec::<Filling>::new(), HashMap::new());
        for (path, visit) in Walk::new(self.store, path, node) {
            let place = match (entered.last(), top) {
                (Some(parent), _) => {
                    Place::new(parent.inode, path.file_name().unwrap_or_default().as_bytes())
                }
                (None, Top::New(place)) => place.clone(),
                (None, Top::Existing(directory)) => Place::new(directory.inode, ""),
            };
            match visit {
                Visit::Node(node) if matches!(node.content, Content::Directory(_)) => {
                    let attr = match top {
                        Top::Existing(directory) if entered.is_empty() => directory.clone(),
                        _ => self.create(place, &node).with_context(|| failure(&path))?,
                    };
                    self.cluster.wait(set_extras(&self.cluster.nodes, &attr, &node))?;
                    entered.push(Filling {
                        inode: attr.inode,
                        change: attributes(&node),
                        damaged: Vec::new(),
                    });
                    self.tally.names += 1;
                }
                Visit::Node(node) => {
                    match (self.make_leaf(&path, &place, node, &mut links)?, entered.last_mut()) {
                        (Some(damaged), Some(parent)) => parent.damaged.push((place, damaged)),
                        (Some(damaged), None) => self.make_damaged(vec![(place, damaged)])?,
                        (None, _) => {}
                    }
                }
                Visit::Leave => {
                    let Filling { inode, change, damaged } = entered.pop().expect("a directory was entered");
                    self.make_damaged(damaged)?;
                    rest.directories.push(Change::SetAttr { inode, change, size: 0 });
                }
                Visit::Snapshot(snapshot) => rest.snapshots.push((path, place, snapshot)),
                Visit::Lost(error) => self.cluster.watch.fault(&path, &format!("{error:#}")),
            }
            self.cluster.watch.progress(Stage::RestoringNames, self.tally)?;
        }
        self.await_fewer_than(1)?;
        Ok(rest)
    }

    /// Makes the changes in no particular order.
    pub fn change_all(&mut self, changes: Vec<Change>) -> Result<()> {
        for change in changes {
            let nodes = self.cluster.nodes.clone();
            self.spawn(async move { Ok(nodes.change(change).await.map(|_| None)?) })?;
        }
        self.await_fewer_than(1)
    }

    fn create(&self, place: Place, node: &Node) -> Result<Attr> {
        self.cluster.change(Change::Create { place, node: new_node(node) })
    }

    /// Returns what is left of a file that is damaged, and has not made it. `links` has the files with several names.
    fn make_leaf(
        &mut self,
        path: &Path,
        place: &Place,
        node: Box<Node>,
        links: &mut HashMap<Id, Inode>,
    ) -> Result<Option<Leaf>> {
        self.tally.names += 1;
        let (nodes, place, failure) = (self.cluster.nodes.clone(), place.clone(), failure(path));
        if let Some(&inode) = node.link.and_then(|link| links.get(&link)) {
            let link = Change::Link { inode, place };
            self.spawn(async move { nodes.change(link).await.map(|_| None).context(failure) })?;
            return Ok(None);
        }
        let (leaf, damage) = self.read_leaf(node);
        if let Some(damage) = damage {
            report_damaged(self.cluster.watch, path, &damage);
            return Ok(Some(leaf));
        }
        if let Some(link) = leaf.node.link {
            let attr = self.create(place, &leaf.node).context(failure.clone())?;
            links.insert(link, attr.inode);
            self.spawn(async move { fill(&nodes, &attr, leaf).await.context(failure) })?;
            return Ok(None);
        }
        let make = async move {
            let attr = nodes.change(Change::Create { place, node: new_node(&leaf.node) }).await?;
            fill(&nodes, &attr, leaf).await
        };
        self.spawn(async move { make.await.context(failure) })?;
        Ok(None)
    }

    fn make_damaged(&mut self, damaged: Vec<(Place, Leaf)>) -> Result<()> {
        for (place, leaf) in damaged {
            self.await_fewer_than(1)?;
            let name = [&place.name[..], DAMAGED.as_bytes()].concat();
            match self.create(Place::new(place.parent, &name), &leaf.node) {
                Ok(attr) => {
                    self.cluster.wait(fill(&self.cluster.nodes, &attr, leaf))?;
                }
                Err(error) => match error.downcast_ref() {
                    Some(cairn_client::Error::Refused(Refusal::Exists | Refusal::NameTooLong)) => {
                        self.cluster
                            .watch
                            .warn(&format!("{} is left out: {error}", String::from_utf8_lossy(&name)));
                    }
                    _ => return Err(error),
                },
            }
        }
        Ok(())
    }

    /// Also returns why some of it is missing, if any is.
    fn read_leaf(&mut self, node: Box<Node>) -> (Leaf, Option<Error>) {
        let (mut small, mut pieces, mut damage) = (None, Vec::new(), None);
        if let Content::File(file) = &node.content {
            if let Some(part) = file.small {
                let like = self.small_files.get(&part.id).copied().unwrap_or_default();
                match self.store.get(part.id) {
                    Ok((object, data)) => {
                        small = Some(Small { id: part.id, blocks: object.blocks, data, like })
                    }
                    Err(error) => damage = Some(error),
                }
                self.tally.bytes += u64::from(part.len);
            }
            for part in ListReader::new(self.store, file.parts.clone()) {
                match part.and_then(|part| self.data.piece(&part)) {
                    Ok(piece) => add_piece(&mut pieces, piece),
                    Err(error) => damage = Some(error),
                }
            }
            self.tally.bytes += pieces.iter().map(|piece| piece.len).sum::<u64>();
        }
        (Leaf { node, small, pieces }, damage)
    }

    fn spawn(
        &mut self,
        work: impl Future<Output = Result<Option<(Id, Inode)>>> + Send + 'static,
    ) -> Result<()> {
        self.await_fewer_than(FILES_AT_ONCE)?;
        self.making.spawn_on(work, self.cluster.runtime.handle());
        Ok(())
    }

    fn await_fewer_than(&mut self, count: usize) -> Result<()> {
        while self.making.len() >= count {
            let small =
                self.cluster.wait(async { self.making.join_next().await.expect("one is being made") })??;
            self.small_files.extend(small);
        }
        Ok(())
    }
}

fn failure(path: &Path) -> String {
    format!("cannot write {}", Path::new(".").join(path).display())
}
