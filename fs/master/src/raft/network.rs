//! Raft's messages between masters. A checkpoint travels as pages of rows.

use super::{
    Raft, Types,
    machine::{Checkpoint, Machine},
};
use crate::{HEARTBEAT_MS, room::Gauge, storage::database::Rows};
use bytes::Bytes;
use cairn_wire::{
    codec,
    host::{Host, offload},
    master_api::{Answer, Request},
    rpc::Pool,
};
use futures::future::BoxFuture;
use openraft::{
    BasicNode, LogId, RaftNetwork, RaftNetworkFactory, Snapshot, SnapshotMeta, Vote,
    error::{Fatal, RPCError, RaftError, ReplicationClosed, StreamingError, Unreachable},
    network::{Backoff, RPCOption},
    raft::{AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse},
};
use redb::ReadableTable;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{io, ops::Bound, sync::Arc, time::Duration};
use tokio::{sync::Mutex, time::sleep};

const PAGE_BYTES: usize = 2 << 20;
/// Well below an election's timeout, so that a master that restarts hears from the leader in time.
const RETRY_AFTER: Duration = Duration::from_millis(200);
/// Apart from other calls, and pages apart from heartbeats.
const LANES: (u8, u8) = (1, 2);

#[derive(Serialize, Deserialize)]
enum Message {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<u64>),
    Page { transfer: u64, first: bool, rows: Vec<(Bytes, Bytes)> },
    Install { transfer: u64, vote: Vote<u64>, meta: SnapshotMeta<u64, BasicNode> },
}

#[derive(Clone)]
pub struct Network {
    pub host: Arc<dyn Host>,
    pub pool: Arc<Pool>,
}

pub struct Line {
    network: Network,
    to: u64,
    address: String,
    /// openraft waits one heartbeat for an answer, and then sends the entries again. If they take
    /// longer than that to arrive, each copy would queue behind the last and none be answered in time.
    unanswered: Option<Sent>,
}

/// Entries on their way to a follower.
struct Sent {
    vote: Vote<u64>,
    after: Option<LogId<u64>>,
    last: Option<LogId<u64>>,
    /// The lock is never taken: it only lets a `Line` be shared.
    answer: Mutex<BoxFuture<'static, io::Result<AppendEntriesResponse<u64>>>>,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Line;

    async fn new_client(&mut self, to: u64, node: &BasicNode) -> Line {
        Line { network: self.clone(), to, address: node.addr.clone(), unanswered: None }
    }
}

impl Line {
    fn send<R: DeserializeOwned>(&self, lane: u8, message: Message) -> BoxFuture<'static, io::Result<R>> {
        let (request, payload) = (Request::Raft { to: self.to }, codec::encode(&message).into());
        let answer = self.network.pool.call::<Answer, _>(&self.address, lane, &request, payload);
        let address = self.address.clone();
        Box::pin(async move {
            match answer.await {
                Ok((Ok(_), reply)) => codec::decode(&reply),
                Ok((Err(failure), _)) => Err(io::Error::other(format!("{address}: {failure:?}"))),
                Err(error) => Err(io::Error::other(error)),
            }
        })
    }

    /// openraft sends no heartbeats beside a checkpoint. Without these, the follower would stand for election
    /// before a large one had arrived, and then refuse it. Returns if the follower knows of a later vote.
    async fn keep_following(&self, vote: Vote<u64>) -> Vote<u64> {
        loop {
            let beat =
                AppendEntriesRequest { vote, prev_log_id: None, entries: Vec::new(), leader_commit: None };
            if let Ok(AppendEntriesResponse::HigherVote(later)) =
                self.send(LANES.0, Message::Append(beat)).await
            {
                return later;
            }
            sleep(Duration::from_millis(HEARTBEAT_MS)).await;
        }
    }

    async fn send_checkpoint(
        &self,
        vote: Vote<u64>,
        snapshot: Snapshot<Types>,
    ) -> io::Result<SnapshotResponse<u64>> {
        let stored = snapshot.snapshot.0.ok_or_else(|| io::Error::other("there is no checkpoint to send"))?;
        let (transfer, mut after) = (self.network.host.random(), None);
        loop {
            let (stored, first) = (stored.clone(), after.is_none());
            let rows = offload(&self.network.host, move || stored.read(|rows| page(rows, after))).await?;
            after = rows.last().map(|(key, _)| key.clone());
            if after.is_none() {
                return self.send(LANES.1, Message::Install { transfer, vote, meta: snapshot.meta }).await;
            }
            self.send::<()>(LANES.1, Message::Page { transfer, first, rows }).await?;
        }
    }
}

