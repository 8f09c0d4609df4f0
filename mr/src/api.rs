//! Jobs written in Rust.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{anyhow, ensure};
use clap::{Arg, ArgAction, Args, FromArgMatches, value_parser};

use crate::cli;
use crate::draft::{Draft, Shipment};
use crate::failure::fatal;
use crate::input::{self, Records};
use crate::options::{Options, assignment};
use crate::program::{Program, Shipped};
use crate::runner;
use crate::shuffle::{Combining, Merge, Sorted, Sorter, hash_partition, pair, unpair};
use crate::task::{Part, Task};
use crate::work::Work;

/// What a job's code returns. An error fails the attempt, and so does a panic.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Turns lines into keys and values. Each map task has a mapper of its own.
pub trait Mapper {
    /// Takes one line, without its ending.
    fn map(&mut self, line: &[u8], context: &mut Context) -> Result;

    /// Runs after the task's last line.
    fn finish(&mut self, _context: &mut Context) -> Result {
        Ok(())
    }
}

/// Turns each group of values into output.
pub trait Reducer {
    /// Takes the groups in order, each with its first key.
    fn reduce(&mut self, key: &[u8], values: &mut Values, context: &mut Context) -> Result;

    /// Runs after the task's last group.
    fn finish(&mut self, _context: &mut Context) -> Result {
        Ok(())
    }
}

/// Shrinks a map's output before the shuffle. It may see a key's values in several batches.
pub trait Combiner {
    /// Takes values whose keys are equal, and emits what is to stand for them.
    fn combine(&mut self, key: &[u8], values: &mut Values, context: &mut Context) -> Result;
}

/// Chooses each key's reducer. Without one, keys are spread by a hash.
pub trait Partitioner {
    /// Returns a number below `reducers`, and the same one on every machine.
    fn partition(&self, key: &[u8], reducers: usize) -> usize;
}

/// Orders and groups keys. Without one they sort as bytes, and equal keys form a group.
pub trait Comparator {
    /// Appends bytes that sort as `key` should. Keys that tie stay in the order of the input.
    fn sort_key(&self, key: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(key);
    }

    /// Whether `key` belongs to the reducer's group that began with `first`.
    fn same_group(&self, first: &[u8], key: &[u8]) -> bool {
        first == key
    }
}

/// What `-D` has set.
type Settings = BTreeMap<String, String>;
type Sink<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> anyhow::Result<()>;

/// Takes a task's output and counters, and tells it where it is.
pub struct Context<'a> {
    task: &'a Task,
    settings: &'a Settings,
    file: Option<&'a str>,
    sink: Sink<'a>,
    /// The engine's first failure. It ends the attempt once the job's code returns.
    outcome: anyhow::Result<()>,
}

impl<'a> Context<'a> {
    fn new(task: &'a Task, settings: &'a Settings, sink: Sink<'a>) -> Context<'a> {
        Context { task, settings, file: None, sink, outcome: Ok(()) }
    }

    /// Emits a record. In the output it is a line: the key, and a tab and the value unless that is empty.
    pub fn emit(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        if self.outcome.is_ok() {
            self.outcome = (self.sink)(key.as_ref(), value.as_ref());
        }
    }

    /// Adds to a counter. This also shows that the task is alive.
    pub fn count(&mut self, group: &str, name: &str, amount: i64) {
        if self.outcome.is_ok() {
            self.outcome = self.task.meter.add(group, name, amount);
        }
    }

    /// The value of `-D name=value` on the command line.
    pub fn setting(&self, name: &str) -> Option<&'a str> {
        self.settings.get(name).map(String::as_str)
    }

    /// In a mapper, the name of the line's file.
    pub fn file(&self) -> Option<&'a str> {
        self.file
    }

    fn check(&mut self, result: Result) -> anyhow::Result<()> {
        std::mem::replace(&mut self.outcome, Ok(())).and(result.map_err(|error| anyhow!(error)))
    }
}

/// One group's values, read from the shuffle one at a time, so that a group may be larger than memory.
pub struct Values<'a> {
    input: &'a mut dyn Sorted,
    comparator: Option<&'a dyn Comparator>,
    /// A combiner's groups have equal keys, whatever the comparator says.
    exact: bool,
    first: Vec<u8>,
    /// The input's current record has been handed out.
    taken: bool,
    outcome: anyhow::Result<()>,
}

impl Values<'_> {
    /// The next value.
    pub fn next_value(&mut self) -> Option<&[u8]> {
        self.next_record().map(|(_, value)| value)
    }

    /// The next value with its own key, which a [`Comparator`] may let differ from the group's first.
    pub fn next_record(&mut self) -> Option<(&[u8], &[u8])> {
        if std::mem::take(&mut self.taken) {
            self.outcome = self.input.advance();
        }
        self.outcome.as_ref().ok()?;
        let (key, value) = decode(self.comparator, self.input.peek()?);
        self.taken = match self.comparator {
            Some(comparator) if !self.exact => key == self.first || comparator.same_group(&self.first, key),
            _ => key == self.first,
        };
        self.taken.then_some((key, value))
    }
}

