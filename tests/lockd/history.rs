//! Decides whether a history of calls on registers is linearizable.
//!
//! Every reply has a revision, and a watch gives the write that made each revision. That names the one order
//! in which the calls can have taken effect, so no search is needed: the order must explain every reply, and
//! agree with real time.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

#[derive(Clone, Debug)]
pub enum Op {
    Read {
        found: Option<u64>,
    },
    /// Each value is written by one call only. With `expected`, it is a compare-and-swap.
    Write {
        value: u64,
        expected: Option<u64>,
        succeeded: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Call {
    pub key: u8,
    pub op: Op,
    pub began: Instant,
    /// When the reply came, and its revision. A write without one may have taken effect at any later time.
    pub ended: Option<(Instant, i64)>,
}

/// The key and value that each revision wrote.
pub type Writes = BTreeMap<i64, (u8, u64)>;

pub fn check(calls: &[Call], writes: &Writes) -> Result<(), String> {
    let by_key: BTreeMap<_, _> =
        writes.iter().map(|(&revision, &(key, value))| ((key, revision), value)).collect();
    let value_at =
        |key, revision| by_key.range((key, 0)..=(key, revision)).next_back().map(|(_, &value)| value);
    let mut unexplained: HashMap<_, _> = writes.iter().map(|(&revision, &write)| (write, revision)).collect();
    if unexplained.len() < writes.len() {
        return Err("a write took effect twice".into());
    }
    // A write comes before the reads that see its revision.
    let mut order = Vec::new();
    for call in calls {
        let answered = call.ended.map(|(_, revision)| revision);
        let (revision, is_read, right) = match call.op {
            Op::Read { found } => (answered, true, answered.is_none_or(|at| value_at(call.key, at) == found)),
            Op::Write { value, expected, succeeded } => match unexplained.remove(&(call.key, value)) {
                Some(at) => {
                    let allowed = expected.is_none() || value_at(call.key, at - 1) == expected;
                    (Some(at), false, allowed && answered.is_none_or(|answered| succeeded && answered == at))
                }
                None => (
                    answered,
                    true,
                    answered.is_none_or(|at| !succeeded && value_at(call.key, at) != expected),
                ),
            },
        };
        if !right {
            return Err(format!("the writes do not explain {call:?}"));
        }
        order.extend(revision.map(|revision| (revision, is_read, call)));
    }
    if let Some(write) = unexplained.keys().next() {
        return Err(format!("nobody wrote {write:?}"));
    }
    order.sort_by_key(|&(revision, is_read, call)| (revision, is_read, call.began));
    let mut last_begun = order.first().map(|&(.., call)| call);
    for (.., call) in order {
        if let Some(earlier) =
            last_begun.filter(|earlier| call.ended.is_some_and(|(ended, _)| ended < earlier.began))
        {
            return Err(format!("{call:?} ended before {earlier:?} began, but took effect after it"));
        }
        last_begun = last_begun.filter(|earlier| earlier.began > call.began).or(Some(call));
    }
    Ok(())
}

#[test]
fn the_check_finds_stale_reads_and_lost_writes() {
    let start = Instant::now();
    let at = |second| start + std::time::Duration::from_secs(second);
    let call =
        |op, began, revision| Call { key: 0, op, began: at(began), ended: Some((at(began + 2), revision)) };
    let write =
        |value, began, revision| call(Op::Write { value, expected: None, succeeded: true }, began, revision);
    let history = |last| [write(1, 0, 2), write(2, 3, 3), last];
    let writes = Writes::from([(2, (0, 1)), (3, (0, 2))]);
    assert_eq!(check(&history(call(Op::Read { found: Some(1) }, 4, 2)), &writes), Ok(()));
    for wrong in
        [call(Op::Read { found: Some(1) }, 6, 2), call(Op::Read { found: Some(1) }, 6, 3), write(3, 6, 4)]
    {
        assert!(check(&history(wrong), &writes).is_err());
    }
}
