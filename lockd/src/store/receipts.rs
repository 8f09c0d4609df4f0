//! The replies to the latest changes, so that a client may repeat a call whose answer it never got.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tonic::Status;

use super::{Result, Store};
use crate::proto::Reply;
use crate::proto::journal::{Entry, Receipt};

/// About 100,000 calls: a failover's worth at full speed.
const MAX_BYTES: usize = 32 << 20;
const OVERHEAD: usize = 256;
/// A larger reply is not kept, so that a few cannot push out all the others.
const MAX_REPLY: usize = 64 << 10;
/// Allows for the time that an attempt spent on its way here.
const TRANSIT: Duration = Duration::from_secs(1);

/// One attempt at a call.
pub struct Attempt {
    pub request: Bytes,
    /// Milliseconds since the first attempt. Only the first has 0.
    pub age: u64,
}

#[derive(Default)]
pub(super) struct Receipts {
    by_request: HashMap<Bytes, Receipt>,
    order: VecDeque<(Bytes, Instant)>,
    bytes: usize,
    /// When the newest receipt that had to make room was stored.
    forgotten: Option<Instant>,
}

fn cost(receipt: &Receipt) -> usize {
    OVERHEAD + receipt.reply.as_ref().map_or(0, Bytes::len)
}

impl Receipts {
    pub fn insert(&mut self, receipt: Receipt) {
        self.bytes += cost(&receipt);
        let request = receipt.request.clone();
        match self.by_request.insert(request.clone(), receipt) {
            Some(replaced) => self.bytes -= cost(&replaced),
            None => self.order.push_back((request, Instant::now())),
        }
        while self.bytes > MAX_BYTES
            && let Some((request, _)) = self.order.front()
        {
            self.bytes -= self.by_request.remove(request).as_ref().map_or(0, cost);
            self.forgotten = self.order.pop_front().map(|(_, stored)| stored);
        }
    }

    pub fn all(&self) -> impl Iterator<Item = Receipt> {
        self.order.iter().filter_map(|(request, _)| self.by_request.get(request).cloned())
    }

    pub fn has_forgotten(&self) -> bool {
        self.forgotten.is_some()
    }

    /// Notes that receipts may have been dropped up to now, as they were before a checkpoint was written.
    pub fn forget(&mut self) {
        self.forgotten = Some(Instant::now());
    }
}

impl Store {
    /// Runs `operation`, unless another attempt at the same call has settled it.
    pub fn once<R: Reply>(
        &mut self,
        attempt: Attempt,
        operation: impl FnOnce(&mut Store) -> Result<R>,
    ) -> Result<R> {
        let Attempt { request, age } = attempt;
        let within_reach = |stored: Instant| stored.elapsed() < Duration::from_millis(age) + TRANSIT;
        match self.receipts.by_request.get(&request) {
            Some(Receipt { reply: Some(reply), .. }) => {
                return R::decode(reply.clone())
                    .map_err(|_| Status::invalid_argument("another call has this id"));
            }
            Some(receipt) if age <= receipt.age => {
                return Err(Status::data_loss("another attempt settled this call, and its reply is lost"));
            }
            None if age > 0 && self.receipts.forgotten.is_some_and(within_reach) => {
                return Err(Status::data_loss(
                    "too much has happened since the first attempt to tell how it ended",
                ));
            }
            _ => {}
        }
        let mut result = operation(self);
        let receipt = match &mut result {
            Ok(reply) if self.entry != Entry::default() => {
                reply.header_mut().revision = self.history.revision;
                let reply = (reply.encoded_len() <= MAX_REPLY).then(|| reply.encode_to_vec().into());
                Receipt { request, age: if reply.is_some() { 0 } else { u64::MAX }, reply }
            }
            // The client is about to hear that nothing changed, so a delayed attempt must change nothing either.
            _ if age > 0 => Receipt { request, reply: None, age },
            _ => return result,
        };
        self.entry.receipts.push(receipt.clone());
        self.receipts.insert(receipt);
        result
    }
}
