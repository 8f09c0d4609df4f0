//! Turns an appendable file into a log of records that every reader sees in one order.
//!
//! Any number of [`Writer`]s, in any processes, append to one file. Any number of [`Reader`]s replay
//! and follow it. Only `open`, `write` with `O_APPEND`, `fsync` and `pread` are used, so the file may
//! be on a Cairn mount or in a local directory.
//!
//! To decide a race, append a claim and read up to it: the first claim in the file wins.
//!
//! ```
//! use cairn_journal::{Reader, Writer};
//! # let dir = tempfile::tempdir().unwrap();
//! # let path = dir.path().join("log");
//! let (mut ours, mut theirs) = (Writer::open(&path)?, Writer::open(&path)?);
//! theirs.append(b"claim task 7")?;
//! ours.append(b"claim task 7")?;
//!
//! let mut reader = Reader::open(&path)?;
//! let first = reader.read()?.expect("two records are there");
//! assert_eq!(first.writer, theirs.id());
//! # Ok::<(), cairn_journal::Error>(())
//! ```
//!
//! On top of that log stands the journal: a directory that one [`Owner`] at a time commits to, and that
//! [`Follower`]s replay into a [`Replay`]. A follower that takes over fences the old owner for good.
//!
//! ```
//! use cairn_journal::{Error, Owner};
//! # let dir = tempfile::tempdir().unwrap();
//! let mut first = Owner::open(&dir, b"host a", &mut Vec::new())?;
//! first.commit(&[b"x = 1"])?;
//!
//! let mut records = Vec::new();
//! let second = Owner::open(&dir, b"host b", &mut records)?;
//! assert_eq!(records, [b"x = 1"]);
//! assert!(matches!(first.commit(&[b"x = 2"]), Err(Error::Deposed(by)) if by == second.epoch()));
//! # Ok::<(), Error>(())
//! ```

mod checkpoint;
mod error;
mod follower;
mod frame;
mod owner;
mod reader;
mod roster;
mod segment;
mod trash;
mod writer;

pub use error::{Error, Result};
pub use follower::{Follower, Replay, Takeover, Term};
pub use frame::{Epoch, MAX_RECORD, WriterId};
pub use owner::Owner;
pub use reader::{Reader, Record};
pub use trash::{discard, skip_trash};
pub use writer::Writer;
