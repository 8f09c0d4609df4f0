//! What masters say to each other. These types are ours, so a new openraft changes nothing on the wire.

use super::{Types, from_stored, to_stored};
use crate::storage::log::{Ballot, Members, Payload, Point};
use bytes::Bytes;
use cairn_wire::version::Level;
use openraft::{
    BasicNode, SnapshotMeta, StoredMembership,
    raft::{AppendEntriesRequest, AppendEntriesResponse, VoteRequest, VoteResponse},
};
use serde::{Deserialize, Serialize};

/// The payload of `Request::Raft`.
#[derive(Serialize, Deserialize)]
pub struct Envelope<M> {
    /// The cluster's, as far as the sender knows.
    pub level: Level,
    pub message: M,
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// Answered with `Appended`.
    Append(Append),
    /// Answered with `Voted`.
    Vote(Candidacy),
    /// Says that the holder of this ballot is at work. Answered with the receiver's stored ballot, if it
    /// has one, and without waiting for its disk.
    Pulse { ballot: Ballot },
    /// Rows of a checkpoint. Answered with nothing.
    Page { transfer: u64, first: bool, rows: Vec<(Bytes, Bytes)> },
    /// Makes the pages the receiver's checkpoint. Answered with its ballot.
    Install { transfer: u64, ballot: Ballot, covers: Coverage },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Append {
    pub ballot: Ballot,
    pub after: Option<Point>,
    pub entries: Vec<(Point, Payload)>,
    pub committed: Option<Point>,
}

#[derive(Serialize, Deserialize)]
pub enum Appended {
    All,
    Through(Option<Point>),
    /// The follower lacks the entry that they come after.
    Conflict,
    Outvoted(Ballot),
}

#[derive(Serialize, Deserialize)]
pub struct Candidacy {
    pub ballot: Ballot,
    pub last: Option<Point>,
}

#[derive(Serialize, Deserialize)]
pub struct Voted {
    pub granted: bool,
    /// The voter's own, as are those in `last`.
    pub ballot: Ballot,
    pub last: Option<Point>,
}

/// The part of the log that a checkpoint stands for.
#[derive(Serialize, Deserialize)]
pub struct Coverage {
    through: Option<Point>,
    members_since: Option<Point>,
    members: Members,
}

impl Append {
    /// The last entry that a follower has once it has taken this.
    pub fn last(&self) -> Option<Point> {
        self.entries.last().map(|(point, _)| *point).or(self.after)
    }
}

impl From<AppendEntriesRequest<Types>> for Append {
    fn from(request: AppendEntriesRequest<Types>) -> Append {
        Append {
            ballot: (&request.vote).into(),
            after: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(to_stored).collect(),
            committed: request.leader_commit.map(Into::into),
        }
    }
}

impl From<Append> for AppendEntriesRequest<Types> {
    fn from(append: Append) -> AppendEntriesRequest<Types> {
        AppendEntriesRequest {
            vote: append.ballot.into(),
            prev_log_id: append.after.map(Into::into),
            entries: append.entries.iter().map(from_stored).collect(),
            leader_commit: append.committed.map(Into::into),
        }
    }
}

impl From<AppendEntriesResponse<u64>> for Appended {
    fn from(response: AppendEntriesResponse<u64>) -> Appended {
        match response {
            AppendEntriesResponse::Success => Appended::All,
            AppendEntriesResponse::PartialSuccess(through) => Appended::Through(through.map(Into::into)),
            AppendEntriesResponse::Conflict => Appended::Conflict,
            AppendEntriesResponse::HigherVote(vote) => Appended::Outvoted((&vote).into()),
        }
    }
}

impl From<Appended> for AppendEntriesResponse<u64> {
    fn from(appended: Appended) -> AppendEntriesResponse<u64> {
        match appended {
            Appended::All => AppendEntriesResponse::Success,
            Appended::Through(through) => AppendEntriesResponse::PartialSuccess(through.map(Into::into)),
            Appended::Conflict => AppendEntriesResponse::Conflict,
            Appended::Outvoted(ballot) => AppendEntriesResponse::HigherVote(ballot.into()),
        }
    }
}

impl From<VoteRequest<u64>> for Candidacy {
    fn from(request: VoteRequest<u64>) -> Candidacy {
        Candidacy { ballot: (&request.vote).into(), last: request.last_log_id.map(Into::into) }
    }
}

impl From<Candidacy> for VoteRequest<u64> {
    fn from(candidacy: Candidacy) -> VoteRequest<u64> {
        VoteRequest::new(candidacy.ballot.into(), candidacy.last.map(Into::into))
    }
}

impl From<VoteResponse<u64>> for Voted {
    fn from(response: VoteResponse<u64>) -> Voted {
        Voted {
            granted: response.vote_granted,
            ballot: (&response.vote).into(),
            last: response.last_log_id.map(Into::into),
        }
    }
}

impl From<Voted> for VoteResponse<u64> {
    fn from(voted: Voted) -> VoteResponse<u64> {
        VoteResponse {
            vote: voted.ballot.into(),
            vote_granted: voted.granted,
            last_log_id: voted.last.map(Into::into),
        }
    }
}

impl From<SnapshotMeta<u64, BasicNode>> for Coverage {
    fn from(meta: SnapshotMeta<u64, BasicNode>) -> Coverage {
        Coverage {
            through: meta.last_log_id.map(Into::into),
            members_since: meta.last_membership.log_id().map(Into::into),
            members: meta.last_membership.membership().into(),
        }
    }
}

impl From<Coverage> for SnapshotMeta<u64, BasicNode> {
    fn from(covers: Coverage) -> SnapshotMeta<u64, BasicNode> {
        SnapshotMeta {
            last_log_id: covers.through.map(Into::into),
            last_membership: StoredMembership::new(
                covers.members_since.map(Into::into),
                (&covers.members).into(),
            ),
            snapshot_id: format!("{:?}", covers.through),
        }
    }
}
