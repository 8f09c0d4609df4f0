//! The log of a server or a mount. However often something goes wrong, it grows slowly and only so far.

mod file;
mod repeats;

use file::Output;
use parking_lot::Mutex;
use repeats::Repeats;
use std::{fs::File, sync::Arc};
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

/// Sends this process's log to a file, or else to standard error.
pub fn begin(file: Option<File>) {
    // openraft reports each failed message to a dead master as an error, many times a second.
    let wanted = Targets::new().with_target("cairn", Level::INFO);
    let lines = tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false);
    let output = Arc::new(Output(Mutex::new(file)));
    tracing_subscriber::registry()
        .with(lines.with_writer(output))
        .with(Repeats::default())
        .with(wanted)
        .init();
}
