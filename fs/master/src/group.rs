//! This master's part in the group: founding it, and leading whenever Raft says so.

use crate::{
    Master,
    leader::Leader,
    raft::{Metrics, election::STUCK_AFTER},
};
use bytes::Bytes;
use cairn_wire::{
    master_api::{Answer, Identity, Reply, Request},
    version::Version,
};
use futures::future::join_all;
use openraft::{BasicNode, ServerState};
use std::{collections::BTreeMap, io, sync::Arc, time::Duration};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// Raft reports several times for each commit, and looking at every report would slow the commits.
const REPORTS_GATHER: Duration = Duration::from_millis(10);
const IDENTIFY_TIME: Duration = Duration::from_secs(1);
/// A leader that has not heard from a majority for this long sends its callers elsewhere.
const CUT_OFF_MS: u64 = 2000;

fn is_alone(metrics: &Metrics) -> bool {
    metrics.membership_config.voter_ids().count() == 1
}

fn leads(metrics: &Metrics) -> bool {
    let cut_off =
        !is_alone(metrics) && metrics.millis_since_quorum_ack.is_none_or(|silence| silence > CUT_OFF_MS);
    metrics.running_state.is_ok() && metrics.state == ServerState::Leader && !cut_off
}

/// Returns when this master's term as leader is over, or with `true` when Raft is stuck. A leader whose
/// disk hangs cannot learn that the others have replaced it, and would keep its callers waiting for ever.
/// Raft reports several times a second unless it waits for the disk.
async fn deposed(metrics: &mut watch::Receiver<Metrics>, term: u64) -> bool {
    loop {
        let (still_leads, alone) = {
            let now = metrics.borrow_and_update();
            (leads(&now) && now.current_term == term, is_alone(&now))
        };
        if !still_leads {
            return false;
        }
        sleep(REPORTS_GATHER).await;
        match timeout(STUCK_AFTER, metrics.changed()).await {
            Ok(Ok(())) => {}
            Err(_) if alone => {}
            Err(_) => return true,
            Ok(Err(_)) => return false,
        }
    }
}

impl Master {
    pub(crate) fn identity(&self) -> Identity {
        let joined = self.raft.metrics().borrow().last_log_index.is_some();
        Identity {
            id: self.id,
            pid: self.config.pid,
            version: Version::own(),
            joined,
            generation: self.machine.position().generation,
            room: self.gauge.read().room(),
            sync_micros: self.timings.typical_sync_micros(),
        }
    }

    pub(crate) async fn identify(&self, address: &str) -> Option<Identity> {
        let asked = self.pool.call::<Answer, _>(address, 0, &Request::Identify, Bytes::new());
        match timeout(IDENTIFY_TIME, asked).await {
            Ok(Ok((Ok(Reply::Identity(identity)), _))) => Some(identity),
            _ => None,
        }
    }

    /// The address of another master that is thought to lead. A leader that has removed itself names one that stayed.
    pub(crate) fn leader_hint(&self) -> Option<String> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow();
        let members = metrics.membership_config.membership();
        let other = match metrics.current_leader.filter(|leader| *leader != self.id) {
            None if members.get_node(&self.id).is_none() => members.voter_ids().next()?,
            leader => leader?,
        };
        members.get_node(&other).map(|node| node.addr.clone())
    }

    /// Returns only when the master cannot go on.
    pub(crate) async fn take_part(self: &Arc<Self>) -> io::Result<()> {
        self.found_group().await?;
        let mut metrics = self.raft.metrics();
        let stopped = |_| io::Error::other("Raft has stopped");
        loop {
            let term = {
                let now = metrics
                    .wait_for(|now| leads(now) || now.running_state.is_err())
                    .await
                    .map_err(stopped)?;
                now.running_state.clone().map_err(io::Error::other)?;
                now.current_term
            };
            let stuck = tokio::select! {
                biased;
                stuck = deposed(&mut metrics, term) => stuck,
                () = Leader::lead(self.clone()) => false,
            };
            if self.leader.send_replace(None).is_some() {
                tracing::info!("no longer leading");
            }
            self.machine.state.read().await.kv.check()?;
            if stuck {
                tracing::warn!("the log has been stuck for {STUCK_AFTER:?}; is the disk failing?");
                // Until then, its last report still says that it leads.
                drop(metrics.changed().await);
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// The first master in the cluster file founds the group, once all of them are up and new. So
    /// a master whose disk was replaced never starts a second group: it waits to be added.
    async fn found_group(&self) -> io::Result<()> {
        let (addresses, mut pause) = (&self.cluster.masters, Duration::from_millis(5));
        while !self.raft.is_initialized().await.map_err(io::Error::other)? {
            let found = join_all(addresses.iter().map(|address| self.identify(address))).await;
            if !self.config.may_found
                || found.iter().flatten().any(|master| master.joined)
                || found[0].as_ref().is_some_and(|first| first.id != self.id)
            {
                tracing::info!(
                    "waiting to be made a member; for a new or replaced master, run cairn add-master"
                );
                return Ok(());
            }
            let nodes = found
                .iter()
                .zip(addresses)
                .map(|(master, address)| Some((master.as_ref()?.id, BasicNode::new(address))));
            match nodes.collect::<Option<BTreeMap<_, _>>>() {
                Some(nodes) => return self.raft.initialize(nodes).await.map_err(io::Error::other),
                None => sleep(pause).await,
            }
            pause = (pause * 2).min(LOOK_EVERY * 4);
        }
        Ok(())
    }
}
