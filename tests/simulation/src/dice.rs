//! The one source of chance. It is SplitMix64, so that no library's update changes what a seed means.

use std::{ops::Range, time::Duration};

#[derive(Clone, Debug)]
pub struct Dice(u64);

impl Dice {
    pub const fn new(seed: u64) -> Dice {
        Dice(seed)
    }

    pub fn roll(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    /// Dice whose rolls do not disturb these.
    pub fn split(&mut self) -> Dice {
        Dice(self.roll())
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.roll() % bound as u64) as usize
    }

    pub fn within(&mut self, range: Range<usize>) -> usize {
        range.start + self.below(range.len())
    }

    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// A number from `range`, which starts above 0. Each doubling is about as likely as the next.
    pub fn scale(&mut self, range: Range<usize>) -> usize {
        let low = range.start << self.below((range.end - 1).div_ceil(range.start).ilog2() as usize + 1);
        self.within(low.min(range.end - 1)..(2 * low).min(range.end))
    }

    /// As `scale`, in milliseconds.
    pub fn millis(&mut self, range: Range<usize>) -> Duration {
        Duration::from_micros(self.scale(range.start * 1000..range.end * 1000) as u64)
    }

    pub fn fill(&mut self, bytes: &mut [u8]) {
        for piece in bytes.chunks_mut(8) {
            piece.copy_from_slice(&self.roll().to_le_bytes()[..piece.len()]);
        }
    }
}
