//! Hadoop's FieldSelectionMapReduce: makes a key and a value from fields chosen by a list like `4,0-1:2-`.

use std::ops::RangeInclusive;

use anyhow::{Context, Result};

use super::Emit;
use super::config::Config;
use super::separator::find;

pub struct Selection<'a> {
    pub separator: &'a [u8],
    /// For the key, then for the value. An open range ends at `usize::MAX`.
    lists: [Vec<RangeInclusive<usize>>; 2],
}

impl<'a> Selection<'a> {
    pub fn new(config: &'a Config, stage: &str) -> Result<Selection<'a>> {
        let name = format!("mapreduce.fieldsel.{stage}.output.key.value.fields.spec");
        let text = config.get(&name).unwrap_or(":0-");
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let last = if last.is_empty() { usize::MAX } else { usize::from(last.parse::<u16>().ok()?) };
            Some(if first.is_empty() { 0 } else { first.parse().ok()? }..=last)
        };
        let list = |list: &str| {
            list.split(',').filter(|item| !item.is_empty()).map(range).collect::<Option<Vec<_>>>()
        };
        let (key, value) = text.split_once(':').unwrap_or((text, ""));
        let lists = list(key).zip(list(value)).with_context(|| format!("-D {name} cannot be `{text}`"))?;
        Ok(Selection {
            separator: config.separator("mapreduce.fieldsel.data.field.separator"),
            lists: lists.into(),
        })
    }

    pub fn emit(&self, mut line: &[u8], emit: Emit) -> Result<()> {
        let mut fields = Vec::new();
        while let Some(at) = find(line, self.separator) {
            fields.push(&line[..at]);
            line = &line[at + self.separator.len()..];
        }
        fields.push(line);
        let [key, value] = self.lists.each_ref().map(|list| {
            let closed = |range: &RangeInclusive<usize>| match *range.end() {
                usize::MAX => *range.start()..=fields.len() - 1,
                _ => range.clone(),
            };
            let chosen = list.iter().flat_map(closed).map(|at| fields.get(at).copied().unwrap_or_default());
            chosen.collect::<Vec<_>>().join(self.separator)
        });
        if self.lists[0].is_empty() { emit(&value, b"") } else { emit(&key, &value) }
    }
}
