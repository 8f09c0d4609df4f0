//! A checkpoint: records that rebuild the state, then an end mark that carries the owner's term.

use std::path::Path;

use crate::frame::{Stamp, kind};
use crate::{Error, Reader, Record, Replay, Result, Term, Writer};

pub(crate) fn begin<R: AsRef<[u8]>>(path: &Path, records: impl IntoIterator<Item = R>) -> Result<Writer> {
    let mut writer = Writer::create_new(path)?;
    writer.append_all(records)?;
    writer.sync()?;
    Ok(writer)
}

/// Adds the records that were committed while the checkpoint was being written, and ends it.
pub(crate) fn finish(mut writer: Writer, since: &[Vec<u8>], term: &Term) -> Result<()> {
    writer.append_all(since)?;
    let end = Stamp { kind: kind::CHECKPOINT_END, epoch: term.epoch, writer: term.owner };
    writer.append_stamped(end, [&term.note])?;
    writer.sync()
}

pub(crate) fn load(mut reader: Reader, state: &mut impl Replay) -> Result<Term> {
    while let Some(record) = reader.read()? {
        if record.kind == kind::CHECKPOINT_END {
            return Ok(Term::begun_by(record));
        }
        apply(&reader, &record, state)?;
    }
    Err(reader.damaged("the checkpoint is cut short"))
}

pub(crate) fn apply(from: &Reader, record: &Record, state: &mut impl Replay) -> Result<()> {
    let rejected = |cause| Error::Rejected { path: from.path().to_owned(), offset: record.end, cause };
    state.apply(&record.data).map_err(rejected)
}
