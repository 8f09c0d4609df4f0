//! A follower takes entries no faster than it can get them into checkpoints.

use super::{Raft, Types};
use crate::room::Gauge;
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse};
use std::{io, time::Duration};
use tokio::time::timeout;

/// The leader sends again at once what was not taken. This slows it, and is well within a heartbeat.
const WAIT_FOR_ROOM: Duration = Duration::from_millis(50);

/// Entries for which there is no room count as a heartbeat, so that the follower goes on following.
pub async fn append(
    raft: &Raft,
    gauge: &Gauge,
    mut request: AppendEntriesRequest<Types>,
) -> io::Result<AppendEntriesResponse<u64>> {
    let held = request.prev_log_id;
    // Entries that are not committed can never be cut, and may need these in order to be committed.
    // openraft takes no partial success that names no entry.
    let may_wait = !request.entries.is_empty() && held.is_some() && request.leader_commit >= held;
    let is_put_off = may_wait && timeout(WAIT_FOR_ROOM, gauge.admit()).await.is_err();
    if is_put_off {
        request.entries.clear();
    }
    match raft.append_entries(request).await.map_err(io::Error::other)? {
        AppendEntriesResponse::Success if is_put_off => Ok(AppendEntriesResponse::PartialSuccess(held)),
        answer => Ok(answer),
    }
}
