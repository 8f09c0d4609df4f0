//! Writers that append numbered records to one file, and the check that each is there once and in order.

use super::Worker;
use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    os::fd::IntoRawFd,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

/// How a writer learns that its records have landed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ack {
    /// It opens the file for each batch, and closes it.
    Close,
    /// It keeps the file open, and calls `fsync` after each batch.
    Sync,
}

#[derive(Clone, Copy, Default)]
struct Account {
    /// Records passed to `write`.
    sent: u64,
    acknowledged: u64,
}

#[derive(Default)]
struct Books {
    accounts: Vec<Account>,
    /// The most of the file that any reader has seen. All must see the same bytes.
    seen: Vec<u8>,
}

#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<Books>>);

/// One line. Most are short, and a few are longer than a block.
fn record(writer: usize, number: u64) -> Vec<u8> {
    let mixed = (number + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(writer as u32) >> 16;
    let padding = if mixed.is_multiple_of(499) { 70_000 + mixed % 100_000 } else { mixed % 120 };
    format!("{writer} {number} {}\n", "x".repeat(padding as usize)).into_bytes()
}

/// `close`, whose error `drop` would hide.
pub fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor is ours, and is not used again.
    if unsafe { libc::close(file.into_raw_fd()) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

impl Ledger {
    /// A new writer, which appends `batch` records in each step.
    pub fn writer(&self, path: &Path, ack: Ack, batch: u64, rest: Duration) -> Worker {
        let writer = self.with(|books| {
            books.accounts.push(Account::default());
            books.accounts.len() - 1
        });
        let (ledger, path, mut kept, mut next) = (self.clone(), path.to_owned(), None, 0);
        Worker::repeat(format!("writer {writer} of {}", path.display()), rest, move || {
            let open = || File::options().create(true).append(true).open(&path);
            let mut file = kept.take().map_or_else(open, Ok)?;
            for _ in 0..batch {
                let line = record(writer, next);
                next += 1;
                ledger.with(|books| books.accounts[writer].sent = next);
                assert_eq!(file.write(&line)?, line.len(), "a short write");
            }
            match ack {
                Ack::Close => close(file)?,
                Ack::Sync => kept.insert(file).sync_all()?,
            }
            ledger.with(|books| books.accounts[writer].acknowledged = next);
            Ok(())
        })
    }

    /// A reader that keeps opening the file and reading what is new.
    pub fn follower(&self, path: &Path, rest: Duration) -> Worker {
        let mut reader = Reader::new(self, path);
        Worker::repeat(format!("the follower of {}", path.display()), rest, move || reader.read_on())
    }

    /// Reads and checks the whole file, and gives the number of records in it.
    #[track_caller]
    pub fn check(&self, path: &Path) -> u64 {
        let mut reader = Reader::new(self, path);
        reader.read_on().unwrap();
        assert_eq!(reader.offset, self.with(|books| books.seen.len()), "bytes that a reader saw are gone");
        reader.counts.iter().sum()
    }

    fn with<T>(&self, work: impl FnOnce(&mut Books) -> T) -> T {
        work(&mut self.0.lock().unwrap())
    }
}

struct Reader {
    ledger: Ledger,
    path: PathBuf,
    offset: usize,
    /// Each writer's records so far.
    counts: Vec<u64>,
}

impl Reader {
    fn new(ledger: &Ledger, path: &Path) -> Reader {
        Reader { ledger: ledger.clone(), path: path.to_owned(), offset: 0, counts: Vec::new() }
    }

    fn read_on(&mut self) -> io::Result<()> {
        let before = self.ledger.with(|books| books.accounts.clone());
        let (mut file, mut new) = (File::open(&self.path)?, Vec::new());
        file.seek(SeekFrom::Start(self.offset as u64))?;
        // Only as far as it goes now: a reader that is slower than the writers would never meet the end.
        let unread = file.metadata()?.len().checked_sub(self.offset as u64).expect("the file has shrunk");
        file.take(unread).read_to_end(&mut new)?;
        let (after, agrees) = self.ledger.with(|books| {
            let known = new.len().min(books.seen.len() - self.offset);
            books.seen.extend(&new[known..]);
            (books.accounts.clone(), books.seen[self.offset..][..known] == new[..known])
        });
        assert!(agrees, "two readers saw different bytes after offset {}", self.offset);
        self.counts.resize(after.len(), 0);
        for line in new.split_inclusive(|byte| *byte == b'\n') {
            self.take(line);
        }
        for (writer, count) in self.counts.iter().enumerate() {
            let acknowledged = before.get(writer).map_or(0, |account| account.acknowledged);
            let possible = acknowledged..=after[writer].sent;
            assert!(possible.contains(count), "writer {writer} has {count} records, not {possible:?}");
        }
        Ok(())
    }

    fn take(&mut self, line: &[u8]) {
        let start = String::from_utf8_lossy(&line[..line.len().min(40)]);
        let writer = start.split(' ').next().and_then(|word| word.parse::<usize>().ok());
        let Some(writer) = writer.filter(|writer| *writer < self.counts.len()) else {
            panic!("at offset {}: {start:?} is no record", self.offset);
        };
        let due = self.counts[writer];
        assert!(
            line == record(writer, due),
            "at offset {}: record {due} of writer {writer} is due, but {} bytes start with {start:?}",
            self.offset,
            line.len()
        );
        self.counts[writer] += 1;
        self.offset += line.len();
    }
}
