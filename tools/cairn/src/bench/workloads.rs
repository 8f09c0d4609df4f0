//! The timed work. Whatever is written is read back and compared.

use super::data::{PIECE_BYTES, Stream};
use anyhow::{Result, anyhow, ensure};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde::Serialize;
use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    os::unix::fs::FileExt,
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Instant,
};

const PAGE_BYTES: usize = 4096;
const WRITERS: u64 = 8;
const READERS: u64 = 8;
/// Appends without a sync are quick, so this many times more of them are timed.
const UNSYNCED_FACTOR: u64 = 20;
/// How much of a large file is read a page at a time.
const PAGED_BYTES: u64 = 64 << 20;

pub struct Bench<'a> {
    pub writing: &'a Path,
    /// The same directory, perhaps through another mount.
    pub reading: &'a Path,
    pub size: u64,
    pub count: u64,
    pub text: &'a Stream,
    pub noise: &'a Stream,
    pub stopping: &'a AtomicBool,
}

#[derive(Clone, Copy, Serialize)]
pub struct Figure {
    pub work: &'static str,
    pub rate: f64,
    pub unit: &'static str,
}

pub fn time(
    work: &'static str,
    amount: f64,
    unit: &'static str,
    run: impl FnOnce() -> Result<()>,
) -> Result<Figure> {
    let start = Instant::now();
    run()?;
    Ok(Figure { work, rate: amount / start.elapsed().as_secs_f64(), unit })
}

impl Bench<'_> {
    pub fn repeat(&self, times: u64, mut step: impl FnMut(u64) -> Result<()>) -> Result<()> {
        (0..times).try_for_each(|number| {
            ensure!(!self.stopping.load(Relaxed), "interrupted");
            step(number)
        })
    }

    /// Calls `step` with the offset and length of each piece of `size` bytes.
    fn each_piece(
        &self,
        size: u64,
        piece: usize,
        mut step: impl FnMut(u64, usize) -> Result<()>,
    ) -> Result<()> {
        let piece = piece as u64;
        self.repeat(size.div_ceil(piece), |number| {
            step(number * piece, (size - number * piece).min(piece) as usize)
        })
    }

    fn write_large(&self, name: &str, data: &Stream, size: u64) -> Result<()> {
        let mut file = File::create(self.writing.join(name))?;
        self.each_piece(size, PIECE_BYTES, |at, len| Ok(file.write_all(data.piece(at, len))?))?;
        Ok(file.sync_all()?)
    }

    /// Reads `size` bytes in calls of `piece`.
    fn read_large(&self, file: &File, data: &Stream, size: u64, piece: usize) -> Result<()> {
        let mut buffer = vec![0; piece];
        self.each_piece(size, piece, |at, len| compare(file, data, at, &mut buffer[..len]))
    }

    /// Opens a file for reading, with none of it in this machine's page cache.
    fn open_cold(&self, name: &str) -> Result<File> {
        let file = File::open(self.reading.join(name))?;
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed)?;
        Ok(file)
    }

    fn append(&self, path: &Path, writer: u64, records: u64, sync_each: bool) -> Result<()> {
        let mut file = open_to_append(path)?;
        self.repeat(records, |number| {
            file.write_all(record(writer, number).as_bytes())?;
            Ok(if sync_each { file.sync_all() } else { Ok(()) }?)
        })?;
        Ok(file.sync_all()?)
    }

    /// Checks that the file has each writer's records, once and in order, and nothing else.
    fn check_records(&self, name: &str, writers: u64, records: u64) -> Result<()> {
        let mut next = vec![0; writers as usize];
        for line in BufReader::with_capacity(PIECE_BYTES, File::open(self.reading.join(name))?).lines() {
            let line = line? + "\n";
            let writer = line
                .get(..4)
                .and_then(|digits| digits.parse::<usize>().ok())
                .filter(|writer| *writer < next.len());
            match writer {
                Some(writer) if line == record(writer as u64, next[writer]) => next[writer] += 1,
                _ => return Err(anyhow!("a record came back torn, repeated or out of order")),
            }
        }
        let kept: u64 = next.iter().sum();
        ensure!(kept == writers * records, "{kept} of {} records were kept", writers * records);
        Ok(())
    }
}

fn open_to_append(path: &Path) -> std::io::Result<File> {
    File::options().append(true).create(true).open(path)
}

/// A line of 200 bytes.
fn record(writer: u64, number: u64) -> String {
    format!("{writer:04} {number:0194}\n")
}

