//! etcd's transactions. All comparisons, nested ones too, see the state from before the first write.

use std::collections::BTreeSet;
use std::ops::Bound;

use tonic::Status;

use super::kv::{validate_put, validate_range};
use super::{Caller, Result, Right, Store};
use crate::layout::KeyRange;
use crate::proto::etcd::*;
use crate::refusal;

/// etcd's default. A nested transaction has what its parents leave of it.
const MAX_OPS: usize = 128;

#[derive(Clone, Copy)]
enum Op<'a> {
    Range(&'a RangeRequest),
    Put(&'a PutRequest),
    Delete(&'a DeleteRangeRequest),
    Txn(&'a TxnRequest),
}

fn op(request: &RequestOp) -> Option<Op<'_>> {
    let RequestOp { range, put, delete, txn } = request;
    let mut set = range.iter().map(Op::Range).chain(put.iter().map(Op::Put));
    set.next().or(delete.as_ref().map(Op::Delete)).or(txn.as_ref().map(Op::Txn))
}

fn branch(txn: &TxnRequest, succeeded: bool) -> impl Iterator<Item = Op<'_>> {
    if succeeded { &txn.success } else { &txn.failure }.iter().filter_map(op)
}

fn validate(txn: &TxnRequest, allowed: usize) -> Result<()> {
    let used = txn.compare.len().max(txn.success.len()).max(txn.failure.len());
    refusal::TOO_MANY_OPS.when(used > allowed)?;
    for compare in &txn.compare {
        refusal::EMPTY_KEY.when(compare.key.is_empty())?;
        if !(relation::EQUAL..=relation::NOT_EQUAL).contains(&compare.result)
            || !(target::VERSION..=target::LEASE).contains(&compare.target)
        {
            return Err(Status::invalid_argument("a comparison has an unknown target or operator"));
        }
    }
    txn.success.iter().chain(&txn.failure).try_for_each(|request| match op(request) {
        Some(Op::Range(range)) => validate_range(range),
        Some(Op::Put(put)) => validate_put(put),
        Some(Op::Delete(delete)) => refusal::EMPTY_KEY.when(delete.key.is_empty()),
        Some(Op::Txn(nested)) => validate(nested, allowed - used),
        None => Err(refusal::KEY_NOT_FOUND.into()),
    })
}

/// What a branch may write. It must not put a key twice, or put one that it deletes.
#[derive(Default)]
struct Writes<'a> {
    puts: BTreeSet<&'a [u8]>,
    deletes: Vec<&'a DeleteRangeRequest>,
}

impl<'a> Writes<'a> {
    fn of(txn: &'a TxnRequest, succeeded: bool) -> Result<Writes<'a>> {
        let mut writes = Writes::default();
        let mut own_puts = Vec::new();
        let mut nested = Vec::new();
        for op in branch(txn, succeeded) {
            match op {
                Op::Delete(delete) => writes.deletes.push(delete),
                Op::Put(put) => own_puts.push(&put.key[..]),
                Op::Txn(txn) => nested.push(txn),
                Op::Range(_) => {}
            }
        }
        for txn in nested {
            // Only one of the two runs, so they may write the same keys.
            let (mut either, other) = (Writes::of(txn, true)?, Writes::of(txn, false)?);
            either.puts.extend(other.puts);
            writes.add_puts(either.puts)?;
            writes.deletes.extend(either.deletes.into_iter().chain(other.deletes));
        }
        let count = own_puts.len();
        let own_puts = BTreeSet::from_iter(own_puts);
        refusal::DUPLICATE_KEY.when(own_puts.len() < count)?;
        writes.add_puts(own_puts)?;
        Ok(writes)
    }

    fn add_puts(&mut self, puts: BTreeSet<&'a [u8]>) -> Result<()> {
        let hits = |delete: &&DeleteRangeRequest| {
            // etcd lets a put follow a delete that has no upper end, and so does this.
            let first = puts.range::<[u8], _>((Bound::Included(&delete.key[..]), Bound::Unbounded)).next();
            first.is_some_and(|&key| {
                if delete.range_end.is_empty() { *key == delete.key } else { *key < *delete.range_end }
            })
        };
        refusal::DUPLICATE_KEY.when(!self.puts.is_disjoint(&puts) || self.deletes.iter().any(hits))?;
        self.puts.extend(puts);
        Ok(())
    }
}

/// The outcomes of a transaction's comparisons in the order they are met, and the operations they select.
#[derive(Default)]
struct Plan<'a> {
    outcomes: Vec<bool>,
    ops: Vec<Op<'a>>,
}

