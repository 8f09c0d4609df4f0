//! Giving the kernel attributes, and changing them.

use crate::{attributes::without_privileges, errno::Result, filesystem::Filesystem, handle::Handle};
use bytes::Bytes;
use cairn_client::{
    Attr, Kind,
    internal::{Change, Effects, ids::Inode, node::AttrChange},
};
use std::sync::{Arc, atomic::Ordering::Relaxed};

impl Filesystem {
    /// The last step before the kernel is given attributes.
    pub async fn show(&self, attr: &Attr) {
        let opened = self.handles.lock().opened(attr.inode);
        if let Some(opened) = opened {
            opened.note_mode(attr.mode);
            self.before_showing(&opened, attr).await;
        }
    }

    /// The node's attributes, ready to be given to the kernel.
    pub async fn stat(&self, inode: Inode) -> Result<Attr> {
        let attr = self.nodes.stat(inode).await?;
        self.show(&attr).await;
        Ok(attr)
    }

    pub async fn drop_privileges(&self, inode: Inode) -> Result<()> {
        let mode = self.nodes.attr(inode).await?.mode;
        if without_privileges(mode) != mode {
            Effects::note();
            self.nodes
                .set_attr(inode, AttrChange { mode: Some(without_privileges(mode)), ..AttrChange::default() })
                .await?;
        }
        Ok(())
    }

    /// A program that is changed loses its file capabilities, whoever changes it.
    pub async fn drop_capabilities(&self, handle: &Handle) -> Result<()> {
        let (inode, name) = (handle.opened.inode, Bytes::from_static(b"security.capability"));
        if handle.may_have_capabilities.load(Relaxed)
            && self.nodes.xattrs(inode).await?.iter().any(|(known, _)| *known == name)
        {
            self.nodes.change(Change::SetXattr { inode, name, value: None, exists: None }).await?;
        }
        handle.may_have_capabilities.store(false, Relaxed);
        Ok(())
    }

    pub async fn set_attr(
        &self,
        inode: Inode,
        mut change: AttrChange,
        size: Option<u64>,
        handle: Option<Arc<Handle>>,
        drop_privileges: bool,
    ) -> Result<Attr> {
        let is_by_path = handle.is_none();
        let handle = match (handle, size) {
            (None, Some(_)) => Some(self.open(inode, libc::O_WRONLY, false).await?),
            (handle, _) => handle,
        };
        if let (Some(handle), Some(size)) = (&handle, size) {
            self.explain(handle, self.truncate(handle, size).await).await?;
            if is_by_path {
                handle.file.flush().await?;
            }
        }
        if drop_privileges && change.mode.is_none() {
            let attr = self.nodes.attr(inode).await?;
            change.mode = Some(without_privileges(attr.mode))
                .filter(|mode| *mode != attr.mode && attr.kind != Kind::Directory);
        }
        // With nothing to set, as in `chown(-1, -1)`, the ctime still moves.
        let attr = if size.is_none() || change != AttrChange::default() {
            // It may travel with writes that are already on their way.
            Effects::note();
            self.nodes.set_attr(inode, change).await?
        } else {
            self.nodes.stat(inode).await?
        };
        match handle.filter(|_| size.is_some()) {
            // The kernel writes no page back until it has this answer, so none can be dropped now.
            Some(handle) => {
                handle.opened.note_mode(attr.mode);
                handle.opened.page_cache.note_resized(&attr);
            }
            None => self.show(&attr).await,
        }
        Ok(attr)
    }
}
