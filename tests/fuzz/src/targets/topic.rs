//! A topic's directory, as a subscriber reads it. The examples are written from `docs/internals/tools.md`.

use super::{join, scratch, split};
use crate::target::{ALLOWANCE, Target};
use cairn_journal::Writer;
use cairn_topic::{Event, Start, Subscriber, Topic};
use std::{
    fs,
    time::{Duration, UNIX_EPOCH},
};

/// A name must end with this, and so is told from a record.
const SEGMENT: &str = ".segment";
const GROUP: &[u8] = b"topic-group";

pub fn segment(number: u64, id: u64) -> Vec<u8> {
    format!("{number:010}-{id:016x}{SEGMENT}").into()
}

pub fn record(kind: u8, numbers: &[u64], texts: &[&str]) -> Vec<u8> {
    let mut record = [&b"TPC\x01"[..], &[kind]].concat();
    record.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
    for text in texts {
        record.extend((text.len() as u32).to_le_bytes());
        record.extend(text.bytes());
    }
    record
}

fn example() -> Vec<u8> {
    join([
        record(5, &[100, 7], &[]),
        segment(1, 7),
        record(0, &[0, 0, 0, 100, 4096, 60_000, u64::MAX, u64::MAX], &[]),
        record(2, &[9], &["ann"]),
        record(1, &[200], &["first", ""]),
        record(4, &[4096, 60_000, 1 << 20, 1000], &[]),
        record(5, &[300, 8], &[]),
        segment(2, 8),
        record(0, &[2, 1, 200, 300, 4096, 60_000, 1 << 20, 1000, 9], &["ann"]),
        record(1, &[400], &["third"]),
        record(3, &[9], &[]),
        [GROUP, b" 1\n1 1\n"].concat(),
    ])
}

/// Says whether it gave a message. No message may come twice, or out of order.
fn drain(subscriber: cairn_topic::Result<Subscriber>) -> bool {
    let (Ok(mut subscriber), mut last) = (subscriber, None) else { return false };
    while let Ok(Some(event)) = subscriber.read() {
        if let Event::Message(message) = event {
            assert!(last.replace(message.number) < Some(message.number));
        }
    }
    last.is_some()
}

/// The records of segment 0, then the name and the records of each other segment, and a group's file.
pub const SEGMENTS: Target = Target {
    name: "topic",
    examples: || vec![example()],
    mend: |_| {},
    run: |input| {
        let directory = scratch();
        let open = |name: &[u8]| {
            Writer::open(directory.path().join(String::from_utf8_lossy(name).replace('/', "_")))
        };
        let mut writer = open(&segment(0, 0)).expect("there is room");
        for part in split(input) {
            if part.starts_with(GROUP) {
                let groups = directory.path().join("groups");
                fs::create_dir_all(&groups)
                    .and_then(|()| fs::write(groups.join("g"), part))
                    .expect("there is room");
            } else if part.ends_with(SEGMENT.as_bytes()) {
                writer = open(part).unwrap_or(writer);
            } else {
                writer.append(part).expect("there is room");
            }
        }
        let topic = Topic::open_existing(&directory).expect("it has segment 0");
        drop(topic.status());
        for start in [Start::End, Start::Number(1), Start::Time(UNIX_EPOCH + Duration::from_millis(250))] {
            drain(topic.subscribe(start));
        }
        drain(topic.subscribe_as_group("g", Start::Oldest));
        drain(topic.subscribe(Start::Oldest))
    },
    allowance: ALLOWANCE,
};
