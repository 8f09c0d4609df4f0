//! Finds where the words of a text start and end, 64 bytes at a time and with no branch on each byte or word.

use anyhow::Result;

/// Words are handed on once so many starts and ends are known.
const EDGES: usize = 2048;
const BLOCK: usize = 64;

pub fn is_not_space(byte: u8) -> bool {
    (byte != b' ') & (byte.wrapping_sub(b'\t') > 4)
}

pub fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() | (byte == b'_') | !byte.is_ascii()
}

/// The top bit of each byte, from the lowest on.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn top_bits(bytes: &[u8; 16]) -> u64 {
    use std::arch::x86_64::{_mm_loadu_si128, _mm_movemask_epi8};
    // SAFETY: every x86-64 processor has SSE2, and the load is of these 16 bytes.
    u64::from(unsafe { _mm_movemask_epi8(_mm_loadu_si128(bytes.as_ptr().cast())) } as u16)
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn top_bits(bytes: &[u8; 16]) -> u64 {
    // The product gathers a bit of each of eight bytes into the top byte.
    let gather = |half: u64| (half >> 7 & 0x0101_0101_0101_0101).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    let both = u128::from_le_bytes(*bytes);
    gather(both as u64) | gather((both >> 64) as u64) << 8
}

/// A bit for each byte that is `inside`, from the lowest on.
#[inline(always)]
fn mask_of(block: &[u8; BLOCK], inside: impl Fn(u8) -> bool) -> u64 {
    let mut flags = [0; BLOCK];
    for (flag, &byte) in flags.iter_mut().zip(block) {
        *flag = if inside(byte) { u8::MAX } else { 0 };
    }
    flags.as_chunks().0.iter().rev().fold(0, |mask, bytes| mask << 16 | top_bits(bytes))
}

pub struct WordFinder {
    /// Starts and ends by turns.
    edges: [u32; EDGES + BLOCK],
}

impl WordFinder {
    pub fn new() -> WordFinder {
        WordFinder { edges: [0; _] }
    }

    /// Hands `each` the starts and ends of the runs of bytes that are `inside`, many at a time. A space must not be inside.
    #[inline]
    pub fn find(
        &mut self,
        text: &[u8],
        inside: impl Fn(u8) -> bool,
        mut each: impl FnMut(&[[u32; 2]]) -> Result<()>,
    ) -> Result<()> {
        assert!(text.len() < u32::MAX as usize / 2, "records are far shorter");
        let (blocks, rest) = text.as_chunks::<BLOCK>();
        let mut last = [b' '; BLOCK];
        last[..rest.len()].copy_from_slice(rest);
        let (mut found, mut open) = (0, 0);
        for (index, block) in blocks.iter().chain([&last]).enumerate() {
            let mask = mask_of(block, &inside);
            let mut changes = mask ^ (mask << 1 | open);
            open = mask >> 63;
            let count = changes.count_ones() as usize;
            // Eight at a time, whether there are so many or not. The next block's overwrite the surplus.
            for edges in self.edges[found..found + BLOCK].as_chunks_mut::<8>().0 {
                for edge in edges {
                    *edge = (index * BLOCK) as u32 + changes.trailing_zeros();
                    changes &= changes.wrapping_sub(1);
                }
                if changes == 0 {
                    break;
                }
            }
            found += count;
            if found >= EDGES {
                each(self.edges[..found].as_chunks().0)?;
                // It is the start of a word that goes on, if their number is odd.
                self.edges[0] = self.edges[found - 1];
                found %= 2;
            }
        }
        each(self.edges[..found].as_chunks().0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_words_that_a_plain_split_does() {
        for length in (0..400_u64).chain([18_000, 18_001, 18_002, 18_003]) {
            let random = |at: u64| xxhash_rust::xxh3::xxh3_64_with_seed(&at.to_le_bytes(), length);
            let pick = |at| {
                if random(at) % (2 + length % 90) == 0 {
                    b" \t\n\x0b\x0c\r"[at as usize % 6]
                } else {
                    b"a\x08\x0e\xa0"[at as usize % 4]
                }
            };
            let text: Vec<u8> = (0..length).map(pick).collect();
            let mut found = Vec::new();
            let collect = |words: &[[u32; 2]]| {
                found.extend(words.iter().map(|&[start, end]| &text[start as usize..end as usize]));
                Ok(())
            };
            WordFinder::new().find(&text, is_not_space, collect).unwrap();
            let expected =
                text.split(|byte| b" \t\n\x0b\x0c\r".contains(byte)).filter(|word| !word.is_empty());
            assert_eq!(found, expected.collect::<Vec<_>>());
        }
    }
}