fn page(stored: &Rows, after: Option<Bytes>) -> Result<Vec<(Bytes, Bytes)>, redb::StorageError> {
    let (mut rows, mut bytes) = (Vec::new(), 0);
    let start = after.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
    for row in stored.range((start, Bound::<&[u8]>::Unbounded))? {
        let (key, value) = row?;
        bytes += key.value().len() + value.value().len();
        rows.push((Bytes::copy_from_slice(key.value()), Bytes::copy_from_slice(value.value())));
        if bytes >= PAGE_BYTES {
            break;
        }
    }
    Ok(rows)
}

type CallError = RPCError<u64, BasicNode, RaftError<u64>>;

impl RaftNetwork<Types> for Line {
    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<u64>, CallError> {
        let (vote, after) = (request.vote, request.prev_log_id);
        let last = request.entries.last().map(|entry| entry.log_id).or(after);
        let earlier = self.unanswered.take().filter(|sent| (sent.vote, sent.after) == (vote, after));
        let sent = earlier.unwrap_or_else(|| Sent {
            vote,
            after,
            last,
            answer: self.send(LANES.0, Message::Append(request)).into(),
        });
        let through = sent.last;
        let answer = self.unanswered.insert(sent).answer.get_mut().await;
        self.unanswered = None;
        match answer.map_err(|error| Unreachable::new(&error))? {
            AppendEntriesResponse::Success if through < last => {
                Ok(AppendEntriesResponse::PartialSuccess(through))
            }
            answer => Ok(answer),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<u64>,
        _: RPCOption,
    ) -> Result<VoteResponse<u64>, CallError> {
        self.send(LANES.0, Message::Vote(request)).await.map_err(|error| Unreachable::new(&error).into())
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote<u64>,
        snapshot: Snapshot<Types>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<u64>, StreamingError<Types, Fatal<u64>>> {
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            vote = self.keep_following(vote) => Ok(SnapshotResponse { vote }),
            sent = self.send_checkpoint(vote, snapshot) => sent.map_err(|error| Unreachable::new(&error).into()),
        }
    }

    fn backoff(&self) -> Backoff {
        Backoff::new(std::iter::repeat(RETRY_AFTER))
    }
}

/// The receiving end.
pub struct Inbox {
    pub gauge: Gauge,
    pub raft: Raft,
    pub machine: Machine,
    /// The transfer whose pages have been set aside.
    pub transfer: Mutex<Option<u64>>,
}

impl Inbox {
    pub async fn take(&self, payload: &[u8]) -> io::Result<Vec<u8>> {
        let overtaken = || io::Error::other("another checkpoint has overtaken this one");
        Ok(match codec::decode(payload)? {
            Message::Append(request) => {
                codec::encode(&super::intake::append(&self.raft, &self.gauge, request).await?)
            }
            Message::Vote(request) => {
                codec::encode(&self.raft.vote(request).await.map_err(io::Error::other)?)
            }
            Message::Page { transfer, first, rows } => {
                let mut present = self.transfer.lock().await;
                if !first && *present != Some(transfer) {
                    return Err(overtaken());
                }
                *present = None;
                self.machine.receive(first, rows).await?;
                *present = Some(transfer);
                codec::encode(&())
            }
            Message::Install { transfer, vote, meta } => {
                let mut present = self.transfer.lock().await;
                present.take_if(|present| *present == transfer).ok_or_else(overtaken)?;
                let snapshot = Snapshot { meta, snapshot: Box::new(Checkpoint(None)) };
                codec::encode(
                    &self.raft.install_full_snapshot(vote, snapshot).await.map_err(io::Error::other)?,
                )
            }
        })
    }
}
