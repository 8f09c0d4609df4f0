//! The changes that make one restored node on a cluster.

use crate::{
    store::Id,
    tree::{Content, FileContent, Node},
};
use anyhow::Result;
use bytes::Bytes;
use cairn_client::internal::Nodes;
use cairn_wire::{
    backup::BackupChange,
    draft::{Piece, Right},
    ids::Inode,
    limits::INLINE_BYTES,
    master_api::Change,
    node::{Attr, AttrChange, Kind, NewNode},
};

/// Pieces are joined up to this length, and published so many at a time. A step then has a few thousand slices.
const PIECE_BYTES: u64 = 1 << 30;
const PIECES_AT_ONCE: usize = 256;

/// A node that is not a directory, with all that was read of it from the backup.
pub struct Leaf {
    pub node: Box<Node>,
    pub small: Option<Small>,
    pub pieces: Vec<Piece>,
}

pub struct Small {
    pub id: Id,
    pub blocks: Bytes,
    pub data: Vec<Bytes>,
    /// A file that was given the same blocks.
    pub like: Inode,
}

pub fn add_piece(pieces: &mut Vec<Piece>, piece: Piece) {
    let goes_on = |last: &Piece| {
        last.end() == piece.at && last.from.map(|(inode, offset)| (inode, offset + last.len)) == piece.from
    };
    match pieces.last_mut() {
        Some(last) if goes_on(last) && last.len < PIECE_BYTES => last.len += piece.len,
        _ => pieces.push(piece),
    }
}

/// It is closed to others until it gets its `attributes`.
pub fn new_node(node: &Node) -> NewNode {
    let (uid, gid) = cairn_wire::os::owner();
    let new = NewNode { mode: 0o600, uid, gid, ..NewNode::default() };
    match &node.content {
        Content::File(_) => NewNode { kind: Kind::File, ..new },
        Content::Directory(_) => NewNode { kind: Kind::Directory, mode: 0o700, ..new },
        Content::Symlink(target) => NewNode { kind: Kind::Symlink, target: target.clone(), ..new },
        Content::Special { kind, device } => NewNode { kind: *kind, device: *device, ..new },
    }
}

pub fn attributes(node: &Node) -> AttrChange {
    AttrChange {
        mode: Some(node.mode),
        uid: Some(node.uid),
        gid: Some(node.gid),
        atime: Some(node.atime),
        mtime: Some(node.mtime),
    }
}

/// Sets the replica count, the trash's keeping and the extended attributes of a node that has just been made.
pub async fn set_extras(nodes: &Nodes, made: &Attr, node: &Node) -> Result<()> {
    let inode = made.inode;
    if made.replicas != node.replicas {
        nodes.change(Change::SetReplicas { inode, replicas: node.replicas }).await?;
    }
    if made.keep != node.keep {
        nodes.change(Change::SetKeep { inode, seconds: node.keep }).await?;
    }
    for (name, value) in node.xattrs.iter().cloned() {
        nodes.change(Change::SetXattr { inode, name, value: Some(value), exists: None }).await?;
    }
    Ok(())
}

/// Gives all else to a node that has just been made. Returns its small content and its inode, if it has such.
pub async fn fill(nodes: &Nodes, made: &Attr, leaf: Leaf) -> Result<Option<(Id, Inode)>> {
    let (inode, change) = (made.inode, attributes(&leaf.node));
    set_extras(nodes, made, &leaf.node).await?;
    let Content::File(file) = &leaf.node.content else {
        nodes.change(Change::SetAttr { inode, change, size: 0 }).await?;
        return Ok(None);
    };
    let attr = write_content(nodes, made.clone(), &leaf, file).await?;
    // Most files have got their attributes with their content.
    let mut wanted = attr.clone();
    change.apply_to(&mut wanted);
    if wanted != attr {
        nodes.change(Change::SetAttr { inode, change, size: file.size }).await?;
    }
    if file.is_sealed {
        nodes.change(Change::MakeImmutable { inode }).await?;
    }
    if file.lost_write {
        nodes.change(Change::SetLostWrite { inode, lost: true }).await?;
    }
    Ok(leaf.small.map(|small| (small.id, inode)))
}

/// Returns the attributes that the file then has.
async fn write_content(nodes: &Nodes, mut attr: Attr, leaf: &Leaf, file: &FileContent) -> Result<Attr> {
    let (inode, change) = (attr.inode, attributes(&leaf.node));
    match &leaf.small {
        Some(Small { blocks, like, .. }) if blocks.len() <= INLINE_BYTES => {
            let (blocks, like, change) = (blocks.clone(), *like, change.clone());
            attr = nodes
                .change(Change::Backup(BackupChange::WriteInlineLike { inode, blocks, like, change }))
                .await?;
        }
        // The backup got the same data first from a file in which it was not compressed.
        Some(Small { data, .. }) => {
            let handle = nodes.open(inode);
            handle.write(&data.concat()).await?;
            handle.sync().await?;
        }
        None => {}
    }
    for pieces in leaf.pieces.chunks(PIECES_AT_ONCE) {
        let (pieces, change) = (pieces.into(), change.clone());
        attr = nodes.change(Change::Publish { inode, pieces, right: Right::Vacancy, change }).await?;
    }
    if attr.size < file.size {
        attr = nodes.change(Change::Truncate { inode, size: file.size }).await?;
    }
    Ok(attr)
}
