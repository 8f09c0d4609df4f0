//! The nodes that are likely to be read again, kept decoded. One change reads its directory several times, and a deletion
//! reads every directory above it.

use super::rows::Node;
use cairn_wire::ids::Inode;
use parking_lot::Mutex;
use std::collections::BTreeMap;

const MOST_NODES: usize = 128;

/// Each is the same as its row, so what is kept has no bearing on the state.
#[derive(Default)]
pub struct DecodedNodes(Mutex<BTreeMap<Inode, Box<Node>>>);

impl DecodedNodes {
    pub fn get(&self, inode: Inode) -> Option<Node> {
        self.0.lock().get(&inode).map(|node| Node::clone(node))
    }

    pub fn keep(&self, node: &Node) {
        let mut nodes = self.0.lock();
        if nodes.len() >= MOST_NODES {
            nodes.clear();
        }
        nodes.insert(node.attr.inode, Box::new(node.clone()));
    }

    pub fn forget(&self, inode: Inode) {
        self.0.lock().remove(&inode);
    }
}
