//! `cairn tail`. This follows a name from one file to the next, and `follower` follows a file through its rotations.

mod follower;
mod log;

use super::Node;
use crate::{output::warn, process::stop_requested};
use anyhow::{Context, Result};
use follower::{Follower, Found};
use log::{Log, is_passing};
use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

/// The longest line that lands whole fits twice.
const BUFFER_BYTES: usize = 2 * cairn_wire::limits::RECORD_BYTES;
/// The pause after a look that has found nothing new.
const PAUSE_MILLISECONDS: i32 = 100;

/// Print a file's lines as they come, and miss none when it is rotated
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cairn tail mnt/app.log | grep ERROR")]
pub struct Args {
    /// The file; if it is missing, it is waited for
    file: PathBuf,
    /// Start with the last N lines
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    lines: u64,
    /// Start with all that the file has now
    #[arg(long, conflicts_with = "lines")]
    from_start: bool,
    /// Taken as `tail` takes it, though this always follows
    #[arg(short = 'f', short_alias = 'F')]
    _follow: bool,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let (stop, failure) = (stop_requested()?, format!("cannot follow {}", self.file.display()));
        // On a thread of its own, since it may be waiting for the cluster or for its reader when it is to stop.
        let following = tokio::task::spawn_blocking(move || self.follow());
        tokio::select! {
            () = stop => Ok(()),
            ended = following => ended?.context(failure),
        }
    }

    /// Returns only with an error.
    fn follow(&self) -> Result<()> {
        let mut buffer = vec![0; BUFFER_BYTES];
        let follower = if self.file.try_exists()? {
            Node::file(&self.file)?;
            let lines = if self.from_start { None } else { Some(self.lines) };
            Some(Follower::from_last_lines(Log::open(&self.file)?, lines, &mut buffer)?)
        } else {
            Node::parent_of(&self.file)?;
            None
        };
        let output = Output { path: &self.file, is_in_a_line: false, trouble: None };
        let mut tail = Tail { path: &self.file, follower, successor: None, output };
        loop {
            tail.step(&mut buffer)?;
        }
    }
}

struct Tail<'a> {
    path: &'a Path,
    /// `None` until the name has had a file.
    follower: Option<Follower>,
    /// The file that has taken the name. Its turn comes once the follower has reached its end once more.
    successor: Option<Log>,
    output: Output<'a>,
}

impl Tail<'_> {
    fn step(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        let Some(follower) = &mut self.follower else { return self.look_at_name() };
        match follower.look(buffer) {
            Ok(Found::Bytes(bytes)) => self.output.print(bytes),
            Ok(Found::Gap(why)) => self.output.interrupt(&why),
            Ok(Found::Progress) => Ok(()),
            Ok(Found::End) => self.look_at_name(),
            Err(error) if is_passing(&error) => {
                self.output.report_trouble(&error);
                // If this fails, so does the next look.
                drop(follower.reopen());
                pause()
            }
            Err(error) => Err(error),
        }
    }

    /// Call it when there is nothing to read.
    fn look_at_name(&mut self) -> io::Result<()> {
        if let Some(log) = self.successor.take() {
            if self.follower.replace(Follower::from_first_edition(log)).is_some() {
                self.output.interrupt("another file has taken the name, and is followed from its start")?;
            }
            return Ok(());
        }
        match self.open_if_other() {
            Ok(Some(log)) => {
                self.successor = Some(log);
                return Ok(());
            }
            Ok(None) => self.output.trouble = None,
            Err(error) => self.output.report_trouble(&error),
        }
        pause()
    }

    /// Opens the file that has the name, unless that is the one being followed.
    fn open_if_other(&self) -> io::Result<Option<Log>> {
        let named = self.path.metadata()?;
        if self.follower.as_ref().is_some_and(|follower| follower.log.is(&named)) {
            return Ok(None);
        }
        Log::open(self.path).map(Some)
    }
}

/// Lines go to standard output, and all else to standard error.
struct Output<'a> {
    path: &'a Path,
    is_in_a_line: bool,
    /// The trouble that was reported last, while it lasts.
    trouble: Option<String>,
}

impl Output<'_> {
    fn print(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.is_in_a_line = !bytes.ends_with(b"\n");
        let mut output = io::stdout().lock();
        output.write_all(bytes)?;
        output.flush()
    }

    /// What comes next does not go on from what was printed last, so it starts a line.
    fn interrupt(&mut self, why: &str) -> io::Result<()> {
        if self.is_in_a_line {
            self.print(b"\n")?;
        }
        warn(format!("{}: {why}", self.path.display()));
        Ok(())
    }

    fn report_trouble(&mut self, error: &io::Error) {
        let trouble = format!("{}: {error}; still trying", self.path.display());
        if self.trouble.as_ref() != Some(&trouble) {
            warn(&trouble);
            self.trouble = Some(trouble);
        }
    }
}

/// Fails once nobody reads the output, so that `cairn tail log | grep -m 1 ready` ends though the log is quiet.
fn pause() -> io::Result<()> {
    let mut output = libc::pollfd { fd: libc::STDOUT_FILENO, events: 0, revents: 0 };
    // SAFETY: the pointer is to one valid struct, which is the count that is given.
    if unsafe { libc::poll(&mut output, 1, PAUSE_MILLISECONDS) } > 0 {
        return Err(io::ErrorKind::BrokenPipe.into());
    }
    Ok(())
}
