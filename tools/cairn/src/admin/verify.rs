//! Checks one file's content against every replica of it.

use super::{
    Admin,
    harm::{Harm, ask, harm_of},
    verify_stripes::{Flaw, Stripes},
};
use anyhow::Result;
use cairn_wire::{
    block,
    chunk_api::{Fault, Op, Reply as ChunkReply},
    ids::{ChunkId, ClientId, Inode, ServerId},
    location::{Location, Peer},
    master_api::{Question, Reply, Request},
    node::{Extent, INLINE_CHUNK, View},
    turns::Turns,
    version::Level,
};
use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use serde::Serialize;
use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    ops::Range,
    time::Duration,
};

/// Each chunkd rereads one replica at a time, so this many keep a large cluster's disks busy.
const CHUNKS_AT_ONCE: usize = 8;
/// A seal that takes longer is waiting for a dead chunkd.
const SEALING_TIME: Duration = Duration::from_secs(10);
/// How often a chunk is followed to its new place when it moves during its check.
const MOVES: usize = 5;

#[derive(Debug, Serialize)]
pub struct Finding {
    pub harm: Harm,
    /// In the file. It is empty where the length is not known.
    #[serde(flatten)]
    pub range: Range<u64>,
    pub chunkd: Option<String>,
    pub detail: String,
}

type Ranges = Vec<Range<u32>>;

pub struct Verifier<'a> {
    admin: &'a Admin,
    /// What each replica that has been read has sound. The many files that may share it need not read it again.
    sound: RefCell<HashMap<(ChunkId, ServerId), Ranges>>,
    reading: Turns<ChunkId>,
    pub replicas_read: Cell<u64>,
    pub stripes: Stripes<'a>,
}

