//! Counts the short words that came lately, in a table that stays in the processor's cache.
//!
//! Most words of a text are short and came a moment ago. Each such word has one slot that it can be in, and takes that slot
//! from whichever word had it. Only the words that lose their slot, and long ones, reach the [`Tally`]. No branch depends on a
//! word, since the processor would often guess it wrong.

use std::hint::select_unpredictable;

use anyhow::Result;

use super::{Tally, prefix_within};

/// 384 KiB of slots.
const SLOT_BITS: u32 = 14;
const MAX_SHORT: u32 = 15;
/// How many words are sorted into short and long at a time.
const BATCH: usize = 256;

#[derive(Clone, Copy, Default)]
struct Slot {
    /// The halves of the word's prefix, with its length in the last byte. All zeros in an unused slot.
    high: u64,
    low: u64,
    count: u64,
}

pub struct RecentWords {
    slots: Box<[Slot; 1 << SLOT_BITS]>,
    short: [[u32; 2]; BATCH],
    long: [[u32; 2]; BATCH],
    evicted: [Slot; BATCH],
    /// The evicted words as bytes.
    spelled: Vec<([u8; 16], u64)>,
}

impl RecentWords {
    pub fn new() -> RecentWords {
        RecentWords {
            slots: Box::new([Slot::default(); _]),
            short: [[0; 2]; _],
            long: [[0; 2]; _],
            evicted: [Slot::default(); _],
            spelled: Vec::new(),
        }
    }

    /// Counts the words of `text` that have these starts and ends. None is empty.
    pub fn count(&mut self, text: &[u8], words: &[[u32; 2]], tally: &mut Tally) -> Result<()> {
        for batch in words.chunks(BATCH) {
            let (mut short, mut long) = (0, 0);
            for &word @ [start, end] in batch {
                self.short[short % BATCH] = word;
                self.long[long % BATCH] = word;
                short += usize::from(end - start <= MAX_SHORT);
                long += usize::from(end - start > MAX_SHORT);
            }
            let evicted = self.count_short(text, short);
            hand_over(&self.evicted[..evicted], &mut self.spelled, tally)?;
            tally.add_all(&self.long[..long], |&[start, end]| (&text[start as usize..end as usize], 1))?;
        }
        Ok(())
    }

    /// Counts the first words of `self.short`, and returns how many it has put in `self.evicted`.
    fn count_short(&mut self, text: &[u8], words: usize) -> usize {
        let mut evicted = 0;
        for &[start, end] in &self.short[..words] {
            let prefix = prefix_within(text, start as usize, end as usize);
            let (high, low) = ((prefix >> 64) as u64, prefix as u64 | u64::from(end - start));
            let product = u128::from(high ^ 0x9e37_79b9_7f4a_7c15) * u128::from(low ^ 0xc2b2_ae3d_27d4_eb4f);
            let hash = ((product >> 64) as u64 ^ product as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let slot = &mut self.slots[(hash >> (64 - SLOT_BITS)) as usize];
            let is_same = (slot.high ^ high) | (slot.low ^ low) == 0;
            self.evicted[evicted % BATCH] = Slot { high: slot.high, low: slot.low, count: slot.count };
            evicted += usize::from(!is_same);
            *slot = Slot { high, low, count: select_unpredictable(is_same, slot.count, 0) + 1 };
        }
        evicted
    }

    /// Hands the tally the counts that it has not had yet.
    pub fn finish(mut self, tally: &mut Tally) -> Result<()> {
        hand_over(&self.slots[..], &mut self.spelled, tally)
    }
}

fn hand_over(slots: &[Slot], spelled: &mut Vec<([u8; 16], u64)>, tally: &mut Tally) -> Result<()> {
    spelled.clear();
    for slot in slots.iter().filter(|slot| slot.count > 0) {
        spelled.push(((u128::from(slot.high) << 64 | u128::from(slot.low)).to_be_bytes(), slot.count));
    }
    tally.add_all(spelled, |(bytes, count)| (&bytes[..usize::from(bytes[15])], *count))
}
