//! What a target is, and the bound on allocation that every one must keep.

use crate::memory;

/// What any input may make its decoder allocate at once. Serde reserves up to 1 MiB for a list.
pub const ALLOWANCE: usize = (1 << 20) + (64 << 10);
/// And for each byte that is really there. An empty string is 1 byte encoded and 24 in memory.
const ALLOWANCE_PER_BYTE: usize = 64;

pub struct Target {
    pub name: &'static str,
    /// Sound inputs.
    pub examples: fn() -> Vec<Vec<u8>>,
    /// Makes a mutated input's checksums right again, so that it reaches the code behind them.
    pub mend: fn(&mut Vec<u8>),
    /// Panics on a fault. Returns whether the input was accepted, in whole or in part.
    pub run: fn(&[u8]) -> bool,
    /// The largest allocation that a short input may cause.
    pub allowance: usize,
}

impl Target {
    /// As `run`, and also panics if the input caused too large an allocation.
    pub fn attempt(&self, input: &[u8]) -> bool {
        memory::take_largest();
        let (accepted, largest) = ((self.run)(input), memory::take_largest());
        let bound = self.allowance + ALLOWANCE_PER_BYTE * input.len();
        assert!(largest <= bound, "{} bytes of input made it allocate {largest}", input.len());
        accepted
    }
}
