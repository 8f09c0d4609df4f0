//! One attempt at a task, in a process of its own.
//!
//! Its standard input is a socket to its worker. The worker sends one line, the [`Task`], and the task
//! answers with [`Message`]s. If the socket closes, the task ends with all that it has started.

mod meter;
mod part;
mod scratch;

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::input::{Piece, scan_quotes};
use crate::job::{AttemptId, End, Phase, Place, Program, Report, Settings, commit};
use crate::shuffle::{Merge, Sorted};

pub use meter::Meter;
pub use part::Part;
pub use scratch::ScratchFile;

/// The first argument of a task's process.
pub const ARGUMENT: &str = "--run-task";
pub const PULSE: Duration = Duration::from_millis(250);
/// After this many pulses in one write, a scratch file's chunkd is taken to be dead.
const STALLED: u32 = 40;
/// What a process needs beside its sort buffers: code, stacks and buffers for files.
const OVERHEAD: u64 = 20 << 20;
/// Shipped files up to this size are copied into a task's directory, and larger ones are linked.
const MAX_COPIED: u64 = 4 << 20;

/// An error that another attempt would only repeat.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fatal(String);

pub fn fatal(why: impl ToString) -> anyhow::Error {
    Fatal(why.to_string()).into()
}

/// The output of these maps cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub struct Lost {
    pub maps: Vec<usize>,
    pub why: String,
}

/// All that an attempt needs, with paths as they are on this machine.
#[derive(Serialize, Deserialize)]
pub struct Task {
    pub job: Settings,
    pub attempt: AttemptId,
    pub scratch: Place,
    /// The task's own directory on the local disk, where it starts.
    pub directory: Place,
    pub pieces: Vec<Piece>,
    pub side: Vec<Piece>,
    pub scan: Option<u8>,
    /// The files of the phase before, in the scratch directory, and their lengths.
    pub sources: Vec<(PathBuf, u64)>,
    #[serde(skip)]
    pub meter: Meter,
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// `ticks` rises with any sign of progress.
    Pulse {
        bytes: u64,
        ticks: u64,
        status: String,
    },
    Finished {
        bytes: u64,
        status: String,
        end: End,
    },
    Lost(Vec<usize>, String),
}

/// A job's own code.
pub trait Work {
    /// Reads `task.pieces`, and writes a part if the job has no reducers, or else a shuffle file.
    fn map(&mut self, task: &Task) -> Result<()>;
    fn reduce(&mut self, task: &Task, input: &mut Merge, out: &mut Part) -> Result<()>;
}

/// The bytes that sorting, merging and buffering may take, of a process's `memory`.
pub fn budget(memory: u64) -> usize {
    (memory.saturating_sub(OVERHEAD) / 4 * 3) as usize
}

impl Task {
    pub fn index(&self) -> usize {
        self.attempt.task.index
    }

    pub fn budget(&self) -> usize {
        budget(self.job.memory)
    }

    pub fn output(&self) -> PathBuf {
        self.scratch.join(self.job.file_of(self.attempt))
    }

    /// A name for a temporary file with one replica.
    pub fn scratch_file(&self, tag: impl std::fmt::Display) -> PathBuf {
        self.scratch.join("shuffle").join(format!("{}.{tag}", self.attempt))
    }

    fn finished(&self, end: End) -> Message {
        Message::Finished { bytes: self.meter.bytes(), status: self.meter.status(), end }
    }

    fn run(&self, work: Option<&mut dyn Work>) -> Result<Report> {
        let mut report = Report::default();
        match (self.attempt.task.phase, self.scan, self.pieces.first()) {
            (Phase::Scan, Some(delimiter), Some(piece)) => {
                report.quotes = scan_quotes(piece, delimiter, &self.meter)?;
                // The map reads the same lines, and counts them.
                self.meter.take_counters();
            }
            (Phase::Commit, ..) => commit::run(self)?,
            _ => {
                self.fetch_files()?;
                match (self.job.program.clone(), work) {
                    (_, Some(work)) => self.work(work)?,
                    (Program::Streaming(mut job), _) => self.work(&mut *job)?,
                    (Program::Pattern(mut job), _) => self.work(&mut *job)?,
                    (Program::Script(mut job), _) => self.work(&mut *job)?,
                    (Program::Rust(_), _) => bail!("this task is for the job's own executable"),
                }
                let output = self.output();
                let written = File::open(&output).and_then(|file| file.metadata());
                report.length = written.with_context(|| format!("cannot read {}", output.display()))?.len();
            }
        }
        report.counters = self.meter.take_counters();
        Ok(report)
    }

