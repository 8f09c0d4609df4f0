//! Sealing: freeze the replicas, settle the length, make it stable on enough of them, and log it.
//!
//! It is the only recovery step. Any part of it can be done again, by this leader or the next.

use super::{Leader, Result, leases::Subject};
use crate::{
    plan::{fleet::Member, length, placement},
    state::{
        command::Command,
        rows::{CHUNKS, Chunk},
    },
};
use cairn_wire::{
    chunk_api::{self, Holding, Op, Summary},
    ids::{ChunkId, ClientId, Inode, ServerId},
    master_api::{Answer, Failure, Reply, Role},
    refusal::Refusal,
};
use futures::{FutureExt, Stream, StreamExt, stream::FuturesUnordered};
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

/// Once one replica can set the length, the others have this long to answer.
const STRAGGLER_TIME: Duration = Duration::from_secs(1);
/// Once enough replicas are filled, the others have as long, and this many times what those took.
/// One whose disk hangs is then left out, and repair replaces it.
const SLOWER: u32 = 4;

/// Why a seal waits for a chunkd that has answered.
const UNREAD: &str = "a disk gives read errors in its last chunk (stop such a chunkd before giving it up)";

struct Frozen {
    answers: Vec<(ServerId, Holding)>,
    /// Those that were silent or could not read all of their replica, unless they have been given up.
    awaited: Vec<ServerId>,
}

/// The replicas that were filled.
#[derive(Default)]
struct Filled {
    whole: Vec<ServerId>,
    with_gaps: Vec<ServerId>,
    summary: Summary,
}

async fn next_before<T>(
    deadline: Option<Instant>,
    answers: &mut (impl Stream<Item = T> + Unpin),
) -> Option<T> {
    match deadline {
        Some(deadline) => timeout_at(deadline, answers.next()).await.ok().flatten(),
        None => answers.next().await,
    }
}

impl Leader {
    pub async fn seal_for(&self, inode: Inode, chunk: ChunkId, writer: ClientId) -> Answer {
        self.confirm().await?;
        let _turn = self.files.take(inode).await;
        if let Err(failure) = self.seal(inode, Some(chunk)).await {
            let replicas = self.state().await.kv.get(CHUNKS, &chunk).map(|row| row.replicas);
            let fleet = self.fleet.lock();
            let all_dead =
                replicas.is_some_and(|all| all.iter().all(|server| fleet.is(*server, Member::is_dead)));
            return Err(if all_dead { Refusal::Unreadable.into() } else { failure });
        }
        Ok(Reply::Mark(self.state().await.mark(inode, writer)))
    }

    /// As `seal`, for a caller that needs the file's turn for nothing else.
    pub(super) async fn seal_in_turn(&self, inode: Inode, only: Option<ChunkId>) -> Result<()> {
        let _turn = self.files.take(inode).await;
        self.seal(inode, only).await
    }

    /// Seals the file's open chunk, if it has one and that is `only`. Call it with the file's turn.
    pub(super) async fn seal(&self, inode: Inode, only: Option<ChunkId>) -> Result<()> {
        let open = {
            let state = self.state().await;
            let open = state.node(inode).ok().and_then(|node| node.open);
            let open = open.filter(|open| only.is_none_or(|only| only == *open));
            open.and_then(|chunk| Some((chunk, state.kv.get(CHUNKS, &chunk)?)))
        };
        let Some((chunk, row)) = open else { return Ok(()) };
        let _busy = self.busy.take(chunk).await;
        let mut awaited = Vec::new();
        let sealed = self.settle(chunk, &row, &mut awaited).await;
        match &sealed {
            Err(Failure::Refused(why)) => drop(self.blocked.lock().insert(chunk, (why.to_string(), awaited))),
            _ => drop(self.blocked.lock().remove(&chunk)),
        }
        self.jobs.record("seal", sealed.as_ref().map(|()| 1));
        sealed
    }

    async fn settle(&self, chunk: ChunkId, row: &Chunk, awaited: &mut Vec<ServerId>) -> Result<()> {
        let later = |why: String| Err(Refusal::Later(why).into());
        let needed = self.needed(row.wanted);
        let mut verify = !row.damaged.is_empty();
        let (mut last_is_frozen, mut in_doubt) = (false, false);
        let (summary, mut replicas, whole) = loop {
            let frozen = self.freeze(chunk, row, verify).await;
            last_is_frozen |= frozen.answers.iter().any(|(server, _)| Some(server) == row.replicas.last());
            let (holdings, complete): (Vec<_>, _) =
                (frozen.answers.iter().map(|(_, holding)| holding).collect(), frozen.awaited.is_empty());
            let any_unread = holdings.iter().any(|holding| holding.unread);
            let Some(len) = length::decide(&holdings, complete).map(|len| len.max(row.published)) else {
                *awaited = frozen.awaited;
                let why = "only a chunkd that is down may have all of the last writes";
                return later(if any_unread { UNREAD } else { why }.into());
            };
            in_doubt |= !holdings.iter().any(|holding| holding.unbroken);
            if len == 0 {
                break (Summary::default(), Vec::new(), true);
            }
            let Filled { whole, with_gaps, summary } =
                self.fill_enough(chunk, row, len, &frozen, verify).await?;
            match whole.len() {
                copies if copies >= needed => break (summary, whole, true),
                // What the replicas remember is not what their disks hold.
                _ if !verify && !with_gaps.is_empty() => verify = true,
                0 if complete
                    && frozen.answers.iter().all(|(server, _)| with_gaps.contains(server))
                    && length::readable(&holdings) < len =>
                {
                    tracing::error!("chunk {chunk} is damaged on every replica");
                    break (summary, with_gaps, false);
                }
                0 if !with_gaps.is_empty() => {
                    *awaited = frozen.awaited;
                    let why = "its last chunk is damaged on every chunkd that is up";
                    return later(if any_unread { UNREAD } else { why }.into());
                }
                copies => {
                    return later(format!(
                        "its last chunk needs {needed} copies, but only {copies} can be made"
                    ));
                }
            }
        };
        // Clients take the length from the last replica. One that missed the freeze would go on giving it.
        let misled = if last_is_frozen { Vec::new() } else { vec![Subject::Node(row.inode)] };
        let _bar = self.leases.recall(misled, None).await;
        // They stay in the order of the chain, since readers prefer the first on a host, which has the data in memory.
        replicas.sort_by_key(|server| {
            row.replicas.iter().position(|known| known == server).unwrap_or(usize::MAX)
        });
        self.commit(Command::Seal { chunk, summary, replicas, whole, in_doubt }).await.map(drop)
    }

