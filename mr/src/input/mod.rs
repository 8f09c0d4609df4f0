//! Finds a job's input, cuts it into splits, and reads it as records.

mod list;
mod original;
mod piece;
mod records;
mod split;

pub use list::list;
pub use piece::Piece;
pub use records::{Records, scan_quotes};
pub use split::{Split, Splitting};

/// The largest record. Each must fit in memory several times over.
pub const MAX_RECORD: usize = 64 << 20;
