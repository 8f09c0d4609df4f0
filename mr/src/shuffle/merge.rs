//! Merges one partition of every map's output.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Sorted;
use super::run::{self, Cursor, RunWriter, Span};
use crate::failure::Lost;
use crate::task::Task;
use crate::xattr;

/// The mount is slow in smaller reads, and no faster in larger ones.
const READ_BYTES: (usize, usize) = (128 << 10, 1000 << 10);

/// What wrote a span.
#[derive(Clone, Copy, PartialEq)]
enum Writer {
    Map(usize),
    /// This task, into a file with other spans.
    Spill,
    /// An earlier pass of this merge, into a file of its own.
    Pass,
}

#[derive(Clone)]
struct Source {
    writer: Writer,
    path: PathBuf,
    span: Span,
}

fn unreadable(writer: Writer, path: &Path, cause: anyhow::Error) -> anyhow::Error {
    let why = format!("cannot read {}: {cause}", path.display());
    match writer {
        Writer::Map(map) => Lost { maps: vec![map], why }.into(),
        Writer::Spill | Writer::Pass => anyhow::anyhow!(why),
    }
}

/// A tournament over sorted spans. Among equal keys, the earlier span wins.
pub struct Merge<'a> {
    task: &'a Task,
    sources: Vec<Source>,
    cursors: Vec<Cursor>,
    /// The winner, then the loser of the match at each inner node.
    tree: Vec<usize>,
    pub records: u64,
}

impl<'a> Merge<'a> {
    /// Merges the task's partition of every map's output.
    pub fn open(task: &'a Task) -> Result<Merge<'a>> {
        Merge::in_passes(task, Self::locate(task)?)
    }

    /// Merges the runs that the task itself wrote to a file with one partition.
    pub(super) fn of_spills(task: &'a Task, path: &Path, length: u64) -> Result<Merge<'a>> {
        let spans = run::spans(path, length, 0, 1).map_err(|cause| unreadable(Writer::Spill, path, cause))?;
        let source = |span| Source { writer: Writer::Spill, path: path.to_owned(), span };
        Merge::in_passes(task, spans.into_iter().map(source).collect())
    }

    /// Uses half of the task's memory, and merges in several passes if that does not hold a buffer for each span.
    fn in_passes(task: &'a Task, mut sources: Vec<Source>) -> Result<Merge<'a>> {
        let fan_in = (task.budget() / 2 / READ_BYTES.0).max(4);
        let mut files = 0;
        while sources.len() > fan_in {
            let mut merged = Vec::new();
            let mut rest = &sources[..];
            // Merges no more than it takes for the last pass to fit.
            while rest.len() > 1 && merged.len() + rest.len() > fan_in {
                let count = (merged.len() + rest.len() - fan_in + 1).min(fan_in).min(rest.len());
                files += 1;
                merged.push(Merge::over(task, rest[..count].to_vec())?.save(task.scratch_file(files))?);
                rest = &rest[count..];
            }
            sources = [&merged, rest].concat();
        }
        Merge::over(task, sources)
    }

    /// Names all the maps whose output is gone at once, so that they are made again side by side.
    fn locate(task: &Task) -> Result<Vec<Source>> {
        let mut sources = Vec::new();
        let mut lost = Lost { maps: Vec::new(), why: String::new() };
        for (map, (path, length)) in task.sources.iter().enumerate() {
            let path = task.scratch.join(path);
            match run::spans(&path, *length, task.index(), task.job.reducers) {
                Ok(spans) => {
                    sources.extend(spans.into_iter().map(|span| Source {
                        writer: Writer::Map(map),
                        path: path.clone(),
                        span,
                    }));
                }
                Err(cause) => {
                    lost.maps.push(map);
                    lost.why = format!("cannot read {}: {cause}", path.display());
                }
            }
            task.meter.tick();
        }
        if lost.maps.is_empty() { Ok(sources) } else { Err(lost.into()) }
    }

    fn over(task: &'a Task, sources: Vec<Source>) -> Result<Merge<'a>> {
        let count = sources.len();
        let buffer = (task.budget() / 2 / count.max(1)).clamp(READ_BYTES.0, READ_BYTES.1);
        let direct = xattr::host(&task.scratch).is_some();
        let cursors = sources.iter().map(|it| Cursor::new(&it.path, it.span, buffer, direct)).collect();
        let mut merge = Merge { task, sources, cursors, tree: vec![0; count], records: 0 };
        for source in 0..count {
            merge.step(source)?;
        }
        let mut winners: Vec<usize> = (0..count).chain(0..count).collect();
        for node in (1..count).rev() {
            let (a, b) = (winners[2 * node], winners[2 * node + 1]);
            (winners[node], merge.tree[node]) = if merge.beats(a, b) { (a, b) } else { (b, a) };
            merge.tree[0] = winners[node];
        }
        Ok(merge)
    }

    fn save(mut self, path: PathBuf) -> Result<Source> {
        let mut writer = RunWriter::create(&path, 1, &self.task.meter)?;
        writer.begin_run();
        let mut before = Vec::new();
        while let Some((key, value)) = self.peek() {
            writer.put(0, &before, key, value)?;
            key.clone_into(&mut before);
            self.advance()?;
        }
        let span = run::spans(&path, writer.finish()?, 0, 1)?.pop().unwrap_or_default();
        for source in self.sources.iter().filter(|source| source.writer == Writer::Pass) {
            // What is left goes when the job ends.
            let _ = std::fs::remove_file(&source.path);
        }
        Ok(Source { writer: Writer::Pass, path, span })
    }

    #[inline]
    fn step(&mut self, source: usize) -> Result<()> {
        match self.cursors[source].advance() {
            Ok(0) => {}
            Ok(read) => self.task.meter.read(read),
            Err(cause) => {
                return Err(unreadable(self.sources[source].writer, &self.sources[source].path, cause));
            }
        }
        Ok(())
    }

    #[inline]
    fn beats(&self, a: usize, b: usize) -> bool {
        let (first, second) = (&self.cursors[a], &self.cursors[b]);
        // By halves, as the prefix was stored a moment ago. One wide load would have to wait for both stores.
        let (high, other_high) = ((first.prefix >> 64) as u64, (second.prefix >> 64) as u64);
        let (low, other_low) = (first.prefix as u64, second.prefix as u64);
        if high != other_high {
            high < other_high
        } else if low != other_low {
            low < other_low
        } else if first.ended || second.ended {
            second.ended
        } else {
            (first.record().0, a) < (second.record().0, b)
        }
    }
}

impl Sorted for Merge<'_> {
    #[inline]
    fn peek(&self) -> Option<(&[u8], &[u8])> {
        let cursor = &self.cursors[*self.tree.first()?];
        (!cursor.ended).then(|| cursor.record())
    }

    #[inline]
    fn advance(&mut self) -> Result<()> {
        let Some(mut winner) = self.tree.first().copied() else { return Ok(()) };
        self.step(winner)?;
        self.records += 1;
        let mut node = (winner + self.tree.len()) / 2;
        while node > 0 {
            let rival = self.tree[node];
            (winner, self.tree[node]) =
                if self.beats(rival, winner) { (rival, winner) } else { (winner, rival) };
            node /= 2;
        }
        self.tree[0] = winner;
        Ok(())
    }
}
