//! The format of an SSTable: items in order of family, row and qualifier, and then of [`Item::file_order`].
//!
//! ```text
//! | CAIRNSST | version: u32 | block… | index | where the index starts: u64 |
//! ```
//!
//! A [block](super::block) holds items of one family. The [index](super::index) is packed as a block is.
//!
//! Versions 1 and 2 have larger blocks, and an index without cuts. Version 1 has no order within a column, and no items
//! that note a loss. There is no version 3, which would differ from those in one bit.

use std::io::{self, Write};

use bytes::BufMut;
use cairn_tabled_client::proto::Family;

use super::block::{Packer, pack};
use super::index::{BlockRef, IndexBuilder};
use super::item::{Item, Key, damaged};
use super::stamp::stamp;

const WRITE_BYTES: usize = 960 << 10;

pub struct Builder<W> {
    file: W,
    section_bytes: usize,
    /// What has not been written to the file yet, and how much has.
    out: Vec<u8>,
    written: u64,
    /// The items that are not packed yet. The last that was added is always among them.
    block: Vec<u8>,
    /// The last item's family and key.
    last: Option<(u64, Key)>,
    packer: Packer,
    index: IndexBuilder,
}

impl<W: Write> Builder<W> {
    /// A section of the index stands for about `section_bytes` of items at most, or for a single larger one.
    pub fn new(file: W, section_bytes: usize) -> Self {
        Builder {
            file,
            section_bytes,
            out: stamp(),
            written: 0,
            block: Vec::new(),
            last: None,
            packer: Packer::new(false),
            index: IndexBuilder::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.last.is_none()
    }

    /// Items must come in order. One that does not is an error and no panic, since a compaction has them from files.
    pub fn add(&mut self, family: &Family, item: Item) -> io::Result<()> {
        let mut same_row = false;
        match self.last.take() {
            Some((last_family, last)) if last_family == family.id => {
                if item.key < last {
                    return Err(damaged("an item is out of order"));
                }
                same_row = last.0 == item.key.0;
                self.make_room(family.id, &last, &item)?;
            }
            last => {
                assert!(
                    last.as_ref().is_none_or(|(before, _)| *before < family.id),
                    "families are out of order"
                );
                self.end_family(last)?;
                self.packer = Packer::new(!family.uncompressed);
            }
        }
        if !same_row {
            self.index.add_row(family.id, &item.key.0);
        }
        let repeats_row = same_row && !self.block.is_empty();
        item.encode(&mut self.block, repeats_row);
        self.last = Some((family.id, item.key));
        Ok(())
    }

    /// Ends the block if `next` does not fit in it, and the section too if another block would not fit in that.
    fn make_room(&mut self, family: u64, last: &Key, next: &Item) -> io::Result<()> {
        if self.block.len() + next.size() <= self.packer.room().min(self.section_bytes) {
            return Ok(());
        }
        let block = self.end_block()?;
        let filled = self.index.section_bytes() + block.raw_bytes as usize;
        if filled + next.size().max(self.packer.room()) > self.section_bytes {
            self.index.end_section(family, &block, last);
        } else {
            self.index.cut(&block, last, &next.key);
        }
        Ok(())
    }

    fn end_family(&mut self, last: Option<(u64, Key)>) -> io::Result<()> {
        if let Some((family, key)) = last {
            let block = self.end_block()?;
            self.index.end_section(family, &block, &key);
        }
        Ok(())
    }

    fn position(&self) -> u64 {
        self.written + self.out.len() as u64
    }

    fn end_block(&mut self) -> io::Result<BlockRef> {
        let at = self.position();
        self.packer.pack(&mut self.out, at, &self.block);
        let block = BlockRef { stored: at..self.position(), raw_bytes: self.block.len() as u64 };
        self.block.clear();
        if self.out.len() >= WRITE_BYTES {
            self.file.write_all(&self.out)?;
            self.written += self.out.len() as u64;
            self.out.clear();
        }
        Ok(block)
    }

    /// Returns the file and its size.
    pub fn finish(mut self) -> io::Result<(W, u64)> {
        let last = self.last.take();
        self.end_family(last)?;
        let at = self.position();
        pack(&mut self.out, at, &self.index.finish(), false);
        self.out.put_u64_le(at);
        self.file.write_all(&self.out)?;
        Ok((self.file, self.written + self.out.len() as u64))
    }
}

#[cfg(test)]
mod tests {
    use bytes::{Buf, Bytes};
    use rand::{RngExt, SeedableRng, rngs::SmallRng};

