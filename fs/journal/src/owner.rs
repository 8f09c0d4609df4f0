//! Commits to a journal, and rolls it over.

use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use crate::frame::{Stamp, kind};
use crate::roster::Roster;
use crate::segment::{Segment, sync_directory};
use crate::{Epoch, Error, Follower, Reader, Replay, Result, Takeover, Term, Writer, checkpoint};

/// Commits wait for a checkpoint that has fallen this many bytes behind, since those are held in memory.
const MAX_BEHIND: usize = 64 << 20;

/// The one process that may commit to a journal.
///
/// Any error is final: every later call fails, and the way back is [`Follower::open_existing`].
#[derive(Debug)]
pub struct Owner {
    dir: PathBuf,
    segment: Segment,
    writer: Writer,
    reader: Reader,
    roster: Roster,
    term: Term,
    rolling: Option<Rolling>,
    failed: bool,
}

/// A checkpoint that is being written, and the records that were committed since it began.
#[derive(Debug)]
struct Rolling {
    thread: JoinHandle<Result<Writer>>,
    since: Vec<Vec<u8>>,
    bytes: usize,
}

impl Owner {
    /// Takes the journal in `dir` from whoever has it, and replays it into `state`. A missing one is created.
    pub fn open(dir: impl AsRef<Path>, note: &[u8], state: &mut impl Replay) -> Result<Owner> {
        let mut follower = Follower::open(dir, state)?;
        loop {
            match follower.take_over(note, state)? {
                Takeover::Won(owner) => return Ok(*owner),
                Takeover::Lost(again) => follower = *again,
            }
        }
    }

    pub(crate) fn new(follower: Follower, writer: Writer, term: Term) -> Owner {
        let Follower { dir, segment, reader, roster, .. } = follower;
        Owner { dir, segment, writer, reader, roster, term, rolling: None, failed: false }
    }

    /// This owner's epoch, which is higher than any before it.
    pub fn epoch(&self) -> Epoch {
        self.term.epoch
    }

    /// The bytes in the log since the last checkpoint: the measure for when to roll over.
    pub fn log_size(&self) -> u64 {
        self.reader.offset()
    }

    /// The notes of the followers that announced themselves in the last 7 s.
    pub fn standbys(&self) -> impl Iterator<Item = &[u8]> {
        self.roster.notes()
    }

    /// Returns once `records` are stable and every later owner is sure to replay them.
    ///
    /// After an error any prefix of them may be in the journal. With no records this is [`Owner::check`].
    pub fn commit<R: AsRef<[u8]>>(&mut self, records: &[R]) -> Result<()> {
        self.guarded(|owner| {
            owner.append(kind::DATA, records)?;
            if let Some(rolling) = &mut owner.rolling {
                rolling.since.extend(records.iter().map(|record| record.as_ref().to_vec()));
                rolling.bytes += records.iter().map(|record| record.as_ref().len()).sum::<usize>();
            }
            owner.finish_roll_over_if_due()
        })
    }

    /// Proves that nobody had taken over when the call began. Answer a read only after such a proof.
    pub fn check(&mut self) -> Result<()> {
        self.commit::<&[u8]>(&[])
    }

    /// Shows followers that the owner is alive, as a commit does, and checks like [`Owner::check`].
    pub fn heartbeat(&mut self) -> Result<()> {
        self.guarded(|owner| {
            owner.append(kind::HEARTBEAT, &[b""])?;
            owner.finish_roll_over_if_due()
        })
    }

    /// Tells followers to take over at once.
    pub fn resign(mut self) -> Result<()> {
        self.guarded(|owner| owner.append(kind::RESIGNATION, &[b""]))
    }

    /// Replaces all that was committed with `checkpoint`: records that rebuild the same state from nothing.
    pub fn roll_over<R: AsRef<[u8]>>(&mut self, checkpoint: impl IntoIterator<Item = R>) -> Result<()> {
        self.guarded(|owner| {
            owner.finish_roll_over()?;
            let writer = checkpoint::begin(&owner.next_segment().checkpoint(&owner.dir), checkpoint)?;
            owner.switch(writer, &[])
        })
    }

    /// Like [`Owner::roll_over`], but a thread writes the checkpoint while commits go on.
    /// A later commit or heartbeat completes it.
    pub fn begin_roll_over<R: AsRef<[u8]>>(
        &mut self,
        checkpoint: impl IntoIterator<Item = R> + Send + 'static,
    ) -> Result<()> {
        self.guarded(|owner| {
            owner.finish_roll_over()?;
            let path = owner.next_segment().checkpoint(&owner.dir);
            let thread = std::thread::spawn(move || checkpoint::begin(&path, checkpoint));
            owner.rolling = Some(Rolling { thread, since: Vec::new(), bytes: 0 });
            Ok(())
        })
    }

    /// Whether a roll-over has begun and is not complete.
    pub fn is_rolling_over(&self) -> bool {
        self.rolling.is_some()
    }

    fn next_segment(&self) -> Segment {
        self.segment.next(self.term.epoch)
    }

    fn finish_roll_over_if_due(&mut self) -> Result<()> {
        match &self.rolling {
            Some(rolling) if rolling.thread.is_finished() || rolling.bytes > MAX_BEHIND => {
                self.finish_roll_over()
            }
            _ => Ok(()),
        }
    }

    fn finish_roll_over(&mut self) -> Result<()> {
        let Some(rolling) = self.rolling.take() else { return Ok(()) };
        let writer = rolling.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        self.switch(writer, &rolling.since)
    }

    fn switch(&mut self, checkpoint: Writer, since: &[Vec<u8>]) -> Result<()> {
        let next = self.next_segment();
        checkpoint::finish(checkpoint, since, &self.term)?;
        let log = next.log(&self.dir);
        let (writer, reader) = (Writer::create_new(&log)?, Reader::open(&log)?);
        sync_directory(&self.dir)?;
        self.append(kind::POINTER, &[b""])?;
        (self.segment, self.writer, self.reader) = (next, writer, reader);
        next.confirm(&self.dir)
    }

    /// Appends and syncs, then reads on to the end of the file or to our own pointer, which voids the rest.
    ///
    /// Heartbeats are synced too. Bytes that were skipped unread and then did not land, or were taken back, would
    /// leave room for a takeover behind the reader.
    fn append<R: AsRef<[u8]>>(&mut self, kind: u8, records: &[R]) -> Result<()> {
        let before = self.writer.written();
        self.writer
            .append_stamped(Stamp { kind, epoch: self.term.epoch, writer: self.term.owner }, records)?;
        if !records.is_empty() {
            self.writer.sync()?;
        }
        if self.reader.skip_own(self.writer.written() - before)? {
            return Ok(());
        }
        while let Some(record) = self.reader.read()? {
            match record.kind {
                _ if record.epoch > self.term.epoch => return Err(Error::Deposed(record.epoch)),
                kind::POINTER if record.epoch == self.term.epoch => break,
                kind::STANDBY => self.roster.saw(record.data),
                _ => {}
            }
        }
        Ok(())
    }

    fn guarded(&mut self, call: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.failed {
            return Err(Error::Failed(self.segment.log(&self.dir)));
        }
        let result = call(self);
        self.failed = result.is_err();
        result
    }
}
