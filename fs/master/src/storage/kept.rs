//! What a frame of the state on the chunkds holds. It is a stored format.

use super::log::{Payload, Point};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// The two kinds are mixed in a copy, so that the log need not wait while a large base is sent.
#[derive(Serialize, Deserialize)]
pub enum Piece {
    /// The next rows of the base, which is a checkpoint, as the database has them.
    Rows(Vec<(Bytes, Bytes)>),
    /// The next committed entries after that checkpoint.
    Entries(Vec<(Point, Payload)>),
}
