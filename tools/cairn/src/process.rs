//! A process's runtime, log, signals and exit.

use crate::{
    failure, log,
    output::{CLOSED_PIPE, printable},
};
use anyhow::{Context, Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::Path,
    process::ExitCode,
};
use tokio::signal::unix::{SignalKind, signal};

/// Runs a command on this thread.
pub fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command);
    // Work that is stuck on a dead disk or an idle pipe must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

/// Reports a failure as one line.
pub fn finish(program: &str, outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) {
        return CLOSED_PIPE.into();
    }
    drop(writeln!(io::stderr(), "{program}: {}", printable(format!("{error:#}"))));
    failure::exit_code(&error)
}

/// Catches SIGTERM and SIGINT from now on. The future ends at the first. A second Ctrl-C kills,
/// for a process that cannot finish because it waits on an unreachable mount.
pub fn stop_requested() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // SAFETY: the action is the one that was just installed, read into a valid struct, with one more flag.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGINT, std::ptr::null(), &mut action);
        action.sa_flags |= libc::SA_RESETHAND;
        libc::sigaction(libc::SIGINT, &action, std::ptr::null_mut());
    }
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Sends the log to a file, or else to standard error, and makes a panic end the process.
pub fn become_server(file: Option<File>) {
    keep_buffers();
    raise_descriptor_limit();
    // A server that has lost one task must not go on answering with the rest.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    log::begin(file);
}

/// Opens a log for appending. Logs name files, so they are as private as the data.
pub fn open_log(path: &Path) -> Result<File> {
    let open = || {
        create_private_directory(path.parent().unwrap_or(path))?;
        File::options().append(true).create(true).mode(0o600).open(path)
    };
    open().with_context(|| format!("cannot write the log {}", path.display()))
}

pub fn create_private_directory(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Refuses to go on with another user's file. Root could, but would leave files beside it that their
/// rightful server cannot open.
pub fn check_owner(file: &Path) -> Result<()> {
    match file.metadata().map(|metadata| metadata.uid()) {
        Ok(owner) if owner != rustix::process::geteuid().as_raw() => {
            bail!("{} belongs to user {owner}; run this as that user", file.display())
        }
        _ => Ok(()),
    }
}

/// How many descriptors this process may have open.
pub fn descriptor_limit() -> usize {
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}

/// The usual soft limit of 1,024 is for programs that call `select`. A server needs one for each connection.
fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _the_old_limit_still_serves = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// Left to itself, glibc gives each batch's buffer back to the kernel, and the next one faults it in again.
fn keep_buffers() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in
        [(libc::M_MMAP_THRESHOLD, 4 << 20), (libc::M_TRIM_THRESHOLD, 32 << 20), (libc::M_ARENA_MAX, 2)]
    {
        // SAFETY: `mallopt` takes no pointers.
        unsafe { libc::mallopt(setting, value) };
    }
}
