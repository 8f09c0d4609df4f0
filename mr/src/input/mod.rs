//! Finds a job's input, cuts it into splits, and reads it as records.

mod list;
mod original;
mod piece;
mod records;
mod split;

use serde::{Deserialize, Serialize};

pub use list::list;
pub use piece::Piece;
pub use records::{Records, scan_quotes};
pub use split::{Split, Splitting};

/// The largest record. Each must fit in memory several times over.
pub const MAX_RECORD: usize = 64 << 20;

/// How a job's output is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Codec {
    Gzip,
    Bzip2,
    Zstd,
}

impl Codec {
    pub fn extension(self) -> &'static str {
        match self {
            Codec::Gzip => ".gz",
            Codec::Bzip2 => ".bz2",
            Codec::Zstd => ".zst",
        }
    }
}
