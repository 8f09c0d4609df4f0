//! Getting commands into the log, and making sure of still being the leader before a read.

use super::{Leader, Result};
use crate::{
    state::command::{Applied, Batch, Command, Outcome},
    storage::log::Ballot,
};
use bytes::Bytes;
use cairn_wire::{codec, master_api::Failure, refusal::Refusal};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use tokio::sync::{Mutex, mpsc, oneshot};

/// An entry stops taking commands at this size, so that followers can take it within a heartbeat.
const BATCH_BYTES: usize = 256 << 10;
/// Above a revision with the most pieces. No follower could take an entry that is much larger, and none could follow it.
const COMMAND_BYTES: usize = 6 << 20;
/// Commands that wait for an entry. This many small ones fill a few, and further callers wait their turn.
pub const PROPOSALS: usize = 4096;

pub type Proposal = (Bytes, oneshot::Sender<Outcome>);

/// Numbers the checks with a majority, so that one serves every read that came before it began.
#[derive(Default)]
pub struct Confirmations {
    begun: AtomicU64,
    passed: Mutex<u64>,
}

impl Leader {
    /// Returns once the command is applied. A caller that holds a turn must not give up sooner.
    pub(super) async fn commit(&self, command: Command) -> Result<Applied> {
        self.require_level(command.level())?;
        let encoded = codec::encode(&command);
        if encoded.len() > COMMAND_BYTES {
            return Err(Refusal::Invalid(format!("a change takes at most {COMMAND_BYTES} bytes")).into());
        }
        let (reply, outcome) = oneshot::channel();
        let place = self.proposals.reserve().await.map_err(|_| Failure::NotLeader(None))?;
        place.send((encoded.into(), reply));
        Ok(outcome.await.map_err(|_| Failure::NotLeader(None))??)
    }

    /// Whatever arrives while one entry is being synced goes into the next. Returns if one is refused.
    pub(super) async fn commit_in_batches(&self, mut queue: mpsc::Receiver<Proposal>) {
        while let Some(first) = queue.recv().await {
            self.master.gauge.admit().await;
            let (mut bytes, mut proposals) = (first.0.len(), vec![first]);
            while bytes < BATCH_BYTES
                && let Ok(next) = queue.try_recv()
            {
                bytes += next.0.len();
                proposals.push(next);
            }
            let (commands, replies): (Vec<_>, Vec<_>) = proposals.into_iter().unzip();
            let batch = Batch::Commands { era: self.era, time: self.master.host.now(), commands };
            let timer = self.master.timings.commits.start();
            let Ok(written) = self.master.raft.client_write(codec::encode(&batch).into()).await else {
                return;
            };
            drop(timer);
            self.master.commits.fetch_add(replies.len() as u64, Relaxed);
            for (reply, outcome) in replies.into_iter().zip(written.data) {
                drop(reply.send(outcome));
            }
        }
    }

    /// After this, the state has every change that was acknowledged before the call.
    pub(super) async fn confirm(&self) -> Result<()> {
        if self.alone.load(Relaxed) {
            return Ok(());
        }
        let before = self.confirmations.begun.load(Relaxed);
        let mut passed = self.confirmations.passed.lock().await;
        if *passed <= before {
            let check = self.confirmations.begun.fetch_add(1, Relaxed) + 1;
            // A change is acknowledged only once it is applied here, so all that can be missing is the
            // work of a later leader.
            let Some(ballot) = self.ballot().await else { return Err(Failure::NotLeader(None)) };
            if !self.master.elections.still_holds(ballot).await {
                return Err(Failure::NotLeader(None));
            }
            *passed = check;
        }
        Ok(())
    }

    /// The ballot under which this master leads, unless the state already shows that it does not.
    async fn ballot(&self) -> Option<Ballot> {
        let state = self.state().await;
        let last = state.meta.applied?;
        let is_ours = state.meta.era == self.era && last.leader == self.master.id;
        let is_member = state.meta.members.1.addresses.contains_key(&self.master.id);
        (is_ours && is_member).then_some(Ballot { term: last.term, candidate: last.leader, won: true })
    }
}
