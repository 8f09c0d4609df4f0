//! Appends records to a log.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::frame::{self, HEADER, MAX_FRAME, Stamp};
use crate::{Epoch, Error, MAX_RECORD, Result, WriterId};

/// One of any number of appenders to a log. Its records keep their order.
///
/// After a failed write or sync every later call fails, so the log never has a gap in one writer's records.
#[derive(Debug)]
pub struct Writer {
    file: File,
    path: PathBuf,
    id: WriterId,
    buffer: Vec<u8>,
    written: u64,
    failed: bool,
}

impl Writer {
    /// Opens the log at `path`, and creates it if it is missing.
    pub fn open(path: impl AsRef<Path>) -> Result<Writer> {
        Self::with(OpenOptions::new().create(true), path.as_ref())
    }

    /// Opens the log at `path`, which must exist.
    pub fn open_existing(path: impl AsRef<Path>) -> Result<Writer> {
        Self::with(&mut OpenOptions::new(), path.as_ref())
    }

    /// Creates a log at `path`, which must not exist.
    pub fn create_new(path: impl AsRef<Path>) -> Result<Writer> {
        Self::with(OpenOptions::new().create_new(true), path.as_ref())
    }

    fn with(options: &mut OpenOptions, path: &Path) -> Result<Writer> {
        let file = options.append(true).open(path).map_err(Error::io("open", path))?;
        Ok(Writer {
            file,
            path: path.to_owned(),
            id: WriterId::random(),
            buffer: Vec::new(),
            written: 0,
            failed: false,
        })
    }

    /// The id that readers find in this writer's records.
    pub fn id(&self) -> WriterId {
        self.id
    }

    /// Appends one record. Readers on this mount see it at once, and others within moments.
    pub fn append(&mut self, record: &[u8]) -> Result<()> {
        self.append_all([record])
    }

    /// Appends records in as few writes as they fit. Other writers' records may come between them.
    pub fn append_all<R: AsRef<[u8]>>(&mut self, records: impl IntoIterator<Item = R>) -> Result<()> {
        self.append_stamped(Stamp { kind: frame::kind::DATA, epoch: Epoch(0), writer: self.id }, records)
    }

    /// Returns once this writer's records, and all before them, are stable.
    pub fn sync(&mut self) -> Result<()> {
        self.guarded("sync", |writer| writer.file.sync_data())
    }

    /// How many bytes this writer has appended, headers included.
    pub fn written(&self) -> u64 {
        self.written
    }

    pub(crate) fn append_stamped<R: AsRef<[u8]>>(
        &mut self,
        stamp: Stamp,
        records: impl IntoIterator<Item = R>,
    ) -> Result<()> {
        for record in records {
            let record = record.as_ref();
            if record.len() > MAX_RECORD {
                self.write_buffer()?;
                return Err(Error::TooLarge(record.len()));
            }
            for (payload, first, last) in frame::split(record) {
                if self.buffer.len() + HEADER + payload.len() > MAX_FRAME {
                    self.write_buffer()?;
                }
                frame::encode(&mut self.buffer, stamp, payload, first, last);
            }
        }
        self.write_buffer()
    }

    fn write_buffer(&mut self) -> Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        // Not `write_all`: the rest of a short write could land after someone else's frame.
        let result = self.guarded("append to", |writer| {
            loop {
                match writer.file.write(&writer.buffer) {
                    Ok(written) if written == writer.buffer.len() => return Ok(()),
                    Ok(_) => return Err(io::Error::other("the write was cut short; is the disk full?")),
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Err(error) => return Err(error),
                }
            }
        });
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        result
    }

    fn guarded(
        &mut self,
        action: &'static str,
        call: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> Result<()> {
        if self.failed {
            return Err(Error::Failed(self.path.clone()));
        }
        let result = call(self);
        self.failed = result.is_err();
        result.map_err(Error::io(action, &self.path))
    }
}
