//! Makes a job's output appear, whole, by one rename.
//!
//! Several attempts may do this, even at once. Each links the same synced parts into a directory of its own,
//! so it makes no difference whose rename stands. All link the same `_SUCCESS`, by which they know their own
//! output from someone else's. An output that is overwritten is swapped into the scratch directory, and
//! goes with that unless the trash can have it.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cairn_tabled_client::Error;
use cairn_tabled_client::interchange::{Address, Output};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use crate::failure::fatal;
use crate::job::output::{check_replaceable, keep_rights};
use crate::parts::{Codec, FORMAT, SUCCESS};
use crate::program::Program;
use crate::task::Task;
use crate::xattr;

pub fn run(task: &Task, program: &Program) -> Result<()> {
    if let Some((url, after)) = &task.job.table {
        return load(task, program, url, *after);
    }
    let (output, staged) = (&*task.job.output, task.output());
    let identity = |directory: &Path| {
        File::open(directory.join(SUCCESS)).and_then(|file| file.metadata()).map(|it| (it.dev(), it.ino()))
    };
    let ours = identity(&task.scratch).context("the job's scratch files are gone")?;
    let is_ours = || identity(output).is_ok_and(|found| found == ours);
    if !is_ours() {
        stage(task, program, &staged)
            .with_context(|| format!("cannot gather the output in {}", staged.display()))?;
        let rename = |flags| renameat_with(CWD, &staged, CWD, output, flags);
        match rename(RenameFlags::NOREPLACE) {
            Err(Errno::EXIST) if is_ours() => Ok(()),
            Err(Errno::EXIST) if task.job.overwrite => {
                check_replaceable(output)
                    .map_err(|error| fatal(format!("will not overwrite {}: {error:#}", output.display())))?;
                keep_rights(output, &staged)
                    .with_context(|| format!("cannot keep the mode of {}", output.display()))?;
                rename(RenameFlags::EXCHANGE).map(|()| move_to_trash(&staged, output))
            }
            Err(Errno::EXIST) => {
                return Err(fatal(format!("the output {} appeared while the job ran", output.display())));
            }
            result => result,
        }
        .with_context(|| format!("cannot create {}", output.display()))?;
    }
    let parent = output.parent().unwrap_or(output);
    File::open(parent)
        .and_then(|parent| parent.sync_all())
        .with_context(|| format!("cannot sync {}", parent.display()))
}

/// The trash keeps nothing from the scratch directory, so an old output is deleted beside the new one.
fn move_to_trash(old: &Path, output: &Path) {
    let mut name = OsString::from(".");
    name.extend(output.file_name());
    name.push(".replaced");
    let beside = output.with_file_name(name);
    // The job has succeeded, whatever becomes of this.
    if xattr::host(output).is_some() && renameat_with(CWD, old, CWD, &beside, RenameFlags::NOREPLACE).is_ok()
    {
        let _ = fs::remove_dir_all(&beside).or_else(|_| fs::remove_file(&beside));
    }
}

/// Every attempt stores the same cells with the same timestamps, all or none, so it makes no difference how many do.
fn load(task: &Task, program: &Program, url: &str, after: i64) -> Result<()> {
    let parts =
        Parts { paths: task.sources.iter().map(|(part, _)| task.scratch.join(part)).collect(), open: None };
    let output = match program {
        Program::Pattern(pattern) => pattern.groups().map_or(Output::Rows, Output::Groups),
        Program::Script(_) => Output::Rows,
        Program::Streaming(_) | Program::Rust(_) => Output::Lines,
    };
    Address::parse(url)?.write(parts, output, after, || task.meter.tick()).map_err(|error| {
        let may_pass = error.is::<io::Error>()
            || matches!(error.downcast_ref(), Some(Error::Unknown(_) | Error::Conflict(_)));
        if may_pass { error } else { fatal(format!("cannot store the output in {url}: {error:#}")) }
    })
}

/// Files one after another, with one open at a time.
struct Parts {
    paths: VecDeque<PathBuf>,
    open: Option<File>,
}

impl Read for Parts {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            if let read @ 1.. = self.open.as_mut().map_or(Ok(0), |file| file.read(out))? {
                return Ok(read);
            }
            let Some(path) = self.paths.pop_front() else { return Ok(0) };
            self.open = Some(File::open(path)?);
        }
    }
}

fn stage(task: &Task, program: &Program, staged: &Path) -> std::io::Result<()> {
    fs::create_dir(staged)?;
    let extension = task.job.compress.map_or("", Codec::extension);
    for (index, (part, length)) in task.sources.iter().enumerate() {
        if *length > 0 || !task.job.lazy {
            fs::hard_link(task.scratch.join(part), staged.join(format!("part-{index:05}{extension}")))?;
        }
        task.meter.tick();
    }
    if let Program::Pattern(pattern) = program
        && let Some(by) = pattern.header_delimiter()
    {
        let mut file = File::create_new(staged.join(FORMAT))?;
        file.write_all(if by == b'\t' { b"tsv\n" } else { b"csv\n" })?;
        file.sync_all()?;
    }
    fs::hard_link(task.scratch.join(SUCCESS), staged.join(SUCCESS))?;
    File::open(staged)?.sync_all()
}
