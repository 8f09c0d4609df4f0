//! Replays a journal, follows it, and takes it over.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::frame::{Stamp, kind};
use crate::roster::Roster;
use crate::segment::{Segment, sync_directory};
use crate::{Epoch, Error, Owner, Reader, Record, Result, Writer, WriterId, checkpoint};

/// The most silence that one look can add. A follower that was paused, or whose mount stalled, has not
/// learnt that the owner was silent all that time.
const MAX_SILENCE_STEP: Duration = Duration::from_millis(200);
/// A file that roll-overs deleted is found missing once or twice. One that is missing this often is lost.
const MAX_RESTARTS: usize = 8;

/// The state that a journal's records build.
pub trait Replay {
    /// Forgets everything. A checkpoint's records follow.
    fn reset(&mut self);
    /// Applies one record, from a checkpoint or from the log. An error ends the replay.
    fn apply(&mut self, record: &[u8]) -> std::result::Result<(), Box<dyn std::error::Error + Send + Sync>>;
}

/// Collects the records as they are.
impl Replay for Vec<Vec<u8>> {
    fn reset(&mut self) {
        self.clear();
    }

    fn apply(&mut self, record: &[u8]) -> std::result::Result<(), Box<dyn std::error::Error + Send + Sync>> {
        self.push(record.to_vec());
        Ok(())
    }
}

/// Who owns a journal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term {
    /// The owner's epoch.
    pub epoch: Epoch,
    /// The [`Follower::id`] that the owner had.
    pub owner: WriterId,
    /// What the owner said of itself when it took over, such as its address.
    pub note: Vec<u8>,
}

impl Term {
    pub(crate) fn begun_by(record: Record) -> Term {
        Term { epoch: record.epoch, owner: record.writer, note: record.data }
    }
}

/// How an attempt to take over ended.
#[derive(Debug)]
pub enum Takeover {
    /// The state holds every record that was ever committed, and no earlier owner can commit again.
    Won(Box<Owner>),
    /// Another follower was first, or the owner rolled over.
    Lost(Box<Follower>),
}

/// A reader of a journal. Pass the same state to every call, and after an error start again with `open_existing`.
///
/// It may see records that are not yet synced, so only the owner should answer from the state.
#[derive(Debug)]
pub struct Follower {
    pub(crate) dir: PathBuf,
    pub(crate) segment: Segment,
    pub(crate) reader: Reader,
    pub(crate) roster: Roster,
    id: WriterId,
    epoch: Epoch,
    term: Option<Term>,
    silence: Duration,
    looked: Instant,
}

impl Follower {
    /// Resets `state` and replays the journal in `dir` into it. A missing journal is created.
    pub fn open(dir: impl AsRef<Path>, state: &mut impl Replay) -> Result<Follower> {
        let dir = dir.as_ref();
        fs::create_dir_all(dir).map_err(Error::io("create", dir))?;
        let first = Segment::default().log(dir);
        if !first.exists() {
            Writer::open(first)?;
        }
        Self::open_existing(dir, state)
    }

    /// The same for a journal that must exist, as one that was open before must.
    ///
    /// While a mount is being replaced its mount point is an empty local directory, and no place to start afresh.
    pub fn open_existing(dir: impl AsRef<Path>, state: &mut impl Replay) -> Result<Follower> {
        let dir = dir.as_ref();
        let mut restarts = 0;
        loop {
            match Self::replay(dir, state) {
                Err(error) if error.is_not_found() && restarts < MAX_RESTARTS => restarts += 1,
                result => return result,
            }
        }
    }

    fn replay(dir: &Path, state: &mut impl Replay) -> Result<Follower> {
        let segment = Segment::highest_confirmed(dir)?;
        let reader = Reader::open(segment.log(dir))?;
        state.reset();
        let term = match segment.is_first() {
            true => None,
            false => Some(checkpoint::load(Reader::open(segment.checkpoint(dir))?, state)?),
        };
        let mut follower = Follower {
            dir: dir.to_owned(),
            segment,
            reader,
            roster: Roster::default(),
            id: WriterId::random(),
            epoch: segment.epoch,
            term,
            silence: Duration::ZERO,
            looked: Instant::now(),
        };
        follower.read_on(state)?;
        follower.roster = Roster::default();
        Ok(follower)
    }

