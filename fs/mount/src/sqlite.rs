//! Keeping a finished SQLite database readable.
//!
//! SQLite writes a transaction to a journal or a write-ahead log first, and to the database after that. The
//! first would succeed, as it is a new file, and the second be refused. SQLite then leaves the journal behind,
//! and fails every later query because it cannot play it back. So the journal's first write is refused instead.
//!
//! In WAL mode it also keeps an index in a mapped file, which a process that is killed leaves behind. The next
//! one starts by cutting that to 3 bytes, and cannot open the database if it may not. So the index is emptied
//! as it is opened.

use crate::{Filesystem, Result, errno::Failure, handles::Handle, locks};
use cairn_client::{
    Attr,
    internal::{ids::Inode, node::LockFamily},
};

const JOURNAL_MAGIC: [u8; 8] = [0xd9, 0xd5, 0x05, 0xf9, 0x20, 0xa1, 0x63, 0xd7];
const LOG_MAGICS: [u32; 2] = [0x377f_0682, 0x377f_0683];
const LOG_HEADER_BYTES: usize = 32;
const DATABASE_MAGIC: &[u8] = b"SQLite format 3\0";
const INDEX_PAGE_BYTES: u64 = 32 << 10;
/// Every process that uses an index has this byte of it locked.
const INDEX_IN_USE: u64 = 128;

/// What SQLite adds to a database's name for the file that starts with `data`, if that is such a header.
pub fn suffix_for(data: &[u8]) -> Option<&'static str> {
    let number = |at: usize| Some(u32::from_be_bytes(*data.get(at..)?.first_chunk()?));
    let is_size = |size: u32| size.is_power_of_two() && (512..=65536).contains(&size);
    if data.len() == LOG_HEADER_BYTES && LOG_MAGICS.contains(&number(0)?) {
        return Some("-wal");
    }
    // The magic number is zero until the journal is synced. The sizes are those of a sector and a page.
    let has_sizes = is_size(data.len() as u32) && is_size(number(20)?) && is_size(number(24)?);
    (has_sizes && (data[..8] == JOURNAL_MAGIC || data[..8] == [0; 8])).then_some("-journal")
}

impl Filesystem {
    /// Call it for a file that is being opened for reading and writing.
    pub async fn is_abandoned_index(&self, handle: &Handle, attr: &Attr) -> Result<bool> {
        if attr.size == 0
            || !attr.size.is_multiple_of(INDEX_PAGE_BYTES) && attr.size != 3
            || handle.file.has_draft()
        {
            return Ok(false);
        }
        let Some(database) = self.nodes.find_without_suffix(attr.inode, "-shm").await? else {
            return Ok(false);
        };
        let start = self.nodes.open(database.inode).read(0, DATABASE_MAGIC.len()).await?;
        let lock = locks::lock(LockFamily::Fcntl, 0, INDEX_IN_USE..=INDEX_IN_USE, libc::F_WRLCK, 0);
        Ok(start == DATABASE_MAGIC && handle.obstacle(lock).await?.is_none())
    }

    /// Call it for a write at offset 0.
    pub async fn check_not_a_journal_of_finished(&self, inode: Inode, data: &[u8]) -> Result<()> {
        let Some(suffix) = suffix_for(data) else { return Ok(()) };
        let Some(database) = self.nodes.find_without_suffix(inode, suffix).await? else { return Ok(()) };
        if database.size == database.holes || self.nodes.open(database.inode).is_draft() {
            return Ok(());
        }
        Err(Failure::APPEND_ONLY)
    }
}
