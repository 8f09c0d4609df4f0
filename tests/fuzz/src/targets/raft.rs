//! The messages that masters send each other.

use super::{join, master::status, split};
use crate::{
    bench::{self, MASTER},
    target::{ALLOWANCE, Target},
};
use bytes::Bytes;
use cairn_simulation::disk::SimDisk;
use cairn_wire::{
    codec,
    master_api::{Answer, Reply, Request},
    version::Level,
};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use std::collections::BTreeMap;

/// A term and its leader, and whether the election was won.
type Ballot = (u64, u64, bool);
/// A term, its leader and an index.
type Point = (u64, u64, u64);
type Members = (Vec<Vec<u64>>, BTreeMap<u64, String>);

#[derive(Serialize)]
enum Payload {
    Blank,
    Batch(Bytes),
    Members(Members),
}

/// The master's own type, without the names of its fields. It follows the cluster's level.
#[derive(Serialize)]
enum Message {
    Append(Ballot, Option<Point>, Vec<(Point, Payload)>, Option<Point>),
    Vote(Ballot, Option<Point>),
    Pulse((Ballot,)),
    Page(u64, bool, Vec<(Bytes, Bytes)>),
    Install(u64, Ballot, (Option<Point>, Option<Point>, Members)),
}

/// As much of a message as says whether a master must obey it.
#[derive(Deserialize)]
struct Envelope<M> {
    level: Level,
    message: M,
}

#[derive(Deserialize)]
enum Order {
    Append { ballot: Term },
    Install { _transfer: IgnoredAny, ballot: Term },
}

#[derive(Deserialize)]
struct Term {
    term: u64,
}

/// A master does as a later leader says, whatever that is, and stops if the cluster is at a later level.
/// Term 0 is earlier than any.
fn is_from_a_later_leader(bytes: &[u8]) -> bool {
    let order = codec::decode::<Envelope<Order>>(bytes).map(|envelope| envelope.message);
    matches!(order, Ok(Order::Append { ballot } | Order::Install { ballot, .. }) if ballot.term > 0)
        || codec::decode::<Envelope<IgnoredAny>>(bytes).is_ok_and(|envelope| envelope.level > Level::OWN)
}

fn examples() -> Vec<Vec<u8>> {
    let (ballot, point) = ((0, 9, true), |index| (0, 9, index));
    let members = || (vec![vec![9]], [(9, "other:1".to_owned())].into());
    let payloads = [Payload::Blank, Payload::Batch("batch".into()), Payload::Members(members())];
    let stories = [
        vec![Message::Append(
            ballot,
            Some(point(1)),
            (2..).map(point).zip(payloads).collect(),
            Some(point(2)),
        )],
        vec![Message::Vote((0, 9, false), Some(point(7))), Message::Pulse((ballot,))],
        vec![
            Message::Page(5, true, vec![("a".into(), "row".into()), ("b".into(), "".into())]),
            Message::Page(5, false, vec![("c".into(), "row".into())]),
            Message::Install(5, ballot, (Some(point(3)), Some(point(1)), members())),
        ],
    ];
    stories
        .iter()
        .map(|story| join(story.iter().map(|message| codec::encode(&(Level::OWN, message)))))
        .collect()
}

pub const MESSAGES: Target = Target {
    name: "raft-messages",
    examples,
    mend: |_| {},
    run: |input| {
        bench::run(async |bench| {
            bench.start_master(&SimDisk::default()).await.expect("the disk is empty");
            status(&bench).await.expect("a lone master leads");
            let pool = bench.pool();
            let call = async |request: Request, payload: &[u8]| {
                let answer = pool.call::<Answer, _>(MASTER, 0, &request, Bytes::copy_from_slice(payload));
                answer.await.expect("every well-formed call is answered").0
            };
            let Ok(Reply::Identity(identity)) = call(Request::Identify, b"").await else {
                panic!("the master does not say who it is");
            };
            let mut all_taken = true;
            for message in split(input).into_iter().filter(|message| !is_from_a_later_leader(message)) {
                all_taken &= call(Request::Raft { to: identity.id }, message).await.is_ok();
            }
            status(&bench).await.expect("the master still serves");
            all_taken
        })
    },
    allowance: ALLOWANCE,
};

#[test]
fn the_examples_are_what_a_master_takes() {
    assert!(examples().iter().all(|example| (MESSAGES.run)(example)));
}
