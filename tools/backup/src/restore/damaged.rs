//! What becomes of a file that cannot be restored whole.

use crate::watch::Watch;
use std::path::Path;

/// What is left of a damaged file has this added to its name, so that nothing takes it for whole.
pub const DAMAGED: &str = ".damaged";

pub fn report_damaged(watch: &Watch, path: &Path, why: &anyhow::Error) {
    watch.fault(path, &format!("{why}; the rest of it has {DAMAGED} added to its name"));
}
