//! Draws lots among records, for samples.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::table::Row;

/// A random number for a record that does not depend on how its file was split.
pub fn lot(row: &Row, seed: u64) -> u64 {
    xxh3_64_with_seed(&row.offset.to_le_bytes(), xxh3_64_with_seed(row.piece.name.as_bytes(), seed))
}
