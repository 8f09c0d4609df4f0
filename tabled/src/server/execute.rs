//! Carries out a batch of calls on rows.

use std::sync::atomic::Ordering::SeqCst;

use cairn_tabled_client::access::User;
use cairn_tabled_client::proto::{Op, Outcome, Result};
use tonic::Status;

use super::call::{Call, Stop};
use super::read;
use super::tenure::Tenure;

/// Past this, the reads that are left in a batch are sent back.
const REPLY_BYTES: usize = 8 << 20;
/// Writes wait while a tablet has this many files.
const MOST_FILES: usize = 32;

impl Tenure {
    /// Blocks. The outcomes may be told once the log has been confirmed.
    pub fn execute(&self, ops: Vec<Op>) -> Vec<Outcome> {
        let (mut outcomes, mut reply_bytes) = (Vec::with_capacity(ops.len()), 0);
        let (misses, mut has_prefetched) = (self.files.misses(), false);
        let mut ops = ops.into_iter();
        while let Some(op) = ops.next() {
            if op.read.is_some() && reply_bytes > REPLY_BYTES {
                outcomes.push(Outcome::busy("the reply is full"));
                continue;
            }
            let outcome = self.perform(op).unwrap_or_else(|status| Outcome::failed(&status));
            reply_bytes += outcome.rows.iter().map(read::size).sum::<usize>();
            outcomes.push(outcome);
            // While the cache has all that is asked for, looking ahead would only take time.
            if !has_prefetched && self.files.misses() > misses {
                self.prefetch(ops.as_slice());
                has_prefetched = true;
            }
        }
        if self.memory.load(SeqCst) as u64
            > (self.memtable_budget() as u64).min(self.node.config.tablet_bytes) / 2
        {
            self.work.notify_all();
        }
        outcomes
    }

    fn perform(&self, op: Op) -> Result<Outcome> {
        let Some((table, tablet)) = self.serving(&op) else { return Ok(Outcome::moved()) };
        let user = User::decode(&op.user);
        table.check_admits(&user)?;
        let call = Call { tenure: self, table: &table, tablet: &tablet, user: &user };
        let outcome = match &op.read {
            Some(read) => call.read(read),
            None if self.memory.load(SeqCst) + self.log.queued_bytes() as usize > self.memtable_budget() => {
                return Ok(Outcome::busy("the memtables are full"));
            }
            None if tablet.state.read().layers.files.len() >= MOST_FILES => {
                return Ok(Outcome::busy("compaction is behind"));
            }
            None => {
                let _row = self.lock_row(&op.row);
                call.change(&op)
            }
        };
        match outcome {
            Ok(outcome) => Ok(outcome),
            Err(Stop::Busy(why)) => Ok(Outcome::busy(why)),
            Err(Stop::Moved) => Ok(Outcome::moved()),
            Err(Stop::Refused(status)) => Err(status),
            Err(Stop::Unreadable(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                Err(Status::data_loss(error.to_string()))
            }
            // A compaction may just have replaced the file, or the mount may be on its way back.
            Err(Stop::Unreadable(error)) => Ok(Outcome::busy(&error.to_string())),
        }
    }
}
