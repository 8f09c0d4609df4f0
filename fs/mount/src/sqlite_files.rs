//! Recognising SQLite's files by their names and first bytes. `sqlite` says what is done about them.

use cairn_client::internal::ids::Inode;
use parking_lot::Mutex;
use std::collections::VecDeque;

pub const JOURNAL_MAGIC: [u8; 8] = [0xd9, 0xd5, 0x05, 0xf9, 0x20, 0xa1, 0x63, 0xd7];
const LOG_MAGICS: [u32; 2] = [0x377f_0682, 0x377f_0683];
const LOG_HEADER_BYTES: usize = 32;
pub const INDEX_SUFFIX: &str = "-shm";
/// The kernel looks a file up just before it opens it, and far fewer indexes are opened at once.
const MOST_INDEXES: usize = 256;

/// The files that were last looked up under the name of an index.
#[derive(Default)]
pub struct Indexes(Mutex<VecDeque<Inode>>);

impl Indexes {
    pub fn note_name(&self, name: &[u8], inode: Inode) {
        if name.ends_with(INDEX_SUFFIX.as_bytes()) {
            let mut indexes = self.0.lock();
            indexes.retain(|known| *known != inode);
            indexes.truncate(MOST_INDEXES - 1);
            indexes.push_front(inode);
        }
    }

    pub fn may_be_one(&self, inode: Inode) -> bool {
        self.0.lock().contains(&inode)
    }
}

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
