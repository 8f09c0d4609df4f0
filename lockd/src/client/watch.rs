//! Watches that go on where they were after a failover.

use bytes::Bytes;
use futures::{StreamExt, stream};
use tonic::{Status, Streaming};

use super::{Client, Error, PAUSE, Result, is_transient, streaming};
use crate::layout::KeyRange;
use crate::proto::etcd::{Event, WATCH, WatchCreateRequest, WatchRequest, WatchResponse};
use crate::refusal;

/// The changes to some keys: each once, in order.
pub struct Watch {
    client: Client,
    /// Its `start_revision` is where to resume.
    request: WatchCreateRequest,
    replies: Option<Streaming<WatchResponse>>,
}

impl Client {
    /// Starts a watch. It sees every change made after this returns, or from the request's `start_revision`.
    pub async fn watch(&self, request: WatchCreateRequest) -> Result<Watch> {
        let request = WatchCreateRequest { progress_notify: true, fragment: false, ..request };
        let mut watch = Watch { client: self.clone(), request, replies: None };
        watch.resume().await?;
        Ok(watch)
    }

    /// Watches one key or file.
    pub async fn watch_key(&self, key: impl Into<Bytes>) -> Result<Watch> {
        self.watch_range(KeyRange::single(key), 0).await
    }

    /// Watches all keys that start with `prefix`.
    pub async fn watch_prefix(&self, prefix: impl Into<Bytes>) -> Result<Watch> {
        self.watch_range(KeyRange::prefix(prefix), 0).await
    }

    pub(crate) async fn watch_range(&self, range: KeyRange, start_revision: i64) -> Result<Watch> {
        self.watch(WatchCreateRequest {
            key: range.key,
            range_end: range.end,
            start_revision,
            ..Default::default()
        })
        .await
    }

    /// Calls `look` now and after each change in `range`, until it finds something.
    pub(super) async fn until<T, F>(&self, range: KeyRange, look: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<Option<T>>>,
    {
        let mut watch: Option<Watch> = None;
        loop {
            if let Some(found) = look().await? {
                return Ok(found);
            }
            match &mut watch {
                None => watch = Some(self.watch_range(range.clone(), 0).await?),
                Some(changes) => match changes.next().await {
                    Err(Error::Compacted) => watch = None,
                    events => drop(events?),
                },
            }
        }
    }
}

impl Watch {
    /// The next events: one or more whole revisions. Dropping the future loses none.
    ///
    /// A watch that falls too far behind fails with [`Error::Compacted`].
    pub async fn next(&mut self) -> Result<Vec<Event>> {
        loop {
            let Some(replies) = &mut self.replies else {
                self.resume().await?;
                continue;
            };
            match replies.message().await {
                Ok(Some(reply)) if reply.canceled => {
                    self.replies = None;
                    return Err(cancellation(reply));
                }
                Ok(Some(WatchResponse { events, header, .. })) => {
                    let last = events.last().and_then(|event| event.kv.as_ref()).map(|kv| kv.mod_revision);
                    let seen = last.unwrap_or(header.unwrap_or_default().revision);
                    self.request.start_revision = self.request.start_revision.max(seen + 1);
                    if !events.is_empty() {
                        return Ok(events);
                    }
                }
                Err(status) if !is_transient(&status) => return Err(status.into()),
                Ok(None) | Err(_) => {
                    self.replies = None;
                    tokio::time::sleep(PAUSE).await;
                }
            }
        }
    }

    async fn resume(&mut self) -> Result<()> {
        let attempt = |channel, metadata| {
            let create = WatchRequest { create: Some(self.request.clone()), ..Default::default() };
            async {
                let mut replies =
                    streaming(channel, metadata, WATCH, stream::iter([create]).chain(stream::pending()))
                        .await?;
                let created: WatchResponse = replies.message().await?.ok_or(refusal::OWNER_CHANGED)?;
                Ok((created, replies))
            }
        };
        let (created, replies) = self.client.persist(std::time::Duration::ZERO, attempt).await?;
        if created.canceled {
            return Err(cancellation(created));
        }
        if self.request.start_revision == 0 {
            self.request.start_revision = created.header.unwrap_or_default().revision + 1;
        }
        self.replies = Some(replies);
        Ok(())
    }
}

fn cancellation(reply: WatchResponse) -> Error {
    match reply.cancel_reason {
        _ if reply.compact_revision != 0 => Error::Compacted,
        why if why == refusal::DENIED.1 => Status::from(refusal::DENIED).into(),
        why => Error::Invalid(why),
    }
}