impl Store {
    pub fn txn(&mut self, caller: &Caller, request: TxnRequest) -> Result<TxnResponse> {
        validate(&request, MAX_OPS)?;
        Writes::of(&request, true)?;
        Writes::of(&request, false)?;
        let mut plan = Plan::default();
        self.plan(caller, &request, &mut plan)?;
        plan.ops.iter().try_for_each(|op| match op {
            Op::Put(put) => self.check_put(caller, put),
            Op::Delete(delete) => self.check_delete(caller, delete),
            _ => Ok(()),
        })?;
        plan.ops.iter().try_for_each(|op| match op {
            Op::Range(range) => self.check_range(caller, range),
            _ => Ok(()),
        })?;
        let response = self.apply_txn(&request, &mut plan.outcomes.into_iter());
        Ok(TxnResponse { header: self.header(), ..response })
    }

    fn plan<'a>(&self, caller: &Caller, txn: &'a TxnRequest, plan: &mut Plan<'a>) -> Result<()> {
        let mut succeeded = true;
        for compare in &txn.compare {
            let range = KeyRange::new(&compare.key, &compare.range_end);
            self.authorize_range(caller, &range, 0, Right::Read)?;
            let mut kvs = self.history.range(&range).peekable();
            succeeded &= match kvs.peek() {
                None => compare.target != target::VALUE && holds(compare, &KeyValue::default()),
                Some(_) => kvs.all(|kv| holds(compare, kv)),
            };
        }
        plan.outcomes.push(succeeded);
        for op in branch(txn, succeeded) {
            match op {
                Op::Txn(nested) => self.plan(caller, nested, plan)?,
                op => plan.ops.push(op),
            }
        }
        Ok(())
    }

    fn apply_txn(&mut self, txn: &TxnRequest, outcomes: &mut impl Iterator<Item = bool>) -> TxnResponse {
        let succeeded = outcomes.next() == Some(true);
        let respond = |op| {
            let mut response = ResponseOp::default();
            match op {
                Op::Range(range) => response.range = Some(self.apply_range(range)),
                Op::Put(put) => response.put = Some(self.apply_put(put)),
                Op::Delete(delete) => response.delete = Some(self.apply_delete(delete)),
                Op::Txn(nested) => response.txn = Some(self.apply_txn(nested, outcomes)),
            }
            response
        };
        let responses = branch(txn, succeeded).map(respond).collect();
        TxnResponse { header: Some(ResponseHeader::default()), succeeded, responses }
    }
}

fn holds(compare: &Compare, kv: &KeyValue) -> bool {
    let order = match compare.target {
        target::VERSION => kv.version.cmp(&compare.version.unwrap_or(0)),
        target::CREATE => kv.create_revision.cmp(&compare.create_revision.unwrap_or(0)),
        target::MOD => kv.mod_revision.cmp(&compare.mod_revision.unwrap_or(0)),
        target::LEASE => kv.lease.cmp(&compare.lease.unwrap_or(0)),
        _ => kv.value[..].cmp(compare.value.as_deref().unwrap_or_default()),
    };
    match compare.result {
        relation::EQUAL => order.is_eq(),
        relation::GREATER => order.is_gt(),
        relation::LESS => order.is_lt(),
        _ => order.is_ne(),
    }
}
