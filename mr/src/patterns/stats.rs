//! `stats`.
//!
//! A group's count sorts before its values, and those sort as numbers. So the reducer finds the exact median
//! in one pass with no memory, and adds in an order that does not depend on the splits.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Common, Kind, Pattern, draft, take_labels};
use crate::draft::Draft;
use crate::options::Options;
use crate::shuffle::{Merge, Sorted, Tally, key, take_total};
use crate::table::{Column, Grid, Number, OutputOptions, Style, Table, View};
use crate::task::{Part, Task};

#[derive(clap::Args)]
#[group(id = "stats")]
pub struct Args {
    /// The column of numbers
    #[arg(long, value_name = "COLUMN")]
    of: String,
    /// The columns to group by; add :minute, :hour, :day, :month or :year to a time
    #[arg(long, value_delimiter = ',', value_name = "COLUMNS")]
    by: Vec<String>,
    #[command(flatten)]
    write: OutputOptions,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stats {
    of: Column,
    by: Vec<Column>,
    pub grid: Grid,
}

impl Args {
    pub fn draft(self) -> Result<(Draft<Pattern>, Options)> {
        let (mut table, files) = self.common.open()?;
        let (of, by) = (table.column(&self.of, View::Number), table.columns(&self.by, View::Text));
        let shape = table.settle(&files)?;
        let figures = ["count", "min", "max", "mean", "median", "stddev"].map(String::from);
        let names = by.iter().map(|column| table.title(column, &shape)).chain(figures).collect();
        let grid = self.write.for_job(&self.common.options).grid(&shape, Style::TSV, names);
        let reducers = if by.is_empty() { 1 } else { self.common.options.reducers_for(&files, 256 << 20) };
        Ok((
            draft("stats", vec![table], Kind::Stats(Stats { of, by, grid }), files, reducers),
            self.common.options,
        ))
    }
}

/// Takes `count` values in ascending order.
#[derive(Default)]
struct Summary {
    count: u64,
    seen: u64,
    range: (f64, f64),
    middle: (f64, f64),
    /// With the error of its additions, which is added back at the end.
    sum: (f64, f64),
    /// The running mean, and the sum of squared distances from it.
    spread: (f64, f64),
}

impl Summary {
    fn add(&mut self, value: f64, times: u64) {
        let ranks = self.seen..self.seen + times;
        self.range = (if self.seen == 0 { value } else { self.range.0 }, value);
        if ranks.contains(&((self.count - 1) / 2)) {
            self.middle.0 = value;
        }
        if ranks.contains(&(self.count / 2)) {
            self.middle.1 = value;
        }
        self.seen += times;
        let (before, term) = (self.sum.0, value * times as f64);
        self.sum.0 += term;
        let (large, small) = if before.abs() >= term.abs() { (before, term) } else { (term, before) };
        self.sum.1 += (large - self.sum.0) + small;
        let distance = value - self.spread.0;
        self.spread.0 += distance * (times as f64 / self.seen as f64);
        self.spread.1 += times as f64 * distance * (value - self.spread.0);
    }

    fn figures(&self) -> [String; 6] {
        let show = |value: f64, least| match self.count >= least && value.is_finite() {
            true => Number::from(value).to_string(),
            false => String::new(),
        };
        let count = self.count as f64;
        [
            self.count.to_string(),
            show(self.range.0, 1),
            show(self.range.1, 1),
            show((self.sum.0 + self.sum.1) / count, 1),
            show(self.middle.0.midpoint(self.middle.1), 1),
            show((self.spread.1 / (count - 1.0)).sqrt(), 2),
        ]
    }
}

impl Stats {
    pub fn groups(&self) -> &[String] {
        &self.grid.names[..self.by.len()]
    }

    pub fn map(&self, table: &Table, task: &Task) -> Result<()> {
        let (mut tally, mut key) = (Tally::of_counts(task)?, Vec::new());
        table.scan(&task.pieces, &task.meter, |row| {
            key.clear();
            row.put_labels(&self.by, &mut key)?;
            let group = key.len();
            let Some(number) = row.number(&self.of)? else { return tally.total(&key, group).map(drop) };
            tally.count(&key, group)?;
            key::put_float(&mut key, number.value);
            tally.count(&key, group)
        })?;
        tally.finish()
    }

    pub fn reduce(&self, input: &mut Merge, out: &mut Part) -> Result<()> {
        self.grid.begin(out);
        if self.by.is_empty() && input.peek().is_none() {
            self.grid.write(out, &[], &Summary::default().figures())?;
        }
        let (mut group, mut key) = (Vec::new(), Vec::new());
        while let Some(count) = take_total(input, &mut group)? {
            let mut summary = Summary { count, ..Summary::default() };
            while summary.seen < count
                && let Some(times) = take_total(input, &mut key)?
            {
                summary.add(key::float(key.last_chunk().copied().unwrap_or_default()), times);
            }
            self.grid.write(out, &take_labels(&mut &group[..], self.by.len()), &summary.figures())?;
        }
        Ok(())
    }
}
