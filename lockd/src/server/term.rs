//! The store while this server owns the journal.
//!
//! An operation runs at once, on a state that may be ahead of the journal. Its answer is then held until a
//! batch that was taken after it is confirmed. That one rule makes writes durable and reads fresh, refusals
//! included. If the batch fails, the whole state is thrown away with the term.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cairn_journal::Epoch;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::claim_waits::ClaimWaits;
use super::subscriptions::Subscriptions;
use crate::proto::etcd::ResponseHeader;
use crate::refusal;
use crate::store::{self, Result, Store};

/// The most that the lease clock gains between two batches. So it stops while the journal stalls.
const MAX_CLOCK_STEP: Duration = Duration::from_millis(250);
/// While the journal stalls, requests are refused once this many wait, or their records take this many bytes.
const MAX_WAITING: (usize, usize) = (100_000, 256 << 20);
/// Compacted changes stay for one or two of these, so that watchers who keep up miss none.
const TRIM_DELAY: Duration = Duration::from_millis(500);

pub(super) struct Term {
    /// The id that this owner has in the journal.
    pub owner: u64,
    pub ended: CancellationToken,
    /// The fields of a reply's header that never change.
    pub header: ResponseHeader,
    history_limit: usize,
    state: Mutex<State>,
    work: Condvar,
}

pub(super) struct State {
    pub store: Store,
    /// The last revision that is known to be in the journal.
    pub confirmed: i64,
    pub subscriptions: Subscriptions,
    pub claim_waits: ClaimWaits,
    pub standbys: Vec<String>,
    next: Batch,
    closed: bool,
    /// Set while an operation runs. If it stays set, one panicked, and the store may be half changed.
    torn: bool,
    /// The lease clock's reading when the last batch was taken, and when that was.
    clock: (Duration, Instant),
    /// The revision to trim the history to, and when.
    trim: (i64, Instant),
}

/// Operations that one commit or check confirms.
#[derive(Default)]
pub(super) struct Batch {
    pub records: Vec<Vec<u8>>,
    /// The state just after these operations, if the log is due to be rolled over.
    pub checkpoint: Option<Box<dyn Iterator<Item = Vec<u8>> + Send>>,
    bytes: usize,
    waiting: Vec<oneshot::Sender<()>>,
    revision: i64,
}

impl Batch {
    pub fn is_awaited(&self) -> bool {
        !self.waiting.is_empty()
    }
}

impl Term {
    pub fn new(store: Store, owner: u64, epoch: Epoch, history_limit: usize) -> Arc<Term> {
        let header =
            ResponseHeader { cluster_id: store.cluster_id, raft_term: epoch.0, ..Default::default() };
        let mut state = State {
            confirmed: store.history.revision,
            store,
            subscriptions: Subscriptions::default(),
            claim_waits: ClaimWaits::default(),
            standbys: Vec::new(),
            next: Batch::default(),
            closed: false,
            torn: false,
            clock: (Duration::ZERO, Instant::now()),
            trim: (-1, Instant::now()),
        };
        state.seal();
        let (state, work) = (Mutex::new(state), Condvar::new());
        Arc::new(Term { owner, ended: CancellationToken::new(), header, history_limit, state, work })
    }

    /// The state, which may hold what is not yet confirmed.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Runs `operation` now. The future gives its result and the revision after it, once they are safe to reveal.
    pub fn execute<R, F: FnOnce(&mut State) -> Result<R>>(
        &self,
        operation: F,
    ) -> impl Future<Output = Result<(R, i64)>> + use<R, F> {
        let begun = self.begin(operation);
        async {
            let (result, confirmation) = begun?;
            confirmation.await.map_err(|_| refusal::OWNER_CHANGED)?;
            result
        }
    }

