//! Turns the files, directories and globs that a user names into files.

use std::fs::{self, File, Metadata};
use std::io::{Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cairn_records::{Charset, Form};
use cairn_tabled_client::interchange::{Address, SCHEME};

use super::Piece;
use super::original::{self, Original};
use crate::parts::Formats;
use crate::place::Place;

/// The whole plan is one record of the job's log.
const MAX_FILES: usize = 500_000;
/// Bounds what `{a,b}{c,d}…` expands to.
const MAX_ALTERNATIVES: usize = 4096;

/// One piece for each file, in order of name. Directories are read to any depth.
pub fn list(patterns: &[PathBuf], input: usize, charset: &Charset) -> Result<Vec<Piece>> {
    let mut listing =
        Listing { input, charset, pieces: Vec::new(), above: Vec::new(), formats: Formats::default() };
    for pattern in patterns {
        if let Some(url) = pattern.to_str().filter(|name| name.starts_with(SCHEME)) {
            listing.pieces.extend(tablets(url, input)?);
            continue;
        }
        let before = listing.pieces.len();
        let matches = expand(pattern)?;
        for path in &matches {
            let real = path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?;
            listing.add(path, real)?;
        }
        // A finished job may have written no parts, and the next job can still take its output.
        let empty_output = matches.iter().any(|path| path.join("_SUCCESS").exists());
        if listing.pieces.len() == before && !empty_output {
            let note = if matches.is_empty() { "" } else { " (names that start with _ or . are skipped)" };
            bail!("the input {} matches no file{note}", pattern.display());
        }
    }
    Ok(listing.pieces)
}

fn tablets(url: &str, input: usize) -> Result<Vec<Piece>> {
    // An absolute path keeps the job from workers on other machines.
    let path = Place(if Address::is_local(url) { "/" } else { "" }.into());
    let (table, tablets) = Address::parse(url)?.tablets()?;
    let piece = |tablet: cairn_tabled_client::Tablet| {
        let (length, rows) = (tablet.bytes.max(1), Some((tablet.start.into(), tablet.end.into())));
        Piece {
            path: path.clone(),
            name: url.to_owned(),
            input,
            start: 0,
            end: length,
            length,
            in_quotes: false,
            rows,
            table: Some(table),
            format: None,
            form: Form::Plain,
            charset: Charset::Bytes,
            original: None,
        }
    };
    Ok(tablets.into_iter().map(piece).collect())
}

fn is_hidden(path: &Path) -> bool {
    matches!(path.file_name().and_then(|name| name.as_bytes().first()), Some(b'_' | b'.'))
}

fn expand(pattern: &Path) -> Result<Vec<PathBuf>> {
    let text = match pattern.to_str() {
        Some(text) if pattern.symlink_metadata().is_err() => text,
        _ => return Ok(vec![pattern.to_owned()]),
    };
    let mut found = Vec::new();
    for text in alternatives(text)? {
        let fixed =
            Path::new(&text).iter().take_while(|part| !part.to_string_lossy().contains(['*', '?', '[']));
        let fixed = fixed.filter(|part| *part != ".").count();
        for path in glob::glob(&text).with_context(|| format!("the input {text} is not a valid glob"))? {
            let path = path?;
            if !path.iter().filter(|part| *part != ".").skip(fixed).any(|part| is_hidden(part.as_ref())) {
                found.push(path);
            }
        }
    }
    Ok(found)
}

/// Expands `{a,b}`, which Hadoop's globs have.
fn alternatives(pattern: &str) -> Result<Vec<String>> {
    let (mut done, mut pending) = (Vec::new(), vec![pattern.to_owned()]);
    while let Some(text) = pending.pop() {
        match text.rfind('{').and_then(|open| Some((open, open + text[open..].find('}')?))) {
            Some((open, close)) => pending.extend(
                text[open + 1..close].split(',').map(|one| [&text[..open], one, &text[close + 1..]].concat()),
            ),
            None => done.push(text),
        }
        ensure!(
            done.len() + pending.len() <= MAX_ALTERNATIVES,
            "{pattern} has over {MAX_ALTERNATIVES} alternatives"
        );
    }
    done.sort();
    done.dedup();
    Ok(done)
}

struct Listing<'a> {
    input: usize,
    charset: &'a Charset,
    pieces: Vec<Piece>,
    /// The directories being read, to notice a link that leads back to one.
    above: Vec<(u64, u64)>,
    formats: Formats,
}

impl Listing<'_> {
    fn add(&mut self, named: &Path, real: PathBuf) -> Result<()> {
        let unreadable = || format!("cannot read {}", named.display());
        let metadata = fs::metadata(&real).with_context(unreadable)?;
        if metadata.is_dir() {
            return self.add_directory(named, &real, &metadata);
        }
        ensure!(metadata.is_file(), "the input {} is not a file or a directory", named.display());
        ensure!(self.pieces.len() < MAX_FILES, "the input has over {MAX_FILES} files");
        let mut file = File::open(&real).with_context(unreadable)?;
        // On a mount, only an open file's length is current.
        let length = file.seek(SeekFrom::End(0)).with_context(unreadable)?;
        let (name, head) = (named.to_string_lossy(), original::head(&file, length).with_context(unreadable)?);
        let form = Form::of(&name, &head, self.charset).with_context(unreadable)?;
        let mut original = Original::of(&file, length, &head).with_context(unreadable)?;
        original.unfinished &= form != Form::Packed;
        self.pieces.push(Piece {
            format: self.formats.of(&real),
            path: Place(real),
            name: name.into_owned(),
            input: self.input,
            start: 0,
            end: length,
            length,
            in_quotes: false,
            rows: None,
            table: None,
            form,
            charset: self.charset.clone(),
            original: Some(original),
        });
        Ok(())
    }

    fn add_directory(&mut self, named: &Path, real: &Path, metadata: &Metadata) -> Result<()> {
        let identity = (metadata.dev(), metadata.ino());
        ensure!(!self.above.contains(&identity), "{} is a link to a directory above it", named.display());
        let mut names = fs::read_dir(real)
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>, _>>())
            .with_context(|| format!("cannot list {}", named.display()))?;
        names.sort();
        self.above.push(identity);
        for name in names.iter().filter(|name| !is_hidden(name.as_ref())) {
            self.add(&named.join(name), real.join(name))?;
        }
        self.above.pop();
        Ok(())
    }
}
