//! Where one user's jobs live on a mount.
//!
//! ```text
//! ROOT/.mr-UID/jobs/ID       the job's log
//!              active/ID/    its scratch files, for as long as it runs
//!              workers/NAME  one empty file for each `mr worker`
//! ```

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Log;
use crate::xattr;

/// How many ended jobs `mr jobs` remembers.
const KEPT_JOBS: usize = 200;
/// Scratch files that have had no job for this long are from a submitter that died before it wrote the plan.
const ORPHANED: Duration = Duration::from_secs(24 * 3600);
const GONE: &str = ".gone";

#[derive(Clone, Debug)]
pub struct Home {
    /// The paths in a plan are relative to this.
    pub root: PathBuf,
    dir: PathBuf,
}

fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// `directory` and those above it on the same filesystem, nearest first.
fn ancestors(directory: &Path) -> impl Iterator<Item = &Path> {
    let device = |path: &Path| path.metadata().ok().map(|metadata| metadata.dev());
    let ours = device(directory);
    directory.ancestors().take_while(move |path| ours.is_some() && device(path) == ours)
}

/// Whoever can write here can run programs as this user.
fn check_owner(path: &Path, forbidden_mode: u32) -> Result<()> {
    let metadata = path.symlink_metadata().with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(metadata.uid() == user(), "{} belongs to another user, so it is not used", path.display());
    ensure!(
        metadata.mode() & forbidden_mode == 0,
        "others can write to {}, so it is not used; run `chmod 700` on it",
        path.display()
    );
    Ok(())
}

fn names(directory: &Path) -> Result<Vec<String>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.and_then(|entries| entries.collect::<Result<Vec<_>, _>>()),
    };
    let entries = entries.with_context(|| format!("cannot list {}", directory.display()))?;
    let mut names: Vec<String> =
        entries.iter().filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    Ok(names)
}

impl Home {
    fn at(root: &Path) -> Home {
        Home { root: root.to_owned(), dir: root.join(format!(".mr-{}", user())) }
    }

    /// The nearest home in or above `directory`, which must be canonical.
    pub fn find(directory: &Path) -> Result<Option<Home>> {
        let home = ancestors(directory).map(Home::at).find(|home| home.dir.symlink_metadata().is_ok());
        home.map(|home| check_owner(&home.dir, 0o022).map(|()| home)).transpose()
    }

    /// The home for a job that writes into `directory`. If there is none yet, it is made as near the top of a
    /// Cairn mount as this user may write, and on any other filesystem in `directory` itself.
    pub fn for_output(directory: &Path) -> Result<Home> {
        if let Some(home) = Home::find(directory)? {
            return home.create();
        }
        let writable = |path: &&Path| rustix::fs::access(*path, rustix::fs::Access::WRITE_OK).is_ok();
        let top = xattr::host(directory).and_then(|_| ancestors(directory).filter(writable).last());
        Home::at(top.unwrap_or(directory)).create()
    }

    /// The home that a worker on `directory` serves.
    pub fn for_worker(directory: &Path) -> Result<Home> {
        match xattr::host(directory) {
            Some(_) => Home::for_output(directory),
            None => Home::at(directory).create(),
        }
    }

    fn create(self) -> Result<Home> {
        let create = |path: &Path| match DirBuilder::new().mode(0o700).create(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            result => result.with_context(|| format!("cannot create {}", path.display())),
        };
        if !self.dir.join("workers").exists() {
            create(&self.dir)?;
            check_owner(&self.dir, 0o022)?;
            for name in ["jobs", "active", "workers"] {
                create(&self.dir.join(name))?;
            }
        }
        check_owner(&self.dir, 0o022)?;
        xattr::keep_out_of_trash(&self.dir);
        Ok(self)
    }

    pub fn log(&self, id: &str) -> PathBuf {
        self.dir.join("jobs").join(id)
    }

    pub fn scratch(&self, id: &str) -> PathBuf {
        self.dir.join("active").join(id)
    }

    pub fn presence(&self, worker: &str) -> PathBuf {
        self.dir.join("workers").join(worker)
    }

    /// Oldest first.
    pub fn jobs(&self) -> Result<Vec<String>> {
        names(&self.dir.join("jobs"))
    }

    pub fn active(&self) -> Result<Vec<String>> {
        Ok(names(&self.dir.join("active"))?.into_iter().filter(|name| !name.ends_with(GONE)).collect())
    }

    pub fn workers(&self) -> Result<Vec<String>> {
        names(&self.dir.join("workers"))
    }

    /// `None` until the job's plan is whole. Refuses a job that another user wrote.
    pub fn open(&self, id: &str) -> Result<Option<Log>> {
        let path = self.log(id);
        if path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return Ok(None);
        }
        check_owner(&self.dir, 0o022)?;
        check_owner(&path, 0)?;
        Log::open(&path)
    }

    /// Deletes a job's scratch files. Any number of processes may do so at once.
    ///
    /// The rename comes first, and is a fence: an attempt that was paused finds none of its paths again.
    pub fn clean(&self, id: &str) -> Result<()> {
        let gone = self.scratch(&format!("{id}{GONE}"));
        let mut result = match fs::rename(self.scratch(id), &gone) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        };
        // Another cleaner can make a deletion fail.
        for _ in 0..5 {
            if !gone.exists() {
                break;
            }
            result =
                fs::remove_dir_all(&gone).or_else(|error| if gone.exists() { Err(error) } else { Ok(()) });
        }
        result.with_context(|| format!("cannot delete {}", gone.display()))
    }

    /// Forgets the oldest jobs, and deletes scratch files that a killed process left. What fails waits for next time.
    pub fn tidy(&self) {
        let (Ok(jobs), Ok(scratch)) = (self.jobs(), names(&self.dir.join("active"))) else { return };
        for id in jobs.iter().rev().skip(KEPT_JOBS).filter(|id| !scratch.contains(id)) {
            let _ = fs::remove_file(self.log(id));
        }
        for name in &scratch {
            let age = || self.scratch(name).metadata().ok()?.modified().ok()?.elapsed().ok();
            if name.ends_with(GONE) || (!jobs.contains(name) && age().is_some_and(|age| age > ORPHANED)) {
                let _ = self.clean(name.trim_end_matches(GONE));
            }
        }
    }
}
