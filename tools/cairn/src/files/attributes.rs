//! `cairn seal`, `locate` and `replicas`. They use the mount's extended attributes, so they need the
//! file's permissions and not the cluster's token.

use super::{Node, attribute, set_attribute};
use crate::output::{Table, say};
use anyhow::{Context, Result, anyhow, bail};
use cairn_wire::{redundancy::Redundancy, version::Level};
use serde::Serialize;
use serde_json::json;
use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// Make a file's content final; it can still be renamed or deleted
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cairn seal mnt/app.log.1")]
pub struct Seal {
    /// The files; a seal cannot be undone
    #[arg(required = true)]
    path: Vec<PathBuf>,
}

impl Seal {
    pub fn run(self) -> Result<()> {
        // A mistyped name is found before anything is sealed.
        let files = self.path.iter().map(|path| Node::file(path)).collect::<Result<Vec<_>>>()?;
        files.iter().try_for_each(|Node { path, .. }| {
            let mut sealed = set_attribute(path, "sealed", "1").map_err(anyhow::Error::from);
            if sealed.is_err() && attribute(path, "lost").is_ok_and(|lost| lost == b"1") {
                sealed = Err(anyhow!(
                    "a write to it was lost; to accept it as it is, run setfattr -x user.cairn.lost on it"
                ));
            }
            sealed.with_context(|| format!("cannot seal {}", path.display()))
        })
    }
}

/// Show which hosts hold each part of a file
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cairn locate mnt/data.csv")]
pub struct Locate {
    /// The file
    path: PathBuf,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Part {
    start: u64,
    length: u64,
    hosts: Vec<String>,
    #[serde(flatten)]
    shards: Option<Shards>,
}

/// Of a part whose chunk is kept as shards.
#[derive(Serialize)]
struct Shards {
    code: String,
    /// The one that has the part, counted from 1.
    shard: usize,
    /// The address of each shard's chunkd.
    shards: Vec<String>,
}

fn list(text: &str) -> Vec<String> {
    text.split_terminator(',').map(String::from).collect()
}

fn parse_shards(text: &str) -> Option<Shards> {
    let mut fields = text.splitn(3, ' ');
    Some(Shards {
        code: fields.next()?.into(),
        shard: fields.next()?.parse().ok()?,
        shards: list(fields.next()?),
    })
}

impl Locate {
    pub fn run(self) -> Result<()> {
        let size = Node::file(&self.path)?.metadata.len();
        let hosts = self.read_pages("locations", size)?;
        let has_codes = attribute(&self.path, "chunkds").is_ok();
        let shards = if has_codes { self.read_pages("shards", size)? } else { BTreeMap::new() };
        let part = |(start, (length, hosts)): (u64, (u64, String))| {
            let same = shards.get(&start).filter(|(other, _)| *other == length);
            Part { start, length, hosts: list(&hosts), shards: same.and_then(|(_, text)| parse_shards(text)) }
        };
        let parts: Vec<Part> = hosts.into_iter().map(part).collect();
        if self.json {
            say!("{}", serde_json::to_string_pretty(&parts)?);
        } else if parts.is_empty() {
            say!("The file has no chunks: it is empty, all holes, or small enough for the masters to keep.");
        } else {
            print_parts(&parts);
        }
        Ok(())
    }

