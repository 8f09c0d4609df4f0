//! The aggregators, and what a map does with the values that are emitted to them.
//!
//! Every shuffled key starts with a group: the aggregator's number, a 1 and a text for each of the script's
//! keys, and a 0. What follows depends on the aggregator.

use std::collections::{BinaryHeap, HashMap};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::unique;
use crate::patterns::lot;
use crate::shuffle::{Tally, key};
use crate::table::{Number, Row};
use crate::task::Task;

/// After a sum's group. Integers are added apart, so that they stay exact.
pub const INTEGERS: u8 = 0;
pub const FLOATS: u8 = 1;
/// What a kept value costs beside its bytes.
const LEADER_OVERHEAD: usize = 160;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Aggregator {
    Sum,
    /// The values with the greatest or least weights. Without a count, one number is both.
    Extreme {
        greatest: bool,
        count: Option<usize>,
    },
    Sample(usize),
    Quantile {
        points: usize,
        digits: usize,
    },
    Top {
        count: usize,
        weighted: bool,
    },
    Unique,
    Collection,
}

impl Aggregator {
    /// Whether `emit` takes a text after the keys, and whether it takes a number last.
    pub fn takes(self) -> (bool, bool) {
        match self {
            Aggregator::Sum | Aggregator::Quantile { .. } | Aggregator::Extreme { count: None, .. } => {
                (false, true)
            }
            Aggregator::Extreme { .. } | Aggregator::Top { weighted: true, .. } => (true, true),
            _ => (true, false),
        }
    }
}

pub struct Emission {
    pub aggregator: Aggregator,
    pub group: Vec<u8>,
    pub text: Vec<u8>,
    pub number: Number,
}

pub struct Collector<'a> {
    tally: Tally<'a>,
    /// For each group that keeps only its first few keys, those so far, less the group.
    leaders: HashMap<Vec<u8>, BinaryHeap<Vec<u8>>>,
    leader_bytes: usize,
    leader_limit: usize,
}

impl<'a> Collector<'a> {
    pub fn create(task: &'a Task, memory: usize) -> Result<Collector<'a>> {
        let tally = Tally::create(task, memory / 3 * 2)?;
        Ok(Collector { tally, leaders: HashMap::new(), leader_bytes: 0, leader_limit: memory / 3 })
    }

    /// `ordinal` counts the row's emissions.
    pub fn add(&mut self, emission: Emission, row: &Row, ordinal: usize) -> Result<()> {
        let Emission { aggregator, group: mut key, text, number } = emission;
        let group = key.len();
        match aggregator {
            Aggregator::Sum => match number.as_integer() {
                Some(integer) => {
                    key.push(INTEGERS);
                    let total = self.tally.total(&key, group)?;
                    let Some(sum) = i64::from_le_bytes(*total).checked_add(integer) else {
                        return self.tally.emit(&key, group, &integer.to_le_bytes());
                    };
                    *total = sum.to_le_bytes();
                }
                None => self.add_float(key, &[FLOATS], number.value)?,
            },
            Aggregator::Top { .. } => self.add_float(key, &text, number.value)?,
            Aggregator::Extreme { greatest, count } => {
                let mut rank = Vec::new();
                number.put(&mut rank);
                if greatest {
                    key::reverse(&mut rank, 0);
                }
                self.compete(key, [rank, text].concat(), count.unwrap_or(1))?;
            }
            Aggregator::Sample(count) => {
                self.compete(key, [&lot(row, ordinal as u64).to_be_bytes(), &text[..]].concat(), count)?;
            }
            Aggregator::Quantile { digits, .. } => {
                self.tally.count(&key, group)?;
                key::put_float(&mut key, format!("{:.*e}", digits - 1, number.value).parse()?);
                self.tally.count(&key, group)?;
            }
            Aggregator::Unique => {
                let (register, rank) = unique::place(&text);
                key.extend(register.to_be_bytes());
                let total = self.tally.total(&key, group)?;
                total[0] = total[0].max(rank);
            }
            Aggregator::Collection => self.tally.emit(&key, group, &text)?,
        }
        Ok(())
    }

    fn add_float(&mut self, mut key: Vec<u8>, suffix: &[u8], amount: f64) -> Result<()> {
        let group = key.len();
        key.extend_from_slice(suffix);
        let total = self.tally.total(&key, group)?;
        *total = (f64::from_le_bytes(*total) + amount).to_le_bytes();
        Ok(())
    }

    fn compete(&mut self, group: Vec<u8>, entry: Vec<u8>, count: usize) -> Result<()> {
        let cost = |entry: &[u8]| entry.len() + LEADER_OVERHEAD;
        let group_cost = cost(&group);
        let leaders = self.leaders.entry(group).or_default();
        self.leader_bytes += cost(&entry) + if leaders.is_empty() { group_cost } else { 0 };
        leaders.push(entry);
        if leaders.len() > count {
            self.leader_bytes -= leaders.pop().map_or(0, |dropped| cost(&dropped));
        }
        if self.leader_bytes > self.leader_limit { self.pass_leaders_on() } else { Ok(()) }
    }

    fn pass_leaders_on(&mut self) -> Result<()> {
        self.leader_bytes = 0;
        let mut groups: Vec<_> = self.leaders.drain().collect();
        // The order decides where spills fall, and so how floats are added: it must not vary from run to run.
        groups.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        for (group, leaders) in groups {
            for entry in leaders {
                self.tally.emit(&[&group[..], &entry].concat(), group.len(), b"")?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.pass_leaders_on()?;
        self.tally.finish()
    }
}
