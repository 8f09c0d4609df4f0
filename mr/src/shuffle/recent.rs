//! Counts the short words that came lately, in a table that stays in the processor's cache.
//!
//! Most words of a text are short and came a moment ago. Each such word has one slot that it can be in, and takes that slot
//! from whichever word had it. Only the words that lose their slot, and long ones, reach the [`Tally`]. No branch depends on a
//! word, since the processor would often guess it wrong.

use std::hint::select_unpredictable;
use std::num::NonZero;

use anyhow::Result;

use super::{Tally, prefetch, prefix_within};

/// 384 KiB of slots.
const SLOT_BITS: u32 = 14;
const SLOTS: usize = 1 << SLOT_BITS;
const MAX_SHORT: u32 = 15;
/// As many words as a mask has bits.
const BATCH: usize = 64;

#[derive(Clone, Copy, Default)]
struct Slot {
    /// The halves of the word's prefix, with its length in the last byte. All zeros in an unused slot.
    high: u64,
    low: u64,
    count: u64,
}

impl Slot {
    /// The word's bytes with its length in the last, and its count.
    fn spelled(&self) -> ([u8; 16], u64) {
        ((u128::from(self.high) << 64 | u128::from(self.low)).to_be_bytes(), self.count)
    }
}

/// A word, and the number of the slot that it can be in.
#[derive(Clone, Copy, Default)]
struct Arrival {
    high: u64,
    low: u64,
    home: usize,
}

impl Arrival {
    #[inline]
    fn of(text: &[u8], [start, end]: [u32; 2]) -> Arrival {
        let prefix = prefix_within(text, start as usize, end as usize);
        let (high, low) = ((prefix >> 64) as u64, prefix as u64 | u64::from(end - start));
        let hash = (high ^ high >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15)
            ^ (low ^ low >> 32).wrapping_mul(0xc2b2_ae3d_27d4_eb4f);
        Arrival { high, low, home: (hash >> (64 - SLOT_BITS)) as usize }
    }
}

/// The places of a mask's set bits.
fn ones(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = NonZero::new(mask)?.trailing_zeros();
        mask &= mask - 1;
        Some(lowest as usize)
    })
}

pub struct RecentWords {
    slots: Box<[Slot; SLOTS]>,
    arrivals: [Arrival; BATCH],
    /// What each word of a batch found in its slot.
    found: [Slot; BATCH],
    /// These two wait for the tally.
    evicted: Vec<([u8; 16], u64)>,
    long: Vec<[u32; 2]>,
}

impl RecentWords {
    pub fn new() -> RecentWords {
        RecentWords {
            slots: Box::new([Slot::default(); _]),
            arrivals: [Arrival::default(); _],
            found: [Slot::default(); _],
            evicted: Vec::new(),
            long: Vec::new(),
        }
    }

    /// Counts the words of `text` that have these starts and ends. None is empty.
    pub fn count(&mut self, text: &[u8], words: &[[u32; 2]], tally: &mut Tally) -> Result<()> {
        self.long.clear();
        for batch in words.chunks(BATCH) {
            let mut long = 0;
            for &[start, end] in batch.iter().rev() {
                long = long << 1 | u64::from(end - start > MAX_SHORT);
            }
            let short = !long & u64::MAX >> (BATCH - batch.len());
            for (arrival, at) in self.arrivals.iter_mut().zip(ones(short)) {
                *arrival = Arrival::of(text, batch[at]);
                prefetch(&self.slots[..], arrival.home);
            }
            self.admit(short.count_ones() as usize);
            for at in ones(long) {
                self.long.push(batch[at]);
            }
        }
        tally.add_all(&self.long, |&[start, end]| (&text[start as usize..end as usize], 1))?;
        self.hand_over(tally)
    }

    /// Counts the first arrivals. Where a store goes never depends on what a slot held, or each load would wait for the last.
    fn admit(&mut self, arrivals: usize) {
        let mut evictions = 0;
        for (&Arrival { high, low, home }, found) in self.arrivals[..arrivals].iter().zip(&mut self.found) {
            let slot = &mut self.slots[home % SLOTS];
            *found = Slot { high: slot.high, low: slot.low, count: slot.count };
            let is_same = (slot.high ^ high) | (slot.low ^ low) == 0;
            evictions = evictions << 1 | u64::from(!is_same);
            *slot = Slot { high, low, count: select_unpredictable(is_same, slot.count, 0) + 1 };
        }
        for from_end in ones(evictions) {
            let found = &self.found[arrivals - 1 - from_end];
            if found.count > 0 {
                self.evicted.push(found.spelled());
            }
        }
    }

    fn hand_over(&mut self, tally: &mut Tally) -> Result<()> {
        tally.add_all(&self.evicted, |(bytes, count)| (&bytes[..usize::from(bytes[15])], *count))?;
        self.evicted.clear();
        Ok(())
    }

    /// Hands the tally the counts that it has not had yet.
    pub fn finish(mut self, tally: &mut Tally) -> Result<()> {
        self.evicted.extend(self.slots.iter().filter(|slot| slot.count > 0).map(Slot::spelled));
        self.hand_over(tally)
    }
}