impl<'a> Verifier<'a> {
    pub fn new(admin: &'a Admin) -> Verifier<'a> {
        Verifier {
            admin,
            sound: RefCell::default(),
            reading: Turns::default(),
            replicas_read: Cell::new(0),
            stripes: Stripes::new(admin),
        }
    }

    /// The file's size, less any open chunk, and what is wrong with it.
    pub async fn file(&self, inode: Inode) -> Result<(u64, Vec<Finding>)> {
        let mut view = self.view(inode, 0).await?;
        // What is appended from now on is left out, or a busy log would never be done.
        let (mut size, open) = (view.attr.size, view.open.take());
        let mut findings = Vec::from_iter(check_inline(&view));
        if view.attr.lost_write {
            let detail = "a write to it was lost; `setfattr -x user.cairn.lost` accepts it as it is".into();
            findings.push(Finding { harm: Harm::Incomplete, range: 0..0, chunkd: None, detail });
        }
        loop {
            let extents = view.extents.iter().filter(|extent| extent.start < size);
            let checks = stream::iter(extents).map(|extent| self.follow(inode, extent.clone()));
            findings.extend(checks.buffered(CHUNKS_AT_ONCE).map_ok(|(_, found)| found).try_concat().await?);
            let next = view.covers.end;
            if next >= size || next <= view.covers.start {
                break;
            }
            view = self.view(inode, next).await?;
        }
        if let Some(open) = open {
            let (len, found) = self.follow(inode, open).await?;
            size += u64::from(len);
            findings.extend(found);
        }
        Ok((size, findings))
    }

    async fn view(&self, inode: Inode, offset: u64) -> Result<View> {
        match self
            .admin
            .call(&Request::Ask(Question::View {
                inode,
                offset,
                lease: None,
                guard: None,
                level: Level::OWN,
            }))
            .await?
        {
            Reply::View(view) => Ok(*view),
            other => Err(other.unexpected().into()),
        }
    }

    /// Checks an extent, and returns its length too. Replicas move and chunks are merged meanwhile,
    /// so a fault counts only if the master still says what it said before.
    async fn follow(&self, inode: Inode, mut extent: Extent) -> Result<(u32, Vec<Finding>)> {
        let mut moves = 0;
        loop {
            let (len, findings) = match self.length(inode, &extent).await {
                Ok(len) => (len, self.check(&extent, len).await),
                Err(detail) => {
                    let range = extent.start..extent.start;
                    (0, vec![Finding { harm: Harm::Unchecked, range, chunkd: None, detail }])
                }
            };
            if findings.is_empty() || moves == MOVES {
                return Ok((len, findings));
            }
            let view = self.view(inode, extent.start).await?;
            let holds_start =
                |now: &Extent| now.start == extent.start || (now.start..now.end()).contains(&extent.start);
            match view.extents.into_iter().chain(view.open).find(holds_start) {
                Some(now) if now == extent => return Ok((len, findings)),
                Some(now) => (extent, moves) = (now, moves + 1),
                None => return Ok((0, Vec::new())),
            }
        }
    }

    /// How much of a chunk readers may see. An open chunk whose chain is broken has no length until
    /// it is sealed, so this asks for the seal, as any reader would.
    async fn length(&self, inode: Inode, extent: &Extent) -> Result<u32, String> {
        if extent.len > 0 {
            return Ok(extent.len);
        }
        if let [primary, rest @ ..] = &extent.replicas[..] {
            let query = Op::Append {
                chain: rest.iter().map(Peer::from).collect(),
                after: None,
                at: None,
                sync: false,
            };
            if let Ok((ChunkReply::Tail(tail), _)) = ask(self.admin, primary, extent.chunk, query).await {
                return Ok(tail.len);
            }
        }
        let seal = Request::Seal { inode, chunk: extent.chunk, writer: ClientId::default() };
        Err(match self.admin.call_within(SEALING_TIME, &seal).await {
            Ok(_) => format!("open chunk {} keeps changing", extent.chunk),
            Err(error) => format!("open chunk {} cannot be sealed: {error}", extent.chunk),
        })
    }

    /// The ranges that a replica has sound. It is read again only if it was shorter than `end` the last time.
    async fn read(&self, replica: &Location, chunk: ChunkId, end: u32) -> Result<Vec<Range<u32>>, Fault> {
        let known = self.sound.borrow().get(&(chunk, replica.server)).cloned();
        if let Some(known) = known.filter(|known| known.last().is_some_and(|last| last.end >= end)) {
            return Ok(known);
        }
        match ask(self.admin, replica, chunk, Op::Verify).await?.0 {
            ChunkReply::Holding(holding) => {
                self.replicas_read.set(self.replicas_read.get() + 1);
                self.sound.borrow_mut().insert((chunk, replica.server), holding.ranges.clone());
                Ok(holding.ranges)
            }
            other => Err(other.unexpected()),
        }
    }

    async fn check(&self, extent: &Extent, len: u32) -> Vec<Finding> {
        let (chunk, slice) = (extent.chunk, extent.offset..extent.offset + len);
        if len == 0 {
            return Vec::new();
        }
        let in_file = |offset: u32| extent.start + u64::from(offset - extent.offset);
        let finding = |harm, part: Range<u32>, replica: Option<&Location>, detail: &str| Finding {
            harm,
            range: in_file(part.start)..in_file(part.end),
            chunkd: replica.map(|replica| replica.address.clone()),
            detail: format!("chunk {chunk}: {detail}"),
        };
        let _first_reader = self.reading.take(chunk).await;
        if let Some(stripe) = &extent.stripe {
            let within_slice = |Flaw { harm, part, holder, detail }: Flaw| {
                let part = part.start.max(slice.start)..part.end.min(slice.end);
                (!part.is_empty()).then(|| finding(harm, part, holder.as_ref(), &detail))
            };
            return self.stripes.check(chunk, stripe).await.into_iter().filter_map(within_slice).collect();
        }
        let answers =
            join_all(extent.replicas.iter().map(|replica| self.read(replica, chunk, slice.end))).await;
        let (mut findings, mut sound) = (Vec::new(), Vec::new());
        for (replica, answer) in extent.replicas.iter().zip(answers) {
            match answer {
                Ok(ranges) => {
                    let damaged = |gap| finding(Harm::Damaged, gap, Some(replica), "the replica is damaged");
                    findings.extend(gaps(ranges.clone(), &slice).into_iter().map(damaged));
                    sound.extend(ranges);
                }
                Err(fault) => {
                    let harm = harm_of(self.admin, &fault, replica, chunk, None).await;
                    findings.push(finding(harm, slice.clone(), Some(replica), &fault.to_string()));
                }
            }
        }
        findings.extend(
            gaps(sound, &slice)
                .into_iter()
                .map(|gap| finding(Harm::Lost, gap, None, "no sound copy can be reached")),
        );
        findings
    }
}

/// Checks the blocks that the master keeps of a small file.
fn check_inline(view: &View) -> Option<Finding> {
    let (mut at, mut end) = (0, 0);
    while at < view.inline.len() {
        let rest = view.inline.slice(at..);
        match block::Header::verify(INLINE_CHUNK, &rest) {
            Ok(header)
                if header.offset == end && block::data(&header, &rest) != Err(block::Unreadable::Damaged) =>
            {
                (at, end) = (at + header.size(), header.end());
            }
            _ => {
                let range = end.into()..view.extents.first().map_or(view.attr.size, |extent| extent.start);
                let detail = "a block that the master keeps is damaged".into();
                return Some(Finding { harm: Harm::Lost, range, chunkd: None, detail });
            }
        }
    }
    None
}

/// The parts of `within` that none of the ranges covers.
fn gaps(mut ranges: Vec<Range<u32>>, within: &Range<u32>) -> Vec<Range<u32>> {
    ranges.push(within.end..u32::MAX);
    ranges.sort_by_key(|range| range.start);
    let (mut gaps, mut covered) = (Vec::new(), within.start);
    for range in ranges {
        if range.start > covered {
            gaps.push(covered..range.start);
        }
        covered = covered.max(range.end);
    }
    gaps
}

#[cfg(test)]
mod tests {
    use super::*;
    use bytes::Bytes;
    use cairn_wire::node::Attr;

    #[test]
    fn gaps_are_what_no_range_covers_below_the_length() {
        assert_eq!(gaps(vec![20..30, 5..10, 8..12, 50..60], &(0..40)), [0..5, 12..20, 30..40]);
        assert_eq!(gaps(vec![0..20, 10..50], &(0..40)), []);
        assert_eq!(gaps(vec![0..5, 12..20], &(10..30)), [10..12, 20..30]);
        assert_eq!(gaps(Vec::new(), &(0..40)), vec![Range { start: 0, end: 40 }]);
    }

    #[test]
    fn a_damaged_inline_block_is_lost_from_its_start() {
        let mut blocks = block::encode_placed(INLINE_CHUNK, block::Origin::default(), &[b'x'; 100_000]);
        let mut attr = Attr::default();
        attr.size = 100_000;
        let view = |blocks: &[u8]| View {
            scope: Default::default(),
            is_unreadable: false,
            attr: attr.clone(),
            stamped: None,
            inline: Bytes::copy_from_slice(blocks),
            extents: Vec::new(),
            covers: 0..100_000,
            open: None,
            leased: false,
            sole_writer: false,
            draft: None,
            level: Default::default(),
        };
        assert!(check_inline(&view(&blocks)).is_none());
        *blocks.last_mut().unwrap() ^= 1;
        let finding = check_inline(&view(&blocks)).unwrap();
        assert_eq!((finding.harm, finding.range), (Harm::Lost, 65_536..100_000));
    }
}
