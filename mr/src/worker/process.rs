//! Starts a task's process, and watches it.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::job::{End, Home, Log, Progress};
use crate::place::Place;
use crate::program::{JobSpec, Program};
use crate::runner::{self, Message};
use crate::task::{AttemptId, Phase, Task, TaskId};

/// How much of an attempt's stderr goes into the job's log.
const STDERR_BYTES: usize = 8 << 10;
/// How long to wait for the rest of it, should a process have left the task's group and kept the pipe.
const STDERR_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Shared {
    progress: Progress,
    stderr: Vec<u8>,
    end: Option<End>,
}

/// A running attempt. Dropping it ends its processes.
pub struct Process {
    pub attempt: AttemptId,
    socket: UnixStream,
    began: Instant,
    shared: Arc<Mutex<Shared>>,
}

/// Gathers from the plan and the state what one attempt needs.
fn describe(home: &Home, log: &Log, attempt: AttemptId, directory: &Path) -> (Task<JobSpec>, Vec<AttemptId>) {
    let (plan, TaskId { phase, index }) = (&log.plan, attempt.task);
    let mut job = plan.settings.clone();
    job.settings.output = Place(home.root.join(&job.output));
    let (mut pieces, mut side, mut scan) = (Vec::new(), Vec::new(), None);
    if phase <= Phase::Map {
        (pieces, side, scan) =
            (plan.splits[index].pieces.clone(), plan.side.clone(), plan.splits[index].scan);
        for piece in pieces.iter_mut().chain(&mut side) {
            piece.path = Place(home.root.join(&piece.path));
        }
    }
    if phase == Phase::Map
        && let Some(piece) = pieces.first_mut()
    {
        let first =
            index - plan.splits[..index].iter().rev().take_while(|split| split.scan.is_some()).count();
        let scans =
            log.state.winners(Phase::Scan).filter(|(scan, _)| (first..index).contains(&scan.task.index));
        piece.in_quotes = scans.fold(false, |inside, (_, report)| report.quotes[usize::from(inside)]);
    }
    let before = match phase {
        Phase::Reduce => Some(Phase::Map),
        Phase::Commit => Some(job.last_phase()),
        _ => None,
    };
    let winners = before.into_iter().flat_map(|before| log.state.winners(before));
    let (attempts, sources) = winners.map(|(id, report)| (id, (job.file_of(id), report.length))).unzip();
    let (scratch, directory) = (Place(home.scratch(&job.id)), Place(directory.to_owned()));
    (
        Task { job, attempt, scratch, directory, pieces, side, scan, sources, meter: Default::default() },
        attempts,
    )
}

impl Process {
    /// `ended` is signalled when there is a result.
    pub fn start(home: &Home, log: &Log, attempt: AttemptId, ended: Sender<()>) -> Result<Process> {
        let directory = tempfile::Builder::new().prefix("mr-task-").tempdir();
        let directory = directory.context("cannot create the task's directory")?;
        let (task, sources) = describe(home, log, attempt, &directory.path().canonicalize()?);
        let (socket, theirs) = UnixStream::pair()?;
        let shared = Arc::new(Mutex::new(Shared::default()));
        let watcher = Watcher { task, sources, socket: socket.try_clone()?, shared: shared.clone() };
        // In a thread from here on, because an executable on the mount can be slow to start.
        std::thread::Builder::new().spawn(move || {
            let end = watcher.run(theirs).unwrap_or_else(|error| End::Failed(format!("{error:#}")));
            drop(directory);
            watcher.shared.lock().end = Some(end);
            let _ = ended.send(());
        })?;
        Ok(Process { attempt, socket, began: Instant::now(), shared })
    }

    pub fn progress(&self) -> Progress {
        Progress { millis: self.began.elapsed().as_millis() as u64, ..self.shared.lock().progress.clone() }
    }

    /// How it ended, and the last of its stderr.
    pub fn result(&self) -> Option<(End, String)> {
        let shared = self.shared.lock();
        Some((shared.end.clone()?, String::from_utf8_lossy(&shared.stderr).into_owned()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
    }
}

struct Watcher {
    task: Task<JobSpec>,
    sources: Vec<AttemptId>,
    socket: UnixStream,
    shared: Arc<Mutex<Shared>>,
}

impl Watcher {
    fn run(&self, theirs: UnixStream) -> Result<End> {
        let (mut stderr, writer) = std::io::pipe()?;
        let (shared, (closing, closed)) = (self.shared.clone(), mpsc::channel::<()>());
        std::thread::Builder::new().spawn(move || {
            let mut block = [0; STDERR_BYTES];
            while let Ok(read @ 1..) = stderr.read(&mut block) {
                let kept = &mut shared.lock().stderr;
                kept.drain(..(kept.len() + read).saturating_sub(STDERR_BYTES));
                kept.extend_from_slice(&block[..read]);
            }
            drop(closing);
        })?;
        let mut child = self.spawn(theirs, writer).context("cannot start the task's process")?;
        let end = self.listen();
        let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        let status = child.wait()?;
        let _ = closed.recv_timeout(STDERR_PATIENCE);
        Ok(end.unwrap_or_else(|| End::Failed(format!("the task's process ended early ({status})"))))
    }

    fn spawn(&self, socket: UnixStream, stderr: std::io::PipeWriter) -> std::io::Result<Child> {
        let program = match &self.task.job.program {
            Program::Rust(shipped) => self.task.scratch.join("files").join(&shipped.executable),
            // This stays valid when the file is replaced by an upgrade.
            _ => "/proc/self/exe".into(),
        };
        (Command::new(program).arg0("mr-task").args([runner::ARGUMENT, &self.task.attempt.to_string()]))
            .current_dir(&self.task.directory)
            .stdin(OwnedFd::from(socket))
            .stdout(stderr.try_clone()?)
            .stderr(stderr)
            .process_group(0)
            .spawn()
    }

    /// `None` if the socket closes first.
    fn listen(&self) -> Option<End> {
        let mut line = serde_json::to_vec(&self.task).ok()?;
        line.push(b'\n');
        (&self.socket).write_all(&line).ok()?;
        // Idleness is counted in pulses, so that a pause of the whole machine does not count.
        let (mut last_ticks, mut idle) = (0, Duration::ZERO);
        let timeout = Duration::from_millis(self.task.job.timeout);
        let timed_out =
            || End::Failed(format!("no progress for {} s; see --task-timeout", timeout.as_secs_f64()));
        if !timeout.is_zero() {
            self.socket.set_read_timeout(Some(timeout + runner::PULSE * 20)).ok()?;
        }
        for line in BufReader::new(&self.socket).lines() {
            if line.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock) {
                return Some(timed_out());
            }
            match serde_json::from_str(&line.ok()?).ok()? {
                Message::Pulse { bytes, ticks, status } => {
                    self.shared.lock().progress = Progress { bytes, millis: 0, status };
                    idle = if ticks == last_ticks { idle + runner::PULSE } else { Duration::ZERO };
                    last_ticks = ticks;
                    if idle >= timeout && !timeout.is_zero() {
                        return Some(timed_out());
                    }
                }
                Message::Finished { bytes, status, end } => {
                    self.shared.lock().progress = Progress { bytes, millis: 0, status };
                    return Some(end);
                }
                Message::Lost(maps, why) => {
                    return Some(End::Lost(
                        maps.iter().filter_map(|&map| self.sources.get(map).copied()).collect(),
                        why,
                    ));
                }
            }
        }
        None
    }
}
