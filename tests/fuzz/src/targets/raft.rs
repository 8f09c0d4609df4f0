//! The messages that masters send each other.

use super::{join, master::status, split};
use crate::{
    bench::{self, MASTER},
    engine::{ALLOWANCE, Target},
};
use bytes::Bytes;
use cairn_simulation::disk::SimDisk;
use cairn_wire::{
    codec,
    master_api::{Answer, Reply, Request},
};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use std::collections::BTreeMap;

/// A term and its leader, and whether the election was won.
type Vote = ((u64, u64), bool);
type LogId = ((u64, u64), u64);
type Members = (Vec<Vec<u64>>, BTreeMap<u64, (String,)>);

#[derive(Serialize)]
enum Payload {
    Blank,
    Normal(Bytes),
    Membership(Members),
}

/// The master's own type, as it is on the wire.
#[derive(Serialize)]
enum Message {
    Append(Vote, Option<LogId>, Vec<(LogId, Payload)>, Option<LogId>),
    Vote(Vote, Option<LogId>),
    Page(u64, bool, Vec<(Bytes, Bytes)>),
    Install(u64, Vote, (Option<LogId>, (Option<LogId>, Members), String)),
}

/// The first field of an order from a leader.
#[derive(Deserialize)]
enum Order {
    Append { vote: Vote, _after: IgnoredAny, _entries: IgnoredAny, _commit: IgnoredAny },
    Install { _transfer: IgnoredAny, vote: Vote, _meta: IgnoredAny },
}

/// A master does as a later leader says, whatever that is. Term 0 is earlier than any.
fn is_from_a_later_leader(message: &[u8]) -> bool {
    matches!(codec::decode(message), Ok(Order::Append { vote, .. } | Order::Install { vote, .. }) if vote.0.0 > 0)
}

fn examples() -> Vec<Vec<u8>> {
    let (vote, id) = (((0, 9), true), |index| ((0, 9), index));
    let members = || (vec![vec![9]], [(9, ("other:1".to_owned(),))].into());
    let payloads = [Payload::Blank, Payload::Normal("batch".into()), Payload::Membership(members())];
    let stories = [
        vec![Message::Append(vote, Some(id(1)), (2..).map(id).zip(payloads).collect(), Some(id(2)))],
        vec![Message::Vote(((0, 9), false), Some(id(7)))],
        vec![
            Message::Page(5, true, vec![("a".into(), "row".into()), ("b".into(), "".into())]),
            Message::Page(5, false, vec![("c".into(), "row".into())]),
            Message::Install(5, vote, (Some(id(3)), (Some(id(1)), members()), "name".into())),
        ],
    ];
    stories.iter().map(|story| join(story.iter().map(codec::encode))).collect()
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