    /// Applies what was appended since the last call. Call it every 100 ms or oftener to measure silence.
    pub fn catch_up(&mut self, state: &mut impl Replay) -> Result<()> {
        self.silence += self.looked.elapsed().min(MAX_SILENCE_STEP);
        self.looked = Instant::now();
        match self.read_on(state) {
            Err(error) if error.is_not_found() => *self = Follower::open_existing(&self.dir, state)?,
            result => result?,
        }
        Ok(())
    }

    /// The present owner. There is none in a new journal, or after a resignation.
    pub fn term(&self) -> Option<&Term> {
        self.term.as_ref()
    }

    /// For how long this follower has watched the owner append nothing.
    pub fn silence(&self) -> Duration {
        self.silence
    }

    /// The id that other followers find in the [`Term`] if this one takes over.
    pub fn id(&self) -> WriterId {
        self.id
    }

    /// Tells the owner that this follower stands by. Repeat every 2 s to stay in [`Owner::standbys`].
    pub fn announce(&mut self, note: &[u8]) -> Result<()> {
        self.append(kind::STANDBY, self.epoch, note).map(drop)
    }

    /// Tries to depose the owner that was last seen, alive or not. `note` becomes part of the [`Term`].
    pub fn take_over(mut self, note: &[u8], state: &mut impl Replay) -> Result<Takeover> {
        let segment = self.segment;
        if let Some(mut writer) = self.append(kind::TAKEOVER, Epoch(self.epoch.0 + 1), note)? {
            writer.sync()?;
            self.reader.check_anchor()?;
            self.catch_up(state)?;
            if let Some(term) =
                self.term.clone().filter(|term| term.owner == self.id && self.segment == segment)
            {
                return self.into_owner(writer, term, state);
            }
        } else {
            self.catch_up(state)?;
        }
        Ok(Takeover::Lost(Box::new(self)))
    }

    fn into_owner(self, writer: Writer, term: Term, state: &mut impl Replay) -> Result<Takeover> {
        let (dir, first) = (self.dir.clone(), self.segment.is_first());
        let mut owner = Box::new(Owner::new(self, writer, term));
        if first {
            sync_directory(&dir.join(".."))?;
            match owner.roll_over(Vec::<Vec<u8>>::new()) {
                Err(Error::Deposed(_)) => {
                    return Ok(Takeover::Lost(Box::new(Follower::open_existing(dir, state)?)));
                }
                result => result?,
            }
        }
        Ok(Takeover::Won(owner))
    }

    /// Returns `None` if a roll-over has deleted the segment.
    fn append(&self, kind: u8, epoch: Epoch, note: &[u8]) -> Result<Option<Writer>> {
        let mut writer = match Writer::open_existing(self.segment.log(&self.dir)) {
            Err(error) if error.is_not_found() => return Ok(None),
            writer => writer?,
        };
        // No two announcements may be alike, or one could stand in for a reader's anchor.
        let id = if kind == kind::STANDBY { writer.id() } else { self.id };
        writer.append_stamped(Stamp { kind, epoch, writer: id }, [note])?;
        Ok(Some(writer))
    }

    fn read_on(&mut self, state: &mut impl Replay) -> Result<()> {
        while let Some(record) = self.reader.read()? {
            match record.kind {
                kind::STANDBY => {
                    self.roster.saw(record.data);
                    continue;
                }
                kind::TAKEOVER if record.epoch.0 == self.epoch.0 + 1 => {
                    self.epoch = record.epoch;
                    self.term = Some(Term::begun_by(record));
                }
                // A takeover that came second, or a deposed owner's record.
                kind::TAKEOVER => continue,
                _ if record.epoch != self.epoch => continue,
                kind::DATA => checkpoint::apply(&self.reader, &record, state)?,
                kind::HEARTBEAT => {}
                kind::RESIGNATION => self.term = None,
                kind::POINTER => {
                    // Nothing may be built on a pointer that power loss could take back.
                    self.reader.sync()?;
                    self.segment = self.segment.next(self.epoch);
                    self.reader = Reader::open(self.segment.log(&self.dir))?;
                }
                _ => return Err(self.reader.damaged("a record is of an unknown kind")),
            }
            self.silence = Duration::ZERO;
        }
        Ok(())
    }
}
