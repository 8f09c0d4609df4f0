//! Cuts large files and packs small ones into splits, one for each map.
//!
//! Sizes follow from the input alone, never from the workers at hand, so the output does too.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Piece, Records};
use crate::meter::Meter;

/// From what is worth starting a process for, to a chunk.
const DEFAULT_BYTES: (u64, u64) = (2 << 20, 64 << 20);
/// Every worker holds the state of every task.
const MAX_SPLITS: usize = 100_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Split {
    pub pieces: Vec<Piece>,
    /// The hosts that store it.
    pub hosts: Vec<String>,
    /// The delimiter, if the next split goes on in the same file and a quoted field may span the two.
    pub scan: Option<u8>,
}

#[derive(Clone, Copy)]
pub struct Splitting {
    pub bytes: Option<u64>,
    /// Cuts after this many lines, whatever their size.
    pub lines: Option<u64>,
    /// What starting on one more file costs, as bytes.
    pub file_cost: u64,
}

impl Splitting {
    /// `delimiter` says whether a file that must be cut has quoted fields.
    pub fn cut(
        self,
        files: &[Piece],
        delimiter: impl Fn(&Piece) -> Result<Option<u8>>,
    ) -> Result<Vec<Split>> {
        let cost = |file: &Piece| file.weight() + self.file_cost;
        let total: u64 = files.iter().map(cost).sum();
        let usual = total.div_ceil(8).clamp(DEFAULT_BYTES.0, DEFAULT_BYTES.1);
        let size = self.bytes.unwrap_or(usual.max(total.div_ceil(MAX_SPLITS as u64 / 4))).max(1);
        let mut splits: Vec<Split> = Vec::new();
        let mut room = 0;
        for file in files.iter().filter(|file| file.length > 0) {
            let count = file.length.div_ceil(size).min(MAX_SPLITS as u64 + 1);
            let starts: Vec<u64> = match self.lines {
                _ if file.is_stream() => vec![0],
                Some(lines) => line_starts(file, lines)?,
                None => (0..count).map(|index| index * (file.length / count)).collect(),
            };
            if starts.len() > 1 || self.lines.is_some() || file.rows.is_some() {
                let delimiter = delimiter(file)?;
                for (index, &start) in starts.iter().enumerate() {
                    let next = starts.get(index + 1).copied();
                    let piece = Piece { start, end: next.unwrap_or(file.length), ..file.clone() };
                    splits.push(Split { pieces: vec![piece], hosts: Vec::new(), scan: next.and(delimiter) });
                }
                room = 0;
            } else if cost(file) <= room
                && let Some(open) = splits.last_mut()
            {
                open.pieces.push(file.clone());
                room -= cost(file);
            } else {
                splits.push(Split { pieces: vec![file.clone()], ..Split::default() });
                room = size.saturating_sub(cost(file));
            }
            ensure!(
                splits.len() <= MAX_SPLITS,
                "the input makes over {MAX_SPLITS} splits; raise --split-size"
            );
        }
        if splits.is_empty() {
            splits.push(Split::default());
        }
        Ok(splits)
    }
}

fn line_starts(file: &Piece, lines: u64) -> Result<Vec<u64>> {
    let meter = Meter::default();
    let mut records = Records::open(file, None, &meter)?;
    let (mut starts, mut line) = (vec![0], 0);
    while starts.len() <= MAX_SPLITS && records.next()?.is_some() {
        line += 1;
        if line % lines == 0 && records.offset() < file.length {
            starts.push(records.offset());
        }
    }
    Ok(starts)
}
