//! Asking where the space went, and what quotas leave.

use crate::{Result, nodes::Nodes};
use cairn_wire::{
    ids::Inode,
    master_api::{Question, Reply, Request},
    quota::{Held, Limits, Usage},
};

impl Nodes {
    pub async fn usage(&self, inode: Inode) -> Result<Usage> {
        match self.0.ask(Question::Usage { inode }).await? {
            Reply::Usage(usage) => Ok(usage),
            other => Err(other.into()),
        }
    }

    /// It has no time limit, since it takes as long as there are snapshots and trash to go through.
    pub async fn held(&self, inode: Inode) -> Result<Held> {
        match self.0.masters.call(&Request::Ask(Question::Held { inode })).await? {
            Reply::Held(held) => Ok(held),
            other => Err(other.into()),
        }
    }

    pub async fn limits(&self, inode: Inode) -> Result<Limits> {
        if !self.0.allowances.may_meet_quotas() {
            return Ok(Limits::default());
        }
        match self.0.ask(Question::Limits { inode }).await? {
            Reply::Limits(limits) => Ok(limits),
            other => Err(other.into()),
        }
    }
}
