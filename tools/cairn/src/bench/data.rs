//! What the benchmark writes.

use anyhow::{Context, Result, ensure};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use std::{fs::File, io::Read, io::Write, path::Path};

/// The longest piece that is asked for.
pub const PIECE_BYTES: usize = 1 << 20;
/// Data repeats after this much: far beyond any compressor's window, yet little to hold.
const PERIOD_BYTES: u64 = 64 << 20;

/// An endless stream of bytes that can be looked at anywhere.
pub struct Stream {
    /// One period, and then its start again, so that any piece is one slice.
    bytes: Vec<u8>,
    period: u64,
}

impl Stream {
    fn repeating(mut bytes: Vec<u8>) -> Stream {
        let period = bytes.len();
        bytes.reserve_exact(PIECE_BYTES);
        for at in 0..PIECE_BYTES {
            bytes.push(bytes[at]);
        }
        Stream { bytes, period: period as u64 }
    }

    pub fn piece(&self, at: u64, len: usize) -> &[u8] {
        &self.bytes[(at % self.period) as usize..][..len]
    }
}

pub fn noise(size: u64) -> Stream {
    let mut bytes = vec![0; size.min(PERIOD_BYTES) as usize];
    StdRng::seed_from_u64(1).fill(&mut bytes[..]);
    Stream::repeating(bytes)
}

pub fn text(file: Option<&Path>, size: u64) -> Result<Stream> {
    let (mut bytes, size) = (Vec::new(), size.min(PERIOD_BYTES));
    if let Some(path) = file {
        let read = File::open(path).and_then(|file| file.take(size).read_to_end(&mut bytes));
        ensure!(
            read.with_context(|| format!("cannot read {}", path.display()))? > 0,
            "{} is empty",
            path.display()
        );
        return Ok(Stream::repeating(bytes));
    }
    let (mut random, mut millis) = (StdRng::seed_from_u64(2), 1_700_000_000_000u64);
    while (bytes.len() as u64) < size {
        let mut pick = |words: &[&'static str]| words[random.random_range(0..words.len())];
        let method = pick(&["GET", "GET", "GET", "POST", "PUT"]);
        let page = pick(&["orders", "users", "search", "images", "basket", "session"]);
        let status = pick(&["200", "200", "200", "200", "304", "404", "500"]);
        millis += random.random_range(0..20);
        let (host, item, took) =
            (random.random_range(1..9), random.random_range(0..5000), random.random_range(1..200));
        writeln!(
            bytes,
            "time={millis} level=info host=web-{host} method={method} path=/api/v2/{page}/{item} status={status} took={took}ms"
        )?;
    }
    Ok(Stream::repeating(bytes))
}
