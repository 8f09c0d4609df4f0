//! `sort`. Each reducer takes one range of keys, and the ranges come from a sample of the input.
//!
//! Plain lines for a few parts are not shuffled. The job then has only maps, each of which reads all the input and sorts one
//! range of it. The parts are the same either way.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Common, Kind, Passing, Pattern, draft};
use crate::draft::Draft;
use crate::input::{Piece, Records};
use crate::meter::Meter;
use crate::options::Options;
use crate::shuffle::{LocalSort, Merge, Sorted, Sorter, prefix};
use crate::table::{Column, Row, RowOutput, Table, View};
use crate::task::{self, Part, Task};

/// How many places are sampled for each reducer, and at most.
const PLACES: (u64, u64) = (16, 2048);
const PLACE_BYTES: u64 = 8 << 10;
const KEYS_AT_A_PLACE: usize = 64;
/// Every task is sent the bounds, so they are kept short.
const BOUND_BYTES: usize = 128;
/// A shuffle reads the input, writes it and reads it again, and a write costs the mount at least two reads.
const MAX_READINGS: usize = 4;
/// Each reading opens every file.
const MAX_REREAD_FILES: usize = 64;

#[derive(clap::Args)]
#[group(id = "sort")]
pub struct Args {
    /// The columns to sort by, as text unless :num or :time is added; :desc reverses one [default: the record]
    #[arg(long, value_delimiter = ',', value_name = "COLUMNS")]
    by: Vec<String>,
    /// Reverse the order
    #[arg(short, long)]
    reverse: bool,
    #[command(flatten)]
    passing: Passing,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sort {
    /// If there are none, the record is its own key and has no value.
    by: Vec<Column>,
    /// The first key of each partition but the first.
    bounds: Vec<Vec<u8>>,
    pub output: RowOutput,
}

impl Args {
    pub fn draft(self) -> Result<(Draft<Pattern>, Options)> {
        let (mut table, files) = self.common.open()?;
        let mut by = table.columns(&self.by, View::Text);
        if self.reverse && by.is_empty() {
            by.push(table.column_named("@line"));
        }
        by.iter_mut().for_each(|column| column.descending ^= self.reverse);
        let mut sort = Sort {
            by,
            bounds: Vec::new(),
            output: self.passing.output(&mut table, &files, &self.common.options)?,
        };
        let reducers = self.common.options.reducers_for(&files, 128 << 20);
        if reducers > 1 {
            let keys = sort.sample(&table.lenient(), &files, reducers as u64);
            sort.bounds =
                (1..reducers).filter_map(|at| keys.get(at * keys.len() / reducers).cloned()).collect();
        }
        let options = self.common.options;
        let rereads = table.is_bare_lines() && is_worth_rereading(&files, reducers, &options);
        let mut draft = draft("sort", vec![table], Kind::Sort(sort), files, reducers);
        if rereads {
            (draft.readings, draft.reducers) = (Some(reducers), 0);
        }
        Ok((draft, options))
    }
}

/// Whether the task of each part should read all the files, instead of getting its records from a shuffle.
fn is_worth_rereading(files: &[Piece], parts: usize, options: &Options) -> bool {
    let share = files.iter().map(Piece::weight).sum::<u64>() / parts as u64;
    options.split_size.is_none()
        && parts <= MAX_READINGS
        && share <= task::budget(options.memory) as u64 / 2
        && files.len() <= MAX_REREAD_FILES
        // Tasks might disagree on whether a last line without a newline is finished.
        && files.iter().all(Piece::is_stored_as_whole_lines)
}

/// The prefixes that the keys of one partition can have.
struct Prefixes {
    lowest: u128,
    width: u128,
}

impl Prefixes {
    /// One comparison, which rules out nearly all the keys of other partitions.
    #[inline]
    fn may_hold(&self, key: &[u8]) -> bool {
        prefix(key).wrapping_sub(self.lowest) <= self.width
    }
}

/// Finds a key's partition.
struct Ranges<'a> {
    /// Each with its prefix, which decides nearly every comparison.
    bounds: Vec<(u128, &'a [u8])>,
}

impl<'a> Ranges<'a> {
    fn new(bounds: &'a [Vec<u8>]) -> Ranges<'a> {
        Ranges { bounds: bounds.iter().map(|bound| (prefix(bound), &bound[..])).collect() }
    }

    fn prefixes(&self, partition: usize) -> Prefixes {
        let bound = |at: usize| self.bounds.get(at).map_or(u128::MAX, |&(first, _)| first);
        let lowest = partition.checked_sub(1).map_or(0, bound);
        Prefixes { lowest, width: bound(partition) - lowest }
    }

    #[inline]
    fn partition(&self, key: &[u8]) -> usize {
        let start = prefix(key);
        self.bounds
            .partition_point(|&(first, bound)| if first == start { bound <= key } else { first < start })
    }
}

impl Sort {
    #[inline]
    fn record<'a>(
        &self,
        row: &'a Row,
        (key, buffer): &'a mut (Vec<u8>, Vec<u8>),
    ) -> Result<(&'a [u8], &'a [u8])> {
        let record = self.output.render(row, buffer)?;
        if self.by.is_empty() {
            return Ok((record, b""));
        }
        key.clear();
        row.put_order(&self.by, key)?;
        Ok((key, record))
    }