/// With a comparator, the shuffled key is the sort key, and the value holds both the key and the value.
fn decode<'r>(comparator: Option<&dyn Comparator>, record: (&'r [u8], &'r [u8])) -> (&'r [u8], &'r [u8]) {
    if comparator.is_some() { unpair(record.1) } else { record }
}

fn for_each_group(
    input: &mut dyn Sorted,
    comparator: Option<&dyn Comparator>,
    exact: bool,
    mut each: impl FnMut(&[u8], &mut Values) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut values = Values { input, comparator, exact, first: Vec::new(), taken: false, outcome: Ok(()) };
    let mut key = Vec::new();
    while let Some(record) = values.input.peek() {
        decode(comparator, record).0.clone_into(&mut key);
        values.first.clone_from(&key);
        let result = each(&key, &mut values);
        while values.next_record().is_some() {}
        std::mem::replace(&mut values.outcome, Ok(())).and(result)?;
    }
    Ok(())
}

/// A job, and the command line that submits it.
///
/// The executable is copied to the mount and runs each task, so every worker's machine must be able to run
/// it. It builds the job anew for each task: do nothing else before [`Job::main`].
pub struct Job {
    name: &'static str,
    /// The first takes the inputs that have no flag.
    mappers: Vec<(&'static str, Box<dyn Mapper>)>,
    combiner: Option<Box<dyn Combiner>>,
    reducer: Option<Box<dyn Reducer>>,
    partitioner: Option<Box<dyn Partitioner>>,
    comparator: Option<Box<dyn Comparator>>,
}

impl Job {
    /// A map-only job, until it is given a reducer.
    pub fn new(name: &'static str, mapper: impl Mapper + 'static) -> Job {
        let mappers = vec![("inputs", Box::new(mapper) as _)];
        Job { name, mappers, combiner: None, reducer: None, partitioner: None, comparator: None }
    }

    /// Adds the option `--FLAG PATH` for another input, with a mapper of its own.
    pub fn input(mut self, flag: &'static str, mapper: impl Mapper + 'static) -> Job {
        self.mappers.push((flag, Box::new(mapper)));
        self
    }

    /// Sets the combiner.
    pub fn combiner(self, combiner: impl Combiner + 'static) -> Job {
        Job { combiner: Some(Box::new(combiner)), ..self }
    }

    /// Sets the reducer.
    pub fn reducer(self, reducer: impl Reducer + 'static) -> Job {
        Job { reducer: Some(Box::new(reducer)), ..self }
    }

    /// Sets the partitioner.
    pub fn partitioner(self, partitioner: impl Partitioner + 'static) -> Job {
        Job { partitioner: Some(Box::new(partitioner)), ..self }
    }

    /// Sets the comparator.
    pub fn comparator(self, comparator: impl Comparator + 'static) -> Job {
        Job { comparator: Some(Box::new(comparator)), ..self }
    }

    /// Submits the job as the command line says and waits for it, or runs a task if a worker started this process.
    pub fn main(self) -> ExitCode {
        let name = self.name;
        let outcome = if runner::is_task() {
            runner::serve(Some(Box::new(|shipped| {
                Box::new(Runner { job: self, settings: shipped.settings })
            })))
        } else {
            self.submit()
        };
        cli::conclude(name, outcome)
    }

