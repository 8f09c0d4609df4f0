//! What is refused for its size.

use std::time::Duration;

use tonic::Status;

use crate::proto::Result;

pub const ROW_KEY: usize = 64 << 10;
pub const QUALIFIER: usize = 64 << 10;
pub const CELL: usize = 100 << 20;
/// One change to a row is one record of the log.
pub const CHANGE: usize = 200 << 20;
pub const REQUEST: usize = 256 << 20;
/// What a read returns of one row.
pub const ROW: usize = 256 << 20;
pub const MUTATIONS: usize = 100_000;
pub const FAMILIES: usize = 256;
pub const INSTANCE_NAME: usize = 256;
pub const SPLITS: usize = 10_000;
pub const FILTER_BYTES: usize = 20_480;
pub const FILTER_DEPTH: usize = 20;
/// How long the tokens of writes and the marks of transactions are kept.
pub const MEMORY: Duration = Duration::from_secs(15 * 60);
/// Leaves a transaction well within `MEMORY`, even between clocks that disagree.
pub const TRANSACTION: Duration = Duration::from_secs(10 * 60);

pub fn check(what: &str, size: usize, limit: usize) -> Result<()> {
    if size <= limit {
        return Ok(());
    }
    let limit =
        if limit.is_multiple_of(1 << 20) { format!("{} MiB", limit >> 20) } else { limit.to_string() };
    Err(Status::invalid_argument(format!("{what} is {size}, over the limit of {limit}")))
}

pub fn check_row_key(key: &[u8]) -> Result<()> {
    if key.is_empty() {
        return Err(Status::invalid_argument("a row key cannot be empty"));
    }
    check("a row key's length", key.len(), ROW_KEY)
}

pub fn micros(time: Duration) -> i64 {
    time.as_micros().try_into().unwrap_or(i64::MAX)
}
