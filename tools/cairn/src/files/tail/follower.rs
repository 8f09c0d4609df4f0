//! Going through all that one file has held, in order: the rest of each rotated edition, and then the present one.

use super::log::{Log, is_passing};
use cairn_wire::rotation::{EDITIONS_REMEMBERED, Rotated};
use std::io;

/// What a look has found.
pub enum Found<'a> {
    Bytes(&'a [u8]),
    /// Some bytes are, or may be, left out here, for this reason.
    Gap(String),
    /// It has moved on, and can look again at once.
    Progress,
    /// It has given all that there is for now.
    End,
}

/// After an error it is where it was, so the look can be made again.
pub struct Follower {
    pub log: Log,
    edition: u64,
    offset: u64,
    /// The file that has this edition since it was rotated, and the edition's size.
    holder: Option<(Log, u64)>,
}

impl Follower {
    /// For a file that has just come under the name that is followed. It may have been rotated already.
    pub fn from_first_edition(log: Log) -> Follower {
        Follower { log, edition: 0, offset: 0, holder: None }
    }

    /// Starts so many lines before the end, or else at the start of what the file has now.
    pub fn from_last_lines(log: Log, lines: Option<u64>, buffer: &mut [u8]) -> io::Result<Follower> {
        loop {
            let edition = log.edition()?;
            let offset = match lines {
                Some(lines) => start_of_last_lines(&log, edition, lines, buffer)?,
                None => Some(0),
            };
            if let Some(offset) = offset {
                return Ok(Follower { log, edition, offset, holder: None });
            }
        }
    }

    /// A handle may have failed for good, as all do when the masters are rebuilt.
    pub fn reopen(&mut self) -> io::Result<()> {
        self.holder = None;
        self.log.reopen()
    }

    pub fn look<'a>(&mut self, buffer: &'a mut [u8]) -> io::Result<Found<'a>> {
        let read = match &self.holder {
            Some((_, size)) if self.offset >= *size => {
                self.begin(self.edition + 1);
                return Ok(Found::Progress);
            }
            Some((holder, size)) => {
                // What was appended to it after the rotation was never in the log.
                let wanted = (size - self.offset).min(buffer.len() as u64) as usize;
                holder.read(0, self.offset, &mut buffer[..wanted])?
            }
            None => self.log.read(self.edition, self.offset, buffer)?,
        };
        match read {
            None => self.find_edition(),
            Some(0) if self.holder.is_some() => {
                Ok(self.skip_edition("the file that it was rotated to has shrunk"))
            }
            Some(0) => self.check_end(),
            Some(mut len) => {
                // If the rest is lost, half a line must not pass for a whole one.
                if len == buffer.len()
                    && let Some(newline) = buffer.iter().rposition(|byte| *byte == b'\n')
                {
                    len = newline + 1;
                }
                self.offset += len as u64;
                Ok(Found::Bytes(&buffer[..len]))
            }
        }
    }

    fn begin(&mut self, edition: u64) {
        (self.edition, self.offset, self.holder) = (edition, 0, None);
    }

    fn skip_edition(&mut self, why: &str) -> Found<'static> {
        self.begin(self.edition + 1);
        Found::Gap(format!("lines are missing, because {why}"))
    }

    /// A draft can shrink within one edition.
    fn check_end(&mut self) -> io::Result<Found<'static>> {
        let size = self.log.size()?;
        if size >= self.offset {
            return Ok(Found::End);
        }
        if self.log.edition()? != self.edition {
            return Ok(Found::Progress);
        }
        self.offset = size;
        Ok(Found::Gap(format!("it has shrunk to {size} bytes, and is followed from there")))
    }

    /// Finds out what has become of the edition, which is no longer in the file that was being read.
    fn find_edition(&mut self) -> io::Result<Found<'static>> {
        self.holder = None;
        let present = self.log.edition()?;
        let mut last_try = None;
        loop {
            let rotated = match self.log.rotated(self.edition)? {
                Some(rotated) if rotated.edition == self.edition => rotated,
                later => return Ok(self.skip_to(later.map_or(present, |later| later.edition), present)),
            };
            let Rotated { size, holder, .. } = &rotated;
            if self.offset >= *size {
                self.begin(self.edition + 1);
                return Ok(Found::Progress);
            }
            let unread = size - self.offset;
            let Some((inode, path)) = holder else {
                let why = format!(
                    "a rotated file with {unread} bytes unread is deleted, emptied or out of this mount's reach"
                );
                return Ok(self.skip_edition(&why));
            };
            match self.log.open_other(*inode, path) {
                Ok(holder) => {
                    self.holder = Some((holder, *size));
                    return Ok(Found::Progress);
                }
                Err(error) if is_passing(&error) => return Err(error),
                Err(error) if last_try.as_ref() == Some(&rotated) => {
                    let path = String::from_utf8_lossy(path);
                    let why = format!(
                        "{unread} bytes were rotated to {path} in Cairn, which cannot be read: {error}"
                    );
                    return Ok(self.skip_edition(&why));
                }
                // It may have been renamed just now.
                Err(_) => last_try = Some(rotated),
            }
        }
    }

    /// Passes over editions of which no rotation is known.
    fn skip_to(&mut self, edition: u64, present: u64) -> Found<'static> {
        let why = if present.saturating_sub(self.edition) > EDITIONS_REMEMBERED {
            format!(
                "lines are missing, because it was rotated or emptied over {EDITIONS_REMEMBERED} times meanwhile"
            )
        } else {
            "it was emptied or overwritten, so any lines that had not been read by then are missing".into()
        };
        self.begin(edition);
        Found::Gap(why)
    }
}

/// `None` if the edition has ended meanwhile.
fn start_of_last_lines(log: &Log, edition: u64, lines: u64, buffer: &mut [u8]) -> io::Result<Option<u64>> {
    let size = log.size()?;
    if lines == 0 {
        return Ok((log.edition()? == edition).then_some(size));
    }
    // A newline at the very end starts no line.
    let (mut end, mut left) = (size.saturating_sub(1), lines);
    while end > 0 {
        let start = end.saturating_sub(buffer.len() as u64);
        let part = &mut buffer[..(end - start) as usize];
        let Some(len) = log.read(edition, start, part)? else { return Ok(None) };
        for index in (0..len).rev().filter(|index| part[*index] == b'\n') {
            left -= 1;
            if left == 0 {
                return Ok(Some(start + index as u64 + 1));
            }
        }
        end = start;
    }
    Ok(Some(0))
}
