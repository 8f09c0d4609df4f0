//! `wordcount` and `index`.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Common, Kind, draft};
use crate::cli::Options;
use crate::input::Records;
use crate::job::submit::Draft;
use crate::shuffle::{Merge, Tally, take_total};
use crate::table::{Column, Style, Table, View};
use crate::task::{Part, Task};

#[derive(clap::Args)]
pub struct WordcountArgs {
    /// Take the words of this column only
    #[arg(long)]
    column: Option<String>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct IndexArgs {
    /// The column that identifies a row [default: the file's name]
    #[arg(long, value_name = "COLUMN")]
    id: Option<String>,
    #[command(flatten)]
    words: WordcountArgs,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Words {
    index: bool,
    column: Option<Column>,
    id: Option<Column>,
}

impl WordcountArgs {
    pub fn draft(self) -> Result<(Draft, Options)> {
        self.draft_as("wordcount", None)
    }

    fn draft_as(self, name: &str, id: Option<String>) -> Result<(Draft, Options)> {
        let (mut table, files) = self.common.open()?;
        let [column, id] = [self.column, id].map(|name| name.map(|name| table.column(&name, View::Text)));
        if !table.is_plain() {
            table.settle(&files)?;
        }
        let reducers = self.common.options.reducers_for(&files, 128 << 20);
        let words = Words { index: name == "index", column, id };
        Ok((draft(name, vec![table], Kind::Words(words), files, reducers), self.common.options))
    }
}

impl IndexArgs {
    pub fn draft(self) -> Result<(Draft, Options)> {
        self.words.draft_as("index", self.id)
    }
}

/// Hands `each` the runs of bytes that are `inside`. It finds their edges 64 bytes at a time, without branching
/// on each byte.
#[inline]
fn for_each_run<'t>(
    text: &'t [u8],
    inside: impl Fn(u8) -> bool,
    mut each: impl FnMut(&'t [u8]) -> Result<()>,
) -> Result<()> {
    let (blocks, rest) = text.as_chunks::<64>();
    let mut last = [b' '; 64];
    last[..rest.len()].copy_from_slice(rest);
    let (mut start, mut open) = (0, false);
    for (index, block) in blocks.iter().chain([&last]).enumerate() {
        let mut flags = [0; 64];
        flags.iter_mut().zip(block).for_each(|(flag, &byte)| *flag = u8::from(inside(byte)));
        // The product gathers the low bit of each of eight bytes into the top byte.
        let gather = |bytes: &[u8; 8]| u64::from_le_bytes(*bytes).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        let mask = flags.as_chunks().0.iter().rev().fold(0, |mask, bytes| mask << 8 | gather(bytes));
        let before = mask << 1 | u64::from(open);
        let (mut starts, mut ends) = (mask & !before, !mask & before);
        let next = |edges: &mut u64| {
            let at = index * 64 + edges.trailing_zeros() as usize;
            *edges &= edges.wrapping_sub(1);
            at
        };
        if open && ends != 0 {
            each(&text[start..next(&mut ends)])?;
        }
        while ends != 0 {
            each(&text[next(&mut starts)..next(&mut ends)])?;
        }
        if starts != 0 {
            start = next(&mut starts);
        }
        open = mask >> 63 == 1;
    }
    Ok(())
}

fn is_not_space(byte: u8) -> bool {
    (byte != b' ') & (byte.wrapping_sub(b'\t') > 4)
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() | (byte == b'_') | !byte.is_ascii()
}

fn count_words(text: &[u8], tally: &mut Tally) -> Result<()> {
    let (mut batch, mut filled) = ([&text[..0]; Tally::BATCH], 0);
    for_each_run(text, is_not_space, |word| {
        batch[filled] = word;
        filled = (filled + 1) % Tally::BATCH;
        if filled == 0 { tally.count_all(&batch) } else { Ok(()) }
    })?;
    tally.count_all(&batch[..filled])
}

impl Words {
    pub fn map(&self, table: &Table, task: &Task) -> Result<()> {
        let mut tally = Tally::create(task, task.budget())?;
        let mut key = Vec::new();
        let mut take = |text: &[u8], id: &[u8]| {
            if !self.index {
                return count_words(text, &mut tally);
            }
            let mut post = |word: &[u8]| {
                key.clear();
                key.extend(word.iter().map(u8::to_ascii_lowercase).chain([0]));
                key.extend_from_slice(id);
                tally.count(&key, word.len())
            };
            for_each_run(text, is_word, |run| match str::from_utf8(run) {
                Ok(text) if !text.is_ascii() => {
                    let lower = text.to_lowercase();
                    let words = lower.split(|c: char| !c.is_alphanumeric() && c != '_');
                    words.filter(|word| !word.is_empty()).try_for_each(|word| post(word.as_bytes()))
                }
                _ => post(run),
            })
        };
        if table.is_plain() {
            for piece in &task.pieces {
                let mut records = Records::open(piece, None, &task.meter)?;
                let mut lines = 0;
                while let Some(block) = records.block()? {
                    lines += memchr::memchr_iter(b'\n', block).count() as u64;
                    take(block, piece.name.as_bytes())?;
                }
                task.meter.count("input records", lines);
            }
        } else {
            table.scan(&task.pieces, &task.meter, |row| {
                let text = self.column.as_ref().map_or(Ok(row.record), |column| row.text(column))?;
                take(
                    text,
                    &self.id.as_ref().map_or(Ok(row.piece.name.as_bytes().into()), |id| row.label(id))?,
                )
            })?;
        }
        tally.finish()
    }

    pub fn reduce(&self, task: &Task, input: &mut Merge, out: &mut Part) -> Result<()> {
        let (mut key, mut open) = (Vec::new(), Vec::new());
        while let Some(total) = take_total(input, &mut key)? {
            if !self.index {
                out.text.extend_from_slice(&key);
                out.text.push(b'\t');
                out.record(itoa::Buffer::new().format(total).as_bytes())?;
                continue;
            }
            let (word, id) = key.split_at(memchr::memchr(0, &key).unwrap_or(0));
            if word != open {
                if !open.is_empty() {
                    out.end_record()?;
                }
                word.clone_into(&mut open);
                out.text.extend_from_slice(word);
            }
            if task.job.table.is_some() {
                out.text.extend(b"\t".iter().chain(&id[1..]));
            } else {
                Style::TSV.put(&mut out.text, b"", &id[1..], false);
            }
            out.relieve()?;
        }
        if open.is_empty() { Ok(()) } else { out.end_record() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_words_that_a_plain_split_does() {
        for length in 0..400_u64 {
            let random = |at: u64| xxhash_rust::xxh3::xxh3_64_with_seed(&at.to_le_bytes(), length);
            let pick = |at| {
                if random(at) % (2 + length % 90) == 0 {
                    b" \t\n\x0b\x0c\r"[at as usize % 6]
                } else {
                    b"a\x08\x0e\xa0"[at as usize % 4]
                }
            };
            let text: Vec<u8> = (0..length).map(pick).collect();
            let mut found = Vec::new();
            let collect = |word: &[u8]| {
                found.push(word.to_vec());
                Ok(())
            };
            for_each_run(&text, is_not_space, collect).unwrap();
            let expected =
                text.split(|byte| b" \t\n\x0b\x0c\r".contains(byte)).filter(|word| !word.is_empty());
            assert_eq!(found, expected.collect::<Vec<_>>());
        }
    }
}
