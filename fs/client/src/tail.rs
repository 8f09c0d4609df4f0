//! The end of a file. Only an open chunk's replicas know it.

use crate::{Error, Result, Shared, leases::Leased, open_files::OpenFile};
use bytes::Bytes;
use cairn_wire::{
    chunk_api::{self, Fault, Op, Tail},
    ids::{ChunkId, Inode},
    limits::LEASE,
    location::Peer,
    master_api::{Guard, Mark, Reply, Request},
    node::{Attr, Extent, View},
    refusal::Refusal,
};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// How often a sync asks again for a seal that only dead chunkds could allow.
const ASK_AGAIN: Duration = Duration::from_millis(500);
/// After a chunk has failed with nothing landed, and each time again, the pause grows by the first
/// of these up to the second. A chain that the master can reach and the writer cannot is then no storm.
const PAUSE: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(1));

/// How long to wait before the next chunk is tried, when this many had failed before the last.
pub fn pause_after(failures: u32) -> Duration {
    (PAUSE.0 * failures).min(PAUSE.1)
}

/// The replicas to which the primary passes blocks on.
pub fn followers(open: &Extent) -> Vec<Peer> {
    open.replicas.iter().skip(1).map(Peer::from).collect()
}

/// Queues a call to an open chunk's primary at once.
pub fn call_primary(
    shared: &Shared,
    open: &Extent,
    op: Op,
    blocks: Bytes,
) -> impl Future<Output = std::result::Result<Tail, Fault>> + use<> {
    let primary = open.replicas.first();
    let answer = primary.map(|primary| {
        chunk_api::call_with_passes(&shared.pool, &primary.into(), (open.chunk, &open.passes), op, blocks)
    });
    async move {
        match answer.ok_or(Fault::Closed)?.await? {
            (chunk_api::Reply::Tail(tail), _) => Ok(tail),
            (other, _) => Err(other.unexpected()),
        }
    }
}

/// Queues blocks for an open chunk's chain at once; without any, asks it for its length.
pub fn append(
    shared: &Shared,
    open: &Extent,
    (after, at): (Option<u64>, Option<u32>),
    sync: bool,
    blocks: Bytes,
) -> impl Future<Output = std::result::Result<Tail, Fault>> + use<> {
    let is_whole = open.replicas.iter().all(|replica| replica.up);
    let op = Op::Append { chain: followers(open), after, at, sync };
    let answer = is_whole.then(|| call_primary(shared, open, op, blocks));
    async move { answer.ok_or(Fault::Closed)?.await }
}

/// An open chunk's length, from its last replica: what that one has, all have. The master recalls the
/// view before it seals a chunk without freezing that replica, so a view taken just now is not misled.
async fn length(shared: &Shared, open: &Extent) -> std::result::Result<Tail, Fault> {
    let last = open.replicas.last().cloned().into_iter().collect();
    append(
        shared,
        &Extent { replicas: last, passes: open.passes.clone(), stripe: None, ..*open },
        (None, None),
        false,
        Bytes::new(),
    )
    .await
}

/// The attributes of a file whose open chunk, if it has one, ends at `tail`.
pub fn attr_with(view: &View, tail: Tail) -> Attr {
    let mut attr = view.attr.clone();
    attr.add_tail(tail.len, tail.time, view.stamped);
    attr
}

impl OpenFile {
    pub fn note_tail(&self, chunk: ChunkId, tail: Tail) {
        let mut known = self.tail.lock();
        if known.is_none_or(|(known, before, _)| known != chunk || before.len <= tail.len) {
            *known = Some((chunk, tail, Instant::now()));
        }
    }

    /// As `attr_now`, but a chunk's only writer knows its length without asking. That rests on a lease, and so on
    /// clocks, which is why reads and syncs do not use it.
    pub async fn stat(&self, shared: &Shared) -> Result<Attr> {
        // On a full disk the file must still be listed and deleted, so writes that wait for space are counted in.
        if let Some(waiting) = self.settle_unless_full(shared).await {
            let view = shared.any_view(self.inode, None).await?.view;
            let mut attr = view.attr.clone();
            attr.size += waiting;
            if let Some(carried) = &self.stream.lock().carried {
                carried.change.apply_to(&mut attr);
            }
            self.add_revision_to(&mut attr, &view, shared.id);
            return Ok(attr);
        }
        let leased = shared.leases.lock().view(self.inode).filter(|leased| leased.view.sole_writer);
        match leased.and_then(|leased| Some((self.known_tail(&leased.view)?, leased.view))) {
            Some(((tail, seen), view)) if seen.elapsed() < LEASE && !self.has_unpublished() => {
                Ok(attr_with(&view, tail))
            }
            _ => self.attr_now(shared, None).await,
        }
    }

    /// How long the view's open chunk is known to be at least, and since when.
    pub fn known_tail(&self, view: &View) -> Option<(Tail, Instant)> {
        let (chunk, tail, seen) = (*self.tail.lock())?;
        (view.open.as_ref()?.chunk == chunk).then_some((tail, seen))
    }
}

impl Shared {
    /// Returns once the chunk is sealed, by whomever.
    pub async fn seal(&self, inode: Inode, chunk: ChunkId) -> Result<Mark> {
        let sealed = self.masters.call(&Request::Seal { inode, chunk, writer: self.id }).await;
        self.leases.lock().recall(inode);
        match sealed? {
            Reply::Mark(mark) => Ok(mark),
            other => Err(other.into()),
        }
    }

    /// The file as it is now, with its extents from `offset` on if that is given, and the end of its open chunk. With `sync`, all of it is stable.
    pub async fn view_to_end(
        &self,
        inode: Inode,
        offset: Option<u64>,
        guard: Guard,
        sync: bool,
    ) -> Result<(Leased, Tail)> {
        loop {
            let leased = match offset {
                Some(offset) => self.view(inode, offset, guard).await,
                None => self.any_view(inode, guard).await,
            };
            let leased = self.note_expiry(guard, leased)?;
            let Some(open) = &leased.view.open else { return Ok((leased, Tail::default())) };
            let tail = match sync {
                true => append(self, open, (None, None), true, Bytes::new()).await,
                false => length(self, open).await,
            };
            if let Ok(tail) = tail {
                return Ok((leased, tail));
            }
            match self.seal(inode, open.chunk).await {
                Err(Error::Refused(Refusal::Unreadable)) if sync => sleep(ASK_AGAIN).await,
                sealed => _ = sealed?,
            }
        }
    }
}
