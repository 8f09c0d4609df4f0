//! `count` and `distinct`.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Common, Kind, Pattern, draft, take_labels};
use crate::draft::Draft;
use crate::options::Options;
use crate::shuffle::{Merge, Sorted, Tally, take_total};
use crate::table::{Column, Grid, OutputOptions, RowOutput, Style, Table, View};
use crate::task::{Part, Task};

#[derive(clap::Args)]
pub struct CountArgs {
    /// The columns to group by; add :minute, :hour, :day, :month or :year to a time
    #[arg(long, value_delimiter = ',', value_name = "COLUMNS")]
    by: Vec<String>,
    #[command(flatten)]
    write: OutputOptions,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct DistinctArgs {
    #[command(flatten)]
    args: CountArgs,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Count {
    Groups { by: Vec<Column>, grid: Grid },
    Distinct(RowOutput),
}

impl CountArgs {
    pub fn draft(self) -> Result<(Draft<Pattern>, Options)> {
        let (mut table, files) = self.common.open()?;
        let by = table.columns(&self.by, View::Text);
        let shape = table.settle(&files)?;
        let names = by.iter().map(|column| table.title(column, &shape)).chain(["count".into()]).collect();
        let grid = self.write.for_job(&self.common.options).grid(&shape, Style::TSV, names);
        let reducers = if by.is_empty() { 1 } else { self.common.options.reducers_for(&files, 256 << 20) };
        Ok((
            draft("count", vec![table], Kind::Count(Count::Groups { by, grid }), files, reducers),
            self.common.options,
        ))
    }
}

impl DistinctArgs {
    pub fn draft(self) -> Result<(Draft<Pattern>, Options)> {
        let CountArgs { by, write, common } = self.args;
        let (mut table, files) = common.open()?;
        let count =
            Count::Distinct(RowOutput::new(&mut table, &files, &write.for_job(&common.options), &by)?);
        let reducers = common.options.reducers_for(&files, 128 << 20);
        Ok((draft("distinct", vec![table], Kind::Count(count), files, reducers), common.options))
    }
}

impl Count {
    pub fn groups(&self) -> Option<&[String]> {
        match self {
            Count::Groups { by, grid } | Count::Distinct(RowOutput::Chosen(grid, by)) => {
                Some(&grid.names[..by.len()])
            }
            Count::Distinct(_) => None,
        }
    }

    pub fn map(&self, table: &Table, task: &Task) -> Result<()> {
        let (mut tally, mut buffer) = (Tally::of_counts(task)?, Vec::new());
        table.scan(&task.pieces, &task.meter, |row| {
            let key = match self {
                Count::Distinct(output) => output.render(row, &mut buffer)?,
                Count::Groups { by, .. } => {
                    buffer.clear();
                    row.put_labels(by, &mut buffer)?;
                    &buffer
                }
            };
            tally.count(key, key.len())
        })?;
        tally.finish()
    }

    pub fn reduce(&self, input: &mut Merge, out: &mut Part) -> Result<()> {
        let mut key = Vec::new();
        match self {
            Count::Distinct(output) => {
                output.begin(out);
                while take_total(input, &mut key)?.is_some() {
                    out.record(&key)?;
                }
            }
            Count::Groups { by, grid } => {
                grid.begin(out);
                if by.is_empty() && input.peek().is_none() {
                    grid.write(out, &[], &["0".into()])?;
                }
                while let Some(total) = take_total(input, &mut key)? {
                    grid.write(out, &take_labels(&mut &key[..], by.len()), &[total.to_string()])?;
                }
            }
        }
        Ok(())
    }
}
