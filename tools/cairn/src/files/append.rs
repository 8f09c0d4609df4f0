//! `cairn append`.

use crate::{output::count, process::stop_requested, units::show_size};
use anyhow::{Context, Result, anyhow, bail};
use cairn_wire::limits::RECORD_BYTES;
use std::{fs::File, io::Write, os::unix::fs::MetadataExt, path::PathBuf};
use tokio::io::AsyncReadExt;

/// Append standard input to a file in whole lines, so that other appenders cannot splice them
///
/// Bytes are kept as they are, except that a last line without a newline gets one.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  grep ERROR app.log | cairn append mnt/errors.log")]
pub struct Args {
    /// The file, made if it is missing
    file: PathBuf,
    /// Make each batch of lines stable before reading on, and not only at the end
    #[arg(long)]
    sync: bool,
    /// Break a line of over 512 KiB into several, rather than stop
    #[arg(long)]
    fold: bool,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        self.copy().await.with_context(|| format!("cannot append to {}", self.file.display()))
    }

    async fn copy(&self) -> Result<()> {
        let mut file = File::options().append(true).create(true).open(&self.file)?;
        let (source, target) = (rustix::fs::fstat(std::io::stdin())?, file.metadata()?);
        if target.is_file() && (source.st_dev, source.st_ino) == (target.dev(), target.ino()) {
            bail!("it is also the input");
        }
        let sync = |file: &File| if target.is_file() { file.sync_data() } else { Ok(()) };
        let (mut input, mut stop) = (tokio::io::stdin(), Box::pin(stop_requested()?));
        let (mut lines, mut piece) = (Lines { fold: self.fold, ..Lines::default() }, vec![0; RECORD_BYTES]);
        loop {
            let read = tokio::select! {
                biased;
                () = &mut stop => Err(anyhow!("interrupted")),
                read = input.read(&mut piece) => read.context("cannot read the input"),
            };
            let Ok(len @ 1..) = read else {
                lines.finish(&mut file)?;
                sync(&file)?;
                return read
                    .map(drop)
                    .with_context(|| format!("stopped after {}", count(lines.written, "line")));
            };
            let written = lines.push(&piece[..len], &mut file);
            if self.sync || written.is_err() {
                sync(&file)?;
            }
            written?;
        }
    }
}

/// Cuts a stream into writes that each end a line and fit in a record.
#[derive(Default)]
struct Lines {
    fold: bool,
    /// The start of a line. It is shorter than a record, so its newline will fit.
    held: Vec<u8>,
    written: u64,
}

impl Lines {
    fn push(&mut self, mut input: &[u8], out: &mut impl Write) -> Result<()> {
        // There a newline is two bytes, and a cut after the first would garble all that follows.
        if self.written == 0 && self.held.is_empty() && matches!(input, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            bail!("the input is UTF-16; pass it through `iconv -f UTF-16 -t UTF-8`");
        }
        while !input.is_empty() {
            let fits = &input[..input.len().min(RECORD_BYTES - self.held.len())];
            let taken = match fits.iter().rposition(|byte| *byte == b'\n') {
                Some(newline) => newline + 1,
                None if self.held.len() + fits.len() < RECORD_BYTES => {
                    self.held.extend_from_slice(fits);
                    return Ok(());
                }
                None if self.fold => fits.len() - 1,
                None => bail!(
                    "line {} is longer than {}, the most that lands whole; the lines before it are in, and --fold would break it up",
                    self.written + 1,
                    show_size(RECORD_BYTES as u64),
                ),
            };
            self.held.extend_from_slice(&input[..taken]);
            input = &input[taken..];
            self.finish(out)?;
        }
        Ok(())
    }

    /// Writes what is held, ending its line if need be.
    fn finish(&mut self, out: &mut impl Write) -> Result<()> {
        if self.held.last().is_some_and(|last| *last != b'\n') {
            self.held.push(b'\n');
        }
        out.write_all(&self.held)?;
        self.written += self.held.iter().filter(|byte| **byte == b'\n').count() as u64;
        self.held.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    #[derive(Default)]
    struct Writes(Vec<Vec<u8>>);

    impl Write for Writes {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.push(bytes.to_vec());
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    fn line(len: usize) -> Vec<u8> {
        [vec![b'x'; len - 1], vec![b'\n']].concat()
    }

    #[test]
    fn every_write_is_whole_lines_within_a_record_however_the_input_is_cut() {
        for seed in 0..10 {
            let mut random = StdRng::seed_from_u64(seed);
            let lengths = [1, 2, 80, 70_000, RECORD_BYTES - 1, RECORD_BYTES];
            let input = [(); 12].map(|()| line(lengths[random.random_range(0..lengths.len())])).concat();
            let (mut lines, mut writes) = (Lines::default(), Writes::default());
            for piece in input.chunks(random.random_range(1..2 * RECORD_BYTES)) {
                lines.push(piece, &mut writes).unwrap();
            }
            assert!(
                writes.0.iter().all(|write| write.len() <= RECORD_BYTES && write.ends_with(b"\n")),
                "seed {seed}"
            );
            assert!(writes.0.concat() == input, "seed {seed}");
        }
    }

    #[test]
    fn a_line_longer_than_a_record_is_refused_or_folded() {
        let input = [line(5), line(RECORD_BYTES + 1), line(7)].concat();
        let mut writes = Writes::default();
        let error = Lines::default().push(&input, &mut writes).unwrap_err();
        assert!(error.to_string().starts_with("line 2 is longer than 512"), "{error}");
        assert_eq!(writes.0, [line(5)]);

        let mut writes = Writes::default();
        Lines { fold: true, ..Lines::default() }.push(&input, &mut writes).unwrap();
        assert!(writes.0.concat() == [line(5), line(RECORD_BYTES), line(2), line(7)].concat());
    }
}
