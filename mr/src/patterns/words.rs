//! `wordcount` and `index`.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::word_finder::{WordFinder, is_not_space, is_word};
use super::{Common, Kind, Pattern, draft};
use crate::draft::Draft;
use crate::input::Records;
use crate::options::Options;
use crate::shuffle::{Merge, RecentWords, Tally, take_total};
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
    pub fn draft(self) -> Result<(Draft<Pattern>, Options)> {
        self.draft_as("wordcount", None)
    }

    fn draft_as(self, name: &str, id: Option<String>) -> Result<(Draft<Pattern>, Options)> {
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
    pub fn draft(self) -> Result<(Draft<Pattern>, Options)> {
        self.words.draft_as("index", self.id)
    }
}

/// Counts each word of `run`, in lower case, with the `id` of its row.
fn post(run: &[u8], id: &[u8], key: &mut Vec<u8>, tally: &mut Tally) -> Result<()> {
    let mut post_word = |word: &[u8]| {
        key.clear();
        key.extend(word.iter().map(u8::to_ascii_lowercase).chain([0]));
        key.extend_from_slice(id);
        tally.count(key, word.len())
    };
    match str::from_utf8(run) {
        Ok(text) if !text.is_ascii() => {
            let lower = text.to_lowercase();
            let words = lower.split(|c: char| !c.is_alphanumeric() && c != '_');
            words.filter(|word| !word.is_empty()).try_for_each(|word| post_word(word.as_bytes()))
        }
        _ => post_word(run),
    }
}

impl Words {
    pub fn map(&self, table: &Table, task: &Task) -> Result<()> {
        let mut tally = Tally::of_counts(task)?;
        let (mut finder, mut recent, mut key) = (WordFinder::new(), RecentWords::new(), Vec::new());
        let mut take = |text: &[u8], id: &[u8]| {
            if !self.index {
                return finder.find(text, is_not_space, |words| recent.count(text, words, &mut tally));
            }
            finder.find(text, is_word, |runs| {
                for &[start, end] in runs {
                    post(&text[start as usize..end as usize], id, &mut key, &mut tally)?;
                }
                Ok(())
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
        recent.finish(&mut tally)?;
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
