//! `cairn seal`, `locate` and `replicas`. They use the mount's extended attributes, so they need the
//! file's permissions and not the cluster's token.

use super::{Node, attribute, set_attribute};
use crate::output::{Table, say};
use anyhow::{Context, Result, anyhow};
use cairn_wire::limits;
use serde::Serialize;
use serde_json::json;
use std::{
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
}

impl Locate {
    pub fn run(self) -> Result<()> {
        let size = Node::file(&self.path)?.metadata.len();
        let (mut parts, mut offset) = (Vec::<Part>::new(), 0);
        while offset < size {
            let page = String::from_utf8(attribute(&self.path, &format!("locations.{offset}"))?)?;
            for line in page.lines() {
                let part = parse(line).with_context(|| format!("the mount gave the location {line:?}"))?;
                if parts.last().is_none_or(|last| last.start < part.start) {
                    parts.push(part);
                }
            }
            match parts.last().map(|last| last.start + last.length) {
                Some(end) if end > offset => offset = end,
                _ => break,
            }
        }
        if self.json {
            say!("{}", serde_json::to_string_pretty(&parts)?);
        } else if parts.is_empty() {
            say!("The file has no chunks: it is empty, all holes, or small enough for the masters to keep.");
        } else {
            let row =
                |part: &Part| vec![part.start.to_string(), part.length.to_string(), part.hosts.join(",")];
            Table { headings: &["Start", "Length", "Hosts"], rows: parts.iter().map(row).collect() }.print();
        }
        Ok(())
    }
}

fn parse(line: &str) -> Option<Part> {
    let mut fields = line.splitn(3, ' ');
    let (start, length) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
    Some(Part {
        start,
        length,
        hosts: fields.next().unwrap_or_default().split_terminator(',').map(String::from).collect(),
    })
}

/// Show or set how many copies a file has, or new files in a directory get
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cairn replicas mnt/scratch 1 --recursive")]
pub struct Replicas {
    /// A file or directory
    path: PathBuf,
    /// The new count; stored chunks follow in the background
    #[arg(value_name = "N", value_parser = clap::value_parser!(u8).range(1..=i64::from(limits::REPLICAS)))]
    count: Option<u8>,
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
            let count: u8 = String::from_utf8(attribute(&self.path, "replicas")?)?.trim().parse()?;
            say!("{}", if self.json { json!({ "replicas": count }) } else { json!(count) });
            return Ok(());
        };
        let failure = |path: &Path| format!("cannot set the replicas of {}", path.display());
        let set = |path: &Path| set_attribute(path, "replicas", &count.to_string());
        set(&self.path).with_context(|| failure(&self.path))?;
        let mut directories = Vec::from_iter((self.recursive && node.metadata.is_dir()).then_some(self.path));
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
