//! Whether the first writer of each hole won it.

use crate::history::files::{HOLE_BYTES, HOLES, Sieve};

/// Returns how many fills were refused.
pub fn check(sieve: &Sieve) -> Result<usize, String> {
    if sieve.last_read.len() != HOLES * HOLE_BYTES {
        return Err(format!("it has {} bytes", sieve.last_read.len()));
    }
    for (hole, found) in sieve.last_read.chunks(HOLE_BYTES).enumerate() {
        let fills = || sieve.fills.iter().filter(|fill| fill.hole == hole);
        if fills().any(|fill| fill.has_won == Some(true) && fill.bytes != found) {
            return Err(format!("hole {hole} was filled and synced, but does not have those bytes"));
        }
        let is_filled = fills().any(|fill| fill.has_won != Some(false) && fill.bytes == found);
        if !is_filled && found.iter().any(|byte| *byte != 0) {
            return Err(format!("hole {hole} has bytes that were refused, mixed or never written"));
        }
        if !is_filled && fills().any(|fill| fill.has_won == Some(false)) {
            return Err(format!("hole {hole} was refused to a writer, though nobody has filled it"));
        }
    }
    Ok(sieve.fills.iter().filter(|fill| fill.has_won == Some(false)).count())
}
