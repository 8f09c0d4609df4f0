//! The start of an SSTable, which gives the version of its format.

use std::io;

use bytes::Buf;

use super::item::damaged;

const MAGIC: &[u8; 8] = b"CAIRNSST";
pub const VERSION: u32 = 4;
pub const STAMP_BYTES: usize = 12;

/// Returns the version.
pub fn check_stamp(stamp: &[u8]) -> io::Result<u32> {
    match stamp.strip_prefix(MAGIC).and_then(|mut rest| rest.try_get_u32_le().ok()) {
        Some(version @ (1 | 2 | VERSION)) => Ok(version),
        Some(version) => {
            Err(damaged(format!("it has SSTable version {version}, which this release cannot read; upgrade")))
        }
        None => Err(damaged("it is not an SSTable")),
    }
}

/// The stamp of a new file.
pub fn stamp() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}
