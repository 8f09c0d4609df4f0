//! An author's second thoughts: getting back what it has deleted or emptied.

use super::Actor;
use crate::history::{History, files::Binned};
use cairn_client::{Client, Refusal, Result};
use cairn_wire::{
    ids::Inode,
    master_api::Change,
    trash::{Action, Asker, Item, Listing, Loss, Restoring},
};
use parking_lot::Mutex;

pub const LET_GO: &str = "files that the trash had let go of";

fn root() -> Asker {
    Asker { top: Inode::ROOT, uid: 0, groups: Vec::new(), fence: None }
}

impl Actor {
    pub(super) async fn set_keeping(&self) -> Result<()> {
        if self.stage.trash_seconds.is_some() {
            let change = Change::SetKeep { inode: Inode::ROOT, seconds: self.stage.trash_seconds };
            self.client.nodes().change(change).await?;
        }
        Ok(())
    }

    /// Notes that a file's content has just gone to the trash. One of holes alone does not go there.
    pub(super) fn bin(&self, name: String, loss: Loss, content: Vec<u8>) {
        if content.iter().any(|byte| *byte != 0) {
            self.stage.history.lock().binned.push(Binned { name, loss, content });
        }
    }

    pub(super) async fn think_again(&mut self) -> Result<()> {
        let binned = self.stage.history.lock().binned.pop();
        match binned {
            Some(binned) => restore(&self.client, &self.stage.history, binned).await,
            None => Ok(()),
        }
    }
}

/// The file gets a new name, and is read when the run is over.
pub async fn restore(client: &Client, history: &Mutex<History>, binned: Binned) -> Result<()> {
    let listing = Listing { path: binned.name.clone().into(), is_deep: false, after: None };
    let name = format!("{}.restored", binned.name);
    // When room is short, an earlier version that holds no chunk may outlast this one.
    let is_it = |item: &Item| {
        item.loss == binned.loss && (item.loss == Loss::Deleted || item.size == binned.content.len() as u64)
    };
    let refusal = match client.nodes().list_trash(root(), listing).await?.pop().filter(is_it) {
        Some(item) => {
            let restoring = Restoring { id: item.id, to: name.clone().into(), rewinds_parent: false };
            client.nodes().change_trash(root(), Action::Restore(vec![restoring])).await?.pop()
        }
        None => Some((0, Refusal::NotInTrash)),
    };
    let history = &mut *history.lock();
    match refusal {
        None => history.restored.push(Binned { name, ..binned }),
        Some((_, Refusal::NotInTrash)) => *history.counts.entry(LET_GO).or_default() += 1,
        Some((_, other)) => return Err(other.into()),
    }
    Ok(())
}

pub async fn empty(client: &Client) -> Result<()> {
    loop {
        let listing = Listing { path: Default::default(), is_deep: true, after: None };
        let items = client.nodes().list_trash(root(), listing).await?;
        if items.is_empty() {
            return Ok(());
        }
        client
            .nodes()
            .change_trash(root(), Action::Discard(items.iter().map(|item| item.id).collect()))
            .await?;
    }
}
