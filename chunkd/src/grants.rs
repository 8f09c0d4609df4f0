//! Calls from granted clients. Each needs a grant that the masters have lately listed, and a pass.

use crate::Chunkd;
use bytes::{Bytes, BytesMut};
use cairn_wire::{
    block::{self, Header},
    chunk_api::{Fault, Op, Reply, Request, ShardCall},
    grant::LIST_LIFE,
    ids::{ChunkId, GrantId},
    index::Index,
    limits::{DESCRIBED, HEARTBEAT},
    location::Peer,
    pass::{Pass, hash_of_chain},
    rpc::Service,
};
use futures::{FutureExt, future::BoxFuture};
use std::{collections::BTreeSet, ops::Range, sync::Arc};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

type Answer = BoxFuture<'static, (Result<Reply, Fault>, Bytes)>;

#[derive(Default)]
struct List {
    grants: BTreeSet<GrantId>,
    digest: u64,
    /// When the report was begun whose answer last confirmed it.
    asked: Option<Instant>,
}

impl List {
    fn has(&self, grant: GrantId) -> bool {
        self.grants.contains(&grant) && self.asked.is_some_and(|asked| asked.elapsed() < LIST_LIFE)
    }
}

#[derive(Default)]
pub struct Grants(watch::Sender<List>);

impl Grants {
    pub fn digest(&self) -> u64 {
        self.0.borrow().digest
    }

    /// Takes the answer to a report. Without a new list, the present one still holds.
    pub fn confirm(&self, asked: Instant, new: Option<(Vec<GrantId>, u64)>) {
        self.0.send_modify(|list| {
            list.asked = Some(asked);
            if let Some((grants, digest)) = new {
                (list.grants, list.digest) = (grants.into_iter().collect(), digest);
            }
        });
    }

    /// A grant that was made a moment ago comes with the next answer.
    pub async fn await_listing(&self, grant: GrantId) {
        if !self.0.borrow().has(grant) {
            let mut lists = self.0.subscribe();
            drop(timeout(2 * HEARTBEAT, lists.wait_for(|list| list.has(grant)).map(drop)).await);
        }
    }
}

fn refused() -> Fault {
    Fault::Failed("the grant does not allow this call".into())
}

/// The longest range around `at` that the passes cover without a gap.
fn readable_around(passes: &[Pass], at: u32) -> Option<Range<u32>> {
    let mut ranges: Vec<Range<u32>> = passes.iter().map(|pass| pass.readable.clone()).collect();
    ranges.sort_by_key(|range| range.start);
    let mut joined: Vec<Range<u32>> = Vec::new();
    for range in ranges {
        match joined.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => joined.push(range),
        }
    }
    joined.into_iter().find(|range| range.contains(&at))
}

/// A run of blocks without the bytes outside `readable`, which may be another file's. It ends before a block of
/// which that cannot be told.
fn trim(chunk: ChunkId, run: Bytes, readable: &Range<u32>) -> Result<(u32, Bytes), Fault> {
    let (mut parts, mut at, mut end) = (Vec::new(), 0, 0);
    let mut is_untouched = true;
    while let Ok(header) = Header::parse(&run[at..]) {
        let kept = header.offset.max(readable.start)..header.end().min(readable.end);
        let stored = run.slice(at..at + header.size());
        if kept == (header.offset..header.end()) {
            // A header that damage has changed could make the block seem to lie inside.
            if !Header::is_placed_in(chunk, &stored) {
                break;
            }
            parts.push(stored);
        } else {
            if kept.is_empty() || Header::verify(chunk, &stored).is_err() {
                break;
            }
            let data = block::data(&header, &stored)?;
            let wanted = (kept.start - header.offset) as usize..(kept.end - header.offset) as usize;
            let mut cut = Vec::new();
            block::encode_as(&mut cut, header.origin, &data[wanted], true);
            block::place(&mut cut, chunk, kept.start);
            parts.push(cut.into());
            is_untouched = false;
        }
        (at, end) = (at + header.size(), kept.end);
    }
    match parts.len() {
        0 => Err(Fault::Damaged),
        _ if is_untouched => Ok((end, run.slice(..at))),
        _ => Ok((end, parts.concat().into())),
    }
}

impl Chunkd {
    pub(crate) fn answer_granted(
        self: Arc<Self>,
        grant: GrantId,
        request: Request,
        payload: BytesMut,
    ) -> Answer {
        self.start_if_allowed(grant, request, payload)
            .unwrap_or_else(|fault| std::future::ready((Err(fault), Bytes::new())).boxed())
    }

