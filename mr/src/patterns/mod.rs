//! The built-in jobs.

mod count;
mod join;
mod lot;
mod select;
mod sort;
mod stats;
mod top;
mod word_finder;
mod words;

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::draft::Draft;
use crate::input::{self, Piece};
use crate::options::Options;
use crate::shuffle::Merge;
use crate::table::{OutputOptions, ReadOptions, RowOutput, Table};
use crate::task::{Part, Task};
use crate::work::Work;

pub use lot::lot;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Count words, split at white space; writes word, tab, count
    #[command(after_help = "Example:\n  mr wordcount MNT/text -o MNT/counts")]
    Wordcount(words::WordcountArgs),
    /// Keep the records that match a regular expression
    #[command(after_help = "Example:\n  mr grep -i 'timed? out' MNT/logs -o MNT/timeouts")]
    Grep(select::GrepArgs),
    /// Keep a random sample of the records
    #[command(after_help = "Example:\n  mr sample -n 1000 MNT/orders.csv -o MNT/some")]
    Sample(select::SampleArgs),
    /// Keep one of each record, or of each value of some columns
    #[command(after_help = "Example:\n  mr distinct --by country,city MNT/users.csv -o MNT/places")]
    Distinct(count::DistinctArgs),
    /// Count records, in all or by group
    #[command(
        after_help = "Example:\n  mr count --where 'path = /login' --by time:hour MNT/access.log -o MNT/logins"
    )]
    Count(count::CountArgs),
    /// Count, minimum, maximum, mean, median and standard deviation of a column
    #[command(after_help = "Example:\n  mr stats --of price --by country MNT/orders.csv -o MNT/prices")]
    Stats(stats::Args),
    /// Keep the records with the largest values, in all or in each group
    #[command(after_help = "Example:\n  mr top -n 3 --of price --by country MNT/orders.csv -o MNT/dearest")]
    Top(top::Args),
    /// List for each word the files or rows that hold it
    #[command(after_help = "Example:\n  mr index --id Id --column Body MNT/Posts.xml -o MNT/index")]
    Index(words::IndexArgs),
    /// Sort records, so that the parts in order are sorted too
    #[command(after_help = "Example:\n  mr sort --by country,price:num:desc MNT/orders.csv -o MNT/sorted")]
    Sort(sort::Args),
    /// Join two inputs on equal columns
    #[command(
        after_help = "Example:\n  mr join --on user=id --type left MNT/orders.csv MNT/users.csv -o MNT/joined"
    )]
    Join(join::JoinArgs),
    /// Write each parent row with its child rows inside, as JSON or XML
    #[command(
        after_help = "Example:\n  mr nest --on id=user --as orders MNT/users.csv MNT/orders.csv -o MNT/nested"
    )]
    Nest(join::NestArgs),
}

impl Command {
    pub fn draft(self) -> Result<(Draft<Pattern>, Options)> {
        match self {
            Command::Wordcount(args) => args.draft(),
            Command::Grep(args) => args.draft(),
            Command::Sample(args) => args.draft(),
            Command::Distinct(args) => args.draft(),
            Command::Count(args) => args.draft(),
            Command::Stats(args) => args.draft(),
            Command::Top(args) => args.draft(),
            Command::Index(args) => args.draft(),
            Command::Sort(args) => args.draft(),
            Command::Join(args) => args.draft(),
            Command::Nest(args) => args.draft(),
        }
    }
}

/// What every pattern with one input takes.
#[derive(clap::Args)]
pub struct Common {
    /// Files, directories or globs
    #[arg(required = true, value_name = "INPUT", help_heading = None)]
    pub inputs: Vec<PathBuf>,
    #[command(flatten)]
    pub read: ReadOptions,
    #[command(flatten)]
    pub options: Options,
}

impl Common {
    pub fn open(&self) -> Result<(Table, Vec<Piece>)> {
        Ok((Table::new(self.read.clone())?, input::list(&self.inputs, 0, &self.options.text_charset())?))
    }
}

