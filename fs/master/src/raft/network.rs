//! Sends Raft's messages to other masters. A checkpoint travels as pages of rows.

use super::{
    Types,
    head_start::{End, HeadStarts, Sent},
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
    BasicNode, RaftNetwork, RaftNetworkFactory, Snapshot, Vote,
    error::{Fatal, RPCError, RaftError, ReplicationClosed, StreamingError, Unreachable},
    network::{Backoff, RPCOption},
    raft::{AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::time::sleep;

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
    head_starts: Arc<Mutex<HeadStarts>>,
}

impl Network {
    pub fn new(host: Arc<dyn Host>, pool: Arc<Pool>, level: KnownLevel) -> Network {
        Network { host, pool, level, log_start: Arc::default(), head_starts: Arc::default() }
    }

    /// The ids and addresses of the followers that can take a leader's next entry now.
    pub(super) fn followers_at(&self, end: End) -> Vec<(u64, String)> {
        self.head_starts.lock().followers_at(end)
    }

    /// Sends entries that openraft has yet to send. See `head_start`.
    pub(super) fn send_ahead(&self, to: u64, address: &str, append: Append) {
        let sent = self.send_entries(to, address, append);
        self.head_starts.lock().keep(to, sent);
    }

    fn send_entries(&self, to: u64, address: &str, append: Append) -> Sent {
        let (after, last) = (End::before(&append), append.last());
        Sent { after, last, answer: self.send(to, address, Message::Append(append)).into() }
    }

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

    /// A message that starts where this one does, and whose answer openraft has not had.
    fn already_sent(&mut self, append: &Append) -> Option<Sent> {
        let after = End::before(append);
        let unanswered = self.unanswered.take().filter(|sent| sent.after == after);
        if unanswered.is_some() || append.entries.is_empty() {
            return unanswered;
        }
        self.network.head_starts.lock().take(self.to, after)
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
        let append = Append::from(request);
        let (ballot, last) = (append.ballot, append.last());
        let sent = match self.already_sent(&append) {
            Some(sent) => sent,
            None => self.network.send_entries(self.to, &self.address, append),
        };
        let through = sent.last;
        let answer = self.unanswered.insert(sent).answer.get_mut().await;
        self.unanswered = None;
        let answer = answer.map_err(|error| Unreachable::new(&error))?;
        if !matches!(answer, Appended::All) {
            return Ok(answer.into());
        }
        self.network.head_starts.lock().note_reached(self.to, &self.address, End { ballot, last: through });
        if through.map(|point| point.index) < last.map(|point| point.index) {
            return Ok(Appended::Through(through).into());
        }
        Ok(AppendEntriesResponse::Success)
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