    use super::*;
    use crate::store::block::{Block, checksum, unpack};
    use crate::store::index::Index;
    use crate::store::item::{Action, Entry, Span, borrow};
    use crate::store::stamp::{STAMP_BYTES, VERSION, check_stamp};
    use cairn_tabled_client::proto::Range;

    struct Table {
        file: Vec<u8>,
        index_at: usize,
        index: Index,
    }

    impl Table {
        fn new(uncompressed: bool, items: impl IntoIterator<Item = Item>) -> Table {
            let mut builder = Builder::new(Vec::new(), 128 << 10);
            for item in items {
                builder.add(&Family { id: 1, uncompressed, ..Family::default() }, item).unwrap();
            }
            let (mut file, _) = builder.finish().unwrap();
            let at = (&file.split_off(file.len() - 8)[..]).get_u64_le();
            let index = Index::decode(VERSION, at, &file[at as usize..]).unwrap();
            Table { file, index_at: at as usize, index }
        }

        fn blocks(&self, span: &Span) -> Vec<BlockRef> {
            let sections = &self.index.sections[self.index.find(span)];
            sections.iter().flat_map(|section| section.blocks(span).unwrap()).collect()
        }

        fn items(&self, span: &Span) -> Vec<Item> {
            let mut items = Vec::new();
            for BlockRef { stored, .. } in self.blocks(span) {
                let bytes = &self.file[stored.start as usize..stored.end as usize];
                let block = Block::decode(stored.start, bytes).unwrap();
                items.extend(block.find(span).map(|number| block.item(number)));
            }
            items
        }
    }

    fn put(row: impl Into<Bytes>, qualifier: impl Into<Bytes>, value: impl Into<Bytes>) -> Item {
        let entry = Entry { written: (1, 0), timestamp: 5, action: Action::Put(value.into()) };
        Item { key: (row.into(), Some(qualifier.into())), entry }
    }

    fn text(rows: std::ops::Range<usize>) -> impl Iterator<Item = Item> {
        rows.map(|row| put(format!("row{row:04}"), "q", "value ".repeat(9)))
    }

    fn noise(rows: std::ops::Range<usize>) -> impl Iterator<Item = Item> {
        let mut random = SmallRng::seed_from_u64(1);
        rows.map(move |row| put(format!("row{row:04}"), "q", random.random::<[u8; 1000]>().to_vec()))
    }

    fn all() -> Span {
        Span::rows(1, &Range::default())
    }

    fn row(key: &[u8]) -> Span {
        Span::rows(1, &Range::single(key))
    }

    #[test]
    fn an_item_that_is_out_of_order_is_not_written() {
        for early in [put("a", "z", ""), put("b", "p", "")] {
            let (mut builder, family) = (Builder::new(Vec::new(), 128 << 10), Family::default());
            builder.add(&family, put("b", "q", "")).unwrap();
            assert_eq!(builder.add(&family, early).unwrap_err().kind(), io::ErrorKind::InvalidData);
        }
    }

    #[test]
    fn a_family_chooses_its_compression() {
        assert!(Table::new(false, text(0..300)).file.len() * 2 < Table::new(true, text(0..300)).file.len());
    }

    #[test]
    fn blocks_grow_as_far_as_their_items_compress() {
        let largest = |table: Table| table.blocks(&all()).iter().map(|block| block.raw_bytes).max().unwrap();
        assert!((30_000..=32 << 10).contains(&largest(Table::new(false, text(0..3000)))));
        assert!(largest(Table::new(true, text(0..3000))) <= 4 << 10);
        assert!(largest(Table::new(false, noise(0..300))) <= 4 << 10);
    }

