//! The kinds of program that a job can run.

use std::collections::BTreeMap;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

use crate::task::Settings;
use crate::{patterns, script, streaming};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Program {
    Streaming(Box<streaming::Streaming>),
    Pattern(Box<patterns::Pattern>),
    Script(Box<script::Script>),
    /// The submitter's own executable runs the tasks.
    Rust(Shipped),
}

/// The part of a plan that is particular to a Rust job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shipped {
    pub executable: String,
    pub settings: BTreeMap<String, String>,
}

/// A job's settings with its program, as a plan holds them and as a worker sends them to a task's process. The
/// programs are built on [`Settings`], which therefore does not name them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobSpec {
    pub program: Program,
    #[serde(flatten)]
    pub settings: Settings,
}

impl Deref for JobSpec {
    type Target = Settings;

    fn deref(&self) -> &Settings {
        &self.settings
    }
}
