//! How an executable ends.

use std::io::{self, Write};
use std::process::ExitCode;

/// What a shell reports for SIGPIPE. Output that was cut short is no success.
const CLOSED_PIPE: u8 = 141;

/// Reports an error on standard error, with the status `failed`. A closed pipe is not worth a message.
pub fn end(failed: u8, outcome: anyhow::Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) {
            return CLOSED_PIPE.into();
        }
        let text = format!("{error:#}").replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), " ");
        drop(writeln!(io::stderr(), "{}: {text}", env!("CARGO_BIN_NAME")));
        failed.into()
    })
}