    #[test]
    fn compression_resumes_after_items_that_do_not_compress() {
        let alone = Table::new(false, noise(0..1000)).file.len();
        let both = Table::new(false, noise(0..1000).chain(text(1000..9000))).file.len();
        assert!(both - alone < Table::new(true, text(1000..9000)).file.len() / 4);
    }

    #[test]
    fn a_small_row_takes_one_block_unless_it_ends_a_section() {
        let table = Table::new(false, noise(0..1000));
        let blocks: usize = noise(0..1000).map(|item| table.blocks(&row(&item.key.0)).len()).sum();
        assert_eq!(blocks, 1000 + table.index.sections.len() - 1);
    }

    #[test]
    fn long_keys_do_not_swell_the_index() {
        let key = |row| format!("{}{row:04}{}", "before".repeat(10), "after".repeat(10));
        let table = Table::new(true, (0..3000).map(|row| put(key(row), "q", vec![0; 1000])));
        let blocks = table.blocks(&all()).len();
        assert!(table.index.weight < 30 * blocks, "{} bytes for {blocks} blocks", table.index.weight);
    }

    #[test]
    fn the_index_finds_every_item_of_any_span() {
        let random = &mut SmallRng::seed_from_u64(1);
        // So few letters that keys repeat, and are prefixes and next neighbours of each other.
        let word = |random: &mut SmallRng, least: usize| -> Bytes {
            let len = random.random_range(least..4);
            (0..len).map(|_| [0, 1, 255][random.random_range(0..3)]).collect()
        };
        let mut items = Vec::new();
        for _ in 0..1500 {
            let mut item = put(word(random, 1), word(random, 0), vec![7; random.random_range(0..5000)]);
            if random.random_ratio(1, 10) {
                item.key.1 = None;
                item.entry.action = Action::Delete { until: 9, for_good: false };
            }
            items.push(item);
        }
        items.sort_by(|a, b| a.key.cmp(&b.key));
        let table = Table::new(true, items.clone());
        for _ in 0..300 {
            let (key, other) = (word(random, 1), word(random, 0));
            let [deletes, column] = Span::column(1, &key, &other);
            for span in [deletes, column, row(&key), Span::rows(1, &Range::new(key, other))] {
                let is_within = |item: &&Item| item.key >= span.from && span.ends_after(borrow(&item.key));
                let expected = items.iter().filter(is_within);
                assert!(table.items(&span).iter().eq(expected), "{:?} to {:?}", span.from, span.to);
            }
        }
    }

    #[test]
    fn the_filter_rules_out_nearly_every_absent_row() {
        let table = Table::new(false, text(0..300));
        let passes = |key: String| !table.index.find(&row(key.as_bytes())).is_empty();
        assert!((0..300).all(|row| passes(format!("row{row:04}"))));
        assert!((0..3000).filter(|row| passes(format!("row0100-{row}"))).count() < 90);
    }

    #[test]
    fn damage_is_an_error_and_never_a_panic() {
        let (table, random) = (Table::new(true, text(0..300)), &mut SmallRng::seed_from_u64(1));
        let first = table.blocks(&all())[0].stored.end as usize;
        for (start, end) in [(STAMP_BYTES, first), (table.index_at, table.file.len())].repeat(3000) {
            let mut bytes = table.file[start..end].to_vec();
            bytes[random.random_range(4..end - start)] ^= random.random_range(1..=255u8);
            assert!(unpack(start as u64, &bytes).is_err());
            let sum = checksum(start as u64, &bytes[4..]);
            bytes[..4].copy_from_slice(&sum.to_le_bytes());
            if let Ok(index) = Index::decode(VERSION, start as u64, &bytes) {
                index.sections[index.find(&all())].iter().for_each(|section| drop(section.blocks(&all())));
            }
            if let Ok(block) = Block::decode(start as u64, &bytes) {
                block.find(&all()).for_each(|number| drop(block.item(number)));
            }
        }
        assert!(check_stamp(b"CAIRNSST\x07\0\0\0").unwrap_err().to_string().contains("SSTable version 7"));
    }
}
