//! When to stand for election, and how a leader makes sure that it still leads.
//!
//! openraft does one thing at a time, so it sends and answers nothing while it waits for the disk, and
//! it gives a voter less time to answer than a slow disk takes to store a vote. Longer timeouts would
//! slow every failover. So the timer is ours, and two things keep slow disks out of it:
//!
//! - A master that openraft has kept silent sends *pulses*, which need no disk at either end.
//! - A candidate *canvasses* first: it asks for the votes that openraft is about to ask for, and waits
//!   until they are stored. openraft's own requests are then answered at once.
//!
//! Neither decides who leads. Only the votes that openraft itself has asked for and counted do.

use super::{
    LogStore, Raft,
    message::{Candidacy, Message, Voted},
    network::{HEARTBEAT, Network},
};
use crate::storage::log::{Ballot, Members, Point};
use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use openraft::{LogId, ServerState, raft::VoteRequest, storage::RaftLogStorage};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use std::{collections::BTreeSet, io, ops::Range, time::Duration};
use tokio::time::{Instant, sleep, sleep_until, timeout};

/// A master stands for election after a draw from this range without a word from a leader.
const SILENCE_MS: Range<u64> = 900..1500;
/// For this long after a word from its leader, a master votes for no other. It is also the time that
/// openraft gives a voter to answer, and is below `SILENCE_MS` by more than a heartbeat.
pub const LOYALTY_MS: u64 = 600;
/// A master whose disk has kept it waiting this long is stuck, and the others may replace it.
pub const STUCK_AFTER: Duration = Duration::from_secs(3);
/// How long a leader that makes way stays silent: enough for the others to hold a few elections.
const AWAY_TIME: Duration = Duration::from_secs(5);

impl Ballot {
    /// A master never votes below the rank that it last voted for.
    fn rank(&self) -> (u64, u64) {
        (self.term, self.candidate)
    }
}

impl Members {
    fn is_majority(&self, ids: &BTreeSet<u64>) -> bool {
        self.voters.iter().all(|set| 2 * set.iter().filter(|id| ids.contains(id)).count() > set.len())
    }
}

/// What openraft knows, once it has stored all that it was storing.
struct Standing {
    ballot: Ballot,
    leads: bool,
    /// When the ballot's holder was last heard from.
    heard: Option<Instant>,
}

pub struct Elections {
    id: u64,
    raft: Raft,
    log: LogStore,
    network: Network,
    /// The silence that counts towards an election began no earlier than this.
    quiet_since: Mutex<Instant>,
    /// Until then it neither acts as the leader nor stands.
    away_until: Mutex<Instant>,
}

impl Elections {
    pub fn new(id: u64, raft: Raft, log: LogStore, network: Network) -> Elections {
        let now = Instant::now();
        Elections { id, raft, log, network, quiet_since: Mutex::new(now), away_until: Mutex::new(now) }
    }

    /// If these masters are a majority, falls silent so that they elect one of their own.
    pub fn make_way_for(&self, others: &BTreeSet<u64>) {
        if !self.is_away() && self.members().is_majority(others) {
            tracing::warn!("this master's disk is too full for it to lead, so it makes way for another");
            *self.away_until.lock() = Instant::now() + AWAY_TIME;
        }
    }

    fn is_away(&self) -> bool {
        Instant::now() < *self.away_until.lock()
    }

    /// Returns only if Raft has stopped.
    pub async fn run(&self) -> io::Result<()> {
        let (mut before, mut patience) = (self.standing().await?, self.draw_patience());
        loop {
            let members = self.members();
            let alone = members.voters == [[self.id]];
            self.raft.runtime_config().elect(alone);
            self.raft.runtime_config().heartbeat(!self.is_away());
            let now = self.pulsing(before.ballot, self.standing()).await?;
            if now.leads || now.ballot != before.ballot {
                self.restart_timer();
                patience = self.draw_patience();
            }
            let quiet_since = *self.quiet_since.lock();
            let due = now.heard.map_or(quiet_since, |heard| heard.max(quiet_since)) + patience;
            before = now;
            if Instant::now() < due {
                sleep_until(due.min(Instant::now() + HEARTBEAT)).await;
                continue;
            }
            if !alone && !self.is_away() && members.voters().contains(&self.id) {
                before.ballot = self.stand(before.ballot, &members).await?;
            }
            self.restart_timer();
            patience = self.draw_patience() / 2;
        }
    }

    /// Whether a majority, asked now, has voted for nobody since `ballot`. If so, no later leader
    /// had been elected when this was called.
    pub async fn still_holds(&self, ballot: Ballot) -> bool {
        if self.is_away() {
            return false;
        }
        let members = self.members();
        let mut answers = self.ask_others::<Option<Ballot>>(&members, || Message::Pulse { ballot });
        let is_loyal = |stored: Option<Ballot>| stored.is_none_or(|stored| stored.rank() <= ballot.rank());
        if !self.stored_ballot().await.is_ok_and(is_loyal) {
            return false;
        }
        let mut loyal = BTreeSet::from([self.id]);
        while !members.is_majority(&loyal) {
            let Some((id, answer)) = answers.next().await else { return false };
            if answer.is_ok_and(is_loyal) {
                loyal.insert(id);
            }
        }
        true
    }

