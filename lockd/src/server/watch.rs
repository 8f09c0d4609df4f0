//! etcd's watch stream: any number of watchers, each of which gets whole revisions in order.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use prost::Message;
use tokio::time::{Instant, Interval, MissedTickBehavior};

use super::context::Context;
use super::subscriptions::Inbox;
use crate::layout::KeyRange;
use crate::proto::etcd::*;
use crate::refusal;
use crate::store::{Change, Result, Right, Store};

/// A reply ends with the revision that takes it past this many bytes, or past this many changes looked at.
const MAX_REPLY: (usize, usize) = (1 << 20, 10_000);
const MAX_WATCHERS: usize = 100_000;
/// How often a watcher that asked is told the revision, so that it can resume from a recent one.
const PROGRESS: Duration = Duration::from_secs(5);
/// The id of a reply that is for no one watcher.
const NO_WATCHER: i64 = -1;

struct Watcher {
    range: KeyRange,
    request: WatchCreateRequest,
}

pub(super) struct WatchStream {
    context: Context,
    inbox: Arc<Inbox>,
    watchers: BTreeMap<i64, Watcher>,
    next_id: i64,
    /// The watcher that was served last. They take turns.
    served: i64,
    replies: VecDeque<WatchResponse>,
    /// Replies that say all up to their revision was sent, and wait until that is so.
    progress: Vec<WatchResponse>,
    ticks: Interval,
}

impl WatchStream {
    pub fn serve(
        context: Context,
        requests: impl Stream<Item = Result<WatchRequest>> + Unpin,
    ) -> impl Stream<Item = Result<WatchResponse>> {
        let mut ticks = tokio::time::interval_at(Instant::now() + PROGRESS, PROGRESS);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (inbox, watchers, replies, progress) = Default::default();
        let stream =
            WatchStream { context, inbox, watchers, next_id: 0, served: 0, replies, progress, ticks };
        futures::stream::try_unfold((stream, requests.fuse()), |(mut stream, mut requests)| async {
            Ok(Some((stream.next(&mut requests).await?, (stream, requests))))
        })
    }

    async fn next(
        &mut self,
        requests: &mut (impl Stream<Item = Result<WatchRequest>> + Unpin),
    ) -> Result<WatchResponse> {
        loop {
            if let Some(reply) = self.replies.pop_front() {
                return Ok(reply);
            }
            tokio::select! {
                () = self.context.term.ended.cancelled() => return Err(refusal::OWNER_CHANGED.into()),
                Some(request) = requests.next() => self.obey(request?).await?,
                () = self.inbox.bell.notified() => self.read_history(),
                _ = self.ticks.tick() => {
                    let asking = self.watchers.iter().filter(|(_, watcher)| watcher.request.progress_notify);
                    self.report_progress(asking.map(|(&id, _)| id).collect()).await?;
                }
            }
        }
    }

    async fn obey(&mut self, request: WatchRequest) -> Result<()> {
        if let Some(create) = request.create {
            self.create(create).await?;
        } else if let Some(WatchCancelRequest { watch_id }) = request.cancel {
            self.cancel(watch_id, WatchResponse::default());
        } else if request.progress.is_some() {
            self.report_progress(vec![NO_WATCHER]).await?;
        }
        Ok(())
    }

    async fn create(&mut self, mut request: WatchCreateRequest) -> Result<()> {
        // Copied, since a request's bytes share a larger buffer.
        let key = Bytes::copy_from_slice(if request.key.is_empty() { b"\0" } else { &request.key });
        let range = KeyRange { key, end: Bytes::copy_from_slice(&request.range_end) };
        (request.key, request.range_end) = Default::default();
        while self.watchers.contains_key(&self.next_id) {
            self.next_id += 1;
        }
        let id = if request.watch_id == 0 { self.next_id } else { request.watch_id };
        let Context { term, caller, .. } = self.context.clone();
        let registration = term.execute(|state| {
            let history = &state.store.history;
            let start =
                if request.start_revision == 0 { history.revision + 1 } else { request.start_revision };
            if range.is_empty() {
                return Ok(Err("mvcc: watcher range is empty"));
            } else if self.watchers.contains_key(&id) || id == NO_WATCHER {
                return Ok(Err("mvcc: duplicate watch ID provided on the WatchStream"));
            } else if self.watchers.len() >= MAX_WATCHERS {
                return Ok(Err("this stream has too many watchers"));
            } else if state.store.authorize_range(&caller, &range, 0, Right::Read).is_err() {
                return Ok(Err(refusal::DENIED.1));
            }
            if start <= history.revision {
                self.inbox.due.lock().insert(id, start);
                self.inbox.bell.notify_one();
            }
            state.subscriptions.insert(&self.inbox, id, &range, start);
            self.next_id += i64::from(request.watch_id == 0);
            self.watchers.insert(id, Watcher { range, request });
            Ok(Ok(Some(history.compacted).filter(|&compacted| start < compacted)))
        });
        let (outcome, revision) = registration.await?;
        let created = WatchResponse { created: true, ..self.reply(id, revision) };
        match outcome {
            Ok(compacted) => {
                self.replies.push_back(created);
                if let Some(compact_revision) = compacted {
                    self.cancel(id, WatchResponse { compact_revision, ..Default::default() });
                }
            }
            Err(why) => {
                let cancel_reason = why.to_owned();
                self.replies.push_back(WatchResponse {
                    watch_id: NO_WATCHER,
                    canceled: true,
                    cancel_reason,
                    ..created
                });
            }
        }
        Ok(())
    }

