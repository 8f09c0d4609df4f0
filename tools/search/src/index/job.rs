//! The `mr` job that reads the table `pages` and writes an index's table.
//!
//! Maps turn pages into hits, and the shuffle sorts those by word. The links go to one reducer under a key of their
//! own, and it iterates PageRank in memory: a job for each of a hundred iterations would take many times as long.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::process::ExitCode;

use cairn_mr::{Context, Job, Mapper, Reducer, Result, Values};
use cairn_tabled::interchange::json_bytes;
use prost::encoding::{decode_varint, encode_varint};
use serde_json::{Map, Value};

use super::page::Postings;
use super::posting::Posting;
use super::{RANKS_ROW, SHARD_BYTES, pagerank, shard_name};
use crate::repository::Meta;

/// The name under which the executable submits the job.
pub const NAME: &str = "search-job";
/// A map holds this much before it emits, so that the shuffle sorts one record for a word, and not one for each hit.
const HELD_BYTES: usize = 24 << 20;

pub fn main() -> ExitCode {
    Job::new("search index", Hits::default()).reducer(Lists).main()
}

#[derive(Default)]
struct Hits {
    /// For each key that leads to a page: the page's number, and whether it is shown under this key.
    numbers: Option<HashMap<String, (u32, bool)>>,
    held: HashMap<String, Vec<u8>>,
    bytes: usize,
}

impl Mapper for Hits {
    fn map(&mut self, line: &[u8], context: &mut Context) -> Result {
        let numbers = match &self.numbers {
            Some(numbers) => numbers,
            None => self.numbers.insert(serde_json::from_slice(&std::fs::read(
                context.setting("numbers").ok_or("no numbers")?,
            )?)?),
        };
        let row: BTreeMap<Cow<str>, Cow<str>> = serde_json::from_slice(line)?;
        let Some(&(page, is_shown)) = row.get("row").and_then(|key| numbers.get(&key[..])) else {
            return Ok(());
        };
        let family = |family: &'static str| {
            row.iter().filter_map(move |(column, value)| Some((column.strip_prefix(family)?, &value[..])))
        };
        let mut postings = Postings::default();
        let meta: Meta = serde_json::from_str(row.get("meta:").ok_or("a page has no meta")?)?;
        if is_shown {
            postings.add_text(&meta, family("text:").map(|(_, piece)| piece));
        }
        postings.add_place(&meta);
        let anchors = family("anchor:")
            .filter_map(|(source, texts)| Some((numbers.get(source)?.0, texts)))
            .filter(|(source, _)| *source != page);
        let anchors: BTreeMap<u32, &str> = anchors.collect();
        postings.add_anchors(anchors.values().copied());
        let mut links = Vec::new();
        encode_varint(page.into(), &mut links);
        for source in anchors.keys() {
            encode_varint((*source).into(), &mut links);
        }
        context.emit(RANKS_ROW, links);
        for (word, hits) in postings.0 {
            let held = self.held.entry(word).or_default();
            let before = held.len();
            hits.encode(page, held);
            self.bytes += held.len() - before + if before == 0 { 96 } else { 0 };
        }
        if self.bytes > HELD_BYTES { self.finish(context) } else { Ok(()) }
    }

    fn finish(&mut self, context: &mut Context) -> Result {
        for (word, postings) in self.held.drain() {
            context.emit(word, postings);
        }
        self.bytes = 0;
        Ok(())
    }
}

struct Lists;

fn emit(context: &mut Context, row: &[u8], shard: usize, cells: &[(&str, &[u8])]) {
    let cells =
        cells.iter().map(|(family, bytes)| (format!("{family}:{}", shard_name(shard)), json_bytes(bytes)));
    let line: Map<_, _> = cells.chain([("row".to_owned(), json_bytes(row))]).collect();
    context.emit(Value::Object(line).to_string(), "");
}

fn rank(values: &mut Values, context: &mut Context) -> Result {
    let mut sources = vec![Vec::new(); context.setting("pages").ok_or("no count of pages")?.parse()?];
    while let Some(mut value) = values.next_value() {
        let own = &mut sources[decode_varint(&mut value)? as usize];
        while !value.is_empty() {
            own.push(decode_varint(&mut value)? as u32);
        }
    }
    for own in &mut sources {
        own.sort_unstable();
        own.dedup();
    }
    let ranks = pagerank::ranks(&sources, || context.count("search", "PageRank iterations", 1));
    let bytes: Vec<u8> = ranks.into_iter().flat_map(f64::to_le_bytes).collect();
    for (shard, bytes) in bytes.chunks(SHARD_BYTES).enumerate() {
        emit(context, RANKS_ROW.as_bytes(), shard, &[("postings", bytes)]);
    }
    Ok(())
}

impl Reducer for Lists {
    fn reduce(&mut self, word: &[u8], values: &mut Values, context: &mut Context) -> Result {
        if word == RANKS_ROW.as_bytes() {
            return rank(values, context);
        }
        let (mut all, mut postings) = (Vec::new(), Vec::new());
        while let Some(value) = values.next_value() {
            all.extend_from_slice(value);
        }
        let mut rest = &all[..];
        while !rest.is_empty() {
            postings.push(Posting::decode_with_hits(&mut rest)?);
        }
        // A page's other addresses bring only links and paths, which are added to the posting that has its text.
        postings
            .sort_by_key(|(posting, _)| (posting.page, std::cmp::Reverse((posting.count, posting.title))));
        postings.dedup_by(|(other, _), (kept, _)| {
            if other.page == kept.page {
                (kept.links, kept.url) = (kept.links + other.links, kept.url.max(other.url));
            }
            other.page == kept.page
        });
        let (mut shard, mut encoded, mut hits) = (0, Vec::new(), Vec::new());
        for (at, (posting, own)) in postings.iter().enumerate() {
            posting.encode(&mut encoded);
            hits.extend_from_slice(own);
            if encoded.len() + hits.len() > SHARD_BYTES || at + 1 == postings.len() {
                emit(
                    context,
                    word,
                    shard,
                    &[("postings", &std::mem::take(&mut encoded)), ("hits", &std::mem::take(&mut hits))],
                );
                shard += 1;
            }
        }
        Ok(())
    }
}
