//! The threads that flush, release and compact tablets, and what they choose to do next.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::Result;
use cairn_tabled_client::limits::micros;
use cairn_tabled_client::proto::now;

use super::merge::Abandoned;
use super::tablet::{Phase, Tablet};
use super::tenure::Tenure;
use crate::node::AFTER_ERROR;

/// A flush is mostly waiting for syncs, so several run at once.
const FLUSHERS: usize = 3;
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A change waits no longer than this for a file, so that its garbage is collected even on an idle server.
const FLUSH_AFTER: Duration = Duration::from_secs(600);
/// A tablet that may hold garbage is compacted whole this often.
const COMPACT_EVERY: Duration = Duration::from_secs(24 * 3600);
/// A tablet with the first number of files has at least the second number of them merged.
const MERGING: (usize, usize) = (8, 4);

type Job = (Arc<Tablet>, Box<dyn FnOnce(&Tenure, &Tablet) -> Result<()>>);

/// Where the newest files that should be merged begin. An older file joins them unless it is larger than they are
/// together, so a byte is rewritten a number of times that grows with the logarithm of the tablet's size.
fn files_to_merge(sizes: &[u64]) -> Option<usize> {
    let mut first = (sizes.len() >= MERGING.0).then(|| sizes.len() - MERGING.1)?;
    while first > 0 && sizes[first - 1] <= sizes[first..].iter().sum() {
        first -= 1;
    }
    Some(first)
}

impl Tenure {
    pub fn start_upkeep(self: &Arc<Self>) {
        let choices: [fn(&Tenure) -> Option<Job>; 2] = [Tenure::next_flush, Tenure::next_compaction];
        for kind in [0; FLUSHERS].into_iter().chain([1]) {
            let tenure = self.clone();
            std::thread::spawn(move || tenure.keep_up(choices[kind]));
        }
    }

    fn keep_up(&self, choose: fn(&Tenure) -> Option<Job>) {
        while !self.log.has_ended() {
            let mut choosing = self.choosing.lock();
            let Some((tablet, job)) = choose(self) else {
                self.work.wait_for(&mut choosing, LOOK_EVERY);
                continue;
            };
            drop(choosing);
            if let Err(error) =
                job(self, &tablet).or_else(|error| if error.is::<Abandoned>() { Ok(()) } else { Err(error) })
            {
                self.node.report(format!("{error:#}; trying again"));
                std::thread::sleep(AFTER_ERROR);
            }
            self.work.notify_all();
        }
    }

    fn next_flush(&self) -> Option<Job> {
        let mut tablets = self.tablets();
        tablets.retain(|tablet| {
            !tablet.claimed.load(SeqCst)
                && matches!(tablet.state.read().phase, Phase::Serving | Phase::Stopped)
        });
        // So that one which keeps failing does not starve the rest.
        let turn = rand::random_range(0..tablets.len().max(1));
        tablets.rotate_left(turn);
        let size = |tablet: &Arc<Tablet>| tablet.state.read().memtable.bytes;
        let is_due = |tablet: &&Arc<Tablet>| {
            let state = tablet.state.read();
            state.has_old_logs
                || state.layers.frozen.is_some()
                || state.memtable.bytes as u64 > self.node.config.tablet_bytes / 2
                || state.memtable.bytes > 0 && state.first_change.elapsed() > FLUSH_AFTER
        };
        let is_crowded = tablets.iter().map(size).sum::<usize>() > self.memtable_budget() / 2;
        let (tablet, job): (_, fn(&Tenure, &Tablet) -> Result<()>) =
            if let Some(tablet) = tablets.iter().find(|tablet| tablet.must_release.load(SeqCst)) {
                (tablet, Tenure::release)
            } else if is_crowded {
                (tablets.iter().max_by_key(|tablet| size(tablet))?, Tenure::flush)
            } else if let Some(tablet) = tablets.iter().find(is_due) {
                (tablet, Tenure::flush)
            } else {
                (tablets.iter().find(|tablet| tablet.state.read().measure.is_none())?, Tenure::measure)
            };
        tablet.claimed.store(true, SeqCst);
        let claimed = move |tenure: &Tenure, tablet: &Tablet| {
            let done = job(tenure, tablet).and_then(|()| tenure.measure(tablet));
            tablet.claimed.store(false, SeqCst);
            done
        };
        Some((tablet.clone(), Box::new(claimed)))
    }

    fn next_compaction(&self) -> Option<Job> {
        let choose = |tablet: Arc<Tablet>| {
            let (table, state) = (self.table(tablet.given.table)?, tablet.state.read());
            if state.phase != Phase::Serving || tablet.must_release.load(SeqCst) {
                return None;
            }
            let measure = state.measure.as_ref()?;
            let is_asked = state.stored.compacted < table.compact_before;
            let may_have_garbage =
                !state.stored.settled || table.families.iter().any(|family| family.gc_rule.is_some());
            let is_stale = may_have_garbage
                && !measure.files.is_empty()
                && now() - state.stored.compacted > micros(COMPACT_EVERY);
            let will_split = measure.files.iter().sum::<u64>() > self.node.config.tablet_bytes
                && !measure.middle.is_empty();
            let can_wait = will_split && measure.files.len() < 2 * MERGING.0;
            let first = if is_asked || is_stale {
                0
            } else if can_wait {
                return None;
            } else {
                files_to_merge(&measure.files)?
            };
            let (urgency, as_of) =
                ((measure.files.len(), rand::random::<u32>()), now().max(table.compact_before));
            drop(state);
            let job = move |tenure: &Tenure, tablet: &Tablet| {
                if is_asked {
                    tenure.flush(tablet)?;
                }
                tenure.compact(tablet, first, as_of)
            };
            Some((urgency, (tablet, Box::new(job) as Box<dyn FnOnce(&Tenure, &Tablet) -> Result<()>>)))
        };
        self.tablets().into_iter().filter_map(choose).max_by_key(|(urgency, _)| *urgency).map(|(_, job)| job)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_flushes_rewrite_each_byte_a_few_times_and_leave_few_files() {
        let (mut sizes, mut rewritten) = (Vec::new(), 0);
        for _ in 0..1000 {
            sizes.push(1);
            if let Some(first) = files_to_merge(&sizes) {
                let merged = sizes.drain(first..).sum();
                sizes.push(merged);
                rewritten += merged;
            }
            assert!(sizes.len() < MERGING.0);
        }
        assert!(rewritten < 12 * 1000, "{rewritten}");
    }
}
