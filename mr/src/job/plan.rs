//! What a job is to do. It is fixed at submission, and is the first record of the job's log.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::{AttemptId, Phase};
use crate::input::{Codec, Piece, Split};
use crate::{api, patterns, script, streaming};

const MAGIC: &[u8] = b"cairn-mr ";
/// Of the plan, the events that follow it, and the scratch files.
const VERSION: &str = "3";
/// Version 1 lacks what tells how to decode an input and whether it has changed. A worker that skipped that would misread it.
/// A worker of version 2 knows neither the shuffle's second format nor a sort without reducers.
const READABLE: [&[u8]; 3] = [b"1", b"2", VERSION.as_bytes()];

/// A path with any bytes in it. In a plan it is relative to the job's home, which each worker may mount
/// somewhere else, or absolute if it lies outside.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Spelling", into = "Spelling")]
pub struct Place(pub PathBuf);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Spelling {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<Spelling> for Place {
    fn from(spelling: Spelling) -> Place {
        Place(match spelling {
            Spelling::Text(text) => text.into(),
            Spelling::Bytes(bytes) => OsString::from_vec(bytes).into(),
        })
    }
}

impl From<Place> for Spelling {
    fn from(Place(path): Place) -> Spelling {
        match path.to_str() {
            Some(text) => Spelling::Text(text.to_owned()),
            None => Spelling::Bytes(path.as_os_str().as_bytes().to_vec()),
        }
    }
}

impl AsRef<Path> for Place {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

impl std::ops::Deref for Place {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Program {
    Streaming(Box<streaming::Streaming>),
    Pattern(Box<patterns::Pattern>),
    Script(Box<script::Script>),
    /// The submitter's own executable runs the tasks.
    Rust(api::Shipped),
}

/// What every task needs to know.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub id: String,
    pub name: String,
    pub program: Program,
    pub maps: usize,
    /// 0 for a map-only job.
    pub reducers: usize,
    pub memory: u64,
    pub max_attempts: u32,
    /// Milliseconds without progress after which an attempt fails. 0 is never.
    pub timeout: u64,
    pub backups: bool,
    pub output: Place,
    pub overwrite: bool,
    pub compress: Option<Codec>,
    /// Leaves out parts that would be empty.
    pub lazy: bool,
    /// The names of the files that were shipped.
    pub files: Vec<Place>,
    /// The address of a table that takes the output instead, and the time that its timestamps follow.
    #[serde(default)]
    pub table: Option<(String, i64)>,
}

impl Settings {
    /// The phase whose tasks write the parts.
    pub fn last_phase(&self) -> Phase {
        if self.reducers == 0 { Phase::Map } else { Phase::Reduce }
    }

    /// The file that an attempt writes, in the job's scratch directory.
    pub fn file_of(&self, attempt: AttemptId) -> PathBuf {
        let directory = if attempt.task.phase >= self.last_phase() { "" } else { "shuffle" };
        Path::new(directory).join(attempt.to_string())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub settings: Settings,
    pub splits: Vec<Split>,
    /// Files that every map reads whole, as in a replicated join.
    pub side: Vec<Piece>,
    /// Milliseconds since 1970.
    pub submitted: u64,
    /// Whether all its input is under its home, where every worker can read it.
    pub shared: bool,
}

impl Plan {
    pub fn encode(&self) -> Result<Vec<u8>> {
        Ok([MAGIC, VERSION.as_bytes(), b"\n", &serde_json::to_vec(self)?].concat())
    }

    pub fn decode(record: &[u8]) -> Result<Plan> {
        let rest = record.strip_prefix(MAGIC).context("it is not a job's log")?;
        let (version, json) = rest.split_at(memchr::memchr(b'\n', rest).unwrap_or(0));
        if !READABLE.contains(&version) {
            bail!(
                "it has job format version {}, which this release cannot read; upgrade",
                version.escape_ascii()
            );
        }
        Ok(serde_json::from_slice(json)?)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_later_version_is_refused_by_name() {
        let error = super::Plan::decode(b"cairn-mr 7\n{}").unwrap_err();
        assert!(error.to_string().contains("job format version 7"));
    }
}
