//! The executable that a mount runs. It is held open, so that a restart runs the same one after an install.

use anyhow::{Context, Result};
use rustix::{
    fs::{Mode, OFlags},
    io::{FdFlags, fcntl_setfd},
};
use std::{
    fs::File,
    io,
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, RawFd},
        unix::{fs::MetadataExt, process::CommandExt},
    },
    path::Path,
    process::Command,
};

pub struct Program(pub File);

impl Program {
    pub fn open(path: &Path) -> Result<Program> {
        let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        Ok(Program(file.with_context(|| format!("cannot open {}", path.display()))?.into()))
    }

    pub fn is_same_as(&self, other: &Program) -> io::Result<bool> {
        let (own, other) = (self.0.metadata()?, other.0.metadata()?);
        Ok((own.dev(), own.ino()) == (other.dev(), other.ino()))
    }

    /// A command that passes on these descriptors, under the same numbers. They must be open when it runs.
    pub fn command(&self, subcommand: &str, descriptors: Vec<RawFd>) -> Command {
        let mut command = Command::new(format!("/proc/self/fd/{}", self.0.as_raw_fd()));
        command.arg0("cairn").arg(subcommand);
        let pass_on = move || Ok(set_flags(&descriptors, FdFlags::empty())?);
        // SAFETY: `pass_on` makes only system calls, and allocates nothing.
        unsafe { command.pre_exec(pass_on) };
        command
    }
}

pub fn set_flags(descriptors: &[RawFd], flags: FdFlags) -> rustix::io::Result<()> {
    for descriptor in descriptors {
        // SAFETY: the descriptor is only used for this one call, which fails if it is not open.
        fcntl_setfd(unsafe { BorrowedFd::borrow_raw(*descriptor) }, flags)?;
    }
    Ok(())
}

/// Takes a descriptor that was passed on. Call it once for each.
pub fn inherit(descriptor: RawFd) -> Result<File> {
    set_flags(&[descriptor], FdFlags::CLOEXEC).context("this command is only for a mount's keeper to run")?;
    // SAFETY: it is open, and was left to this process for the caller to own.
    Ok(unsafe { File::from_raw_fd(descriptor) })
}

/// The kernel has named the process after the descriptor that it was run from.
pub fn take_own_name() {
    // SAFETY: the name is a valid C string.
    unsafe { libc::prctl(libc::PR_SET_NAME, c"cairn".as_ptr()) };
}
