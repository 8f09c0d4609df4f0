//! What commands print.

pub use cairn_edge::report::printable;
use std::io::{self, IsTerminal, Write};

/// What a shell reports for SIGPIPE: a check that was cut short has not passed.
pub const CLOSED_PIPE: u8 = 141;

/// `println!`, but a closed pipe ends the process quietly.
macro_rules! say {
    ($($text:tt)*) => { $crate::output::line(format_args!($($text)*)) };
}
pub(crate) use say;

pub fn line(text: std::fmt::Arguments) {
    match writeln!(io::stdout(), "{text}") {
        Ok(()) => {}
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(CLOSED_PIPE.into()),
        Err(error) => {
            drop(writeln!(io::stderr(), "cairn: cannot write the output: {error}"));
            std::process::exit(1)
        }
    }
}

pub fn warn(text: impl AsRef<str>) {
    drop(writeln!(io::stderr(), "cairn: warning: {}", printable(text.as_ref())));
}

/// "1 file", "2 files".
pub fn count(number: u64, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

/// Rows under headings, to be printed or put on the status page.
pub struct Table {
    pub headings: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn print(&self) {
        let mut lines: Vec<Vec<String>> =
            vec![self.headings.iter().map(|text| text.to_uppercase()).collect()];
        lines.extend(self.rows.iter().map(|row| row.iter().map(printable).collect()));
        let width =
            |column: usize| lines.iter().map(|cells| cells[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..self.headings.len()).map(width).collect();
        for cells in &lines {
            let padded: String =
                cells.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
            say!("{}", padded.trim_end());
        }
    }
}

/// Rewrites one line of the terminal, if there is one. An empty text clears it.
pub fn progress(text: &str) {
    if io::stderr().is_terminal() {
        drop(write!(io::stderr(), "\r\x1b[K{text}"));
    }
}
