//! Adding, replacing, moving and removing masters.

use super::{Leader, Result};
use crate::storage::log::Members;
use cairn_wire::{
    master_api::{Answer, Failure, Reply},
    refusal::Refusal,
};
use futures::future::join_all;
use openraft::{BasicNode, ChangeMembers};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::Ordering::Relaxed,
    time::Duration,
};

/// A master that has not caught up by now is asked after again.
const CATCH_UP_TIME: Duration = Duration::from_secs(10);

impl Members {
    pub fn voters(&self) -> BTreeSet<u64> {
        self.voters.iter().flatten().copied().collect()
    }
}

fn invalid(why: String) -> Failure {
    Refusal::Invalid(why).into()
}

impl Leader {
    pub(super) async fn members(&self) -> Members {
        self.state().await.meta.members.1.clone()
    }

    pub(super) async fn master_addresses(&self) -> Vec<String> {
        self.state().await.meta.members.1.addresses.values().cloned().collect()
    }

    /// Call it with `changing_members`.
    async fn change_members(&self, change: ChangeMembers<u64, BasicNode>) -> Result<()> {
        // A leader that has removed itself still leads until Raft's next tick, but Raft allows it no further change.
        if !self.members().await.addresses.contains_key(&self.master.id) {
            return Err(Failure::NotLeader(None));
        }
        self.alone.store(false, Relaxed);
        self.master.raft.change_membership(change, false).await.map_err(|_| Failure::NotLeader(None))?;
        self.alone.store(self.members().await.voters == [[self.master.id]], Relaxed);
        self.members_changed.notify_waiters();
        Ok(())
    }

    /// Completes a change that an earlier leader left half made, and records this master's address.
    pub(super) async fn finish_changing_members(&self) {
        let (_alone, members) = (self.changing_members.lock().await, self.members().await);
        let (id, address) = (self.master.id, &self.master.config.address);
        if members.voters.len() > 1 {
            drop(self.change_members(ChangeMembers::AddVoterIds(BTreeSet::new())).await);
        }
        if members.addresses.get(&id).is_some_and(|known| known != address) {
            drop(self.change_members(ChangeMembers::SetNodes([(id, BasicNode::new(address))].into())).await);
        }
    }

    pub async fn add_master(&self, id: u64, address: String) -> Answer {
        let _alone = self.changing_members.lock().await;
        let Some(found) = self.master.identify(&address).await.filter(|found| found.id == id) else {
            return Err(invalid(format!("the leader cannot reach that master at {address}")));
        };
        self.admit_level(found.version.level)?;
        let members = self.members().await;
        let is_of_old_group = found.joined && found.generation != self.master.machine.position().generation;
        if is_of_old_group && !members.addresses.contains_key(&id) {
            return Err(invalid(format!(
                "the master at {address} has a directory from before the last rebuild; start it on an empty one"
            )));
        }
        if members.addresses.get(&id) != Some(&address) {
            self.change_members(ChangeMembers::SetNodes(BTreeMap::from([(id, BasicNode::new(&address))])))
                .await?;
        }
        let (needed, wait) = (
            self.state().await.meta.applied.map(|point| point.index),
            self.master.raft.wait(Some(CATCH_UP_TIME)),
        );
        let matched = move |metrics: &crate::raft::Metrics| {
            Some(metrics.replication.as_ref()?.get(&id)?.as_ref()?.index)
        };
        if id != self.master.id
            && wait.metrics(|metrics| matched(metrics) >= needed, "caught up").await.is_err()
        {
            return Err(Refusal::Later(format!("{address} is still catching up")).into());
        }
        self.set_members(&address, Some(id)).await
    }

    pub async fn remove_master(&self, address: String) -> Answer {
        let _alone = self.changing_members.lock().await;
        self.spread_addresses().await;
        self.set_members(&address, None).await
    }

    /// Tells the clients of every master, and waits until the live chunkds have been told too. One that knew only the
    /// master that is about to leave would never find the others.
    async fn spread_addresses(&self) {
        self.members_changed.notify_waiters();
        // A whole tick lies between now and then, so the answer to an earlier report has had time to arrive too.
        let due = self.tick() + 2;
        self.await_chunkds(|chunkd| !chunkd.is_dead() && chunkd.heard < due).await;
    }

    /// Leaves `voter` as the only member at `address`.
    async fn set_members(&self, address: &str, voter: Option<u64>) -> Answer {
        self.confirm().await?;
        let members = self.members().await;
        let leaving = members.addresses.iter().filter(|(id, known)| *known == address && Some(**id) != voter);
        let leaving: BTreeSet<u64> = leaving.map(|(id, _)| *id).collect();
        let voters: BTreeSet<u64> = members.voters().difference(&leaving).copied().chain(voter).collect();
        if voters.is_empty() {
            return Err(invalid("it is the last master".into()));
        }
        let places = members.addresses.iter().filter(|(id, _)| voters.contains(id));
        let is_up = async |(id, address): (&u64, &String)| {
            self.master.identify(address).await.is_some_and(|found| found.id == *id)
        };
        let up = join_all(places.map(is_up).collect::<Vec<_>>()).await.into_iter().filter(|up| *up).count();
        if 2 * up <= voters.len() {
            return Err(invalid(format!(
                "that would leave {} masters, of which {up} are up: not a majority",
                voters.len()
            )));
        }
        if members.voters != [voters.iter().copied().collect::<Vec<_>>()] {
            self.change_members(ChangeMembers::ReplaceAllVoters(voters)).await?;
        }
        if self.members().await.addresses.keys().any(|id| leaving.contains(id)) {
            self.change_members(ChangeMembers::RemoveNodes(leaving)).await?;
        }
        Ok(Reply::Done)
    }
}
