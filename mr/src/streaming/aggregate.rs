//! `-reducer aggregate`. The mapper writes lines like `LongValueSum:id<tab>1`, and the key's prefix says
//! what to do with the values.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::Result;

use super::Emit;
use crate::failure::fatal;

const KINDS: &str = "LongValueSum, LongValueMax, LongValueMin, DoubleValueSum, StringValueMax, StringValueMin, \
                     UniqValueCount or ValueHistogram";

enum Total {
    Long(i64, fn(i64, i64) -> Option<i64>),
    Double(f64),
    Text(Option<Vec<u8>>, std::cmp::Ordering),
    /// For values that arrive in order: the open one with its count, and how many values had each count.
    Tally {
        open: Option<(Vec<u8>, i64)>,
        counts: BTreeMap<i64, u64>,
        histogram: bool,
    },
}

pub struct Aggregate {
    combining: bool,
    open: Option<(Vec<u8>, Total)>,
}

/// A histogram's value may end with a tab and a count.
fn counted(value: &[u8]) -> (&[u8], &[u8]) {
    memchr::memrchr(b'\t', value).map_or((value, b"1"), |at| (&value[..at], &value[at + 1..]))
}

/// The part of a value by which the shuffle must sort, so that distinct values can be counted with no memory.
pub fn ordered_part<'a>(key: &[u8], value: &'a [u8]) -> &'a [u8] {
    match key {
        _ if key.starts_with(b"UniqValueCount:") => value,
        _ if key.starts_with(b"ValueHistogram:") => counted(value).0,
        _ => b"",
    }
}

fn number<T: FromStr>(key: &[u8], value: &[u8]) -> Result<T> {
    let parsed = str::from_utf8(value).ok().and_then(|text| text.trim().parse().ok());
    parsed.ok_or_else(|| {
        fatal(format!("aggregate: `{}` is no value for {}", value.escape_ascii(), key.escape_ascii()))
    })
}

/// As Java prints a double.
fn double(value: f64) -> String {
    if value == 0.0 || !value.is_finite() || (1e-3..1e7).contains(&value.abs()) {
        return format!("{value:?}");
    }
    let text = format!("{value:E}");
    if text.contains('.') { text } else { text.replace('E', ".0E") }
}

/// The number of distinct values, then the least, median, greatest, mean and standard deviation of their counts.
fn histogram(counts: &BTreeMap<i64, u64>) -> String {
    let values: u64 = counts.values().sum();
    let mean_of = |of: &dyn Fn(f64) -> f64| {
        counts.iter().map(|(&count, &times)| of(count as f64) * times as f64).sum::<f64>() / values as f64
    };
    let at = |rank: u64| {
        let mut seen = 0;
        let reaches = |(_, times): &(&i64, &u64)| {
            seen += **times;
            seen > rank
        };
        counts.iter().find(reaches).map_or(0, |(&count, _)| count)
    };
    let mean = mean_of(&|count| count);
    let deviation = mean_of(&|count| (count - mean).powi(2)).sqrt();
    format!(
        "{values}\t{}\t{}\t{}\t{}\t{}",
        at(0),
        at(values / 2),
        at(values - 1),
        double(mean),
        double(deviation)
    )
}

impl Total {
    fn new(key: &[u8]) -> Result<Total> {
        let tally = |histogram| Total::Tally { open: None, counts: BTreeMap::new(), histogram };
        Ok(match &key[..memchr::memchr(b':', key).unwrap_or(0)] {
            b"LongValueSum" => Total::Long(0, i64::checked_add),
            b"LongValueMax" => Total::Long(i64::MIN, |a, b| Some(a.max(b))),
            b"LongValueMin" => Total::Long(i64::MAX, |a, b| Some(a.min(b))),
            b"DoubleValueSum" => Total::Double(0.0),
            b"StringValueMax" => Total::Text(None, std::cmp::Ordering::Greater),
            b"StringValueMin" => Total::Text(None, std::cmp::Ordering::Less),
            b"UniqValueCount" => tally(false),
            b"ValueHistogram" => tally(true),
            _ => {
                return Err(fatal(format!(
                    "aggregate: the key `{}` must start with {KINDS}, and a colon",
                    key.escape_ascii()
                )));
            }
        })
    }

    /// Ends a tally's open value. A combiner passes it on.
    fn close_value(&mut self, key: &[u8], combining: bool, emit: Emit) -> Result<()> {
        if let Total::Tally { open, counts, histogram } = self
            && let Some((value, count)) = open.take()
        {
            match (combining, histogram) {
                (true, true) => emit(key, &[value, format!("\t{count}").into_bytes()].concat())?,
                (true, false) => emit(key, &value)?,
                (false, _) => *counts.entry(count).or_default() += 1,
            }
        }
        Ok(())
    }
}

impl Aggregate {
    pub fn new(combining: bool) -> Aggregate {
        Aggregate { combining, open: None }
    }

    pub fn add(&mut self, key: &[u8], value: &[u8], emit: Emit) -> Result<()> {
        if self.open.as_ref().is_some_and(|(open, _)| open != key) {
            self.close(emit)?;
        }
        let total = match &mut self.open {
            Some((_, total)) => total,
            None => &mut self.open.insert((key.to_vec(), Total::new(key)?)).1,
        };
        if matches!(total, Total::Tally { open: Some((open, _)), .. } if open != ordered_part(key, value)) {
            total.close_value(key, self.combining, emit)?;
        }
        let overflow = || fatal(format!("aggregate: {} does not fit in 64 bits", key.escape_ascii()));
        match total {
            Total::Long(total, step) => *total = step(*total, number(key, value)?).ok_or_else(overflow)?,
            Total::Double(total) => *total += number::<f64>(key, value)?,
            Total::Text(Some(best), wanted) if value.cmp(best) != *wanted => {}
            Total::Text(best, _) => *best = Some(value.to_vec()),
            Total::Tally { open, histogram, .. } => {
                let (_, count) = open.get_or_insert_with(|| (ordered_part(key, value).to_vec(), 0));
                if *histogram {
                    *count = count.checked_add(number(key, counted(value).1)?).ok_or_else(overflow)?;
                }
            }
        }
        Ok(())
    }

    pub fn close(&mut self, emit: Emit) -> Result<()> {
        let Some((key, mut total)) = self.open.take() else { return Ok(()) };
        total.close_value(&key, self.combining, emit)?;
        let value = match total {
            Total::Long(total, _) => total.to_string().into_bytes(),
            Total::Double(total) => double(total).into_bytes(),
            Total::Text(best, _) => best.unwrap_or_default(),
            Total::Tally { .. } if self.combining => return Ok(()),
            Total::Tally { counts, histogram: true, .. } => histogram(&counts).into_bytes(),
            Total::Tally { counts, .. } => counts.values().sum::<u64>().to_string().into_bytes(),
        };
        let id = if self.combining { 0 } else { memchr::memchr(b':', &key).map_or(0, |colon| colon + 1) };
        emit(&key[id..], &value)
    }
}
