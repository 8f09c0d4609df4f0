//! Sends Raft's messages to other masters. A checkpoint travels as pages of rows.

use super::{
    Types,
    message::{Append, Appended, Envelope, Message, Voted},
};
use crate::{
    level::KnownLevel,
    storage::{log::Ballot, pages::Pages},
};
use cairn_wire::{
    codec,
    host::Host,
    master_api::{Answer, Request},
    rpc::Pool,
};
use futures::future::BoxFuture;
use openraft::{
    BasicNode, LogId, RaftNetwork, RaftNetworkFactory, Snapshot, Vote,
    error::{Fatal, RPCError, RaftError, ReplicationClosed, StreamingError, Unreachable},
    network::{Backoff, RPCOption},
    raft::{AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse},
};
use serde::de::DeserializeOwned;
use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::{sync::Mutex, time::sleep};

/// How often a leader makes itself heard.
pub const HEARTBEAT: Duration = Duration::from_millis(150);
const PAGE_BYTES: usize = 2 << 20;
/// Well below an election's timeout, so that a master that restarts hears from the leader in time.
const RETRY_AFTER: Duration = Duration::from_millis(200);
/// Apart from other calls.
const LOG_LANE: u8 = 1;
/// Apart from heartbeats, which would wait behind its pages.
const CHECKPOINT_LANE: u8 = 2;

#[derive(Clone)]
pub struct Network {
    pub host: Arc<dyn Host>,
    pub pool: Arc<Pool>,
    pub level: KnownLevel,
    /// The first entry that the log is to keep.
    pub log_start: Arc<AtomicU64>,
}

impl Network {
    /// Queues a message at once, and returns its answer later.
    pub(super) fn send<R: DeserializeOwned>(
        &self,
        to: u64,
        address: &str,
        message: Message,
    ) -> BoxFuture<'static, io::Result<R>> {
        let lane = match message {
            Message::Append(_) | Message::Vote(_) | Message::Pulse { .. } => LOG_LANE,
            Message::Page { .. } | Message::Install { .. } => CHECKPOINT_LANE,
        };
        let payload = codec::encode_message(&Envelope { level: self.level.get(), message });
        let answer = self.pool.call::<Answer, _>(address, lane, &Request::Raft { to }, payload.into());
        let address = address.to_owned();
        Box::pin(async move {
            match answer.await {
                Ok((Ok(_), reply)) => codec::decode(&reply),
                Ok((Err(failure), _)) => Err(io::Error::other(format!("{address}: {failure:?}"))),
                Err(error) => Err(io::Error::other(error)),
            }
        })
    }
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
    answer: Mutex<BoxFuture<'static, io::Result<Appended>>>,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Line;

    async fn new_client(&mut self, to: u64, node: &BasicNode) -> Line {
        Line { network: self.clone(), to, address: node.addr.clone(), unanswered: None }
    }
}

impl Line {
    fn send<R: DeserializeOwned>(&self, message: Message) -> BoxFuture<'static, io::Result<R>> {
        self.network.send(self.to, &self.address, message)
    }

    /// openraft sends no heartbeats beside a checkpoint. Without these, the follower would stand for election
    /// before a large one had arrived, and then refuse it. Returns if the follower knows of a later vote.
    async fn keep_following(&self, vote: Vote<u64>) -> Vote<u64> {
        loop {
            let beat = Append { ballot: (&vote).into(), after: None, entries: Vec::new(), committed: None };
            if let Ok(Appended::Outvoted(later)) = self.send(Message::Append(beat)).await {
                return later.into();
            }
            sleep(HEARTBEAT).await;
        }
    }

    async fn send_checkpoint(
        &self,
        vote: Vote<u64>,
        snapshot: Snapshot<Types>,
    ) -> io::Result<SnapshotResponse<u64>> {
        let stored = snapshot.snapshot.0.ok_or_else(|| io::Error::other("there is no checkpoint to send"))?;
        let (host, mut pages) = (&self.network.host, Pages::default());
        let (transfer, mut first) = (host.random(), true);
        while !pages.is_finished() {
            let rows = stored.read_page(host, &mut pages, PAGE_BYTES).await?;
            self.send::<()>(Message::Page { transfer, first, rows }).await?;
            first = false;
        }
        let install = Message::Install { transfer, ballot: (&vote).into(), covers: snapshot.meta.into() };
        Ok(SnapshotResponse { vote: self.send::<Ballot>(install).await?.into() })
    }
}

type CallError = RPCError<u64, BasicNode, RaftError<u64>>;

impl RaftNetwork<Types> for Line {
    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<u64>, CallError> {
        // openraft cuts no entry that it is still sending, so a slow follower would hold up the leader.
        let log_start = self.network.log_start.load(Relaxed);
        if request.entries.first().is_some_and(|first| first.log_id.index < log_start) {
            return Err(Unreachable::new(&io::Error::other("it is too far behind for the log")).into());
        }
        let (vote, after) = (request.vote, request.prev_log_id);
        let last = request.entries.last().map(|entry| entry.log_id).or(after);
        let earlier = self.unanswered.take().filter(|sent| (sent.vote, sent.after) == (vote, after));
        let sent = earlier.unwrap_or_else(|| Sent {
            vote,
            after,
            last,
            answer: self.send(Message::Append(request.into())).into(),
        });
        let through = sent.last;
        let answer = self.unanswered.insert(sent).answer.get_mut().await;
        self.unanswered = None;
        match answer.map_err(|error| Unreachable::new(&error))? {
            Appended::All if through < last => Ok(AppendEntriesResponse::PartialSuccess(through)),
            answer => Ok(answer.into()),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<u64>,
        _: RPCOption,
    ) -> Result<VoteResponse<u64>, CallError> {
        let answer = self.send::<Voted>(Message::Vote(request.into())).await;
        Ok(answer.map_err(|error| Unreachable::new(&error))?.into())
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
