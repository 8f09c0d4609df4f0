//! The trash, as the mount asks about it for a user.

use crate::{Result, nodes::Nodes};
use cairn_wire::{
    master_api::{Change, Question, Reply},
    trash::{Action, Asker, Item, Listing, Skipped},
};
use tokio::task::futures::TaskLocalFuture;

tokio::task_local! {
    static PROGRAM: u32;
}

/// Runs a call so that what it deletes is put down to a program, and can be restored with the rest of that.
pub fn for_program<F: Future>(program: u32, call: F) -> TaskLocalFuture<u32, F> {
    PROGRAM.scope(program, call)
}

pub fn current_program() -> u32 {
    PROGRAM.try_with(|program| *program).unwrap_or(0)
}

impl Nodes {
    /// It is empty only if no item is left.
    pub async fn list_trash(&self, asker: Asker, listing: Listing) -> Result<Vec<Item>> {
        match self.0.ask(Question::Trash { asker, listing }).await? {
            Reply::Trash(items) => Ok(items),
            other => Err(other.into()),
        }
    }

    pub async fn change_trash(&self, asker: Asker, action: Action) -> Result<Skipped> {
        Ok(self.0.patiently(self.0.change(None, Change::Trash { asker, action })).await?.skipped)
    }
}
