//! Replays the commit logs of a tablet's earlier servers, which the master has fenced.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use cairn_journal::{Follower, Replay};

use super::tablet::{Phase, Record, Tablet};
use super::tenure::Tenure;
use crate::node::AFTER_ERROR;

/// The tablets that one log may have records for, by the epochs that they had there.
struct Heirs<'a>(&'a Tenure, HashMap<u64, &'a Tablet>);

impl Replay for Heirs<'_> {
    /// What comes again is skipped by its clock.
    fn reset(&mut self) {}

    fn apply(&mut self, record: &[u8]) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let (epoch, clock) = Record::head(record)?;
        let Some(tablet) = self.1.get(&epoch).filter(|tablet| clock > tablet.clock.load(SeqCst)) else {
            return Ok(());
        };
        let Some(table) = self.0.table(tablet.given.table) else { return Ok(()) };
        let mut state = tablet.state.write();
        if state.phase == Phase::Loading {
            self.0.memory.fetch_add(state.apply(&table, &Bytes::copy_from_slice(record))?, SeqCst);
            tablet.clock.store(clock, SeqCst);
            tablet.plain_until.store(clock, SeqCst);
        }
        Ok(())
    }
}

impl Tenure {
    /// Blocks until the tablets serve, or are no longer wanted.
    pub fn recover(&self, tablets: &[Arc<Tablet>]) {
        let is_loading = |tablet: &Arc<Tablet>| tablet.state.read().phase == Phase::Loading;
        while let Err(error) = self.replay(tablets) {
            self.node.report(format!("cannot load {} tablets: {error}; trying again", tablets.len()));
            std::thread::sleep(AFTER_ERROR);
            if self.log.has_ended() || !tablets.iter().any(is_loading) {
                return;
            }
        }
        for tablet in tablets {
            let phase = &mut tablet.state.write().phase;
            *phase = if *phase == Phase::Loading { Phase::Serving } else { *phase };
        }
        self.work.notify_all();
    }

    /// Each tablet's oldest log comes first.
    fn replay(&self, tablets: &[Arc<Tablet>]) -> cairn_journal::Result<()> {
        let mut logs: BTreeMap<(usize, u64), HashMap<u64, &Tablet>> = BTreeMap::new();
        for tablet in tablets.iter().filter(|tablet| tablet.state.read().phase == Phase::Loading) {
            for (age, log) in tablet.given.old_logs.iter().enumerate() {
                logs.entry((age, log.server)).or_default().insert(log.epoch, tablet);
            }
        }
        let replay = |((_, server), heirs)| {
            Follower::open_existing(self.node.layout.log(server), &mut Heirs(self, heirs)).map(drop)
        };
        logs.into_iter().try_for_each(replay)
    }
}
