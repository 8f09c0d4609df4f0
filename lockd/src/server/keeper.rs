//! The thread that makes every call on the journal: it stands by, takes over, commits, and starts again.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use cairn_edge::grpc::transport;
use cairn_edge::store;
use cairn_journal::{Error, Follower, Owner, Takeover, WriterId};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::term::Term;
use super::{Node, Role, ServerError};
use crate::store::Store;

const HEARTBEAT: Duration = Duration::from_millis(250);
/// Eight missed heartbeats. Taking over from a live owner is safe, but breaks the calls under way.
const SILENCE: Duration = Duration::from_secs(2);
const LOOK: Duration = Duration::from_millis(50);
const ANNOUNCE: Duration = Duration::from_secs(2);
const AFTER_ERROR: Duration = Duration::from_secs(1);
/// The log is rolled over once it is larger than this and than the state, so checkpoints at most double the writing.
const MIN_LOG: u64 = 16 << 20;

pub(super) fn spawn(node: Arc<Node>) -> oneshot::Receiver<Result<(), ServerError>> {
    let (ended, receiver) = oneshot::channel();
    let runtime = Handle::current();
    std::thread::spawn(move || {
        // Channels to the owner are made here, and start tasks.
        let _runtime = runtime.enter();
        let outcome = catch_unwind(AssertUnwindSafe(|| Keeper { node: &node, started: false }.run()));
        node.stopping.cancel();
        if let Role::Owner(term) = node.role.send_replace(Role::Undecided) {
            term.end();
        }
        let _ = ended.send(outcome.unwrap_or(Err(ServerError::Panicked)));
    });
    receiver
}

struct Keeper<'a> {
    node: &'a Node,
    /// Before the first role is known, any error is the answer to `Server::start`.
    started: bool,
}

impl Keeper<'_> {
    fn run(&mut self) -> Result<(), ServerError> {
        let dir = &self.node.config.dir;
        store::prepare(dir)
            .map_err(|why| ServerError::Config(format!("cannot use {}: {why}", dir.display())))?;
        while !self.node.stopping.is_cancelled() {
            match self.stand_by().and_then(|won| won.map_or(Ok(()), |(owner, term)| self.own(owner, &term))) {
                Err(ServerError::Journal(error @ Error::Deposed(_))) => self.log(&error.to_string()),
                Err(ServerError::Journal(error @ Error::Io { .. })) if self.started => {
                    self.log(&format!("{error}; trying again"));
                    self.become_undecided();
                    sleep(AFTER_ERROR);
                }
                result => result?,
            }
        }
        Ok(())
    }

    /// Follows the journal until this server has taken it over, or is stopping.
    fn stand_by(&mut self) -> Result<Option<(Owner, Arc<Term>)>, ServerError> {
        let (config, note) = (&self.node.config, self.node.url.as_bytes());
        let mut store = Store::default();
        let mut follower = match self.started {
            true => Follower::open_existing(&config.dir, &mut store)?,
            false => Follower::open(&config.dir, &mut store)?,
        };
        let (mut followed, mut announce_at) = (None, Instant::now());
        while !self.node.stopping.is_cancelled() {
            if store.protected && config.users.is_none() {
                let dir = config.dir.display();
                return Err(ServerError::Config(format!(
                    "{dir} is served with authentication: pass --users"
                )));
            }
            let live_term = if follower.silence() < SILENCE { follower.term() } else { None };
            let Some(term) = live_term else {
                self.become_undecided();
                followed = None;
                let id = follower.id();
                match follower.take_over(note, &mut store)? {
                    // The last records may have turned authentication on.
                    Takeover::Won(_) if store.protected && config.users.is_none() => return Ok(None),
                    Takeover::Won(owner) => {
                        store.begin_term(WriterId::random().0 | 1, config.users.is_some(), config.quota);
                        let term = Term::new(store, id.0, owner.epoch(), config.history);
                        return Ok(Some((*owner, term)));
                    }
                    Takeover::Lost(again) => follower = *again,
                }
                continue;
            };
            if followed.replace(term.owner) != Some(term.owner) {
                let url = String::from_utf8_lossy(&term.note);
                let channel = transport::channel(&url, config.ca())
                    .map_err(|why| ServerError::Config(format!("cannot forward to the owner: {why}")))?;
                self.assume(Role::Standby { owner: term.owner.0, channel }, &format!("stands by for {url}"));
            }
            if Instant::now() >= announce_at {
                follower.announce(note)?;
                announce_at = Instant::now() + ANNOUNCE;
            }
            sleep(LOOK);
            follower.catch_up(&mut store)?;
        }
        Ok(None)
    }

    fn own(&mut self, mut owner: Owner, term: &Arc<Term>) -> Result<(), ServerError> {
        term.set_standbys(owner.standbys());
        self.assume(Role::Owner(term.clone()), &format!("owns the journal in epoch {}", owner.epoch()));
        let outcome = self.commit_until_stopped(&mut owner, term);
        self.become_undecided();
        term.end();
        outcome?;
        Ok(owner.resign()?)
    }

    fn commit_until_stopped(&self, owner: &mut Owner, term: &Term) -> Result<(), ServerError> {
        let (mut appended, mut listed) = (Instant::now(), Instant::now());
        loop {
            let last = self.node.stopping.is_cancelled();
            let log_size = Some(owner.log_size()).filter(|&size| size > MIN_LOG && !owner.is_rolling_over());
            let mut batch = term.next_batch(LOOK, log_size, last).ok_or(ServerError::Panicked)?;
            if !batch.records.is_empty() {
                owner.commit(&batch.records)?;
                appended = Instant::now();
            } else if appended.elapsed() >= HEARTBEAT {
                owner.heartbeat()?;
                appended = Instant::now();
            } else if batch.is_awaited() {
                owner.check()?;
            }
            if listed.elapsed() >= HEARTBEAT {
                term.set_standbys(owner.standbys());
                listed = Instant::now();
            }
            let checkpoint = batch.checkpoint.take();
            term.confirm(batch);
            if last {
                return Ok(());
            }
            if let Some(checkpoint) = checkpoint {
                owner.begin_roll_over(checkpoint)?;
            }
        }
    }

    fn assume(&mut self, role: Role, what: &str) {
        self.started = true;
        self.node.role.send_replace(role);
        self.log(&format!("{} {what}", self.node.url));
    }

    fn become_undecided(&self) {
        self.node
            .role
            .send_if_modified(|role| !matches!(std::mem::replace(role, Role::Undecided), Role::Undecided));
    }

    fn log(&self, line: &str) {
        (self.node.config.log)(line);
    }
}