    /// Sorted keys from evenly spaced places. A poor sample makes the parts uneven, never wrong.
    fn sample(&self, table: &Table, files: &[Piece], reducers: u64) -> Vec<Vec<u8>> {
        let total: u64 = files.iter().map(Piece::weight).sum();
        let stride = (total / (reducers * PLACES.0).min(PLACES.1)).max(1);
        let (mut keys, mut buffers, mut next) = (Vec::new(), Default::default(), 0);
        for file in files {
            let places: Vec<u64> = (next..file.weight()).step_by(stride as usize).collect();
            next = next + places.len() as u64 * stride - file.weight();
            // A compressed file can only be read from its start.
            let (count, each) = if file.is_stream() { (1, places.len()) } else { (places.len(), 1) };
            for &start in places.iter().take(count) {
                let start = if file.is_stream() { 0 } else { start };
                let piece =
                    Piece { start, end: file.length.min(start + PLACE_BYTES.min(stride)), ..file.clone() };
                let enough = keys.len() + KEYS_AT_A_PLACE * each;
                // The maps will meet any error that matters, and report it with its place.
                let _ = table.scan(&[piece], &Meter::default(), |row| {
                    let key = self.record(row, &mut buffers)?.0;
                    keys.push(key[..key.len().min(BOUND_BYTES)].to_vec());
                    anyhow::ensure!(keys.len() < enough, "enough");
                    Ok(())
                });
            }
        }
        keys.sort_unstable();
        keys
    }

    pub fn map(&self, table: &Table, task: &Task) -> Result<()> {
        if task.job.reducers == 0 {
            return self.sort_own_range(task);
        }
        let (ranges, mut buffers) = (Ranges::new(&self.bounds), Default::default());
        let mut sorter = Sorter::create(task, task.budget())?;
        table.scan(&task.pieces, &task.meter, |row| {
            let (key, value) = self.record(row, &mut buffers)?;
            sorter.emit(ranges.partition(key), key, value)
        })?;
        sorter.finish()
    }

    fn sort_own_range(&self, task: &Task) -> Result<()> {
        let (ranges, mut sorter) = (Ranges::new(&self.bounds), LocalSort::new(task));
        let own = ranges.prefixes(task.index());
        for piece in &task.pieces {
            let (mut records, mut lines) = (Records::open(piece, None, &task.meter)?, 0);
            while let Some(block) = records.block()? {
                let mut start = 0;
                for end in memchr::memchr_iter(b'\n', block) {
                    let line = &block[start..end];
                    let line = line.strip_suffix(b"\r").unwrap_or(line);
                    (start, lines) = (end + 1, lines + 1);
                    if own.may_hold(line) && ranges.partition(line) == task.index() {
                        sorter.push(line)?;
                    }
                }
            }
            task.meter.count("input records", lines);
        }
        if task.index() > 0 {
            task.meter.forget_input();
        }
        let mut out = Part::create(task)?;
        sorter.finish(|record| out.record(record))?;
        out.finish()
    }

    pub fn reduce(&self, input: &mut Merge, out: &mut Part) -> Result<()> {
        self.output.begin(out);
        while let Some((key, value)) = input.peek() {
            out.record(if self.by.is_empty() { key } else { value })?;
            input.advance()?;
        }
        Ok(())
    }
}
