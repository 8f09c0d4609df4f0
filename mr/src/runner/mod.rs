//! Runs one attempt at a task, in a process of its own.
//!
//! Its standard input is a socket to its worker. The worker sends one line, the [`Task`], and the task
//! answers with [`Message`]s. If the socket closes, the task ends with all that it has started.

mod commit;

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::failure::{Fatal, Lost};
use crate::input::scan_quotes;
use crate::job::{End, Report};
use crate::program::{JobSpec, Program, Shipped};
use crate::shuffle::{Merge, Sorted};
use crate::task::{Part, Phase, Task};
use crate::work::Work;

/// The first argument of a task's process.
pub const ARGUMENT: &str = "--run-task";
pub const PULSE: Duration = Duration::from_millis(250);
/// After this many pulses in one write, a scratch file's chunkd is taken to be dead.
const STALLED: u32 = 40;
/// Shipped files up to this size are copied into a task's directory, and larger ones are linked.
const MAX_COPIED: u64 = 4 << 20;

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

/// Gives the code of a job that uses the Rust API. Only that job's own executable has it.
pub type OwnWork = Box<dyn FnOnce(Shipped) -> Box<dyn Work>>;

fn work_of(program: Program, own: Option<OwnWork>) -> Result<Box<dyn Work>> {
    Ok(match (program, own) {
        (Program::Streaming(job), _) => job,
        (Program::Pattern(job), _) => job,
        (Program::Script(job), _) => job,
        (Program::Rust(shipped), Some(own)) => own(shipped),
        (Program::Rust(_), None) => bail!("this task is for the job's own executable"),
    })
}

fn parse_task(line: &str) -> Result<(Task, Program)> {
    let sent: Task<JobSpec> = serde_json::from_str(line).context("the worker is of another release")?;
    let Task { job, attempt, scratch, directory, pieces, side, scan, sources, meter } = sent;
    Ok((
        Task { job: job.settings, attempt, scratch, directory, pieces, side, scan, sources, meter },
        job.program,
    ))
}

impl Task {
    fn pulse(&self) -> Message {
        Message::Pulse { bytes: self.meter.bytes(), ticks: self.meter.ticks(), status: self.meter.status() }
    }

    fn finished(&self, end: End) -> Message {
        Message::Finished { bytes: self.meter.bytes(), status: self.meter.status(), end }
    }

    fn run(&self, program: Program, own: Option<OwnWork>) -> Result<Report> {
        let mut report = Report::default();
        match (self.attempt.task.phase, self.scan, self.pieces.first()) {
            (Phase::Scan, Some(delimiter), Some(piece)) => {
                report.quotes = scan_quotes(piece, delimiter, &self.meter)?;
                // The map reads the same lines, and counts them.
                self.meter.take_counters();
            }
            (Phase::Commit, ..) => commit::run(self, &program)?,
            _ => {
                self.fetch_files()?;
                self.work(&mut *work_of(program, own)?)?;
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

/// Whether a worker started this process to run a task.
pub fn is_task() -> bool {
    std::env::args_os().nth(1).is_some_and(|first| first == ARGUMENT)
}

fn send(socket: &Mutex<UnixStream>, message: &Message) -> Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(socket.lock().write_all(&line)?)
}

/// The whole life of a task's process.
pub fn serve(own: Option<OwnWork>) -> Result<()> {
    let mut socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    socket.peer_addr().with_context(|| format!("{ARGUMENT} is for workers to give"))?;
    let mut line = String::new();
    BufReader::new(&socket).read_line(&mut line)?;
    let (task, program) = parse_task(&line)?;
    let task = Arc::new(task);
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
                _ => pulsing.pulse(),
            };
            let _ = send(&pulse_sender, &message);
        }
        let _ = std::fs::remove_dir_all(&pulsing.directory);
        let _ = rustix::process::kill_current_process_group(rustix::process::Signal::KILL);
    });
    let message = match task.run(program, own).map_err(anyhow::Error::downcast::<Lost>) {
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
