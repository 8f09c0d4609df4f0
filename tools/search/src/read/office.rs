//! PDF and Word files. Each is read in a process of its own, so that one which crashes, hangs or swells its reader costs
//! only itself.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, setrlimit};

use super::Format;
use crate::text::{Prominence, Text};

/// The name under which the executable is that process.
pub const NAME: &str = "search-reader";
const SECONDS: u64 = 30;
const MEMORY: u64 = 1 << 30;
const TEXT_BYTES: usize = 16 << 20;
/// What the text follows. The PDF library prints warnings of its own before it.
const START: u8 = 0;

pub fn read_apart(format: Format, bytes: &[u8]) -> Result<String> {
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0(NAME)
        .arg(format!("{format:?}"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = command.spawn().context("cannot start its reader")?;
    drop(child.stdin.take().map(|mut input| input.write_all(bytes)));
    let output = child.wait_with_output()?;
    let text =
        String::from_utf8_lossy(output.stdout.rsplit(|byte| *byte == START).next().unwrap_or_default());
    ensure!(output.status.code() != Some(1), "{text}");
    ensure!(output.status.success(), "it is damaged, or takes over {SECONDS} s or 1 GiB to read");
    Ok(text.into_owned())
}

/// The whole life of that process. Returns whether it could read its input.
pub fn main() -> io::Result<bool> {
    for (resource, limit) in [(Resource::Cpu, SECONDS), (Resource::Data, MEMORY), (Resource::Core, 0)] {
        setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) })?;
    }
    let (mut bytes, mut text) = (Vec::new(), Text::default());
    io::stdin().read_to_end(&mut bytes)?;
    let read = match std::env::args().nth(1).as_deref() {
        Some("Pdf") => pdf_extract::extract_text_from_mem(&bytes)
            .map(|plain| text.push(&plain, Prominence::Body))
            .context("it is not a PDF that can be read"),
        _ => docx(&bytes, &mut text).context("it is not a Word file that can be read"),
    };
    let said = read.as_ref().map_or_else(ToString::to_string, |()| text.marked);
    io::stdout().write_all(&[&[START], &said.as_bytes()[..said.floor_char_boundary(TEXT_BYTES)]].concat())?;
    Ok(read.is_ok())
}

fn docx(bytes: &[u8], text: &mut Text) -> Result<()> {
    let (archive, mut xml) = (rawzip::ZipArchive::from_slice(bytes)?, String::new());
    let mut entries = archive.entries();
    while let Some(entry) = entries.next_entry()? {
        if entry.file_path().as_ref() == b"word/document.xml" {
            let stored = archive.get_entry(entry.wayfinder())?;
            match entry.compression_method() {
                rawzip::CompressionMethod::STORE => stored.data().read_to_string(&mut xml)?,
                _ => flate2::bufread::DeflateDecoder::new(stored.data()).read_to_string(&mut xml)?,
            };
        }
    }
    let (mut in_heading, mut is_bold) = (false, false);
    for node in roxmltree::Document::parse(&xml)?.descendants() {
        let value = || {
            node.attributes()
                .find(|attribute| attribute.name() == "val")
                .map_or("", |attribute| attribute.value())
        };
        match node.tag_name().name() {
            "p" => {
                in_heading = false;
                text.space();
            }
            "tab" | "br" | "cr" => text.space(),
            "pStyle" => in_heading = value().starts_with("Heading") || value() == "Title",
            "r" => is_bold = false,
            "b" => is_bold = !matches!(value(), "0" | "false"),
            "t" if in_heading => text.push(node.text().unwrap_or_default(), Prominence::Heading),
            "t" => text.push(
                node.text().unwrap_or_default(),
                if is_bold { Prominence::Bold } else { Prominence::Body },
            ),
            _ => {}
        }
    }
    Ok(())
}
