//! `sort`. Each reducer takes one range of keys, and the ranges come from a sample of the input.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Common, Kind, Passing, draft};
use crate::cli::Options;
use crate::input::Piece;
use crate::job::submit::Draft;
use crate::shuffle::{Merge, Sorted, Sorter};
use crate::table::{Column, Row, RowOutput, Table, View};
use crate::task::{Meter, Part, Task};

/// How many places are sampled for each reducer, and at most.
const PLACES: (u64, u64) = (16, 2048);
const PLACE_BYTES: u64 = 8 << 10;
const KEYS_AT_A_PLACE: usize = 64;
/// Every task is sent the bounds, so they are kept short.
const BOUND_BYTES: usize = 128;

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
    pub fn draft(self) -> Result<(Draft, Options)> {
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
        let reducers = self.common.options.reducers_for(&files, 64 << 20);
        if reducers > 1 {
            let keys = sort.sample(&table.lenient(), &files, reducers as u64);
            sort.bounds =
                (1..reducers).filter_map(|at| keys.get(at * keys.len() / reducers).cloned()).collect();
        }
        Ok((draft("sort", vec![table], Kind::Sort(sort), files, reducers), self.common.options))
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
        let (mut sorter, mut buffers) = (Sorter::create(task, task.budget())?, Default::default());
        table.scan(&task.pieces, &task.meter, |row| {
            let (key, value) = self.record(row, &mut buffers)?;
            sorter.emit(self.bounds.partition_point(|bound| &bound[..] <= key), key, value)
        })?;
        sorter.finish()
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
