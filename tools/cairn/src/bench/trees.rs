//! The timed work on many small files.

use super::workloads::{Bench, Figure, time};
use anyhow::{Result, ensure};
use std::{
    fs::{self, DirEntry},
    path::Path,
    time::Duration,
};

const FILES_PER_DIRECTORY: u64 = 50;
const PHOTO_BYTES: usize = 100 << 10;
/// Longer than filesystems keep attributes by default, so that `du` has to ask for them.
const COOLING_TIME: Duration = Duration::from_millis(1500);

/// Calls `visit` for each file, in the order that the filesystem lists them.
fn walk(bench: &Bench, directory: &Path, visit: &mut impl FnMut(DirEntry) -> Result<()>) -> Result<u64> {
    let (mut entries, mut files) = (fs::read_dir(directory)?.collect::<Result<Vec<_>, _>>()?.into_iter(), 0);
    bench.repeat(entries.len() as u64, |_| match entries.next() {
        Some(entry) if entry.file_type()?.is_dir() => {
            walk(bench, &entry.path(), visit).map(|below| files += below)
        }
        Some(entry) => visit(entry).map(|()| files += 1),
        None => Ok(()),
    })?;
    Ok(files)
}

pub fn small_files(bench: &Bench) -> Result<Vec<Figure>> {
    let (written, read) = (bench.writing.join("tree"), bench.reading.join("tree"));
    // From 512 bytes to 64 KiB, with as many files at each doubling, much as in a source tree.
    let content = |number: u64| bench.text.piece(number << 16, 512 << (number % 8));
    let create = |number: u64| {
        let directory = written.join((number / FILES_PER_DIRECTORY).to_string());
        if number.is_multiple_of(FILES_PER_DIRECTORY) {
            fs::create_dir_all(&directory)?;
        }
        Ok(fs::write(directory.join(number.to_string()), content(number))?)
    };
    let check_all = |top: &Path, is_right: &dyn Fn(&DirEntry, &[u8]) -> std::io::Result<bool>| {
        let found = walk(bench, top, &mut |entry| {
            let number: u64 = entry.file_name().to_string_lossy().parse()?;
            ensure!(is_right(&entry, content(number))?, "file {number} came back changed");
            Ok(())
        })?;
        ensure!(found == bench.count, "{found} of {} files were listed", bench.count);
        Ok(())
    };
    let read_all = || check_all(&read, &|entry, content| Ok(fs::read(entry.path())? == content));
    let stat_all =
        || check_all(&written, &|entry, content| Ok(entry.metadata()?.len() == content.len() as u64));

    let files = bench.count as f64;
    let mut figures = vec![
        time("create small files", files, "files/s", || bench.repeat(bench.count, create))?,
        time("read small files", files, "files/s", read_all)?,
        time("read small files again", files, "files/s", read_all)?,
    ];
    std::thread::sleep(COOLING_TIME);
    figures.push(time("du", files, "files/s", stat_all)?);
    figures.push(time("remove small files", files, "files/s", || Ok(fs::remove_dir_all(&written)?))?);
    Ok(figures)
}

/// Files that do not compress, and that are read by name without a listing.
pub fn photos(bench: &Bench) -> Result<Vec<Figure>> {
    let (written, read) = (bench.writing.join("photos"), bench.reading.join("photos"));
    let content = |number: u64| bench.noise.piece(number * PHOTO_BYTES as u64, PHOTO_BYTES);
    let write = |number: u64| Ok(fs::write(written.join(number.to_string()), content(number))?);
    let check = |number: u64| {
        ensure!(
            fs::read(read.join(number.to_string()))? == content(number),
            "file {number} came back changed"
        );
        Ok(())
    };
    fs::create_dir(&written)?;
    let files = bench.count as f64;
    Ok(vec![
        time("write 100 KiB files", files, "files/s", || bench.repeat(bench.count, write))?,
        time("read 100 KiB files", files, "files/s", || bench.repeat(bench.count, check))?,
    ])
}