    fn work(&self, work: &mut dyn Work) -> Result<()> {
        if self.attempt.task.phase == Phase::Map {
            self.meter.count("input bytes", self.pieces.iter().map(|piece| piece.end - piece.start).sum());
            return work.map(self);
        }
        let (mut input, mut out) = (Merge::open(self)?, Part::create(self)?);
        let reduced = work.reduce(self, &mut input, &mut out);
        self.meter.count("reduce input records", input.records);
        // Only a span's end shows whether what was read of it was sound. If not, that is the cause of any error.
        if !reduced.as_ref().is_err_and(|error| error.is::<Lost>()) {
            while input.peek().is_some() {
                input.advance()?;
            }
        }
        reduced?;
        out.finish()
    }

    fn fetch_files(&self) -> Result<()> {
        for name in &self.job.files {
            let (source, target) = (self.scratch.join("files").join(name), self.directory.join(name));
            std::fs::create_dir_all(target.parent().unwrap_or(&self.directory))?;
            let fetched = source.metadata().and_then(|metadata| {
                match metadata.is_file() && metadata.len() <= MAX_COPIED {
                    true => std::fs::copy(&source, &target).map(drop),
                    false => std::os::unix::fs::symlink(&source, &target),
                }
            });
            fetched.with_context(|| format!("cannot fetch {}", source.display()))?;
        }
        Ok(())
    }
}

/// Creates a file for writing only. A mount passes the writes of a handle that can also read through the kernel's cache.
fn create(path: &Path) -> Result<File> {
    let file = File::options().write(true).create_new(true).open(path);
    file.with_context(|| format!("cannot create {}", path.display()))
}

/// Whether a worker started this process to run a task.
pub fn is_task() -> bool {
    std::env::args_os().nth(1).is_some_and(|first| first == ARGUMENT)
}

fn send(socket: &Mutex<UnixStream>, message: &Message) -> Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(socket.lock().write_all(&line)?)
}

/// The whole life of a task's process. `work` is given by a program that uses the Rust API.
pub fn serve(work: Option<&mut dyn Work>) -> Result<()> {
    let mut socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    socket.peer_addr().with_context(|| format!("{ARGUMENT} is for workers to give"))?;
    let mut line = String::new();
    BufReader::new(&socket).read_line(&mut line)?;
    let task: Arc<Task> = Arc::new(serde_json::from_str(&line).context("the worker is of another release")?);
    drop(line);
    socket.set_read_timeout(Some(PULSE))?;
    let sender = Arc::new(Mutex::new(socket.try_clone()?));
    let (pulsing, pulse_sender) = (task.clone(), sender.clone());
    std::thread::spawn(move || {
        use std::io::ErrorKind::{Interrupted, WouldBlock};
        let (mut call, mut pulses) = (None, 0);
        while socket.read(&mut [0]).is_err_and(|error| matches!(error.kind(), WouldBlock | Interrupted)) {
            let before = std::mem::replace(&mut call, pulsing.meter.scratch_call());
            pulses = if call.is_some() && call == before { pulses + 1 } else { 0 };
            let message = match pulses {
                STALLED => {
                    pulsing.finished(End::Abandoned("the chunkd of its scratch file is silent".into()))
                }
                _ => pulsing.meter.pulse(),
            };
            let _ = send(&pulse_sender, &message);
        }
        let _ = std::fs::remove_dir_all(&pulsing.directory);
        let _ = rustix::process::kill_current_process_group(rustix::process::Signal::KILL);
    });
    let message = match task.run(work).map_err(anyhow::Error::downcast::<Lost>) {
        Ok(report) => task.finished(End::Done(report)),
        Err(Ok(lost)) => Message::Lost(lost.maps, lost.why),
        Err(Err(error)) if error.is::<Fatal>() => task.finished(End::Fatal(format!("{error:#}"))),
        Err(Err(error)) => task.finished(End::Failed(format!("{error:#}"))),
    };
    let _ = std::io::stdout().flush();
    send(&sender, &message)?;
    // The worker ends the process group now, or if the worker has died, the other thread does.
    loop {
        std::thread::park();
    }
}
