//! What every master does to stay within its memory and disk, leader or not: it makes checkpoints,
//! cuts the log behind them, compacts its database and refills its reserve. `room` says when.

use crate::{Master, room::Usage};
use cairn_wire::host::offload;
use std::{io, sync::atomic::Ordering::Relaxed, time::Duration};
use tokio::time::{Instant, timeout};

/// Other programs use the disk too.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// After a compaction the master serves for this many times as long as that took.
const REST_PER_COMPACTION: u32 = 4;
/// Once one part in this many of the database is deleted, it serves only as long as that took.
const MUCH_SHED: u64 = 16;

/// The most of the log that is kept, up to a checkpoint.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Cut {
    checkpoint: u64,
    kept_entries: u64,
    kept_bytes: u64,
}

impl Master {
    /// Returns only if the disk fails.
    pub(crate) async fn keep_house(&self) -> io::Result<()> {
        let mut changes = self.gauge.watch();
        let (mut compacted, mut compacting_took) = (Instant::now(), Duration::ZERO);
        let mut next_small_checkpoint = Instant::now();
        let mut last_cut = None;
        loop {
            let checkpoint = self.checkpoint_index();
            // Finding the place takes a walk over the log, and the same cut would find nothing more.
            if let Some(cut) = checkpoint.map(|checkpoint| self.cut_behind(checkpoint))
                && last_cut.replace(cut) != Some(cut)
            {
                self.cut_log(cut).await;
            }
            self.measure_disk().await?;
            let (usage, now) = (*changes.borrow_and_update(), Instant::now());
            if usage.storing.is_some() {
                self.await_checkpoint_after(checkpoint).await;
            } else if usage.needs_compaction() && now >= compacted + self.rest_after(compacting_took, &usage)
            {
                self.machine.compact(usage.compaction_allowance()).await?;
                self.measure_disk().await?;
                // Only now, so that nobody finds both no room and no hope of any.
                self.gauge.update(|usage| usage.shed_bytes = 0);
                (compacted, compacting_took) = (Instant::now(), now.elapsed());
            } else if usage.needs_checkpoint() || usage.gains_by_checkpoint() && now >= next_small_checkpoint
            {
                next_small_checkpoint = now + LOOK_EVERY;
                // If Raft has stopped, `take_part` says why.
                drop(self.raft.trigger().snapshot().await);
                self.await_checkpoint_after(checkpoint).await;
            } else {
                drop(timeout(LOOK_EVERY, changes.changed()).await);
            }
        }
    }

    fn rest_after(&self, compacting: Duration, usage: &Usage) -> Duration {
        let has_shed_much = usage.shed_bytes >= self.machine.database_bytes() / MUCH_SHED;
        if has_shed_much { compacting } else { compacting * REST_PER_COMPACTION }
    }

    async fn measure_disk(&self) -> io::Result<()> {
        let reserve = self.reserve.clone();
        let left = offload(&self.host, move || reserve.refill()).await?;
        self.gauge.update(|usage| usage.left = left);
        Ok(())
    }

    /// The last entry of the last checkpoint that Raft knows of.
    fn checkpoint_index(&self) -> Option<u64> {
        self.raft.metrics().borrow().snapshot.map(|last| last.index)
    }

    /// Gives up when the next look at the disk is due.
    async fn await_checkpoint_after(&self, earlier: Option<u64>) {
        let mut metrics = self.raft.metrics();
        let made = async {
            if metrics.wait_for(|now| now.snapshot.map(|last| last.index) != earlier).await.is_err() {
                std::future::pending().await
            }
        };
        drop(timeout(LOOK_EVERY, made).await);
    }

    /// A follower that is further behind than what is kept is sent the checkpoint.
    fn cut_behind(&self, checkpoint: u64) -> Cut {
        // What the chunkds have yet to be sent stays too, but only within the same bytes.
        let unsent = self.leader.borrow().as_ref().and_then(|leader| leader.keeping.next_entry());
        let unsent = unsent.map_or(0, |next| (checkpoint + 1).saturating_sub(next));
        let kept_entries = unsent.max(self.config.log_entries / 2);
        Cut { checkpoint, kept_entries, kept_bytes: self.gauge.read().log_allowance() }
    }

    async fn cut_log(&self, cut: Cut) {
        if let Some(index) = self.log.last_to_drop(cut.checkpoint, cut.kept_entries, cut.kept_bytes) {
            drop(self.raft.trigger().purge_log(index).await);
            self.log_start.fetch_max(index + 1, Relaxed);
        }
    }
}