/// What every pattern that passes rows on takes.
#[derive(clap::Args)]
struct Passing {
    #[command(flatten)]
    write: OutputOptions,
    /// Write only these columns
    #[arg(long, value_delimiter = ',', value_name = "COLUMNS")]
    columns: Vec<String>,
}

impl Passing {
    fn output(&self, table: &mut Table, files: &[Piece], options: &Options) -> Result<RowOutput> {
        RowOutput::new(table, files, &self.write.for_job(options), &self.columns)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pattern {
    /// One for each input.
    tables: Vec<Table>,
    kind: Kind,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Kind {
    Words(words::Words),
    Select(select::Select),
    Count(count::Count),
    Stats(stats::Stats),
    Top(top::Top),
    Sort(sort::Sort),
    Join(join::Join),
}

fn draft(name: &str, tables: Vec<Table>, kind: Kind, files: Vec<Piece>, reducers: usize) -> Draft<Pattern> {
    Draft::new(name, Pattern { tables, kind }, files, reducers)
}

impl Pattern {
    /// The delimiter, if each part of its output starts with a header.
    pub fn header_delimiter(&self) -> Option<u8> {
        match &self.kind {
            Kind::Words(_) => None,
            Kind::Select(select::Select { output, .. })
            | Kind::Top(top::Top { output, .. })
            | Kind::Sort(sort::Sort { output, .. })
            | Kind::Count(count::Count::Distinct(output)) => output.header_delimiter(),
            Kind::Count(count::Count::Groups { grid, .. })
            | Kind::Stats(stats::Stats { grid, .. })
            | Kind::Join(join::Join { grid, .. }) => grid.header_delimiter(),
        }
    }

    /// The columns that tell the rows of its output apart, if it groups rows.
    pub fn groups(&self) -> Option<&[String]> {
        match &self.kind {
            Kind::Count(count) => count.groups(),
            Kind::Stats(stats) => Some(stats.groups()),
            Kind::Words(_) | Kind::Select(_) | Kind::Top(_) | Kind::Sort(_) | Kind::Join(_) => None,
        }
    }

    /// The file's delimiter, if its fields may be quoted.
    pub fn quoting(&self, file: &Piece) -> Result<Option<u8>> {
        let table = &self.tables[file.input];
        if matches!(self.kind, Kind::Words(_)) && table.is_plain() { Ok(None) } else { table.quoting(file) }
    }
}

impl Work for Pattern {
    fn map(&mut self, task: &Task) -> Result<()> {
        let table = &self.tables[0];
        match &self.kind {
            Kind::Words(words) => words.map(table, task),
            Kind::Select(select) => select.map(table, task),
            Kind::Count(count) => count.map(table, task),
            Kind::Stats(stats) => stats.map(table, task),
            Kind::Top(top) => top.map(table, task),
            Kind::Sort(sort) => sort.map(table, task),
            Kind::Join(join) => join.map(&self.tables, task),
        }
    }

    fn reduce(&mut self, task: &Task, input: &mut Merge, out: &mut Part) -> Result<()> {
        match &self.kind {
            Kind::Words(words) => words.reduce(task, input, out),
            Kind::Select(_) => anyhow::bail!("this pattern has no reducer"),
            Kind::Count(count) => count.reduce(input, out),
            Kind::Stats(stats) => stats.reduce(input, out),
            Kind::Top(top) => top.reduce(input, out),
            Kind::Sort(sort) => sort.reduce(input, out),
            Kind::Join(join) => join.reduce(task, input, out),
        }
    }
}

/// The texts at the start of a key that `Row::put_labels` made.
fn take_labels(key: &mut &[u8], count: usize) -> Vec<Vec<u8>> {
    (0..count).map(|_| crate::shuffle::key::take_text(key)).collect()
}
