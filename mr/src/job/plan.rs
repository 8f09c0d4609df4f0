//! What a job is to do. It is fixed at submission, and is the first record of the job's log.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::input::{Piece, Split};
use crate::program::JobSpec;
use crate::shuffle::MAX_PARTITIONS;

const MAGIC: &[u8] = b"cairn-mr ";
/// Of the plan, the events that follow it, and the scratch files.
const VERSION: &str = "3";
/// Version 1 lacks what tells how to decode an input and whether it has changed. A worker that skipped that would misread it.
/// A worker of version 2 knows neither the shuffle's second format nor a sort without reducers.
const READABLE: [&[u8]; 3] = [b"1", b"2", VERSION.as_bytes()];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub settings: JobSpec,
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
        let plan: Plan = serde_json::from_slice(json)?;
        ensure!(plan.settings.reducers <= MAX_PARTITIONS, "it has more than {MAX_PARTITIONS} reducers");
        Ok(plan)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_program_is_stored_among_the_settings() {
        let json = r#"{"settings":{"id":"1","name":"n","program":{"Rust":{"executable":"job","settings":{"a":"b"}}},
            "maps":0,"reducers":2,"memory":1,"max_attempts":4,"timeout":0,"backups":true,"output":[255],"overwrite":false,
            "compress":"Zstd","lazy":false,"files":["job"],"table":["table:///t",-1]},
            "splits":[],"side":[],"submitted":5,"shared":true}"#;
        let plan = super::Plan::decode(format!("cairn-mr 3\n{json}").as_bytes()).unwrap();
        assert_eq!(
            serde_json::to_value(plan).unwrap(),
            serde_json::from_str::<serde_json::Value>(json).unwrap()
        );
    }

    #[test]
    fn a_later_version_is_refused_by_name() {
        let error = super::Plan::decode(b"cairn-mr 7\n{}").unwrap_err();
        assert!(error.to_string().contains("job format version 7"));
    }
}
