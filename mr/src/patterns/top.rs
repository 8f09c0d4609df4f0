//! `top`, and `sample -n`, which is the top of a lottery.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Common, Kind, Passing, Pattern, draft};
use crate::draft::Draft;
use crate::options::Options;
use crate::shuffle::{Combining, Merge, Sorted, hash_partition, pair, unpair};
use crate::table::{Column, RowOutput, Table, View};
use crate::task::{Part, Task};

#[derive(clap::Args)]
#[group(id = "top")]
pub struct Args {
    /// The column of numbers to rank by, and more to break ties; add :text or :time for other kinds
    #[arg(long, required = true, value_delimiter = ',', value_name = "COLUMNS")]
    of: Vec<String>,
    /// How many records to keep
    #[arg(short = 'n', long, default_value_t = 10)]
    count: u64,
    /// Keep that many in each group of these columns
    #[arg(long, value_delimiter = ',', value_name = "COLUMNS")]
    by: Vec<String>,
    /// Keep the smallest values
    #[arg(long)]
    smallest: bool,
    #[command(flatten)]
    passing: Passing,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Rank {
    Columns(Vec<Column>),
    Lot { seed: u64 },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Top {
    pub by: Vec<Column>,
    pub rank: Rank,
    pub count: u64,
    pub output: RowOutput,
}

impl Args {
    pub fn draft(self) -> Result<(Draft<Pattern>, Options)> {
        let (mut table, files) = self.common.open()?;
        let (mut of, by) = (table.columns(&self.of, View::Number), table.columns(&self.by, View::Text));
        of.iter_mut().for_each(|column| column.descending |= !self.smallest);
        let reducers = if by.is_empty() { 1 } else { self.common.options.reducers_for(&files, 256 << 20) };
        let top = Top {
            by,
            rank: Rank::Columns(of),
            count: self.count,
            output: self.passing.output(&mut table, &files, &self.common.options)?,
        };
        Ok((draft("top", vec![table], Kind::Top(top), files, reducers), self.common.options))
    }
}

/// Hands `each` the first `count` records of every group. A value is a `pair` of its group and anything else.
fn keep_first(
    input: &mut dyn Sorted,
    count: u64,
    mut each: impl FnMut(&[u8], &[u8]) -> Result<()>,
) -> Result<()> {
    let (mut open, mut kept) = (Vec::new(), 0);
    while let Some((key, value)) = input.peek() {
        let group = unpair(value).0;
        if group != open {
            group.clone_into(&mut open);
            kept = 0;
        }
        if kept < count {
            kept += 1;
            each(key, value)?;
        }
        input.advance()?;
    }
    Ok(())
}

impl Top {
    pub fn map(&self, table: &Table, task: &Task) -> Result<()> {
        let partition = |group: &[u8]| hash_partition(group, task.job.reducers);
        let combine = Box::new(|input: &mut dyn Sorted, out: &mut crate::shuffle::Sorter| {
            keep_first(input, self.count, |key, value| out.emit(partition(unpair(value).0), key, value))
        });
        let mut sorter = Combining::create(task, task.budget(), Some(combine))?;
        let (mut key, mut value, mut buffer) = (Vec::new(), Vec::new(), Vec::new());
        table.scan(&task.pieces, &task.meter, |row| {
            key.clear();
            value.clear();
            row.put_labels(&self.by, &mut key)?;
            let group = key.len();
            match &self.rank {
                Rank::Columns(columns) => row.put_order(columns, &mut key)?,
                Rank::Lot { seed } => key.extend(super::lot(row, *seed).to_be_bytes()),
            }
            pair(&mut value, &key[..group], self.output.render(row, &mut buffer)?);
            sorter.emit(partition(&key[..group]), &key, &value)
        })?;
        sorter.finish()
    }

    pub fn reduce(&self, input: &mut Merge, out: &mut Part) -> Result<()> {
        self.output.begin(out);
        keep_first(input, self.count, |_, value| out.record(unpair(value).1))
    }
}
