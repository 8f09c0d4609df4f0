//! `grep` and `sample`.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::top::{Rank, Top};
use super::{Common, Kind, Passing, Pattern, draft, lot};
use crate::draft::Draft;
use crate::options::Options;
use crate::table::{self, Column, Row, RowOutput, Table, View};
use crate::task::{Part, Task};

#[derive(clap::Args)]
pub struct GrepArgs {
    /// A regular expression; '' keeps every record that passes --where
    pattern: String,
    /// Ignore letter case
    #[arg(short, long)]
    ignore_case: bool,
    /// Keep the records that do not match
    #[arg(short = 'v', long)]
    invert_match: bool,
    /// Take the pattern as plain text
    #[arg(short = 'F', long)]
    fixed_strings: bool,
    /// Look in this column only
    #[arg(long)]
    column: Option<String>,
    #[command(flatten)]
    passing: Passing,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct SampleArgs {
    /// Keep exactly this many records, or all if there are fewer
    #[arg(short = 'n', long, required_unless_present = "fraction", conflicts_with = "fraction")]
    count: Option<u64>,
    /// Keep each record with this probability, such as 0.01
    #[arg(long)]
    fraction: Option<f64>,
    /// The same seed gives the same sample of the same files
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    passing: Passing,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Test {
    Match { pattern: String, ignore_case: bool, invert: bool, column: Option<Column> },
    Chance { seed: u64, fraction: f64 },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Select {
    test: Test,
    pub output: RowOutput,
}

impl GrepArgs {
    pub fn draft(self) -> Result<(Draft<Pattern>, Options)> {
        let pattern = if self.fixed_strings { regex::escape(&self.pattern) } else { self.pattern };
        table::regex(&pattern, self.ignore_case)?;
        let (mut table, files) = self.common.open()?;
        table.searches = true;
        let column = self.column.map(|name| table.column(&name, View::Text));
        let test = Test::Match { pattern, ignore_case: self.ignore_case, invert: self.invert_match, column };
        let select = Select { test, output: self.passing.output(&mut table, &files, &self.common.options)? };
        Ok((draft("grep", vec![table], Kind::Select(select), files, 0), self.common.options))
    }
}

impl SampleArgs {
    pub fn draft(self) -> Result<(Draft<Pattern>, Options)> {
        let (mut table, files) = self.common.open()?;
        let (output, seed) = (self.passing.output(&mut table, &files, &self.common.options)?, self.seed);
        let (kind, reducers) = match (self.count, self.fraction.unwrap_or_default()) {
            (Some(count), _) => {
                (Kind::Top(Top { by: Vec::new(), rank: Rank::Lot { seed }, count, output }), 1)
            }
            (None, fraction) => {
                ensure!((0.0..=1.0).contains(&fraction), "--fraction must be between 0 and 1");
                (Kind::Select(Select { test: Test::Chance { seed, fraction }, output }), 0)
            }
        };
        Ok((draft("sample", vec![table], kind, files, reducers), self.common.options))
    }
}

impl Select {
    pub fn map(&self, table: &Table, task: &Task) -> Result<()> {
        match &self.test {
            Test::Match { pattern, ignore_case, invert, column } => {
                let regex = table::regex(pattern, *ignore_case)?;
                self.keep(table, task, |row| {
                    Ok(regex.is_match(column.as_ref().map_or(Ok(row.record), |column| row.text(column))?)
                        != *invert)
                })
            }
            Test::Chance { seed, fraction } => self.keep(table, task, |row| {
                Ok(((lot(row, *seed) >> 11) as f64) < fraction * (1_u64 << 53) as f64)
            }),
        }
    }

    fn keep(&self, table: &Table, task: &Task, wanted: impl Fn(&Row) -> Result<bool>) -> Result<()> {
        let (mut out, mut buffer) = (Part::create(task)?, Vec::new());
        self.output.begin(&mut out);
        table.scan(&task.pieces, &task.meter, |row| match wanted(row)? {
            true => out.record(self.output.render(row, &mut buffer)?),
            false => Ok(()),
        })?;
        out.finish()
    }
}
