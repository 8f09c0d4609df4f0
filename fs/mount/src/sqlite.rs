//! Keeping a finished SQLite database readable.
//!
//! SQLite writes a transaction to a journal or a write-ahead log first, and to the database after that. The
//! first would succeed, as it is a new file, and the second be refused. SQLite then leaves the journal behind,
//! and fails every later query because it cannot play it back. So the journal's first write is refused instead.
//!
//! In WAL mode it also keeps an index in a mapped file, which a process that is killed leaves behind. The next
//! one starts by cutting that to 3 bytes, and cannot open the database if it may not. So the index is emptied
//! as it is opened.
//!
//! A process that is killed while it makes a database leaves a finished file and a journal. The next one plays the
//! journal back over the database before it reads anything. Those changes go to a copy, which then replaces the
//! database whole. Playing a journal back twice does no harm, so the copy can be swapped in at any point.

use crate::{
    edit::Edit,
    errno::{Failure, Result},
    filesystem::Filesystem,
    handle::Handle,
    ledger::Flag,
    lock_terms,
    replacing::copy_start,
    sqlite_files::{INDEX_SUFFIX, JOURNAL_MAGIC, suffix_for},
};
use cairn_client::{
    Attr, File,
    internal::{ids::Inode, node::LockFamily},
};

const DATABASE_MAGIC: &[u8] = b"SQLite format 3\0";
const INDEX_PAGE_BYTES: u64 = 32 << 10;
/// Every process that uses an index has this byte of it locked.
const INDEX_IN_USE: u64 = 128;

impl Handle {
    /// Swaps in what has been played back. It comes before anything that could show or rely on that.
    pub async fn finish_rollback(&self) -> Result<()> {
        if !self.slot.has(Flag::RollingBack) {
            return Ok(());
        }
        let mut rollback = self.rollback.lock().await;
        if let Some(copy) = &*rollback {
            self.file.replace(copy, false).await?;
            *rollback = None;
            self.slot.clear(Flag::RollingBack);
        }
        Ok(())
    }
}

impl Filesystem {
    /// Call it for a handle whose change was refused. SQLite has the database locked while it plays a journal back.
    pub async fn is_playing_journal_back(&self, handle: &Handle) -> Result<bool> {
        if !handle.file.is_locked_here() || handle.file.has_failed() {
            return Ok(false);
        }
        let Some(journal) = self.nodes.find_sibling(handle.opened.inode, "", "-journal").await? else {
            return Ok(false);
        };
        Ok(self.nodes.open(journal.inode).read(0, JOURNAL_MAGIC.len()).await? == JOURNAL_MAGIC[..])
    }

    pub async fn roll_back(&self, handle: &Handle, edit: Edit<'_>) -> Result<u64> {
        let mut rollback = handle.rollback.lock().await;
        let copy = match &mut *rollback {
            Some(copy) => copy,
            none => none.insert(self.copy_as_draft(&handle.file).await?),
        };
        handle.slot.set(Flag::RollingBack);
        edit.apply(copy).await
    }

    /// The copy has no name, and shares the original's slices.
    async fn copy_as_draft(&self, original: &File) -> Result<File> {
        let copy = self.create_like(original).await?;
        copy.join_draft(false).await?;
        copy_start(original, &copy, original.size().await?).await?;
        Ok(copy)
    }

    /// Call it for a file that is being opened for reading and writing.
    pub async fn is_abandoned_index(&self, handle: &Handle, attr: &Attr) -> Result<bool> {
        if attr.size == 0
            || !attr.size.is_multiple_of(INDEX_PAGE_BYTES) && attr.size != 3
            || !self.indexes.may_be_one(attr.inode)
            || handle.file.has_draft()
        {
            return Ok(false);
        }
        let Some(database) = self.nodes.find_sibling(attr.inode, INDEX_SUFFIX, "").await? else {
            return Ok(false);
        };
        let start = self.nodes.open(database.inode).read(0, DATABASE_MAGIC.len()).await?;
        let lock = lock_terms::lock(LockFamily::Fcntl, 0, INDEX_IN_USE..=INDEX_IN_USE, libc::F_WRLCK, 0);
        Ok(start == DATABASE_MAGIC && handle.obstacle(lock).await?.is_none())
    }

    /// Call it for a write at offset 0.
    pub async fn check_not_a_journal_of_finished(&self, inode: Inode, data: &[u8]) -> Result<()> {
        let Some(suffix) = suffix_for(data) else { return Ok(()) };
        let Some(database) = self.nodes.find_sibling(inode, suffix, "").await? else { return Ok(()) };
        if database.size == database.holes || self.nodes.open(database.inode).is_draft() {
            return Ok(());
        }
        Err(Failure::APPEND_ONLY)
    }
}
