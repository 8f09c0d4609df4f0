//! Small changes to an input, of the kinds that break binary formats and MessagePack.

use cairn_simulation::dice::Dice;
use std::ops::Range;

const LONGEST: usize = 32 << 10;

/// A number at or beside a power of two, where limits and overflows are.
fn edge(dice: &mut Dice) -> u64 {
    let any = dice.below(65) as u32;
    let power = 1u64.checked_shl(dice.pick(&[any, any, 0, 1, 16, 26, 31, 32, 60, 63, 64, 64])).unwrap_or(0);
    power.wrapping_add_signed(dice.pick(&[-2, -1, -1, 0, 0, 1]))
}

fn span(bytes: &[u8], dice: &mut Dice) -> Range<usize> {
    let start = dice.below(bytes.len() + 1);
    start..bytes.len().min(start + dice.scale(1..512))
}

/// Where the MessagePack values that are whole in one piece lie: numbers, strings, nil and the like.
fn atoms(bytes: &[u8]) -> Vec<Range<usize>> {
    let (mut found, mut at) = (Vec::new(), 0);
    while let Some(&tag) = bytes.get(at) {
        let len = match tag {
            0xa0..=0xbf => 1 + usize::from(tag & 0x1f),
            0xc4 | 0xd9 => 2 + usize::from(*bytes.get(at + 1).unwrap_or(&0)),
            0xcc..=0xd3 => 1 + (1 << (tag & 3)),
            _ => 1,
        };
        if !matches!(tag, 0x80..=0x9f | 0xc1) && at + len <= bytes.len() {
            found.push(at..at + len);
        }
        at += len;
    }
    found
}

/// Swaps one value for another, and leaves the message well-formed.
fn change_atom(input: &mut Vec<u8>, other: &[u8], dice: &mut Dice) -> Option<()> {
    let mut choose =
        |bytes| Some(atoms(bytes)).filter(|atoms| !atoms.is_empty()).map(|atoms| dice.pick(&atoms));
    let (ours, theirs) = (choose(input)?, choose(other)?);
    let value = match input[ours.start] {
        _ if dice.one_in(4) => other[theirs].to_vec(),
        0xc2 | 0xc3 => vec![input[ours.start] ^ 1],
        tag @ (0xa0..=0xbf | 0xc4 | 0xd9) => {
            let len = dice.pick(&[0u16, 1, 2, 255, 256, 4096]);
            let text = vec![dice.pick(b"a./\0\xff"); len.into()];
            [&[if tag == 0xc4 { 0xc5 } else { 0xda }], &len.to_be_bytes()[..], &text].concat()
        }
        _ if dice.one_in(2) => vec![dice.below(10) as u8],
        _ => [&[dice.pick(&[0xcf, 0xcf, 0xcf, 0xd3])], &edge(dice).to_be_bytes()[..]].concat(),
    };
    input.splice(ours, value);
    Some(())
}

pub fn mutate(input: &mut Vec<u8>, other: &[u8], dice: &mut Dice) {
    let here = span(input, dice);
    let mut overwrite =
        |with: &[u8]| input[here.start..].iter_mut().zip(with).for_each(|(old, new)| *old = *new);
    match dice.below(16) {
        0 => overwrite(&[dice.roll() as u8]),
        1 | 2 => overwrite(&edge(dice).to_le_bytes()[..dice.pick(&[1, 2, 4, 4, 8])]),
        3 => overwrite(&vec![0; here.len()]),
        4 => input[here].iter_mut().take(1).for_each(|byte| *byte ^= 1 << dice.below(8)),
        5 => input[here].iter_mut().take(1).for_each(|byte| *byte = byte.wrapping_add(dice.pick(&[1, 255]))),
        6 => drop(input.drain(here)),
        7 => input.truncate(here.end),
        8 => drop(input.splice(here.start..here.start, other[span(other, dice)].to_vec())),
        9 => drop(input.splice(here.start.., other[dice.below(other.len() + 1)..].to_vec())),
        10 => input.extend_from_slice(other),
        // The start of a list, map, string or byte string that claims to be huge.
        11 => {
            let claim =
                [&[dice.pick(&[0xdd, 0xdf, 0xdb, 0xc6])], &(edge(dice) as u32).to_be_bytes()[..]].concat();
            input.splice(here.start..here.end.min(here.start + 1), claim);
        }
        _ => drop(change_atom(input, other, dice)),
    }
    input.truncate(LONGEST);
}