    fn begin<R>(
        &self,
        operation: impl FnOnce(&mut State) -> Result<R>,
    ) -> Result<(Result<(R, i64)>, Confirmation)> {
        let mut state = self.state();
        refusal::NO_OWNER.when(state.closed || state.torn)?;
        refusal::BUSY.when(state.next.waiting.len() >= MAX_WAITING.0 || state.next.bytes >= MAX_WAITING.1)?;
        state.torn = true;
        state.expire_leases();
        let result = operation(&mut state);
        state.seal();
        state.torn = false;
        let (confirm, confirmation) = oneshot::channel();
        state.next.waiting.push(confirm);
        let revision = state.store.history.revision;
        drop(state);
        self.work.notify_one();
        Ok((result.map(|reply| (reply, revision)), confirmation))
    }

    /// Takes what has gathered, after waiting up to `patience` for a request. After the `last` none is accepted.
    ///
    /// Gives nothing once an operation has panicked.
    pub fn next_batch(&self, patience: Duration, log_size: Option<u64>, last: bool) -> Option<Batch> {
        let mut state = self.state();
        if !state.next.is_awaited() && !last {
            self.work.wait_for(&mut state, patience);
        }
        if state.torn {
            return None;
        }
        state.closed = last;
        state.clock = (state.expire_leases(), Instant::now());
        state.bound_history(self.history_limit);
        let mut batch = std::mem::take(&mut state.next);
        let store = &state.store;
        batch.revision = store.history.revision;
        if log_size.is_some_and(|size| size > (store.size() + store.history.kept_bytes()) as u64) {
            batch.checkpoint = Some(Box::new(store.checkpoint()));
        }
        Some(batch)
    }

    pub fn confirm(&self, batch: Batch) {
        let mut guard = self.state();
        let state = &mut *guard;
        let changes = state.store.history.since(state.confirmed + 1);
        state.subscriptions.publish(changes.take_while(|change| change.kv.mod_revision <= batch.revision));
        state.confirmed = batch.revision;
        drop(guard);
        batch.waiting.into_iter().for_each(|confirm| _ = confirm.send(()));
    }

    pub fn set_standbys<'a>(&self, notes: impl Iterator<Item = &'a [u8]>) {
        self.state().standbys = notes.map(|note| String::from_utf8_lossy(note).into_owned()).collect();
    }

    /// Fails all that waits.
    pub fn end(&self) {
        let mut state = self.state();
        state.closed = true;
        state.next = Batch::default();
        state.claim_waits = ClaimWaits::default();
        self.ended.cancel();
    }
}

type Confirmation = oneshot::Receiver<()>;

impl State {
    /// Ends the operation under way, and adds its effects to the next batch.
    fn seal(&mut self) {
        let Some(entry) = self.store.seal() else { return };
        self.claim_waits.wake(&entry.changes, &self.store);
        for record in store::encode(&entry) {
            self.next.bytes += record.len();
            self.next.records.push(record);
        }
    }

    /// Returns the lease clock's reading. It never runs ahead of real time, so no lease ends early.
    fn expire_leases(&mut self) -> Duration {
        let now = self.clock.0 + self.clock.1.elapsed().min(MAX_CLOCK_STEP);
        while let Some(lease) = self.store.leases.due(now) {
            self.store.end_lease(lease);
            self.seal();
        }
        now
    }

    fn bound_history(&mut self, limit: usize) {
        if let Some(revision) = self.store.history.overflow(limit) {
            self.store.compact_to(revision);
            self.seal();
        }
        if Instant::now() >= self.trim.1 {
            self.store.history.trim(self.trim.0);
            self.trim = (self.store.history.compacted.min(self.confirmed), Instant::now() + TRIM_DELAY);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;

    #[test]
    fn half_an_operation_is_neither_journaled_nor_read() {
        let term = Term::new(Store::default(), 1, Epoch(1), 1 << 20);
        assert!(term.next_batch(Duration::ZERO, None, false).is_some());
        let half = |state: &mut State| -> Result<()> {
            state.store.end_lease(7);
            panic!("a fault");
        };
        assert!(catch_unwind(AssertUnwindSafe(|| term.begin(half))).is_err());
        assert!(term.begin(|_| Ok(())).is_err());
        assert!(term.next_batch(Duration::ZERO, None, false).is_none());
    }
}
