//! Hadoop Streaming: mappers and reducers that are programs, fed and read a line at a time.

mod aggregate;
mod args;
mod command;
mod config;
mod key_fields;
mod keys;
mod pipeline;
mod selection;
mod separator;
mod shipped;

use std::ffi::OsString;
use std::io::Write;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::input::{Piece, Records};
use crate::shuffle::{Combining, Merge, Sorted, Sorter};
use crate::task::{Part, Task};
use crate::work::Work;
use command::Pipe;
use keys::{Cut, Keys};

pub use aggregate::Aggregate;
pub use args::{Args, respell};
pub use command::split as split_command;
pub use config::Config;
pub use key_fields::KeyFields;
pub use selection::Selection;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Stage {
    Identity,
    Command(String),
    Aggregate,
    FieldSelection,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Streaming {
    /// One for each input.
    mappers: Vec<Stage>,
    combiner: Option<Stage>,
    reducer: Stage,
    config: Config,
    environment: Vec<(String, String)>,
}

/// Takes a key and a value.
type Emit<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<()>;

impl Streaming {
    /// Where the system's programs are.
    fn search_path(&self) -> OsString {
        let given = self.environment.iter().rfind(|(name, _)| name == "PATH");
        given.map_or_else(shipped::system_path, |(_, path)| path.into())
    }

    fn pipe<'a>(&'a self, task: &'a Task, command: &'a str, piece: Option<&Piece>) -> Pipe<'a> {
        let mut environment = self.config.environment(task, piece);
        environment.extend(self.environment.iter().map(|(name, value)| (name.clone(), value.into())));
        environment.push(("PATH".into(), shipped::search_path(task, &self.search_path())));
        Pipe {
            task,
            command,
            environment,
            checks_status: self.config.get("stream.non.zero.exit.is.failure") != Some("false"),
        }
    }

    /// Each piece gets a process of its own, so that a script sees one file and can ask for its name.
    fn map_piece(&self, task: &Task, piece: &Piece, emit: Emit) -> Result<()> {
        let cut = Cut::of_map(&self.config)?;
        let keyed = Cut::of_input(&self.config);
        let mut records = Records::open(piece, None, &task.meter)?;
        let mut count = 0;
        // Hadoop drops a line's key, which is its offset, only for TextInputFormat.
        let passes_offset = self.config.class("mapreduce.job.inputformat.class") == Some("NLineInputFormat")
            && self.config.get("stream.map.input.ignoreKey") != Some("true");
        let mut lines = |each: &mut dyn FnMut(u64, &[u8]) -> Result<()>| {
            while let (offset, Some(line)) = (records.offset(), records.next()?) {
                count += 1;
                each(offset, line)?;
            }
            Ok(())
        };
        match &self.mappers[piece.input] {
            Stage::Command(command) => {
                let separator = self.config.separator("stream.map.input.field.separator");
                let feed = |stdin: &mut dyn Write| {
                    lines(&mut |offset, line| match keyed.as_ref().map(|keyed| keyed.split(line)) {
                        Some((key, value)) => put_line(stdin, &[key, separator, value]),
                        None if passes_offset => {
                            put_line(stdin, &[itoa::Buffer::new().format(offset).as_bytes(), separator, line])
                        }
                        None => put_line(stdin, &[line]),
                    })
                };
                self.pipe(task, command, Some(piece)).run(feed, |line| cut.emit(line, emit))?;
            }
            Stage::FieldSelection => {
                let selection = Selection::new(&self.config, "map")?;
                lines(&mut |_, line| selection.emit(line, emit))?;
            }
            Stage::Identity if passes_offset => {
                lines(&mut |offset, line| emit(itoa::Buffer::new().format(offset).as_bytes(), line))?
            }
            Stage::Identity | Stage::Aggregate => {
                lines(&mut |_, line| keyed.as_ref().unwrap_or(&cut).emit(line, emit))?
            }
        }
        task.meter.count("input records", count);
        Ok(())
    }

    fn fold(&self, task: &Task, combining: bool, input: &mut dyn Sorted, emit: Emit) -> Result<()> {
        let keys = Keys::new(self)?;
        let mut records = |each: Emit| {
            while let Some((key, value)) = input.peek().map(|record| keys.decode(record)) {
                each(key, value)?;
                input.advance()?;
            }
            Ok(())
        };
        let stage = match &self.combiner {
            Some(combiner) if combining => combiner,
            _ => &self.reducer,
        };
        match stage {
            Stage::Command(command) => {
                let cut =
                    if combining { Cut::of_combiner(&self.config) } else { Cut::of_reduce(&self.config) }?;
                let separator = self.config.separator("stream.reduce.input.field.separator");
                let feed = |stdin: &mut dyn Write| {
                    records(&mut |key, value| put_line(stdin, &[key, separator, value]))
                };
                self.pipe(task, command, None).run(feed, |line| cut.emit(line, emit))
            }
            Stage::FieldSelection => {
                let selection = Selection::new(&self.config, "reduce")?;
                records(&mut |key, value| selection.emit(&[key, selection.separator, value].concat(), emit))
            }
            Stage::Aggregate => {
                let mut aggregate = Aggregate::new(combining);
                records(&mut |key, value| aggregate.add(key, value, emit))?;
                aggregate.close(emit)
            }
            Stage::Identity => records(emit),
        }
    }

    /// As in Hadoop, the separator is written even before an empty value.
    fn writer(&self, out: &mut Part) -> impl FnMut(&[u8], &[u8]) -> Result<()> {
        let separator = self.config.separator("mapreduce.output.textoutputformat.separator");
        move |key, value| {
            out.text.extend_from_slice(key);
            out.text.extend_from_slice(separator);
            out.record(value)
        }
    }
}

fn put_line(stdin: &mut dyn Write, parts: &[&[u8]]) -> Result<()> {
    parts.iter().try_for_each(|part| stdin.write_all(part))?;
    Ok(stdin.write_all(b"\n")?)
}

impl Work for Streaming {
    fn map(&mut self, task: &Task) -> Result<()> {
        let job = &*self;
        shipped::put_first(task, &job.search_path())?;
        let run = |emit: Emit| task.pieces.iter().try_for_each(|piece| job.map_piece(task, piece, emit));
        if task.job.reducers == 0 {
            let mut out = Part::create(task)?;
            run(&mut job.writer(&mut out))?;
            return out.finish();
        }
        let reducers = task.job.reducers;
        let combine = |input: &mut dyn Sorted, out: &mut Sorter| {
            let mut keys = Keys::new(job)?;
            job.fold(task, true, input, &mut |key, value| {
                let (partition, key, value) = keys.encode(key, value, reducers);
                out.emit(partition, key, value)
            })
        };
        let mut sorter =
            Combining::create(task, task.budget(), job.combiner.as_ref().map(|_| Box::new(combine) as _))?;
        let (mut keys, mut count) = (Keys::new(job)?, 0);
        run(&mut |key, value| {
            count += 1;
            let (partition, key, value) = keys.encode(key, value, reducers);
            sorter.emit(partition, key, value)
        })?;
        task.meter.count("map output records", count);
        sorter.finish()
    }

    fn reduce(&mut self, task: &Task, input: &mut Merge, out: &mut Part) -> Result<()> {
        shipped::put_first(task, &self.search_path())?;
        self.fold(task, false, input, &mut self.writer(out))
    }
}