    async fn freeze(&self, chunk: ChunkId, row: &Chunk, verify: bool) -> Frozen {
        let ask =
            |server: ServerId| async move { (server, self.call(server, chunk, Op::Freeze { verify }).await) };
        let mut asked: FuturesUnordered<_> = row.replicas.iter().copied().map(ask).collect();
        let (mut answers, mut pending, mut deadline) = (Vec::new(), row.replicas.clone(), None);
        loop {
            let next = match deadline {
                Some(_) if self.fleet.lock().peers(pending.iter().copied()).is_empty() => None,
                _ => next_before(deadline, &mut asked).await,
            };
            let Some((server, answer)) = next else { break };
            pending.retain(|other| *other != server);
            if let Ok(chunk_api::Reply::Holding(holding)) = answer {
                if holding.trusted && !verify {
                    deadline.get_or_insert(Instant::now() + STRAGGLER_TIME);
                }
                answers.push((server, holding));
            }
        }
        for server in &pending {
            self.shun(*server);
        }
        answers.sort_by_key(|(server, _)| row.replicas.iter().position(|replica| replica == server));
        let fleet = self.fleet.lock();
        let has_told_all =
            |server: &ServerId| answers.iter().any(|(other, holding)| other == server && !holding.unread);
        let mut awaited = row.replicas.clone();
        awaited.retain(|server| {
            !has_told_all(server) && fleet.is(*server, |member| member.row.role != Role::GivenUp)
        });
        Frozen { answers, awaited }
    }

    /// Fills the replicas that answered, and then spare chunkds until there are enough.
    async fn fill_enough(
        &self,
        chunk: ChunkId,
        row: &Chunk,
        len: u32,
        frozen: &Frozen,
        verify: bool,
    ) -> Result<Filled> {
        let mut targets: Vec<ServerId> = frozen.answers.iter().map(|(server, _)| *server).collect();
        let sources: Vec<_> = targets.iter().map(|server| self.fleet.lock().peer(*server)).collect();
        let (mut filled, mut tried) = (Filled::default(), row.replicas.clone());
        filled.summary.tail.len = len;
        loop {
            let fill = |server: ServerId| {
                let sources = sources.iter().filter(|peer| peer.server != server).cloned().collect();
                self.call(server, chunk, Op::Fill { len, sources, verify, sealed: false, stripe: None })
                    .map(move |answer| (server, answer))
            };
            let mut asked: FuturesUnordered<_> = targets.into_iter().map(fill).collect();
            let (began, mut deadline) = (Instant::now(), None);
            while let Some((server, answer)) = next_before(deadline, &mut asked).await {
                let Ok(chunk_api::Reply::Filled { summary, whole }) = answer else { continue };
                if whole || filled.whole.is_empty() && summary.blocks > filled.summary.blocks {
                    filled.summary = summary;
                }
                if whole {
                    filled.whole.push(server)
                } else {
                    filled.with_gaps.push(server)
                }
                if filled.whole.len() >= self.needed(row.wanted) {
                    deadline.get_or_insert(Instant::now() + STRAGGLER_TIME + began.elapsed() * SLOWER);
                }
            }
            // A replica that gives read errors is left as it is, so its gaps do not show that a spare would
            // have any. That matters once it has been given up, and nothing more is waited for.
            let is_left = |server: &ServerId| {
                let is_unread = |(other, holding): &(ServerId, Holding)| other == server && holding.unread;
                frozen.awaited.is_empty() && frozen.answers.iter().any(is_unread)
            };
            let is_hopeless = filled.whole.is_empty() && !filled.with_gaps.iter().all(is_left);
            if filled.whole.len() >= self.needed(row.wanted) || is_hopeless {
                return Ok(filled);
            }
            let spare =
                placement::choose(&self.fleet.lock(), &filled.whole, &tried, None, self.master.host.random());
            let Some(spare) = spare else { return Ok(filled) };
            self.commit(Command::Discard { replicas: vec![(spare, chunk)] }).await?;
            tried.push(spare);
            targets = vec![spare];
        }
    }
}
