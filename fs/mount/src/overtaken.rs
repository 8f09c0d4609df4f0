//! Noticing a `rename` that another mount's has overtaken.
//!
//! The kernel looks up the old name and then the new. If another mount makes the same move in between, both lead to one
//! node, and the kernel reports success without a word to the mount. So a thread that is about to find the node of its last
//! lookup under another name, when that node has left the first, is given `ESTALE`. The kernel then begins the call again, once,
//! and any call that was not such a `rename` succeeds as it would have.

use crate::{filesystem::Filesystem, trust::Asking};
use cairn_client::internal::ids::Inode;

impl Filesystem {
    /// For a lookup that has found `inode`. It is never true twice in a row for one thread.
    pub async fn is_overtaken(&self, Asking { place, caller, .. }: &Asking, inode: Inode) -> bool {
        if !caller.is_visible() {
            return false;
        }
        let last = self.last_found.note(*caller, place.clone(), inode);
        let Some((former, _)) = last.filter(|(former, found)| *found == inode && former != place) else {
            return false;
        };
        // If the kernel may have the new name already, a failure would unmount what is on it.
        let is_new_name = {
            let known = self.known.lock();
            let is_file = known.nodes.get(&inode).is_some_and(|node| !node.is_directory);
            known.by_name.get(&former) == Some(&inode) || is_file && !known.by_name.contains_key(place)
        };
        if !is_new_name {
            return false;
        }
        let has_both_names = self.nodes.lookup(&former).await.is_ok_and(|attr| attr.inode == inode);
        !has_both_names
    }
}
