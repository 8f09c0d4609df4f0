//! The way to one server. Calls that wait together travel together.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use prost::Message;
use tokio::sync::oneshot;
use tonic::Status;

use super::links::Links;
use crate::proto::{Op, Outcome, Result};

/// Enough for one batch to be run while another is synced and a third is on the wire.
const IN_FLIGHT: usize = 4;
const BATCH_OPS: usize = 512;
/// A batch may end at this many reads. They share no sync, so several batches are done sooner than one large one:
/// each has a thread of the server, and the client takes in one answer while the next is being made.
const BATCH_READS: usize = 128;
const BATCH_BYTES: usize = 2 << 20;

type Waiting = (Op, oneshot::Sender<Result<Outcome>>);

pub struct Lane {
    url: String,
    /// With the number of tasks that are sending.
    queue: Mutex<(VecDeque<Waiting>, usize)>,
}

impl Lane {
    pub fn new(url: &str) -> Arc<Lane> {
        Arc::new(Lane { url: url.to_owned(), queue: Mutex::default() })
    }

    pub async fn send(self: Arc<Self>, links: &Arc<Links>, op: Op) -> Result<Outcome> {
        let lost = || Status::unavailable("the server left a call unanswered");
        // A scan's page takes long, and would hold up the others.
        if op.read.as_ref().is_some_and(|read| !matches!(&read.ranges[..], [only] if only.is_single())) {
            return links.execute(&self.url, vec![op]).await?.pop().ok_or_else(lost);
        }
        let (reply, outcome) = oneshot::channel();
        {
            let (queue, senders) = &mut *self.queue.lock();
            queue.push_back((op, reply));
            if *senders < IN_FLIGHT && queue.len() > *senders * *senders {
                *senders += 1;
                tokio::spawn(self.clone().drain(links.clone()));
            }
        }
        outcome.await.map_err(|_| lost())?
    }

    fn next_batch(&self) -> Option<Vec<Waiting>> {
        let ((queue, senders), mut batch, mut bytes) = (&mut *self.queue.lock(), Vec::new(), 0);
        let (mut reads, most_reads) = (0, BATCH_READS.max(queue.len() / IN_FLIGHT));
        while batch.len() < BATCH_OPS
            && reads < most_reads
            && let Some(next) = queue.pop_front_if(|(op, _)| {
                bytes += op.encoded_len();
                batch.is_empty() || bytes <= BATCH_BYTES
            })
        {
            if !next.1.is_closed() {
                reads += usize::from(next.0.read.is_some());
                batch.push(next);
            }
        }
        *senders -= usize::from(batch.is_empty());
        (!batch.is_empty()).then_some(batch)
    }

    async fn drain(self: Arc<Self>, links: Arc<Links>) {
        while let Some(batch) = self.next_batch() {
            let (ops, replies): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
            match links.execute(&self.url, ops).await {
                Ok(outcomes) => replies
                    .into_iter()
                    .zip(outcomes)
                    .for_each(|(reply, outcome)| drop(reply.send(Ok(outcome)))),
                Err(status) => replies.into_iter().for_each(|reply| drop(reply.send(Err(status.clone())))),
            }
            // Those who were just answered may be about to call again.
            tokio::task::yield_now().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::{Read, Write};

    fn batch_sizes(op: &Op, count: usize) -> Vec<usize> {
        let (lane, mut callers) = (Lane::new(""), Vec::new());
        lane.queue.lock().1 = 1;
        for _ in 0..count {
            let (reply, outcome) = oneshot::channel();
            lane.queue.lock().0.push_back((op.clone(), reply));
            callers.push(outcome);
        }
        std::iter::from_fn(|| lane.next_batch()).map(|batch| batch.len()).collect()
    }

    #[test]
    fn writes_travel_together_and_reads_spread_over_the_batches_in_flight() {
        let read = Op { read: Some(Read::default()), ..Op::default() };
        assert_eq!(batch_sizes(&Op { write: Some(Write::default()), ..Op::default() }, 512), [512]);
        assert_eq!(batch_sizes(&read, 100), [100]);
        assert_eq!(batch_sizes(&read, 512), [128; 4]);
        assert_eq!(batch_sizes(&read, 4000)[..4], [512; 4]);
    }
}
