//! The timed work. Whatever is written is read back and compared.

use super::data::{PIECE_BYTES, Stream};
use anyhow::{Result, anyhow, ensure};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde::Serialize;
use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Instant,
};

const PAGE_BYTES: usize = 4096;
const WRITERS: u64 = 8;
/// Appends without a sync are quick, so this many times more of them are timed.
const UNSYNCED_FACTOR: u64 = 20;
const FILES_PER_DIRECTORY: u64 = 50;

type Workload = fn(&Bench) -> Result<Vec<Figure>>;

pub const WORKLOADS: [(&str, Workload); 4] = [
    ("large files", large_files),
    ("one appender", one_appender),
    ("shared appends", shared_appends),
    ("small files", small_files),
];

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

fn time(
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
    fn repeat(&self, times: u64, mut step: impl FnMut(u64) -> Result<()>) -> Result<()> {
        (0..times).try_for_each(|number| {
            ensure!(!self.stopping.load(Relaxed), "interrupted");
            step(number)
        })
    }

    /// Calls `step` with the offset and length of each piece of a large file.
    fn each_piece(&self, mut step: impl FnMut(u64, usize) -> Result<()>) -> Result<()> {
        let piece = PIECE_BYTES as u64;
        self.repeat(self.size.div_ceil(piece), |number| {
            step(number * piece, (self.size - number * piece).min(piece) as usize)
        })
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

fn large_files(bench: &Bench) -> Result<Vec<Figure>> {
    let (mib, mut buffer, mut figures) =
        (bench.size as f64 / f64::from(1 << 20), vec![0; PIECE_BYTES], Vec::new());
    let write = |name: &str, data: &Stream| {
        let mut file = File::create_new(bench.writing.join(name))?;
        bench.each_piece(|at, len| Ok(file.write_all(data.piece(at, len))?))?;
        Ok(file.sync_all()?)
    };
    for (name, data, writing, reading) in [
        ("text", bench.text, "write text + fsync", "read text"),
        ("noise", bench.noise, "write random bytes + fsync", "read random bytes"),
    ] {
        figures.push(time(writing, mib, "MiB/s", || write(name, data))?);
        let file = bench.open_cold(name)?;
        figures.push(time(reading, mib, "MiB/s", || {
            bench.each_piece(|at, len| compare(&file, data, at, &mut buffer[..len]))
        })?);
        drop(file);
        fs::remove_file(bench.writing.join(name))?;
    }
    // A file of its own, which no cache has seen.
    write("pages", bench.text)?;
    let (file, mut random, page) = (bench.open_cold("pages")?, StdRng::seed_from_u64(3), PAGE_BYTES as u64);
    figures.push(time("random 4 KiB reads", bench.count as f64, "reads/s", || {
        bench.repeat(bench.count, |_| {
            compare(
                &file,
                bench.text,
                random.random_range(0..bench.size / page) * page,
                &mut buffer[..PAGE_BYTES],
            )
        })
    })?);
    Ok(figures)
}

fn one_appender(bench: &Bench) -> Result<Vec<Figure>> {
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

fn shared_appends(bench: &Bench) -> Result<Vec<Figure>> {
    let paths = [bench.writing, bench.reading].map(|directory| directory.join("shared"));
    for path in &paths {
        open_to_append(path)?;
    }
    let figure = time("shared appends, 8 writers", (WRITERS * bench.count) as f64, "appends/s", || {
        std::thread::scope(|scope| {
            let start = |writer| {
                let path = &paths[writer as usize % paths.len()];
                scope.spawn(move || bench.append(path, writer, bench.count, false))
            };
            let writers: Vec<_> = (0..WRITERS).map(start).collect();
            writers
                .into_iter()
                .try_for_each(|writer| writer.join().map_err(|_| anyhow!("a writer panicked"))?)
        })
    })?;
    bench.check_records("shared", WRITERS, bench.count)?;
    Ok(vec![figure])
}

fn small_files(bench: &Bench) -> Result<Vec<Figure>> {
    let directory = |number: u64| PathBuf::from(format!("tree/{}", number / FILES_PER_DIRECTORY));
    let name = |number: u64| directory(number).join(number.to_string());
    // From 512 bytes to 64 KiB, with as many files at each doubling, much as in a source tree.
    let content = |number: u64| bench.text.piece(number << 16, 512 << (number % 8));
    let create = |number| {
        if number % FILES_PER_DIRECTORY == 0 {
            fs::create_dir_all(bench.writing.join(directory(number)))?;
        }
        Ok(fs::write(bench.writing.join(name(number)), content(number))?)
    };
    let read = |number| {
        ensure!(
            fs::read(bench.reading.join(name(number)))? == content(number),
            "file {number} came back changed"
        );
        Ok(())
    };
    let files = bench.count as f64;
    Ok(vec![
        time("create small files", files, "files/s", || bench.repeat(bench.count, create))?,
        time("read small files", files, "files/s", || bench.repeat(bench.count, read))?,
        time("remove small files", files, "files/s", || Ok(fs::remove_dir_all(bench.writing.join("tree"))?))?,
    ])
}
