//! The failures of a server that `cairn up` acts on.
//!
//! Their kind travels as an exit status, from the server to its supervisor and from there to `cairn up`. A server that
//! anyone else has started exits with 1, like every other command.

use std::{
    env, fmt,
    process::{ExitCode, ExitStatus},
};

/// `cairn up` sets this variable for a supervisor and its server. It is not a flag, because a supervisor may have to
/// start a server that has been put back on an earlier release.
pub const TELL_KIND: &str = "CAIRN_TELL_FAILURE_KIND";

/// Each has the nearest exit status of sysexits.h.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A part of a master's directory is damaged or gone.
    Damaged = 65,
    /// The masters refuse a chunkd. If its directory is empty, that is because another chunkd had it.
    Refused = 77,
}

#[derive(Debug)]
struct Failure {
    kind: Kind,
    message: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

impl Kind {
    pub fn error(self, message: String) -> anyhow::Error {
        Failure { kind: self, message }.into()
    }

    pub fn of(error: &anyhow::Error) -> Option<Kind> {
        error.downcast_ref::<Failure>().map(|failure| failure.kind)
    }

    pub fn of_exit(status: ExitStatus) -> Option<Kind> {
        [Kind::Damaged, Kind::Refused].into_iter().find(|kind| status.code() == Some(*kind as i32))
    }
}

pub fn exit_code(error: &anyhow::Error) -> ExitCode {
    match Kind::of(error) {
        Some(kind) if env::var_os(TELL_KIND).is_some() => ExitCode::from(kind as u8),
        _ => ExitCode::FAILURE,
    }
}