fn compare(file: &File, data: &Stream, at: u64, buffer: &mut [u8]) -> Result<()> {
    file.read_exact_at(buffer, at)?;
    ensure!(buffer == data.piece(at, buffer.len()), "other bytes came back than were written at offset {at}");
    Ok(())
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

/// Runs `work` on so many threads, each with its number.
fn side_by_side(threads: u64, work: impl Fn(u64) -> Result<()> + Sync) -> Result<()> {
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..threads).map(|number| scope.spawn(move || work(number))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| anyhow!("a thread panicked"))?)
    })
}

pub fn large_files(bench: &Bench) -> Result<Vec<Figure>> {
    let (size, mut figures) = (bench.size, Vec::new());
    for (name, data, writing, readings) in [
        ("text", bench.text, "write text + fsync", &["read text", "read a file again"][..]),
        ("noise", bench.noise, "write random bytes + fsync", &["read random bytes"]),
    ] {
        figures.push(time(writing, mebibytes(size), "MiB/s", || bench.write_large(name, data, size))?);
        drop(bench.open_cold(name)?);
        for reading in readings {
            figures.push(time(reading, mebibytes(size), "MiB/s", || {
                bench.read_large(&File::open(bench.reading.join(name))?, data, size, PIECE_BYTES)
            })?);
        }
        fs::remove_file(bench.writing.join(name))?;
    }
    Ok(figures)
}

/// Each has a file of its own, which no cache has seen.
pub fn small_reads(bench: &Bench) -> Result<Vec<Figure>> {
    let paged = bench.size.min(PAGED_BYTES);
    bench.write_large("paged", bench.text, paged)?;
    let file = bench.open_cold("paged")?;
    let in_order = time("read in 4 KiB calls", mebibytes(paged), "MiB/s", || {
        bench.read_large(&file, bench.text, paged, PAGE_BYTES)
    })?;
    fs::remove_file(bench.writing.join("paged"))?;

    bench.write_large("scattered", bench.text, bench.size)?;
    let (file, mut random, page) =
        (bench.open_cold("scattered")?, StdRng::seed_from_u64(3), PAGE_BYTES as u64);
    let at_random = time("random 4 KiB reads", bench.count as f64, "reads/s", || {
        bench.repeat(bench.count, |_| {
            compare(&file, bench.text, random.random_range(0..bench.size / page) * page, &mut [0; PAGE_BYTES])
        })
    })?;
    fs::remove_file(bench.writing.join("scattered"))?;
    Ok(vec![in_order, at_random])
}

pub fn eight_readers(bench: &Bench) -> Result<Vec<Figure>> {
    let (size, mut files) = (bench.size / READERS, Vec::new());
    let names: Vec<String> = (0..READERS).map(|reader| format!("part-{reader}")).collect();
    for name in &names {
        bench.write_large(name, bench.text, size)?;
        files.push(bench.open_cold(name)?);
    }
    let figure = time("read text, 8 files at once", mebibytes(size * READERS), "MiB/s", || {
        side_by_side(READERS, |reader| {
            bench.read_large(&files[reader as usize], bench.text, size, PIECE_BYTES)
        })
    })?;
    for name in &names {
        fs::remove_file(bench.writing.join(name))?;
    }
    Ok(vec![figure])
}

pub fn one_appender(bench: &Bench) -> Result<Vec<Figure>> {
    let (few, many, path) = (bench.count, bench.count * UNSYNCED_FACTOR, |name| bench.writing.join(name));
    let reopen = |number| Ok(open_to_append(&path("reopened"))?.write_all(record(0, number).as_bytes())?);
    let figures = vec![
        time("200 B append + fsync", few as f64, "appends/s", || {
            bench.append(&path("synced"), 0, few, true)
        })?,
        time("200 B appends", many as f64, "appends/s", || bench.append(&path("streamed"), 0, many, false))?,
        time("open, append, close", few as f64, "appends/s", || bench.repeat(few, reopen))?,
    ];
    for (name, records) in [("synced", few), ("streamed", many), ("reopened", few)] {
        bench.check_records(name, 1, records)?;
    }
    Ok(figures)
}

pub fn shared_appends(bench: &Bench) -> Result<Vec<Figure>> {
    let paths = [bench.writing, bench.reading].map(|directory| directory.join("shared"));
    for path in &paths {
        open_to_append(path)?;
    }
    let figure = time("shared appends, 8 writers", (WRITERS * bench.count) as f64, "appends/s", || {
        side_by_side(WRITERS, |writer| {
            bench.append(&paths[writer as usize % paths.len()], writer, bench.count, false)
        })
    })?;
    bench.check_records("shared", WRITERS, bench.count)?;
    Ok(vec![figure])
}
