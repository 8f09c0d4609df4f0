//! Adding attributes to a batch, and sending those whose batch has gone without them. See `carried`.

use crate::{Error, File, Shared, carried::Carried, open_files::OpenFile, stream::Stream};
use cairn_wire::{master_api::Change, node::AttrChange, refusal::Refusal};

impl Stream {
    /// Says whether the change will go with the batch that is being filled.
    pub fn carry(&mut self, change: &AttrChange) -> bool {
        let Some(size) = self.end_of_small_file().filter(|_| self.is_new) else { return false };
        let before = match &self.carried {
            Some(carried) if carried.batch != self.last_batch => return false,
            Some(carried) => carried.change.clone(),
            None => AttrChange::default(),
        };
        let handles = self.filling_handles().to_vec();
        self.carried = Some(Carried { batch: self.last_batch, change: before.then(change), size, handles });
        true
    }

    pub fn carried_by(&self, batch: u64) -> Option<&AttrChange> {
        self.carried.as_ref().filter(|carried| carried.batch == batch).map(|carried| &carried.change)
    }

    /// Whether attributes are still to be sent although their batch has gone another way, or failed.
    pub fn has_stranded_attributes(&self) -> bool {
        self.carried.as_ref().is_some_and(|carried| carried.batch <= self.settled)
    }
}

#[doc(hidden)]
impl File {
    /// For the handle through which the file was made.
    pub fn note_new(&self) {
        self.hold.file.stream.lock().is_new = true;
    }
}

impl OpenFile {
    /// The sender's part. A file that has been deleted meanwhile needs none.
    pub async fn send_stranded_attributes(&self, shared: &Shared) {
        let stranded = {
            let stream = self.stream.lock();
            stream.carried.clone().filter(|_| stream.has_stranded_attributes())
        };
        let Some(Carried { change, size, handles, .. }) = stranded else { return };
        match shared.change(None, Change::SetAttr { inode: self.inode, change, size }).await {
            Ok(_) | Err(Error::Refused(Refusal::NotFound)) => {}
            Err(error) => {
                tracing::warn!("cannot set the attributes of inode {}: {error}", self.inode);
                for fate in handles {
                    fate.get_or_init(|| error.clone());
                }
            }
        }
        self.stream.lock().carried = None;
        self.progress.notify_waiters();
    }
}
