//! Lines for the user, on standard error.

use std::io::{self, Write};

pub fn log(line: &str) {
    let _ = writeln!(io::stderr(), "search: {}", line.replace(|c: char| c.is_control() && c != '\n', " "));
}