    fn submit(&self) -> anyhow::Result<()> {
        let mut command = clap::Command::new(self.name);
        for (index, &(flag, _)) in self.mappers.iter().enumerate() {
            let argument =
                Arg::new(flag).required(true).action(ArgAction::Append).value_parser(value_parser!(PathBuf));
            let argument = argument.value_name("INPUT").help("Files, directories or globs");
            command = command.arg(if index == 0 { argument } else { argument.long(flag) });
        }
        let setting = Arg::new("settings").short('D').action(ArgAction::Append).value_parser(assignment);
        command = command.arg(setting.value_name("NAME=VALUE").help("A setting for the job's code"));
        let matches = Options::augment_args(command).get_matches();
        let options = Options::from_arg_matches(&matches)?;
        let mut files = Vec::new();
        for (index, (flag, _)) in self.mappers.iter().enumerate() {
            files.extend(input::list(
                &matches.get_many(flag).into_iter().flatten().cloned().collect::<Vec<_>>(),
                index,
                &options.byte_charset(),
            )?);
        }
        let reducers = if self.reducer.is_some() { options.reducers_for(&files, 128 << 20) } else { 0 };
        let settings = matches.get_many("settings").into_iter().flatten().cloned().collect();
        let executable = String::from("job");
        let shipments = vec![Shipment {
            source: "/proc/self/exe".into(),
            name: executable.clone().into(),
            unpack: false,
        }];
        let draft = Draft::new(self.name, Program::Rust(Shipped { executable, settings }), files, reducers);
        cli::run(Draft { shipments, ..draft }, &options)
    }
}

struct Runner {
    job: Job,
    settings: Settings,
}

fn write(out: &mut Part, key: &[u8], value: &[u8]) -> anyhow::Result<()> {
    out.text.extend_from_slice(key);
    out.text.extend(value.first().map(|_| b'\t'));
    out.record(value)
}

fn run_mappers(
    task: &Task,
    settings: &Settings,
    mappers: &mut [(&str, Box<dyn Mapper>)],
    sink: Sink,
) -> anyhow::Result<()> {
    let mut context = Context::new(task, settings, sink);
    for pieces in task.pieces.chunk_by(|a, b| a.input == b.input) {
        let mapper = &mut mappers[pieces[0].input].1;
        for piece in pieces {
            context.file = Some(&piece.name);
            let (mut records, mut count) = (Records::open(piece, None, &task.meter)?, 0);
            while let (offset, Some(line)) = (records.offset(), records.next()?) {
                count += 1;
                let result = mapper.map(line, &mut context);
                context.check(result.map_err(|error| format!("{}: {error}", piece.locate(offset)).into()))?;
            }
            task.meter.count("input records", count);
        }
        let result = mapper.finish(&mut context);
        context.check(result)?;
    }
    Ok(())
}

/// Partitions and encodes records for the shuffle.
struct Encoder<'a> {
    reducers: usize,
    partitioner: Option<&'a dyn Partitioner>,
    comparator: Option<&'a dyn Comparator>,
    buffers: (Vec<u8>, Vec<u8>),
}

impl Encoder<'_> {
    fn encode<'r>(
        &'r mut self,
        key: &'r [u8],
        value: &'r [u8],
    ) -> anyhow::Result<(usize, &'r [u8], &'r [u8])> {
        let reducers = self.reducers;
        let partition =
            self.partitioner.map_or_else(|| hash_partition(key, reducers), |it| it.partition(key, reducers));
        ensure!(
            partition < reducers,
            fatal(format!("the partitioner chose {partition} of {reducers} reducers"))
        );
        ensure!(
            key.len() + value.len() <= input::MAX_RECORD,
            fatal("an emitted record is over the limit of 64 MiB")
        );
        let Some(comparator) = self.comparator else { return Ok((partition, key, value)) };
        let (sort_key, both) = &mut self.buffers;
        sort_key.clear();
        both.clear();
        comparator.sort_key(key, sort_key);
        pair(both, key, value);
        Ok((partition, sort_key, both))
    }
}

impl Work for Runner {
    fn map(&mut self, task: &Task) -> anyhow::Result<()> {
        let settings = &self.settings;
        let Job { mappers, combiner, partitioner, comparator, .. } = &mut self.job;
        let (reducers, partitioner, comparator) =
            (task.job.reducers, partitioner.as_deref(), comparator.as_deref());
        if reducers == 0 {
            let mut out = Part::create(task)?;
            run_mappers(task, settings, mappers, &mut |key, value| write(&mut out, key, value))?;
            return out.finish();
        }
        let encoder = || Encoder { reducers, partitioner, comparator, buffers: Default::default() };
        let combine = combiner.as_mut().map(|combiner| {
            Box::new(|input: &mut dyn Sorted, out: &mut Sorter| {
                let mut encoder = encoder();
                let mut sink = |key: &[u8], value: &[u8]| {
                    encoder.encode(key, value).and_then(|(to, key, value)| out.emit(to, key, value))
                };
                let mut context = Context::new(task, settings, &mut sink);
                for_each_group(input, comparator, true, |key, values| {
                    let result = combiner.combine(key, values, &mut context);
                    context.check(result)
                })
            }) as _
        });
        let (mut sorter, mut encoder) = (Combining::create(task, task.budget(), combine)?, encoder());
        run_mappers(task, settings, mappers, &mut |key, value| {
            encoder.encode(key, value).and_then(|(to, key, value)| sorter.emit(to, key, value))
        })?;
        sorter.finish()
    }

    fn reduce(&mut self, task: &Task, input: &mut Merge, out: &mut Part) -> anyhow::Result<()> {
        let settings = &self.settings;
        let Job { reducer: Some(reducer), comparator, .. } = &mut self.job else {
            return Err(fatal("the job has no reducer"));
        };
        let mut sink = |key: &[u8], value: &[u8]| write(out, key, value);
        let mut context = Context::new(task, settings, &mut sink);
        for_each_group(input, comparator.as_deref(), false, |key, values| {
            let result = reducer.reduce(key, values, &mut context);
            context.check(result)
        })?;
        let result = reducer.finish(&mut context);
        context.check(result)
    }
}
