//! The settings of `-D`, and how a script sees them in its environment.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::str::FromStr;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::input::Piece;
use crate::task::{Phase, Task};

/// Hadoop 1's names, and what they are called since.
const RENAMED: [(&str, &str); 35] = [
    ("mapred.job.name", "mapreduce.job.name"),
    ("mapred.job.id", "mapreduce.job.id"),
    ("mapred.reduce.tasks", "mapreduce.job.reduces"),
    ("mapred.map.tasks", "mapreduce.job.maps"),
    ("mapred.tip.id", "mapreduce.task.id"),
    ("mapred.task.id", "mapreduce.task.attempt.id"),
    ("mapred.task.is.map", "mapreduce.task.ismap"),
    ("mapred.task.partition", "mapreduce.task.partition"),
    ("mapred.task.timeout", "mapreduce.task.timeout"),
    ("mapred.output.dir", "mapreduce.output.fileoutputformat.outputdir"),
    ("job.local.dir", "mapreduce.job.local.dir"),
    ("map.input.file", "mapreduce.map.input.file"),
    ("map.input.start", "mapreduce.map.input.start"),
    ("map.input.length", "mapreduce.map.input.length"),
    ("map.output.key.field.separator", "mapreduce.map.output.key.field.separator"),
    ("mapred.text.key.partitioner.options", "mapreduce.partition.keypartitioner.options"),
    ("mapred.text.key.comparator.options", "mapreduce.partition.keycomparator.options"),
    ("mapred.output.key.comparator.class", "mapreduce.job.output.key.comparator.class"),
    ("mapred.partitioner.class", "mapreduce.job.partitioner.class"),
    ("mapred.textoutputformat.separator", "mapreduce.output.textoutputformat.separator"),
    ("mapred.output.compress", "mapreduce.output.fileoutputformat.compress"),
    ("mapred.output.compression.codec", "mapreduce.output.fileoutputformat.compress.codec"),
    ("mapred.max.split.size", "mapreduce.input.fileinputformat.split.maxsize"),
    ("mapred.min.split.size", "mapreduce.input.fileinputformat.split.minsize"),
    ("mapred.line.input.format.linespermap", "mapreduce.input.lineinputformat.linespermap"),
    ("key.value.separator.in.input.line", "mapreduce.input.keyvaluelinerecordreader.key.value.separator"),
    ("mapred.map.max.attempts", "mapreduce.map.maxattempts"),
    ("mapred.reduce.max.attempts", "mapreduce.reduce.maxattempts"),
    ("mapred.map.tasks.speculative.execution", "mapreduce.map.speculative"),
    ("mapred.reduce.tasks.speculative.execution", "mapreduce.reduce.speculative"),
    ("mapred.data.field.separator", "mapreduce.fieldsel.data.field.separator"),
    ("map.output.key.value.fields.spec", "mapreduce.fieldsel.map.output.key.value.fields.spec"),
    ("reduce.output.key.value.fields.spec", "mapreduce.fieldsel.reduce.output.key.value.fields.spec"),
    // Hadoop's manual has the first of these, and its code the second.
    ("stream.num.reduce.output.fields", "stream.num.reduce.output.key.fields"),
    ("mapred.input.format.class", "mapreduce.job.inputformat.class"),
];

/// Holds every setting under its newer name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Config(BTreeMap<String, String>);

impl Config {
    pub fn set(&mut self, name: &str, value: impl ToString) {
        let name = RENAMED.iter().find(|(old, _)| *old == name).map_or(name, |(_, new)| new);
        self.0.insert(name.to_owned(), value.to_string());
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn parsed<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let parse =
            |text: &str| text.trim().parse().ok().with_context(|| format!("-D {name} cannot be `{text}`"));
        self.get(name).map(parse).transpose()
    }

    /// A tab unless it is set. `\t` is a tab too, as shells make a real one hard to type.
    pub fn separator(&self, name: &str) -> &[u8] {
        self.get(name).filter(|&text| text != "\\t").unwrap_or("\t").as_bytes()
    }

    /// The last part of a Java class's name.
    pub fn class(&self, name: &str) -> Option<&str> {
        self.get(name)?.trim().rsplit('.').next()
    }

    /// Every setting under both its names, with `_` for all but letters and digits.
    pub fn environment(&self, task: &Task, piece: Option<&Piece>) -> Vec<(String, OsString)> {
        let (job, is_map) = (&task.job, task.attempt.task.phase == Phase::Map);
        let stamp = job.id.replacen('-', "", 1).replace('-', "_");
        let task_id = format!("{stamp}_{}_{:06}", if is_map { 'm' } else { 'r' }, task.index());
        let mut all: BTreeMap<&str, OsString> =
            self.0.iter().map(|(name, value)| (&**name, value.into())).collect();
        let facts = [
            ("mapreduce.job.id", format!("job_{stamp}")),
            ("mapreduce.job.name", job.name.clone()),
            ("mapreduce.job.maps", job.maps.to_string()),
            ("mapreduce.job.reduces", job.reducers.to_string()),
            ("mapreduce.task.id", format!("task_{task_id}")),
            ("mapreduce.task.attempt.id", format!("attempt_{task_id}_{}", task.attempt.number)),
            ("mapreduce.task.ismap", is_map.to_string()),
            ("mapreduce.task.partition", task.index().to_string()),
        ];
        all.extend(facts.map(|(name, value)| (name, value.into())));
        all.insert("mapreduce.output.fileoutputformat.outputdir", job.output.as_os_str().into());
        all.insert("mapreduce.job.local.dir", task.directory.as_os_str().into());
        if let Some(piece) = piece {
            all.insert("mapreduce.map.input.file", piece.path.as_os_str().into());
            all.insert("mapreduce.map.input.start", piece.start.to_string().into());
            all.insert("mapreduce.map.input.length", (piece.end - piece.start).to_string().into());
        }
        let old: Vec<_> =
            RENAMED.iter().filter_map(|&(old, new)| Some((old, all.get(new)?.clone()))).collect();
        let variable = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        all.into_iter().chain(old).map(|(name, value)| (variable(name), value)).collect()
    }
}
