//! openraft, fitted to our log, state and transport. Its types stay in here and off the disk and the wire.

pub mod election;
mod head_start;
pub mod inbox;
mod intake;
mod log_store;
pub mod machine;
mod message;
pub mod network;

pub use log_store::LogStore;

use crate::{
    state::command::Outcome,
    storage::log::{Ballot, Members, Payload, Point},
};
use bytes::Bytes;
use openraft::{BasicNode, CommittedLeaderId, EntryPayload, LogId, Membership, Vote};

openraft::declare_raft_types!(
    pub Types:
        D = Bytes,
        R = Vec<Outcome>,
        SnapshotData = machine::Checkpoint,
);

pub type Raft = openraft::Raft<Types>;
pub type Metrics = openraft::RaftMetrics<u64, BasicNode>;
type Entry = openraft::Entry<Types>;
type StorageError = openraft::StorageError<u64>;

fn storage_error(error: std::io::Error) -> StorageError {
    openraft::StorageIOError::write(&error).into()
}

impl From<LogId<u64>> for Point {
    fn from(id: LogId<u64>) -> Point {
        Point { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index }
    }
}

impl From<Point> for LogId<u64> {
    fn from(point: Point) -> LogId<u64> {
        LogId::new(CommittedLeaderId::new(point.term, point.leader), point.index)
    }
}

impl From<&Vote<u64>> for Ballot {
    fn from(vote: &Vote<u64>) -> Ballot {
        Ballot { term: vote.leader_id.term, candidate: vote.leader_id.node_id, won: vote.committed }
    }
}

impl From<Ballot> for Vote<u64> {
    fn from(ballot: Ballot) -> Vote<u64> {
        Vote { committed: ballot.won, ..Vote::new(ballot.term, ballot.candidate) }
    }
}

impl From<&Membership<u64, BasicNode>> for Members {
    fn from(membership: &Membership<u64, BasicNode>) -> Members {
        Members {
            voters: membership.get_joint_config().iter().map(|set| set.iter().copied().collect()).collect(),
            addresses: membership.nodes().map(|(id, node)| (*id, node.addr.clone())).collect(),
        }
    }
}

impl From<&Members> for Membership<u64, BasicNode> {
    fn from(members: &Members) -> Membership<u64, BasicNode> {
        let nodes = members.addresses.iter().map(|(id, address)| (*id, BasicNode::new(address)));
        Membership::new(
            members.voters.iter().map(|set| set.iter().copied().collect()).collect(),
            nodes.collect::<std::collections::BTreeMap<_, _>>(),
        )
    }
}

fn to_stored(entry: Entry) -> (Point, Payload) {
    let payload = match entry.payload {
        EntryPayload::Blank => Payload::Blank,
        EntryPayload::Normal(batch) => Payload::Batch(batch),
        EntryPayload::Membership(membership) => Payload::Members((&membership).into()),
    };
    (entry.log_id.into(), payload)
}

fn from_stored((point, payload): &(Point, Payload)) -> Entry {
    let payload = match payload {
        Payload::Blank => EntryPayload::Blank,
        Payload::Batch(batch) => EntryPayload::Normal(batch.clone()),
        Payload::Members(members) => EntryPayload::Membership(members.into()),
    };
    Entry { log_id: (*point).into(), payload }
}
