//! Finishes each aggregator's groups, and writes them as lines of tab-separated fields: name, keys, result.

use std::collections::BinaryHeap;

use anyhow::{Context, Result};
use cairn_tabled_client::interchange::{KEY_SEPARATOR, json_bytes, key_part};

use super::aggregator::{Aggregator, INTEGERS};
use super::unique;
use crate::shuffle::{Merge, Sorted, key};
use crate::table::{Number, Style};
use crate::task::Part;

/// The records of one group.
struct Group<'a, 'b> {
    input: &'a mut Merge<'b>,
    prefix: Vec<u8>,
    /// The name and the keys, as they start each line.
    lead: Vec<u8>,
    /// The lines go into a table, and `lead` is their row's key.
    into_table: bool,
    /// How many lines there have been, if each needs a number to give it a row of its own.
    numbered: Option<u64>,
}

impl Group<'_, '_> {
    /// The next record's key after the group, and its value.
    fn next(&mut self) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        let record = self
            .input
            .peek()
            .and_then(|(key, value)| Some((key.strip_prefix(&*self.prefix)?.to_vec(), value.to_vec())));
        if record.is_some() {
            self.input.advance()?;
        }
        Ok(record)
    }

    /// The next key after the group, with all its eight-byte values folded into one.
    fn fold<T>(&mut self, mut total: T, step: impl Fn(T, [u8; 8]) -> T) -> Result<Option<(Vec<u8>, T)>> {
        let Some((rest, first)) = self.next()? else { return Ok(None) };
        total = step(total, first[..].try_into()?);
        while let Some((_, value)) =
            self.input.peek().filter(|(key, _)| key.strip_prefix(&*self.prefix) == Some(&rest))
        {
            total = step(total, value.try_into()?);
            self.input.advance()?;
        }
        Ok(Some((rest, total)))
    }

    fn line(&mut self, out: &mut Part, fields: &[impl AsRef<[u8]>]) -> Result<()> {
        if !self.into_table {
            out.text.extend_from_slice(&self.lead);
            fields.iter().for_each(|field| Style::TSV.put(&mut out.text, b"", field.as_ref(), false));
            return out.end_record();
        }
        let mut row = self.lead.clone();
        if let Some(number) = &mut self.numbered {
            *number += 1;
            row.extend(format!("{KEY_SEPARATOR}{number}").bytes());
        }
        let value = fields.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(&b'\t');
        let record = serde_json::json!({ "row": json_bytes(&row), "value": json_bytes(&value) });
        out.record(record.to_string().as_bytes())
    }

    fn sum(&mut self, out: &mut Part) -> Result<()> {
        let (mut integers, mut floats) = (0_i128, None);
        while let Some((rest, value)) = self.next()? {
            let value = value[..].try_into()?;
            match rest[..] {
                [INTEGERS] => integers += i128::from(i64::from_le_bytes(value)),
                _ => *floats.get_or_insert(0.0) += f64::from_le_bytes(value),
            }
        }
        self.line(
            out,
            &[floats
                .map_or(integers.to_string(), |floats| Number::from(floats + integers as f64).to_string())],
        )
    }

    fn leaders(
        &mut self,
        out: &mut Part,
        count: usize,
        fields: impl Fn(Vec<u8>) -> Vec<Vec<u8>>,
    ) -> Result<()> {
        let mut left = count;
        while let Some((rest, _)) = self.next()? {
            if left > 0 {
                left -= 1;
                self.line(out, &fields(rest))?;
            }
        }
        Ok(())
    }

    /// Point `i` of `points` is the least value that at least `i / (points - 1)` of the values do not exceed.
    fn quantiles(&mut self, out: &mut Part, points: usize) -> Result<()> {
        let add = |total, value| total + u128::from(u64::from_le_bytes(value));
        let count = self.fold(0, add)?.map_or(0, |(_, count)| count);
        let (mut found, mut seen) = (Vec::new(), 0);
        while let Some((value, times)) = self.fold(0, add)? {
            seen += times;
            while found.len() < points && seen * (points as u128 - 1) >= count * found.len() as u128 {
                found.push(Number::from(key::float(value[..].try_into()?)).to_string());
            }
        }
        self.line(out, &found)
    }

    fn top(&mut self, out: &mut Part, count: usize) -> Result<()> {
        let mut best = BinaryHeap::new();
        while let Some((value, weight)) = self.fold(0.0, |total, value| total + f64::from_le_bytes(value))? {
            let mut rank = Vec::new();
            key::put_float(&mut rank, -weight);
            best.push((rank, value, weight.to_bits()));
            if best.len() > count {
                best.pop();
            }
        }
        let mut best = best.into_sorted_vec().into_iter();
        best.try_for_each(|(_, value, weight)| {
            self.line(out, &[value, Number::from(f64::from_bits(weight)).to_string().into()])
        })
    }

    fn finish(&mut self, aggregator: Aggregator, out: &mut Part) -> Result<()> {
        match aggregator {
            Aggregator::Sum => self.sum(out),
            Aggregator::Extreme { greatest, count } => self.leaders(out, count.unwrap_or(1), |mut rank| {
                let text = rank.split_off(Number::KEY_BYTES.min(rank.len()));
                if greatest {
                    key::reverse(&mut rank, 0);
                }
                count.map(|_| text).into_iter().chain([Number::from_key(&rank).to_string().into()]).collect()
            }),
            Aggregator::Sample(count) => {
                self.leaders(out, count, |rest| vec![rest.get(8..).unwrap_or_default().to_vec()])
            }
            Aggregator::Quantile { points, .. } => self.quantiles(out, points),
            Aggregator::Top { count, .. } => self.top(out, count),
            Aggregator::Unique => {
                let mut ranks = Vec::new();
                while let Some((_, rank)) = self.fold(0, |rank, value| value[0].max(rank))? {
                    ranks.push(rank);
                }
                self.line(out, &[unique::estimate(&ranks).to_string()])
            }
            Aggregator::Collection => {
                while let Some((_, value)) = self.next()? {
                    self.line(out, &[value])?;
                }
                Ok(())
            }
        }
    }
}

pub fn write(
    aggregators: &[(String, Aggregator)],
    into_table: bool,
    input: &mut Merge,
    out: &mut Part,
) -> Result<()> {
    while let Some((whole, _)) = input.peek() {
        let mut rest = whole;
        let known = rest.split_off_first().and_then(|&number| aggregators.get(usize::from(number)));
        let (name, aggregator) = known.context("the script declares other aggregators from run to run")?;
        let mut lead = name.clone().into_bytes();
        while rest.split_off_first() == Some(&1) {
            let key = key::take_text(&mut rest);
            if into_table {
                lead.extend(KEY_SEPARATOR.bytes().chain(key_part(&key)));
            } else {
                Style::TSV.put(&mut lead, b"", &key, false);
            }
        }
        let prefix = whole[..whole.len() - rest.len()].to_vec();
        let is_list = match aggregator {
            Aggregator::Sum | Aggregator::Quantile { .. } | Aggregator::Unique => false,
            Aggregator::Extreme { count, .. } => count.is_some(),
            Aggregator::Sample(_) | Aggregator::Top { .. } | Aggregator::Collection => true,
        };
        Group { input, prefix, lead, into_table, numbered: is_list.then_some(0) }.finish(*aggregator, out)?;
    }
    Ok(())
}
