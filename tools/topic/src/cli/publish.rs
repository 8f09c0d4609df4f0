//! `topic publish`.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::{MAX_MESSAGE, Publisher, Topic};

/// Input is read ahead while a batch is being synced, in up to this many reads of this size.
const READ_AHEAD: (usize, usize) = (64, 64 << 10);
const LOOK_FOR_STOP: Duration = Duration::from_millis(100);
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(clap::Args)]
pub(super) struct Args {
    /// The topic's directory, which is created if it is missing
    dir: PathBuf,
    /// Publish all of standard input as one message, byte for byte
    #[arg(long)]
    whole: bool,
}

pub(super) fn run(args: Args, json: bool) -> Result<()> {
    let mut publisher = Topic::open(&args.dir)?.publisher()?;
    let mut published = 0;
    if args.whole {
        let mut message = Vec::new();
        io::stdin()
            .take(MAX_MESSAGE as u64 + 1)
            .read_to_end(&mut message)
            .context("cannot read standard input")?;
        ensure!(message.len() <= MAX_MESSAGE, "the input is over the 16 MiB that a message may have");
        publisher.publish(&message)?;
        published = 1;
    } else {
        let outcome = publish_lines(&mut publisher, &mut published);
        outcome.with_context(|| format!("stopped after {published} lines were published"))?;
    }
    if json {
        writeln!(io::stdout(), "{}", json!({ "published": published }))?;
    }
    Ok(())
}

fn read_ahead() -> Receiver<io::Result<Vec<u8>>> {
    let (sender, receiver) = mpsc::sync_channel(READ_AHEAD.0);
    std::thread::spawn(move || {
        let mut buffer = vec![0; READ_AHEAD.1];
        loop {
            let chunk = match io::stdin().read(&mut buffer) {
                Ok(0) => return,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => read.map(|length| buffer[..length].to_vec()),
            };
            if sender.send(chunk).is_err() {
                return;
            }
        }
    });
    receiver
}

/// Publishes whatever whole lines have arrived, so a lone line goes at once and a flood goes in large batches.
fn publish_lines(publisher: &mut Publisher, published: &mut u64) -> Result<()> {
    let stop = super::stop_flag()?;
    let chunks = read_ahead();
    let mut input = Vec::new();
    loop {
        let (stopping, known) = (stop.is_set(), input.len());
        let first = chunks.recv_timeout(if stopping { Duration::ZERO } else { LOOK_FOR_STOP });
        let ended = matches!(first, Err(RecvTimeoutError::Disconnected));
        for chunk in first.into_iter().chain(chunks.try_iter().take(READ_AHEAD.0)) {
            input.extend_from_slice(&chunk.context("cannot read standard input")?);
        }
        if ended && !input.is_empty() && input != BYTE_ORDER_MARK {
            input.push(b'\n');
        }
        let mut start =
            if *published == 0 && input.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        let ends = memchr::memchr_iter(b'\n', &input[known..]).map(|at| known + at);
        let lines = ends.map(|end| &input[std::mem::replace(&mut start, end + 1)..end]);
        let mut lines: Vec<_> = lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line)).collect();
        let unfinished = (input.len() - start > MAX_MESSAGE + 1).then_some(lines.len());
        let too_long = lines.iter().position(|line| line.len() > MAX_MESSAGE).or(unfinished);
        lines.truncate(too_long.unwrap_or(usize::MAX));
        if !lines.is_empty() {
            publisher.publish_all(&lines)?;
            *published += lines.len() as u64;
            input.drain(..start);
        }
        if too_long.is_some() {
            bail!("line {} is over the 16 MiB that a message may have", *published + 1);
        }
        if ended || stopping {
            return Ok(());
        }
    }
}
