//! What one page has of one word. All numbers are varints.
//!
//! ```text
//! posting:  | page | count | bold | headings | title | URL | links | cases | first | length of its hits |
//! hit:      | distance from the hit before << 4 | capitalisation << 2 | prominence |
//! ```
//!
//! Postings are stored apart from their hits, so that a query of one word need not read those.

use anyhow::{Context, Result};
use bytes::Bytes;
use prost::encoding::{decode_varint, encode_varint};

use crate::text::Prominence;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Posting {
    pub page: u32,
    /// In all its text, and in its more prominent parts.
    pub count: u32,
    pub bold: u32,
    pub headings: u32,
    pub title: u32,
    pub url: u32,
    /// How many pages use the word in a link to this one.
    pub links: u32,
    /// A bit for each capitalisation that its title and headings use, and four bits higher, that all its text does.
    pub cases: u32,
    /// The position of its first hit after the title.
    pub first: u32,
    pub hit_bytes: u32,
}

fn number(bytes: &mut &[u8]) -> Option<u32> {
    decode_varint(bytes).ok()?.try_into().ok()
}

impl Posting {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let Posting { page, count, bold, headings, title, url, links, cases, first, hit_bytes } = *self;
        for field in [page, count, bold, headings, title, url, links, cases, first, hit_bytes] {
            encode_varint(field.into(), out);
        }
    }

    pub fn decode(bytes: &mut &[u8]) -> Result<Posting> {
        let mut fields = [0; 10];
        for field in &mut fields {
            *field = number(bytes).context("the index is damaged")?;
        }
        let [page, count, bold, headings, title, url, links, cases, first, hit_bytes] = fields;
        Ok(Posting { page, count, bold, headings, title, url, links, cases, first, hit_bytes })
    }

    /// A posting that is followed by its hits.
    pub fn decode_with_hits<'a>(bytes: &mut &'a [u8]) -> Result<(Posting, &'a [u8])> {
        let posting = Posting::decode(bytes)?;
        Ok((posting, bytes.split_off(..posting.hit_bytes as usize).context("the index is damaged")?))
    }
}

/// A posting while its page is read.
#[derive(Default)]
pub struct Hits {
    pub posting: Posting,
    bytes: Vec<u8>,
    last: u32,
}

impl Hits {
    pub fn add(&mut self, position: u32, capitalisation: u8, prominence: Prominence) {
        encode_varint(
            u64::from(position - self.last) << 4 | u64::from(capitalisation) << 2 | prominence as u64,
            &mut self.bytes,
        );
        self.last = position;
    }

    /// The posting, then its hits.
    pub fn encode(&self, page: u32, out: &mut Vec<u8>) {
        Posting { page, hit_bytes: self.bytes.len() as u32, ..self.posting }.encode(out);
        out.extend_from_slice(&self.bytes);
    }
}

pub fn positions(mut hits: &[u8]) -> Vec<u32> {
    let mut positions = Vec::new();
    let mut position = 0u32;
    while !hits.is_empty()
        && let Ok(hit) = decode_varint(&mut hits)
    {
        position = position.wrapping_add((hit >> 4) as u32);
        positions.push(position);
    }
    positions
}

/// A word's postings, in the order of their pages.
#[derive(Default)]
pub struct List {
    /// Each with its buffer, and where its hits start in that.
    entries: Vec<(Posting, u32, u32)>,
    buffers: Vec<Bytes>,
}

impl List {
    pub fn add_shard(&mut self, mut postings: &[u8], hits: Bytes, keep: impl Fn(u32) -> bool) -> Result<()> {
        let mut at = 0;
        while !postings.is_empty() {
            let posting = Posting::decode(&mut postings)?;
            if keep(posting.page) {
                self.entries.push((posting, self.buffers.len() as u32, at));
            }
            at = at.saturating_add(posting.hit_bytes);
        }
        self.buffers.push(hits);
        Ok(())
    }

    pub fn add_fresh(&mut self, page: u32, both: &Bytes) -> Result<()> {
        let (posting, hits) = Posting::decode_with_hits(&mut &both[..])?;
        self.entries.push((Posting { page, ..posting }, self.buffers.len() as u32, 0));
        self.buffers.push(both.slice_ref(hits));
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn pages(&self) -> impl Iterator<Item = u32> {
        self.entries.iter().map(|(posting, ..)| posting.page)
    }

    fn entry(&self, page: u32) -> Option<&(Posting, u32, u32)> {
        self.entries
            .binary_search_by_key(&page, |(posting, ..)| posting.page)
            .ok()
            .map(|at| &self.entries[at])
    }

    pub fn get(&self, page: u32) -> Option<&Posting> {
        self.entry(page).map(|(posting, ..)| posting)
    }

    /// None if the hits were not read.
    pub fn positions(&self, page: u32) -> Vec<u32> {
        let hits = |(posting, buffer, at): &(Posting, u32, u32)| {
            self.buffers[*buffer as usize].get(*at as usize..)?.get(..posting.hit_bytes as usize)
        };
        self.entry(page).and_then(hits).map(positions).unwrap_or_default()
    }
}
