//! PDF and Word files. Each is read in a process of its own, so that one which crashes, hangs or swells its reader costs
//! only itself.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, setrlimit};

use super::{docx, format::Format, pdf};
use crate::text::Text;

/// The name under which the executable is that process.
pub const NAME: &str = "search-reader";
const SECONDS: u64 = 30;
const MEMORY: u64 = 1 << 30;
const TEXT_BYTES: usize = 16 << 20;
/// What the title's line and the text follow. The PDF library prints warnings of its own before it.
const START: u8 = 0;

/// Gives the title, and the text with its marks.
pub fn read(format: Format, bytes: &[u8]) -> Result<(String, String)> {
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0(NAME)
        .arg(format!("{format:?}"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = command.spawn().context("cannot start its reader")?;
    if let Some(mut input) = child.stdin.take() {
        // A reader that has ended early says why by its status.
        let _ = input.write_all(bytes);
    }
    let output = child.wait_with_output()?;
    let text =
        String::from_utf8_lossy(output.stdout.rsplit(|byte| *byte == START).next().unwrap_or_default());
    ensure!(output.status.code() != Some(1), "{text}");
    ensure!(output.status.success(), "it is damaged, or takes over {SECONDS} s or 1 GiB to read");
    let (title, marked) = text.split_once('\n').unwrap_or_default();
    Ok((title.to_owned(), marked.to_owned()))
}

/// The whole life of that process. Returns whether it could read its input.
pub fn main() -> io::Result<bool> {
    for (resource, limit) in [(Resource::Cpu, SECONDS), (Resource::Data, MEMORY), (Resource::Core, 0)] {
        setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) })?;
    }
    let (mut bytes, mut text) = (Vec::new(), Text::default());
    io::stdin().read_to_end(&mut bytes)?;
    let read = match std::env::args().nth(1).as_deref() {
        Some("Pdf") => pdf::read(&bytes, &mut text).context("it is not a PDF that can be read"),
        _ => docx::read(&bytes, &mut text).context("it is not a Word file that can be read"),
    };
    let said = match &read {
        Ok(title) => format!("{}\n{}", title.replace(char::is_control, " "), text.marked),
        Err(error) => error.to_string(),
    };
    io::stdout().write_all(&[&[START], &said.as_bytes()[..said.floor_char_boundary(TEXT_BYTES)]].concat())?;
    Ok(read.is_ok())
}
