//! Records that say who wrote them, so that a log can be checked from its bytes alone.
//!
//! ```text
//! | writer: u16 | number: u16 | length: u32 | filler that those three decide |
//! ```

use crate::dice::Dice;
use bytes::{Buf, BufMut};

pub const SHORTEST: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordId {
    pub writer: usize,
    pub number: usize,
}

pub fn make(id: RecordId, len: usize) -> Vec<u8> {
    let mut record = Vec::with_capacity(len);
    record.put_u16_le(id.writer as u16);
    record.put_u16_le(id.number as u16);
    record.put_u32_le(len as u32);
    let mut dice = Dice::new((&record[..]).get_u64_le());
    record.resize(len, b'.');
    // The others compress.
    let noisy = if dice.one_in(2) { len } else { SHORTEST };
    dice.fill(&mut record[8..noisy]);
    record
}

/// Every record in a log, with its offset.
pub fn parse(log: &[u8]) -> Result<Vec<(u64, RecordId)>, String> {
    let (mut found, mut rest) = (Vec::new(), log);
    while !rest.is_empty() {
        let offset = log.len() - rest.len();
        let whole = rest.get(..SHORTEST).and_then(|mut head| {
            let id = RecordId { writer: head.get_u16_le().into(), number: head.get_u16_le().into() };
            let record = rest.get(..SHORTEST.max(head.get_u32_le() as usize))?;
            (record == make(id, record.len())).then_some((id, record.len()))
        });
        let (id, len) =
            whole.ok_or_else(|| format!("no whole record starts at byte {offset} of {}", log.len()))?;
        found.push((offset as u64, id));
        rest = &rest[len..];
    }
    Ok(found)
}
