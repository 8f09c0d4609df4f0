//! Writes that returned and were then lost.
//!
//! Their handles fail, but a shell does not report that. So the master is told too, and from then on
//! refuses, from any mount, the steps that take the file for finished.

use crate::{
    Error, Result, Shared,
    open_files::{Hold, OpenFile},
};
use cairn_wire::{
    ids::Inode,
    master_api::{Change, Changed, Guard, Unsynced},
    refusal::Refusal,
};
use std::{sync::Arc, time::Duration};
use tokio::time::timeout;

/// Far longer than a master that is up takes to record a loss.
pub const REPORTING_TIME: Duration = Duration::from_millis(500);

impl Shared {
    /// Whatever then settles the file waits until the master knows.
    pub fn note_lost_write(self: &Arc<Self>, inode: Inode) {
        let hold = Hold::new(self, inode);
        hold.file.stream.lock().has_untold_loss = true;
        hold.wake_sender();
    }

    /// For masters that have been rebuilt. Any file may lack its last moment, and none is marked for it.
    pub fn fail_every_handle(&self) {
        tracing::error!("the master has been rebuilt; every file that is open must be opened again");
        self.leases.lock().recall_all();
        let open = {
            let mut files = self.files.lock();
            files.forget_closed();
            files.all_open()
        };
        for file in open {
            let mut stream = file.stream.lock();
            stream.break_handles(Refusal::Rebuilt.into());
            stream.guard = None;
            stream.lock_owners.clear();
            file.progress.notify_waiters();
        }
        *self.session.lock() = None;
    }

    /// Given this client's mark after the chunk of a closed file's last write was sealed.
    pub fn check_closed(self: &Arc<Self>, write: Unsynced, mark: u64) {
        // Noted before it is forgotten, so that a rename in between finds one or the other.
        if mark < write.seq {
            self.note_lost_write(write.inode);
        }
        self.files.lock().forget_unsynced(write);
    }

    /// Tells the master of a loss that the file's sender has not come to, as it may be waiting for chunkds.
    /// If that takes longer than `time`, it goes on after this has returned, and the file is not settled until then.
    pub async fn report_loss(self: &Arc<Self>, inode: Inode, time: Duration) {
        let hold = Hold::new(self, inode);
        hold.file.stream.lock().reports += 1;
        let report = async move {
            let Hold { shared, file } = &hold;
            drop(shared.change(None, Change::SetLostWrite { inode, lost: true }).await);
            file.stream.lock().reports -= 1;
            file.progress.notify_waiters();
        };
        drop(timeout(time, self.runtime.spawn(report)).await);
    }

    /// Makes a change that takes files for finished, once all that was written to them has landed.
    pub async fn finish_files(&self, inodes: &[Inode], guard: Guard, change: Change) -> Result<Changed> {
        let mut unsynced = Vec::new();
        for inode in inodes {
            unsynced.extend(self.last_unsynced_write(*inode).await);
        }
        let changed = self.send_change(guard, change, unsynced.clone()).await;
        if changed == Err(Error::Refused(Refusal::LostWrite)) {
            // The master has the record now, and it must stay cleared once the owner has cleared it.
            for write in unsynced {
                self.files.lock().forget_unsynced(write);
            }
        }
        changed
    }

    /// Waits for the file's writes to land.
    async fn last_unsynced_write(&self, inode: Inode) -> Option<Unsynced> {
        let (open, closed) = {
            let files = self.files.lock();
            (files.if_open(inode), files.unsynced(inode))
        };
        let Some(file) = open else { return closed };
        file.settle(self).await;
        let newer = file.stream.lock().unsynced.map(|(chunk, seq)| Unsynced { inode, chunk, seq });
        // It may have been closed meanwhile.
        newer.or_else(|| self.files.lock().unsynced(inode)).or(closed)
    }
}

impl OpenFile {
    /// The sender's part. A file that has been deleted meanwhile needs no record.
    pub async fn tell_of_loss(&self, shared: &Shared) {
        if self.stream.lock().has_untold_loss {
            drop(shared.change(None, Change::SetLostWrite { inode: self.inode, lost: true }).await);
            self.stream.lock().has_untold_loss = false;
            self.progress.notify_waiters();
        }
    }
}