    /// Takes a pulse, and gives its answer.
    pub async fn feel(&self, pulse: Ballot) -> io::Result<Option<Ballot>> {
        let stored = self.stored_ballot().await?;
        if stored.is_some_and(|stored| stored.rank() == pulse.rank()) {
            self.restart_timer();
        }
        Ok(stored)
    }

    /// Answers a candidate.
    ///
    /// A leader that stored its own removal may have died before anyone else had it. It cannot stand, and the others may
    /// need its vote. So it judges them by its log before that entry. That is safe, since its copies of that entry and of
    /// later ones have counted for nothing.
    pub async fn vote(&self, candidacy: Candidacy) -> io::Result<Voted> {
        let mut request = VoteRequest::from(candidacy);
        if let Some(removal) = self.own_removal()
            && request.last_log_id >= Some(LogId { index: removal.index - 1, ..removal })
        {
            request.last_log_id = request.last_log_id.max(self.last_entry().await?);
        }
        Ok(self.raft.vote(request).await.map_err(io::Error::other)?.into())
    }

    /// The last change of members in the log, if this master made it and is no voter in it.
    fn own_removal(&self) -> Option<LogId<u64>> {
        let members = self.raft.metrics().borrow().membership_config.clone();
        let entry = (*members.log_id())?;
        (entry.leader_id.node_id == self.id && members.voter_ids().all(|id| id != self.id)).then_some(entry)
    }

    async fn last_entry(&self) -> io::Result<Option<LogId<u64>>> {
        Ok(self.log.clone().get_log_state().await.map_err(io::Error::other)?.last_log_id)
    }

    /// Canvasses, and calls an election if that is won. Returns the ballot that this master then holds.
    async fn stand(&self, held: Ballot, members: &Members) -> io::Result<Ballot> {
        let ballot = Ballot { term: held.term + 1, candidate: self.id, won: false };
        let won = timeout(STUCK_AFTER, self.canvass(ballot, members)).await.unwrap_or(Ok(false))?;
        // openraft stands in the term after the one that it holds, so that must not have changed.
        if !won || self.pulsing(ballot, self.standing()).await?.ballot.rank() != held.rank() {
            return Ok(held);
        }
        self.raft.trigger().elect().await.map_err(io::Error::other)?;
        Ok(self.pulsing(ballot, self.standing()).await?.ballot)
    }

    async fn canvass(&self, ballot: Ballot, members: &Members) -> io::Result<bool> {
        let last = self.last_entry().await?.map(Point::from);
        let mut answers = self.ask_others::<Voted>(members, || Message::Vote(Candidacy { ballot, last }));
        let mut granted = BTreeSet::from([self.id]);
        while !members.is_majority(&granted) {
            match answers.next().await {
                None => return Ok(false),
                Some((id, Ok(voted))) if voted.granted => _ = granted.insert(id),
                Some((_, Ok(voted))) if voted.ballot.rank() > ballot.rank() => {
                    // Take up the later ballot, as openraft does when it is refused, so as to stand above it.
                    let later = Candidacy { ballot: Ballot { won: false, ..voted.ballot }, last };
                    self.raft.vote(later.into()).await.map_err(io::Error::other)?;
                    return Ok(false);
                }
                Some(_) => {}
            }
        }
        Ok(true)
    }

    /// Does work that waits for openraft. If the ballot is this master's own and the wait is long, those
    /// who voted for it are told to be patient, until it counts as stuck.
    async fn pulsing<T>(&self, ballot: Ballot, work: impl Future<Output = T>) -> T {
        let pulses = async {
            let until = Instant::now() + STUCK_AFTER;
            while ballot.candidate == self.id && Instant::now() < until {
                sleep(HEARTBEAT).await;
                drop(self.ask_others::<Option<Ballot>>(&self.members(), || Message::Pulse { ballot }));
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            outcome = work => outcome,
            never = pulses => never,
        }
    }

    /// Sends a message to each of the other voters now, and gives their answers as they come.
    fn ask_others<R: DeserializeOwned + 'static>(
        &self,
        members: &Members,
        message: impl Fn() -> Message,
    ) -> FuturesUnordered<BoxFuture<'static, (u64, io::Result<R>)>> {
        let (voters, answers) = (members.voters(), FuturesUnordered::<BoxFuture<_>>::new());
        for (&id, address) in &members.addresses {
            if id != self.id && voters.contains(&id) {
                let answer = self.network.send(id, address, message());
                answers.push(Box::pin(async move { (id, answer.await) }));
            }
        }
        answers
    }

    async fn standing(&self) -> io::Result<Standing> {
        let asked = self.raft.with_raft_state(|state| Standing {
            ballot: state.vote_ref().into(),
            leads: state.server_state == ServerState::Leader,
            heard: state.vote_last_modified(),
        });
        asked.await.map_err(io::Error::other)
    }

    /// A vote is stored before anyone is told of it.
    async fn stored_ballot(&self) -> io::Result<Option<Ballot>> {
        let vote = self.log.clone().read_vote().await.map_err(io::Error::other)?;
        Ok(vote.as_ref().map(Ballot::from))
    }

    fn members(&self) -> Members {
        self.raft.metrics().borrow().membership_config.membership().into()
    }

    fn restart_timer(&self) {
        *self.quiet_since.lock() = Instant::now();
    }

    fn draw_patience(&self) -> Duration {
        Duration::from_millis(
            SILENCE_MS.start + self.network.host.random() % (SILENCE_MS.end - SILENCE_MS.start),
        )
    }
}
