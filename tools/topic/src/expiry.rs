//! Deletes the oldest segments.

use std::io::ErrorKind;
use std::path::Path;

use crate::log::Log;
use crate::segment::{self, Segment};
use crate::{Error, Result, Settings, state};

/// `newest` must have begun. It is never deleted.
pub(crate) fn expire(dir: &Path, newest: Segment, settings: &Settings) -> Result<()> {
    if settings.keep_size.is_none() && settings.keep_age.is_none() {
        return Ok(());
    }
    let mut segments = Segment::list(dir)?;
    segments.retain(|segment| segment.number <= newest.number);
    let numbers: Vec<_> = segments.chunk_by(|a, b| a.number == b.number).collect();
    let mut first_kept = 0;
    if let Some(keep) = settings.keep_size {
        let mut kept = 0;
        for (place, rivals) in numbers.iter().enumerate().rev() {
            kept += rivals.iter().map(|segment| size(&segment.path(dir))).sum::<Result<u64>>()?;
            if kept >= keep {
                first_kept = place;
                break;
            }
        }
    }
    // A segment's first record has the time of the last message before it.
    while let Some((keep, next)) = settings.keep_age.zip(numbers.get(first_kept + 1))
        && Log::begun_among(dir, next)?.is_some_and(|next| state::age(next.state.time) >= keep)
    {
        first_kept += 1;
    }
    if first_kept > 0 {
        // Once the older ones are gone, the first record of this one is the only copy of the state.
        let Some(kept) = Log::begun_among(dir, numbers[first_kept])? else { return Ok(()) };
        kept.reader.sync()?;
    }
    numbers[..first_kept].concat().iter().try_for_each(|old| segment::remove(&old.path(dir)))
}

fn size(path: &Path) -> Result<u64> {
    match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
        metadata => Ok(metadata.map_err(Error::io("examine", path))?.len()),
    }
}
