//! Reads all the rows of a checkpoint, a page at a time, and checks them on the way, so that no damage is passed on.

use super::database::{Rows, catch_damage, from_redb};
use bytes::Bytes;
use cairn_wire::codec::{self, invalid};
use redb::{ReadableTable, ReadableTableMetadata};
use std::{io, ops::Bound};

/// How far the reading has got.
#[derive(Clone, Default)]
pub struct Pages {
    after: Option<Bytes>,
    /// How many rows have been read.
    count: u64,
    /// Whether the pages may come from different checkpoints, so that the count says nothing.
    is_mixed: bool,
    is_finished: bool,
}

impl Pages {
    pub fn across_checkpoints() -> Pages {
        Pages { is_mixed: true, ..Pages::default() }
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// The next rows, which take about so many bytes. It blocks.
    pub fn next(&mut self, stored: &Rows, bytes: usize) -> io::Result<Vec<(Bytes, Bytes)>> {
        catch_damage(|| self.read(stored, bytes))
    }

    fn read(&mut self, stored: &Rows, most_bytes: usize) -> io::Result<Vec<(Bytes, Bytes)>> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        let start = self.after.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
        let mut range = stored.range((start, Bound::<&[u8]>::Unbounded)).map_err(from_redb)?;
        while bytes < most_bytes
            && let Some(row) = range.next()
        {
            let (key, value) = row.map_err(from_redb)?;
            let (key, value) = (Bytes::copy_from_slice(key.value()), Bytes::copy_from_slice(value.value()));
            let is_sound = value
                .split_first_chunk()
                .is_some_and(|(sum, body)| u32::from_le_bytes(*sum) == codec::checksum(&key, body));
            // A search goes by keys that a scan never sees.
            if !is_sound || stored.get(&key[..]).map_err(from_redb)?.is_none() {
                return Err(invalid("a row fails its check"));
            }
            bytes += key.len() + value.len();
            rows.push((key, value));
        }
        drop(range);
        self.after = rows.last().map(|(key, _)| key.clone());
        self.count += rows.len() as u64;
        self.is_finished = bytes < most_bytes;
        if self.is_finished && !self.is_mixed && self.count != stored.len().map_err(from_redb)? {
            return Err(invalid("the database has lost rows"));
        }
        Ok(rows)
    }
}