    /// The lines of an attribute that comes in pages, by their starts. Each has a length, and the rest of its text.
    fn read_pages(&self, name: &str, size: u64) -> Result<BTreeMap<u64, (u64, String)>> {
        let (mut lines, mut offset) = (BTreeMap::new(), 0);
        while offset < size {
            let page = String::from_utf8(attribute(&self.path, &format!("{name}.{offset}"))?)?;
            for line in page.lines() {
                let (start, length, rest) =
                    parse(line).with_context(|| format!("the mount gave the location {line:?}"))?;
                lines.insert(start, (length, rest.to_owned()));
            }
            match lines.last_key_value().map(|(start, (length, _))| start + length) {
                Some(end) if end > offset => offset = end,
                _ => break,
            }
        }
        Ok(lines)
    }
}

fn parse(line: &str) -> Option<(u64, u64, &str)> {
    let mut fields = line.splitn(3, ' ');
    Some((fields.next()?.parse().ok()?, fields.next()?.parse().ok()?, fields.next().unwrap_or_default()))
}

fn print_parts(parts: &[Part]) {
    let has_shards = parts.iter().any(|part| part.shards.is_some());
    let row = |part: &Part| {
        let mut row = vec![part.start.to_string(), part.length.to_string(), part.hosts.join(",")];
        match &part.shards {
            Some(Shards { code, shard, shards }) => {
                row.extend([format!("{shard} of {code}"), shards.join(",")])
            }
            None if has_shards => row.extend(["-".into(), "-".into()]),
            None => {}
        }
        row
    };
    let headings: &[&str] = &["Start", "Length", "Hosts", "Shard", "Chunkds of the shards"];
    let headings = if has_shards { headings } else { &headings[..3] };
    Table { headings, rows: parts.iter().map(row).collect() }.print();
}

/// Show or set the copies or the erasure code of a file, or of new files in a directory
///
/// Under a code such as 4+2, data is written as copies, and later cut into 4 data and 2 parity shards.
/// It then takes 1.5 times its size, and can bear the loss of any 2 of the 6 chunkds that have it.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  cairn replicas mnt/scratch 1 --recursive\n  cairn replicas mnt/archive 4+2 --recursive"
)]
pub struct Replicas {
    /// A file or directory
    path: PathBuf,
    /// The new count or code; stored chunks follow in the background
    #[arg(value_name = "N|K+M")]
    count: Option<Redundancy>,
    /// Also set it on all that the directory holds, but for snapshots
    #[arg(short = 'R', long, requires = "count")]
    recursive: bool,
    /// Print one JSON object
    #[arg(long, conflicts_with = "count")]
    json: bool,
}

impl Replicas {
    pub fn run(self) -> Result<()> {
        let node = Node::find(&self.path)?;
        let Some(count) = self.count else {
            let setting = String::from_utf8(attribute(&self.path, "replicas")?)?;
            let setting: Redundancy = setting.parse().map_err(anyhow::Error::msg)?;
            say!(
                "{}",
                if self.json { json!({ "replicas": setting }).to_string() } else { setting.to_string() }
            );
            return Ok(());
        };
        if let Some(code) = count.code() {
            let Ok(chunkds) = attribute(&self.path, "chunkds") else {
                bail!(
                    "{code} needs a cluster at level {}; upgrade every server, and this mount",
                    Level::CODING
                );
            };
            let chunkds: usize = String::from_utf8(chunkds)?.parse()?;
            if chunkds < code.width() {
                bail!(
                    "{code} needs {} chunkds, one for each shard, and the cluster has {chunkds}",
                    code.width()
                );
            }
        }
        let failure = |path: &Path| format!("cannot set the replicas of {}", path.display());
        let set = |path: &Path| set_attribute(path, "replicas", &count.to_string());
        set(&self.path).with_context(|| failure(&self.path))?;
        if !self.recursive || !node.metadata.is_dir() {
            return Ok(());
        }
        let mut directories = vec![self.path];
        while let Some(directory) = directories.pop() {
            for entry in fs::read_dir(&directory).with_context(|| failure(&directory))? {
                let path = entry.with_context(|| failure(&directory))?.path();
                let set_below = || {
                    let metadata = path.symlink_metadata()?;
                    let counts =
                        metadata.dev() == node.metadata.dev() && (metadata.is_file() || metadata.is_dir());
                    if counts { set(&path).map(|()| metadata.is_dir()) } else { Ok(false) }
                };
                match set_below() {
                    Ok(true) => directories.push(path),
                    Ok(false) => {}
                    Err(error)
                        if matches!(
                            error.kind(),
                            io::ErrorKind::ReadOnlyFilesystem | io::ErrorKind::NotFound
                        ) => {}
                    Err(error) => return Err(error).with_context(|| failure(&path)),
                }
            }
        }
        Ok(())
    }
}
