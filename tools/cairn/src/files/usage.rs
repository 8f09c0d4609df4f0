//! `cairn du` and `cairn quota`. They use the mount's extended attributes.

use super::{Node, attribute, set_attribute};
use crate::{
    output::{count, printable, say},
    units::{self, show_size},
};
use anyhow::{Context, Result, bail};
use serde_json::json;
use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

/// The words of an attribute, such as `bytes=1024`.
struct Figures(BTreeMap<String, u64>);

impl Figures {
    fn of(path: &Path, name: &str) -> Result<Figures> {
        let value = attribute(path, name).map_err(|error| match error.downcast_ref() {
            Some(&rustix::io::Errno::NODATA | &rustix::io::Errno::IO) => error.context(
                "this needs the mount and every server to be of this release, and the masters to answer",
            ),
            Some(&errno) => anyhow::Error::from(errno).context(format!("cannot measure {}", path.display())),
            None => error,
        })?;
        let text = String::from_utf8(value)?;
        let figure = |word: &str| {
            let (name, number) = word.split_once('=')?;
            Some((name.to_owned(), number.parse().ok()?))
        };
        let figures: Option<_> = text.split_whitespace().map(figure).collect();
        figures.map(Figures).with_context(|| format!("the mount gave {text:?}"))
    }

    fn limit(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }

    fn get(&self, name: &str) -> u64 {
        self.limit(name).unwrap_or(0)
    }

    fn quota_in_words(&self) -> Option<String> {
        let bytes = self
            .limit("quota_bytes")
            .map(|most| format!("{} of {}", show_size(self.get("counted_bytes")), show_size(most)));
        let files = self
            .limit("quota_files")
            .map(|most| format!("{} of {}", self.get("counted_files"), count(most, "file")));
        let parts: Vec<String> = bytes.into_iter().chain(files).collect();
        (!parts.is_empty()).then(|| parts.join(", "))
    }

    fn quota_in_json(&self) -> serde_json::Value {
        json!({
            "bytes": self.limit("quota_bytes"),
            "files": self.limit("quota_files"),
            "used_bytes": self.get("counted_bytes"),
            "used_files": self.get("counted_files"),
        })
    }
}

/// Show how much a file or a tree holds, without going through it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cairn du mnt/teams/lab")]
pub struct Du {
    /// A file or directory on a mount
    #[arg(default_value = ".")]
    path: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Du {
    pub fn run(self) -> Result<()> {
        Node::find(&self.path)?;
        let usage = Figures::of(&self.path, "usage")?;
        if self.json {
            let held = Figures::of(&self.path, "held")?;
            let all = json!({
                "files": usage.get("files"),
                "bytes": usage.get("bytes"),
                "stored_bytes": usage.get("stored_bytes"),
                "snapshot_bytes": held.get("snapshot_bytes"),
                "trash_bytes": held.get("trash_bytes"),
                "quota": usage.quota_in_words().map(|_| usage.quota_in_json()),
            });
            say!("{}", serde_json::to_string_pretty(&all)?);
            return Ok(());
        }
        say!("Files              {}", usage.get("files"));
        say!("Written            {}", show_size(usage.get("bytes")));
        say!("Stored             {}", show_size(usage.get("stored_bytes")));
        if let Some(quota) = usage.quota_in_words() {
            let has_snapshots = usage.get("counted_files") > usage.get("files");
            say!("Quota              {quota}{}", if has_snapshots { ", with snapshots in full" } else { "" });
        }
        // Last, since these have to be counted.
        let held = Figures::of(&self.path, "held")?;
        say!("Only in snapshots  {}", show_size(held.get("snapshot_bytes")));
        say!("Only in the trash  {}", show_size(held.get("trash_bytes")));
        Ok(())
    }
}

/// A limit, or none.
#[derive(Clone, Copy)]
struct Most(Option<u64>);

fn most_bytes(text: &str) -> Result<Most, String> {
    if text.eq_ignore_ascii_case("none") {
        Ok(Most(None))
    } else {
        units::size(text).map(|bytes| Most(Some(bytes))).map_err(|why| why + ", or none")
    }
}

fn most_files(text: &str) -> Result<Most, String> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(Most(None));
    }
    text.parse().map(|files| Most(Some(files))).map_err(|_| "expected a whole number, or none".into())
}

/// Show or set how much a directory may hold
///
/// Past the quota, `write` gives EDQUOT. Only root and the operator set one, and not through a grant.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cairn quota mnt/teams/lab --bytes 500G --files 1000000")]
pub struct Quota {
    /// A directory on a mount
    directory: PathBuf,
    /// The most bytes, as they were written, or `none`
    #[arg(long, value_name = "SIZE", value_parser = most_bytes)]
    bytes: Option<Most>,
    /// The most files, directories and links, or `none`
    #[arg(long, value_name = "N", value_parser = most_files)]
    files: Option<Most>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Quota {
    pub fn run(self) -> Result<()> {
        let name = printable(self.directory.display().to_string());
        if !Node::find(&self.directory)?.metadata.is_dir() {
            bail!("{name} is not a directory");
        }
        if self.bytes.is_some() || self.files.is_some() {
            self.set().with_context(|| format!("cannot set the quota of {name}"))?;
        }
        let usage = Figures::of(&self.directory, "usage")?;
        match usage.quota_in_words() {
            _ if self.json => say!("{}", serde_json::to_string_pretty(&usage.quota_in_json())?),
            Some(quota) => say!("{name} has {quota}."),
            None => say!("{name} has no quota of its own. `df` shows any that is above it."),
        }
        Ok(())
    }

    /// A limit that is not given stays as it is.
    fn set(&self) -> Result<()> {
        let present = Figures::of(&self.directory, "usage")?;
        let word = |name: &str, given: Option<Most>| {
            let most = given.map_or(present.limit(&format!("quota_{name}")), |Most(most)| most);
            most.map(|most| format!("{name}={most}"))
        };
        let words: Vec<String> =
            word("bytes", self.bytes).into_iter().chain(word("files", self.files)).collect();
        match set_attribute(&self.directory, "quota", &words.join(" ")) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                bail!("only root and the operator may, on a mount that has the operator's cluster file")
            }
            set => Ok(set?),
        }
    }
}