    fn start_if_allowed(
        self: Arc<Self>,
        grant: GrantId,
        mut request: Request,
        payload: BytesMut,
    ) -> Result<Answer, Fault> {
        if !self.grants.0.borrow().has(grant) {
            return Err(Fault::Failed(
                "the grant is revoked, or this chunkd has not heard from the masters".into(),
            ));
        }
        let (chunk, passes) = (request.chunk, std::mem::take(&mut request.passes));
        let is_genuine = |pass: &Pass| self.credentials.passes.is_genuine(grant, chunk, pass);
        if !(1..=DESCRIBED).contains(&passes.len()) || !passes.iter().all(is_genuine) {
            return Err(refused());
        }
        // Rebuilding calls the chunkds that the stripe names, so it must be the masters' own.
        if let Op::Recover { stripe, .. } = &request.op
            && passes[0].chain != stripe.digest()
        {
            return Err(refused());
        }
        match &mut request.op {
            Op::Append { chain, .. } | Op::Pack { chain } => {
                self.check_append(&passes[0], chain, !payload.is_empty())?;
                // A block in another's name would pass for that writer's own.
                if !block::headers(&payload)?.iter().all(|(_, header)| grant.owns(header.origin.writer.0)) {
                    return Err(refused());
                }
                Ok(self.start(request, payload))
            }
            Op::Read { range }
            | Op::Recover { range, .. }
            | Op::Shard { call: ShardCall::Read { range }, .. } => {
                let readable = readable_around(&passes, range.start).ok_or_else(refused)?;
                range.end = range.end.min(readable.end);
                Ok(narrow(self.start(request, payload), move |_, run| {
                    let (end, run) = trim(chunk, run, &readable)?;
                    Ok((Reply::Blocks { end }, run))
                }))
            }
            // The passes must cover the whole file. A replica's starts with the chunk, but only a shard's index says
            // where that starts, or where either ends.
            Op::Locate if readable_around(&passes, 0).is_none() => Err(refused()),
            Op::Locate | Op::Shard { call: ShardCall::Locate, .. } => {
                Ok(narrow(self.start(request, payload), move |located, index| {
                    let blocks = Index::decode(chunk, u64::MAX, &index).unwrap_or_default();
                    let readable = readable_around(&passes, blocks.start()).ok_or_else(refused)?;
                    if (1..=readable.end).contains(&blocks.end()) {
                        Ok((located, index))
                    } else {
                        Err(refused())
                    }
                }))
            }
            Op::Create { .. }
            | Op::Forward { .. }
            | Op::Freeze { .. }
            | Op::Fill { .. }
            | Op::Repack { .. }
            | Op::Encode(_)
            | Op::Shard { .. }
            | Op::Verify
            | Op::FindMissing { .. }
            | Op::Kept(_) => Err(refused()),
        }
    }

    /// A caller that chose its own chain could make the replicas differ, or have this chunkd call any address.
    fn check_append(&self, pass: &Pass, chain: &[Peer], has_blocks: bool) -> Result<(), Fault> {
        let only_asks_length = chain.is_empty() && !has_blocks && !pass.chain.is_empty();
        let is_its_chain = pass.chain == hash_of_chain(self.identity.server, chain);
        let is_allowed = only_asks_length || is_its_chain && (pass.may_write || !has_blocks);
        if is_allowed { Ok(()) } else { Err(refused()) }
    }
}

/// Has `fit` look at a successful answer before it is sent.
fn narrow(
    answer: Answer,
    fit: impl FnOnce(Reply, Bytes) -> Result<(Reply, Bytes), Fault> + Send + 'static,
) -> Answer {
    let narrowed = async move {
        let (reply, payload) = answer.await;
        match reply.and_then(|reply| fit(reply, payload)) {
            Ok((reply, payload)) => (Ok(reply), payload),
            Err(fault) => (Err(fault), Bytes::new()),
        }
    };
    narrowed.boxed()
}

#[cfg(test)]
mod tests {
    use super::*;
    use cairn_wire::{block::Origin, limits::BLOCK_BYTES};

    const CHUNK: ChunkId = ChunkId(7);

    #[test]
    fn blocks_are_cut_to_what_may_be_read_and_end_before_damage() {
        let data: Vec<u8> = (0..3 * BLOCK_BYTES).map(|at| (at % 251) as u8).collect();
        let mut run = block::encode_placed(CHUNK, Origin::default(), &data);
        let sent = |run: &[u8], readable: Range<u32>| {
            let (_, run) = trim(CHUNK, Bytes::copy_from_slice(run), &readable)?;
            let blocks = block::salvage(CHUNK, &run);
            assert_eq!(blocks.iter().map(|(_, header)| header.size()).sum::<usize>(), run.len());
            let parts = blocks.iter().map(|(at, header)| block::data_at(header, &run, *at).unwrap());
            Ok::<_, Fault>(parts.collect::<Vec<_>>().concat())
        };
        assert_eq!(sent(&run, 100..150_000).unwrap(), data[100..150_000]);
        assert_eq!(sent(&run, 0..u32::MAX).unwrap(), data);
        *run.last_mut().unwrap() ^= 1;
        assert_eq!(sent(&run, 100..150_000).unwrap(), data[100..2 * BLOCK_BYTES]);
        run[0] ^= 1;
        assert_eq!(sent(&run, 100..150_000), Err(Fault::Damaged));
    }
}
