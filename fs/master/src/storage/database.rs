//! The checkpoint: every row as of some log entry, in a redb database behind our own stamp.

use bytes::Bytes;
use cairn_wire::{
    codec::Format,
    disk::{Disk, DiskFile},
};
use redb::{BackendError, ReadableDatabase, StorageBackend, TableDefinition};
use std::{collections::BTreeMap, fmt, io, sync::Arc};

pub const FILE: &str = "state";
const FORMAT: Format = Format { name: "master state", magic: *b"CAIRNSTA", version: 1 };
const PAGE_BYTES: u64 = 4096;
/// The stamp has a page to itself, which keeps the database's pages aligned.
const HEAD_BYTES: u64 = PAGE_BYTES;

type Definition = TableDefinition<'static, &'static [u8], &'static [u8]>;
const ROWS: Definition = TableDefinition::new("rows");
/// Another master's checkpoint, while it arrives.
const INCOMING: Definition = TableDefinition::new("incoming");

/// The rows of one checkpoint. Later checkpoints do not change them.
pub type Rows = redb::ReadOnlyTable<&'static [u8], &'static [u8]>;
/// Changes to rows. `None` removes one.
pub type Layer = BTreeMap<Vec<u8>, Option<Bytes>>;

/// Every method blocks.
pub struct Database(redb::Database);

impl Database {
    pub fn create(disk: &dyn Disk, cache_bytes: usize) -> io::Result<Database> {
        let file = disk.create(FILE)?;
        file.write_at(0, &FORMAT.stamp())?;
        file.set_size(HEAD_BYTES)?;
        let database = Database::on(file, cache_bytes)?;
        database.store(&Layer::new())?;
        disk.sync_names()?;
        Ok(database)
    }

    pub fn open(disk: &dyn Disk, cache_bytes: usize) -> io::Result<Database> {
        let file = disk.open(FILE)?;
        FORMAT.check(&file.read_vec(0, Format::STAMP_BYTES)?)?;
        // A power cut while the file grew can leave part of a page, for which redb refuses the whole.
        let size = file.size()?;
        if size > HEAD_BYTES && !size.is_multiple_of(PAGE_BYTES) {
            file.set_size(size / PAGE_BYTES * PAGE_BYTES)?;
        }
        Database::on(file, cache_bytes)
    }

    fn on(file: Arc<dyn DiskFile>, cache_bytes: usize) -> io::Result<Database> {
        let opened = redb::Builder::new().set_cache_size(cache_bytes).create_with_backend(Backend(file));
        opened.map(Database).map_err(io::Error::other)
    }

    pub fn rows(&self) -> io::Result<Arc<Rows>> {
        let reading = self.0.begin_read().map_err(io::Error::other)?;
        reading.open_table(ROWS).map(Arc::new).map_err(io::Error::other)
    }

    /// Makes the next checkpoint.
    pub fn store(&self, layer: &Layer) -> io::Result<()> {
        self.write(|writing| {
            let mut table = writing.open_table(ROWS)?;
            for (key, value) in layer {
                match value {
                    Some(value) => table.insert(&key[..], &value[..])?,
                    None => table.remove(&key[..])?,
                };
            }
            Ok(())
        })
    }

    /// Sets aside a page of another master's rows.
    pub fn receive(&self, first: bool, rows: &[(Bytes, Bytes)]) -> io::Result<()> {
        self.write(|writing| {
            if first {
                writing.delete_table(INCOMING)?;
            }
            let mut table = writing.open_table(INCOMING)?;
            for (key, value) in rows {
                table.insert(&key[..], &value[..])?;
            }
            Ok(())
        })
    }

    /// Makes what was received the checkpoint.
    pub fn adopt(&self) -> io::Result<()> {
        self.write(|writing| {
            writing.delete_table(ROWS)?;
            Ok(writing.rename_table(INCOMING, ROWS)?)
        })
    }

    fn write(&self, work: impl FnOnce(&redb::WriteTransaction) -> Result<(), redb::Error>) -> io::Result<()> {
        let commit = || {
            let mut writing = self.0.begin_write()?;
            // Otherwise a restart after a crash would read the whole file.
            writing.set_quick_repair(true);
            work(&writing)?;
            Ok(writing.commit()?)
        };
        commit().map_err(io::Error::other::<redb::Error>)
    }
}

struct Backend(Arc<dyn DiskFile>);

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(FILE)
    }
}

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.size()?.saturating_sub(HEAD_BYTES))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.0.read_at(HEAD_BYTES + offset, out)?)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        Ok(self.0.set_size(HEAD_BYTES + len)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.sync()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.0.write_at(HEAD_BYTES + offset, data)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cairn_wire::os::OsDisk;
    use redb::ReadableTable;

    #[test]
    fn a_file_that_a_power_cut_left_partly_grown_opens() {
        let dir = tempfile::tempdir().unwrap();
        let disk = OsDisk::shared(dir.path()).unwrap();
        let database = Database::create(&*disk, 1 << 20).unwrap();
        database.store(&[(b"key".to_vec(), Some("value".into()))].into()).unwrap();
        // Closing it would mark the file as shut down cleanly.
        std::mem::forget(database);
        let file = disk.open(FILE).unwrap();
        file.set_size(file.size().unwrap() + 5000).unwrap();
        let database = Database::open(&*disk, 1 << 20).unwrap();
        assert_eq!(database.rows().unwrap().get(&b"key"[..]).unwrap().unwrap().value(), b"value");
    }
}
