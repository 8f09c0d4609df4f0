//! How a line becomes a key and a value, and how those are partitioned and ordered.

use anyhow::{Result, bail};

use super::config::Config;
use super::key_fields::KeyFields;
use super::separator::find;
use super::{Emit, Stage, Streaming, aggregate};
use crate::shuffle::{key, pair, unpair};

/// The key is what stands before the `fields`th separator, or the whole line if there are fewer.
pub struct Cut<'a> {
    separator: &'a [u8],
    fields: usize,
}

impl<'a> Cut<'a> {
    fn of(config: &'a Config, stage: &str) -> Result<Cut<'a>> {
        let fields = config.parsed(&format!("stream.num.{stage}.output.key.fields"))?.unwrap_or(1);
        Ok(Cut { separator: config.separator(&format!("stream.{stage}.output.field.separator")), fields })
    }

    pub fn of_map(config: &'a Config) -> Result<Cut<'a>> {
        Cut::of(config, "map")
    }

    pub fn of_reduce(config: &'a Config) -> Result<Cut<'a>> {
        Cut::of(config, "reduce")
    }

    /// A combiner writes lines like those it reads, and their keys must come out as the mapper's did.
    pub fn of_combiner(config: &'a Config) -> Result<Cut<'a>> {
        let (map, separator) =
            (Cut::of_map(config)?, config.separator("stream.reduce.input.field.separator"));
        Ok(if map.separator == separator { map } else { Cut { separator, fields: 1 } })
    }

    /// For KeyValueTextInputFormat.
    pub fn of_input(config: &'a Config) -> Option<Cut<'a>> {
        let separator = config.separator("mapreduce.input.keyvaluelinerecordreader.key.value.separator");
        (config.class("mapreduce.job.inputformat.class")? == "KeyValueTextInputFormat")
            .then_some(Cut { separator, fields: 1 })
    }

    #[inline]
    pub fn split<'l>(&self, line: &'l [u8]) -> (&'l [u8], &'l [u8]) {
        let mut after = 0;
        for _ in 0..self.fields.max(1) {
            let Some(at) = find(&line[after..], self.separator) else { return (line, b"") };
            after += at + self.separator.len();
        }
        (&line[..after - self.separator.len()], &line[after..])
    }

    #[inline]
    pub fn emit(&self, line: &[u8], emit: Emit) -> Result<()> {
        let (key, value) = self.split(line);
        emit(key, value)
    }
}

enum Order<'a> {
    Bytes,
    Fields(KeyFields<'a>),
    Aggregate,
}

pub struct Keys<'a> {
    partitioner: Option<KeyFields<'a>>,
    order: Order<'a>,
    key: Vec<u8>,
    value: Vec<u8>,
}

/// Java's hash of bytes, so that each key lands in the same part as it does in Hadoop.
fn java_hash(hash: i32, bytes: &[u8]) -> i32 {
    bytes.iter().fold(hash, |hash, &byte| hash.wrapping_mul(31).wrapping_add((byte as i8).into()))
}

impl<'a> Keys<'a> {
    pub fn new(job: &'a Streaming) -> Result<Keys<'a>> {
        let config = &job.config;
        let separator = config.separator("mapreduce.map.output.key.field.separator");
        let options = |name| config.get(&format!("mapreduce.partition.{name}.options")).unwrap_or("");
        let partitioner = match config.class("mapreduce.job.partitioner.class") {
            None | Some("HashPartitioner") => None,
            Some("KeyFieldBasedPartitioner") => {
                Some(match config.parsed::<usize>("num.key.fields.for.partition")? {
                    Some(count @ 1..) => KeyFields::parse(&format!("-k1,{count}"), separator)?,
                    _ => KeyFields::parse(options("keypartitioner"), separator)?,
                })
            }
            Some(other) => {
                bail!("mr has no partitioner {other}; it has HashPartitioner and KeyFieldBasedPartitioner")
            }
        };
        let order = match config.class("mapreduce.job.output.key.comparator.class") {
            _ if job.reducer == Stage::Aggregate => Order::Aggregate,
            None | Some("Text$Comparator") => Order::Bytes,
            Some("KeyFieldBasedComparator") => {
                Order::Fields(KeyFields::parse(options("keycomparator"), separator)?)
            }
            Some(other) => bail!("mr has no comparator {other}; it has KeyFieldBasedComparator"),
        };
        Ok(Keys { partitioner, order, key: Vec::new(), value: Vec::new() })
    }

    /// The partition, and the record as it is shuffled.
    #[inline]
    pub fn encode<'r>(
        &'r mut self,
        key: &'r [u8],
        value: &'r [u8],
        reducers: usize,
    ) -> (usize, &'r [u8], &'r [u8]) {
        let hash = match &self.partitioner {
            _ if reducers == 1 => 0,
            Some(fields) => fields.select(key).flatten().fold(0, java_hash),
            None => java_hash(1, key),
        };
        let partition = (hash & i32::MAX) as usize % reducers;
        self.key.clear();
        self.value.clear();
        match &self.order {
            Order::Bytes => return (partition, key, value),
            Order::Fields(fields) => fields.put_order(key, &mut self.key),
            Order::Aggregate => {
                key::put_text(&mut self.key, key);
                key::put_text(&mut self.key, aggregate::ordered_part(key, value));
            }
        }
        pair(&mut self.value, key, value);
        (partition, &self.key, &self.value)
    }

    #[inline]
    pub fn decode<'r>(&self, (key, value): (&'r [u8], &'r [u8])) -> (&'r [u8], &'r [u8]) {
        if matches!(self.order, Order::Bytes) { (key, value) } else { unpair(value) }
    }
}