    fn cancel(&mut self, id: i64, why: WatchResponse) {
        let Some(watcher) = self.watchers.remove(&id) else { return };
        let mut state = self.context.term.state();
        state.subscriptions.remove(&self.inbox, id, &watcher.range);
        let header = Some(self.context.header(state.confirmed));
        self.replies.push_back(WatchResponse { header, watch_id: id, canceled: true, ..why });
        self.progress.retain(|reply| reply.watch_id != id);
    }

    async fn report_progress(&mut self, ids: Vec<i64>) -> Result<()> {
        if !ids.is_empty() {
            let ((), revision) = self.context.term.execute(|_| Ok(())).await?;
            self.progress.retain(|reply| ids.binary_search(&reply.watch_id).is_err());
            let replies: Vec<_> = ids.into_iter().map(|id| self.reply(id, revision)).collect();
            self.progress.extend(replies);
            self.inbox.bell.notify_one();
        }
        Ok(())
    }

    /// Makes a reply for the next watcher that is behind. If none is, the progress reports have come true.
    fn read_history(&mut self) {
        let term = self.context.term.clone();
        let state = term.state();
        let mut due = self.inbox.due.lock();
        let turn = due.range((Bound::Excluded(self.served), Bound::Unbounded)).chain(due.iter()).next();
        let Some((&id, &from)) = turn else {
            // Later events may have gone out meanwhile, and a client must not be set back.
            let header = Some(self.context.header(state.confirmed));
            let reports = self.progress.drain(..).map(|reply| WatchResponse { header, ..reply });
            return self.replies.extend(reports);
        };
        self.served = id;
        due.remove(&id);
        self.inbox.bell.notify_one();
        let history = &state.store.history;
        let Some(watcher) = self.watchers.get(&id) else { return };
        if from.max(1) < history.trimmed {
            let cancel_reason = "the watcher fell behind the history".to_owned();
            let why =
                WatchResponse { compact_revision: history.compacted, cancel_reason, ..Default::default() };
            drop(due);
            drop(state);
            return self.cancel(id, why);
        }
        let mut reply = self.reply(id, state.confirmed);
        let (mut bytes, mut revision) = (0, 0);
        let changes = history.since(from).take_while(|change| change.kv.mod_revision <= state.confirmed);
        for (seen, change) in changes.enumerate() {
            if change.kv.mod_revision != revision && (bytes > MAX_REPLY.0 || seen > MAX_REPLY.1) {
                due.insert(id, change.kv.mod_revision);
                break;
            }
            revision = change.kv.mod_revision;
            if let Some(event) = self.event(watcher, change, &state.store) {
                bytes += event.encoded_len();
                reply.events.push(event);
            }
        }
        if watcher.request.fragment {
            self.replies.extend(fragments(reply));
        } else if !reply.events.is_empty() {
            self.replies.push_back(reply);
        }
    }

    fn event(&self, watcher: &Watcher, change: &Change, store: &Store) -> Option<Event> {
        let kind = if change.kv.version == 0 { event::DELETE } else { event::PUT };
        let wanted = watcher.range.contains(&change.kv.key)
            && !watcher.request.filters.contains(&kind)
            && store.authorize(&self.context.caller, &change.kv.key, Right::Read).is_ok();
        let prev_kv = (wanted && watcher.request.prev_kv).then(|| store.history.before(change)).flatten();
        wanted.then(|| Event { kind, kv: Some(KeyValue::clone(&change.kv)), prev_kv: prev_kv.cloned() })
    }

    fn reply(&self, watch_id: i64, revision: i64) -> WatchResponse {
        WatchResponse { header: Some(self.context.header(revision)), watch_id, ..Default::default() }
    }
}

/// Cuts a reply into parts, for a client that can put them together again.
fn fragments(mut whole: WatchResponse) -> impl Iterator<Item = WatchResponse> {
    let mut events = std::mem::take(&mut whole.events).into_iter().peekable();
    std::iter::from_fn(move || {
        let mut bytes = events.peek()?.encoded_len();
        let mut part = WatchResponse { events: events.next().into_iter().collect(), ..whole.clone() };
        while let Some(event) = events.next_if(|event| bytes + event.encoded_len() <= MAX_REPLY.0) {
            bytes += event.encoded_len();
            part.events.push(event);
        }
        Some(WatchResponse { fragment: events.peek().is_some(), ..part })
    })
}

impl Drop for WatchStream {
    fn drop(&mut self) {
        let mut state = self.context.term.state();
        for (&id, watcher) in &self.watchers {
            state.subscriptions.remove(&self.inbox, id, &watcher.range);
        }
    }
}
