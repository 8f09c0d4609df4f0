//! Lets a shipped script come before the system's program of the same name.
//!
//! The task's directory is last in `PATH`, so that a script named `sort` can call the system's `sort` and not itself.
//! First comes a directory with a stand-in for each such script, which starts it without that directory.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::task::Task;

const STAND_INS: &str = ".mr-programs";
const STAND_IN: &str = r#"#!/bin/sh
PATH=${PATH#"${0%/*}":}
exec "${0%/*}/../${0##*/}" "$@"
"#;

pub fn system_path() -> OsString {
    std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into())
}

fn is_in(path: &OsStr, name: &Path) -> bool {
    name.components().count() == 1
        && std::env::split_paths(path)
            .any(|directory| directory.is_absolute() && directory.join(name).is_file())
}

/// Makes the stand-ins. Call it before any command starts.
pub fn put_first(task: &Task, path: &OsStr) -> Result<()> {
    for name in task.job.files.iter().filter(|name| is_in(path, name) && task.directory.join(name).is_file())
    {
        let directory = task.directory.join(STAND_INS);
        let stand_in = directory.join(name);
        fs::create_dir_all(&directory)
            .and_then(|()| fs::write(&stand_in, STAND_IN))
            .and_then(|()| fs::set_permissions(&stand_in, Permissions::from_mode(0o755)))
            .with_context(|| format!("cannot create {}", stand_in.display()))?;
    }
    Ok(())
}

/// `PATH` for a task's commands.
pub fn search_path(task: &Task, path: &OsStr) -> OsString {
    [task.directory.join(STAND_INS).as_os_str(), path, task.directory.as_os_str()].join(OsStr::new(":"))
}

/// What starts the shipped file of this name.
pub fn program(task: &Task, name: &str) -> PathBuf {
    let stand_in = task.directory.join(STAND_INS).join(name);
    if stand_in.exists() { stand_in } else { task.directory.join(name) }
}

/// Whether the command starts a program of the system that has this file's name, and the file is no program. A file of
/// notes named `sort` must not be shipped unasked, and then run in that one's place.
pub fn is_mere_namesake(file: &Path, command: &str) -> bool {
    let mut programs =
        command.split(['|', '&', ';', '(', '\n']).filter_map(|stage| stage.split_whitespace().next());
    let mut start = [0; 2];
    let is_script =
        File::open(file).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"#!";
    let is_executable = file.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o111 != 0);
    programs.any(|program| file.as_os_str() == program)
        && is_in(&system_path(), file)
        && !is_script
        && !is_executable
}
