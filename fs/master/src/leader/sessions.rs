//! What lasts only while a client speaks up: its locks, and open files that have lost their names.

use super::{Leader, Result, ticks};
use crate::state::{
    command::Command,
    rows::{LOCKED, SESSIONS},
};
use cairn_wire::{
    ids::{ClientId, Inode, SessionId},
    master_api::{Answer, Guard, Reply, Stamp},
    node::Lock,
    turns::Turns,
};
use futures::{FutureExt, StreamExt, future::join_all, stream};
use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};
use tokio::time::{Instant, sleep};

/// With the seal that follows, a silent mount's locks are free within 15 s.
const SESSION_TICKS: u64 = ticks(Duration::from_secs(10));
const FREE_EVERY: Duration = Duration::from_secs(1);
/// How long after a `close` its locks may still go. If it closed only a duplicate they stay, and an
/// attempt to take them is refused this much later.
const CLOSING_TIME: Duration = Duration::from_millis(500);
/// Every attempt at a lock looks through them. The oldest has had the most time to unlock, and goes first.
const CLOSINGS: usize = 16_384;

#[derive(Default)]
pub struct Claims {
    /// The tick at which each was last claimed, or first seen by this leader.
    sessions: BTreeMap<SessionId, u64>,
    /// Files whose locks may be about to go, and by when. Oldest first.
    closing: VecDeque<(Inode, Instant)>,
}

impl Claims {
    fn closing_now(&mut self) -> &mut VecDeque<(Inode, Instant)> {
        let now = Instant::now();
        while self.closing.pop_front_if(|(_, until)| *until <= now).is_some() {}
        &mut self.closing
    }
}

impl Leader {
    pub fn note_closing(&self, inode: Inode) -> Answer {
        let mut claims = self.claims.lock();
        let closing = claims.closing_now();
        if closing.len() == CLOSINGS {
            closing.pop_front();
        }
        closing.push_back((inode, Instant::now() + CLOSING_TIME));
        Ok(Reply::Done)
    }

    /// Gives a lock whose file has just been closed the time to go, so that it is not in `lock`'s way.
    pub(super) async fn await_closing(&self, inode: Inode, lock: &Lock) {
        let closing = self.claims.lock().closing_now().iter().rfind(|(file, _)| *file == inode).copied();
        let Some((_, until)) = closing else { return };
        // A mount keeps its own calls in order, so its unlock would be waiting behind this one.
        let held = self.state().await.conflict(inode, lock);
        if held.is_some_and(|held| held.session != lock.session) {
            self.await_unlock(inode, lock, until).await;
        }
    }

    pub async fn keep_alive(
        &self,
        client: ClientId,
        session: Guard,
        open: Vec<Inode>,
        as_of: Stamp,
    ) -> Answer {
        let now = self.tick();
        if let Some(session) = session
            && let Some(claimed) = self.claims.lock().sessions.get_mut(&session)
        {
            *claimed = now;
        }
        let listed = if as_of.0 == self.era { as_of.1.min(now) } else { 0 };
        let has_orphans = {
            let mut orphans = self.orphans.lock();
            orphans.take_list(client, &open, listed, now);
            !orphans.is_empty()
        };
        self.confirm().await?;
        let hurry = has_orphans && self.is_short_of_space();
        let state = self.state().await;
        self.note_open(&state, &open);
        state.check_guard(session)?;
        Ok(Reply::Alive { stamp: (self.era, self.tick()), hurry, quota_epoch: self.quota_epoch(&state) })
    }

    pub(super) async fn expire_sessions(&self) -> Result<usize> {
        let (mut silent, now) = (Vec::new(), self.tick());
        self.for_each(SESSIONS, SessionId(0), |_, session, lives| {
            if lives
                && now.saturating_sub(*self.claims.lock().sessions.entry(session).or_insert(now))
                    >= SESSION_TICKS
            {
                silent.push(session);
            }
            true
        })
        .await;
        for session in &silent {
            self.commit(Command::Expire { session: *session }).await?;
            self.claims.lock().sessions.remove(session);
        }
        Ok(silent.len())
    }

    /// Rounds overlap, so that a file that is slow to seal holds back no other lock. It never returns.
    pub(super) async fn free_locks(&self) {
        let (begun, name) = (Turns::default(), "free locks");
        self.jobs.record(name, Ok(0));
        let rounds = stream::repeat(()).then(|()| sleep(FREE_EVERY));
        let round =
            |()| async { self.jobs.record(name, self.release_lapsed(&begun).await.as_ref().copied()) };
        rounds.for_each_concurrent(None, round).boxed().await;
    }

    /// A lock is freed only after its file is sealed, so that writes which its last holder still
    /// has on their way can never land.
    async fn release_lapsed(&self, begun: &Turns<(SessionId, Option<Inode>)>) -> Result<usize> {
        let mut releases = Vec::new();
        self.for_each(SESSIONS, SessionId(0), |state, session, lives| {
            if !lives {
                releases.push((session, None));
                releases.extend(
                    state.kv.under(LOCKED, session, Inode(0)).map(|(inode, ())| (session, Some(inode))),
                );
            }
            true
        })
        .await;
        let release = |(session, inode): (SessionId, Option<Inode>)| async move {
            let Some(_begun) = begun.try_take((session, inode)) else { return Ok(0) };
            if let Some(inode) = inode {
                self.seal_in_turn(inode, None).await?;
            }
            self.commit(Command::Release { session, inode }).await?;
            self.locks_changed.notify_waiters();
            Ok(usize::from(inode.is_some()))
        };
        join_all(releases.into_iter().map(release)).await.into_iter().sum()
    }
}
