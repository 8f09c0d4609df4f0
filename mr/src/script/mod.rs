//! `mr script`: Lua that sees one record at a time and emits to aggregators, after Sawzall.

mod aggregator;
mod lua;
mod results;
mod unique;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::draft::Draft;
use crate::options::Options;
use crate::patterns::Common;
use crate::shuffle::Merge;
use crate::table::Table;
use crate::task::{Part, Task};
use crate::work::Work;
use aggregator::{Aggregator, Collector};
use lua::Interpreter;

#[derive(clap::Args)]
#[group(id = "script")]
pub struct Args {
    /// The script itself; without this, the first INPUT is the script's file
    #[arg(short = 'e', long, value_name = "LUA")]
    execute: Option<String>,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Script {
    name: String,
    source: String,
    pub table: Table,
    /// In the order of their declaration, with their names.
    aggregators: Vec<(String, Aggregator)>,
}

impl Args {
    pub fn draft(mut self) -> Result<(Draft<Script>, Options)> {
        let (name, source) = match self.execute {
            Some(source) => ("script".to_owned(), source),
            None => {
                ensure!(self.common.inputs.len() > 1, "give a script's file and then the input, or use -e");
                let path: PathBuf = self.common.inputs.remove(0);
                let source = std::fs::read_to_string(&path)
                    .with_context(|| format!("cannot read {}", path.display()))?;
                (path.to_string_lossy().into_owned(), source.trim_start_matches('\u{feff}').to_owned())
            }
        };
        let (table, files) = self.common.open()?;
        let mut script = Script { name, source, table, aggregators: Vec::new() };
        let interpreter = Interpreter::load(&script, self.common.options.memory as usize / 4, 0)?;
        script.aggregators = interpreter.aggregators()?;
        script.table.all_columns = interpreter.takes_row;
        script.table.settle(&files)?;
        let reducers = self.common.options.reducers_for(&files, 256 << 20);
        Ok((Draft::new("script", script, files, reducers), self.common.options))
    }
}

impl Work for Script {
    fn map(&mut self, task: &Task) -> Result<()> {
        let interpreter = Interpreter::load(self, task.budget() / 3, task.index())?;
        let mut collector = Collector::create(task, task.budget() / 3 * 2)?;
        self.table.scan(&task.pieces, &task.meter, |row| {
            let emissions = interpreter.call(row)?;
            emissions
                .into_iter()
                .enumerate()
                .try_for_each(|(ordinal, emission)| collector.add(emission, row, ordinal))
        })?;
        collector.finish()
    }

    fn reduce(&mut self, task: &Task, input: &mut Merge, out: &mut Part) -> Result<()> {
        results::write(&self.aggregators, task.job.table.is_some(), input, out)
    }
}
