//! The library on a local directory. `tests/topic` has the command and the mounts.

use std::fs;
use std::time::{Duration, SystemTime};

use cairn_topic::{Error, Event, MAX_MESSAGE, Settings, Start, Subscriber, Topic};
use tempfile::TempDir;

fn topic(change: impl FnOnce(&mut Settings)) -> (Topic, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let topic = Topic::open(&dir).unwrap();
    let mut settings = Settings::default();
    settings.segment_size = 4096;
    change(&mut settings);
    topic.publisher().unwrap().configure(settings).unwrap();
    (topic, dir)
}

/// What is there to read, each event in a few characters.
fn drain(subscriber: &mut Subscriber) -> Vec<String> {
    let brief = |event| match event {
        Event::Message(message) => String::from_utf8_lossy(&message.data).trim().to_owned(),
        Event::Joined(name) => format!("+{name}"),
        Event::Left(name) => format!("-{name}"),
        other => format!("{other:?}"),
    };
    std::iter::from_fn(|| subscriber.read().unwrap()).map(brief).collect()
}

fn numbers(range: std::ops::Range<u64>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

fn publish(topic: &Topic, range: std::ops::Range<u64>) {
    let numbers = topic.publisher().unwrap().publish_all(range.clone().map(|number| format!("{number:100}")));
    assert_eq!(numbers.unwrap(), range);
}

fn segments(dir: &TempDir) -> Vec<std::path::PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "segment"));
    paths.sort();
    paths
}

#[test]
fn publishers_that_race_to_roll_over_lose_and_repeat_nothing() {
    let (topic, dir) = topic(|_| {});
    let mut live = topic.subscribe(Start::Oldest).unwrap();
    let mut seen = Vec::new();
    std::thread::scope(|scope| {
        for name in ["a", "b", "c", "d"] {
            let mut publisher = topic.publisher().unwrap();
            scope.spawn(move || {
                for first in (0..1000).step_by(10) {
                    publisher
                        .publish_all((first..first + 10).map(|number| format!("{name}{number:<90}")))
                        .unwrap();
                }
            });
        }
        seen = drain(&mut live);
    });
    seen.extend(drain(&mut live));
    assert_eq!(seen, drain(&mut topic.subscribe(Start::Oldest).unwrap()));
    for name in ["a", "b", "c", "d"] {
        assert_eq!(
            seen.iter().filter_map(|line| line.strip_prefix(name)).collect::<Vec<_>>(),
            numbers(0..1000)
        );
    }
    assert!(segments(&dir).len() > 30);
}

#[test]
fn any_bytes_up_to_the_limit_come_back() {
    let (topic, dir) = topic(|_| {});
    let a_segment = fs::read(&segments(&dir)[1]).unwrap();
    let messages = [vec![], (0..=255).collect(), a_segment, vec![b'\n'; MAX_MESSAGE]];
    let mut publisher = topic.publisher().unwrap();
    assert!(matches!(publisher.publish_all([vec![1], vec![0; MAX_MESSAGE + 1]]), Err(Error::TooLarge(_))));
    assert_eq!(publisher.publish_all(&messages).unwrap(), 0..4);
    let mut subscriber = topic.subscribe(Start::Oldest).unwrap();
    for data in messages {
        assert!(matches!(subscriber.read().unwrap(), Some(Event::Message(message)) if message.data == data));
    }
}

#[test]
fn a_subscriber_starts_at_any_number_or_time() {
    let (topic, _dir) = topic(|_| {});
    let _member = topic.join("m").unwrap();
    publish(&topic, 0..200);
    let between = SystemTime::now() + Duration::from_millis(2);
    std::thread::sleep(Duration::from_millis(3));
    let mut at_end = topic.subscribe(Start::End).unwrap();
    let mut ahead = topic.subscribe(Start::Number(250)).unwrap();
    publish(&topic, 200..300);
    for first in 1..=300 {
        assert_eq!(drain(&mut topic.subscribe(Start::Number(first)).unwrap()), numbers(first..300));
    }
    assert_eq!(drain(&mut topic.subscribe(Start::Time(between)).unwrap()), numbers(200..300));
    assert_eq!((drain(&mut at_end), drain(&mut ahead)), (numbers(200..300), numbers(250..300)));
}

#[test]
fn a_group_resumes_after_its_last_commit_at_any_event() {
    let (topic, _dir) = topic(|_| {});
    for round in 0..5 {
        let member = topic.join("m").unwrap();
        publish(&topic, round * 30..round * 30 + 30);
        member.leave().unwrap();
    }
    let all = drain(&mut topic.subscribe(Start::Oldest).unwrap());
    for done in 0..=all.len() {
        let mut subscriber = topic.subscribe_as_group("g", Start::Oldest).unwrap();
        assert!(matches!(topic.subscribe_as_group("g", Start::Oldest), Err(Error::GroupBusy(_))));
        assert_eq!(drain(&mut subscriber), all[done..]);
        drop(subscriber);
        let mut subscriber = topic.subscribe_as_group("g", Start::End).unwrap();
        subscriber.read().unwrap();
        subscriber.commit().unwrap();
    }
    assert_eq!(topic.status().unwrap().groups["g"], 150);
    assert!(matches!(topic.subscribe_as_group("../g", Start::End), Err(Error::BadName(_))));
}

#[test]
fn those_who_fell_behind_are_told_just_what_they_missed() {
    let (topic, dir) = topic(|settings| settings.keep_size = Some(10_000));
    let mut idle = topic.publisher().unwrap();
    let mut slow = topic.subscribe(Start::Oldest).unwrap();
    drop(topic.subscribe_as_group("g", Start::Oldest).unwrap());
    publish(&topic, 0..100);
    let _member = topic.join("m").unwrap();
    publish(&topic, 100..1000);
    assert_eq!(idle.publish(b"1000").unwrap(), 1000);
    assert!(segments(&dir).len() <= 5);

    let oldest = topic.status().unwrap().messages.start;
    assert!((800..=910).contains(&oldest), "{oldest}");
    let from = |first| {
        [numbers(0..first), vec![format!("Missed({first}..{oldest})")], numbers(oldest..1001)].concat()
    };
    assert_eq!(drain(&mut topic.subscribe_as_group("g", Start::End).unwrap()), from(0));
    let seen = drain(&mut slow);
    assert_eq!(seen, from(seen.iter().position(|event| event.starts_with("Missed")).unwrap() as u64));
    assert!(slow.view().members().eq(["m"]));
    assert_eq!(drain(&mut topic.subscribe(Start::Oldest).unwrap()), numbers(oldest..1001));
}

#[test]
fn an_idle_topic_expires_by_age_and_keeps_its_count() {
    let (topic, _dir) = topic(|settings| settings.keep_age = Some(Duration::from_hours(1)));
    publish(&topic, 0..100);
    let mut settings = topic.status().unwrap().settings;
    topic.publisher().unwrap().expire().unwrap();
    assert_eq!(topic.status().unwrap().messages, 0..100);
    settings.keep_age = Some(Duration::ZERO);
    topic.publisher().unwrap().configure(settings).unwrap();
    assert_eq!(topic.status().unwrap().messages, 100..100);
}

#[test]
fn a_dead_member_leaves_and_each_message_has_its_view() {
    let (topic, _dir) = topic(|_| {});
    let (a, b) = (topic.join("a").unwrap(), topic.join("b").unwrap());
    assert!(matches!(topic.join("a"), Err(Error::CannotJoin(_))));
    publish(&topic, 0..1);
    drop(a);
    publish(&topic, 1..2);
    let mut subscriber = topic.subscribe(Start::Oldest).unwrap();
    assert_eq!(drain(&mut subscriber), ["+a", "+b", "0", "-a", "1"]);
    assert!(!b.is_evicted(subscriber.view()));
    let view = |number| match topic.subscribe(Start::Number(number)).unwrap().read().unwrap() {
        Some(Event::Message(message)) => message.view,
        other => panic!("{other:?}"),
    };
    publish(&topic, 2..3);
    assert_eq!(view(2), 3);
}

#[test]
fn a_roll_over_that_was_cut_short_is_finished_by_the_next_publisher() {
    let (topic, dir) = topic(|_| {});
    publish(&topic, 0..40);
    // The last segment is sealed and the next is made, but has not begun. An earlier attempt left a rival.
    let last = segments(&dir).pop().unwrap();
    assert_eq!(topic.status().unwrap().messages, 0..40);
    fs::write(&last, "").unwrap();
    fs::write(dir.path().join("0000000002-0000000000000001.segment"), "").unwrap();
    publish(&topic, 40..50);
    assert_eq!(drain(&mut topic.subscribe(Start::Oldest).unwrap()), numbers(0..50));
}

#[test]
fn a_lost_or_foreign_segment_is_an_error_and_not_a_gap() {
    let (topic, dir) = topic(|_| {});
    publish(&topic, 0..200);
    let paths = segments(&dir);
    fs::remove_file(&paths[3]).unwrap();
    let mut subscriber = topic.subscribe(Start::Oldest).unwrap();
    let error = std::iter::from_fn(|| subscriber.read().transpose()).find_map(Result::err).unwrap();
    assert!(error.to_string().contains(paths[3].to_str().unwrap()), "{error}");

    cairn_journal::Writer::open(paths.last().unwrap()).unwrap().append(b"TPC\x07\x01").unwrap();
    assert!(topic.status().unwrap_err().to_string().contains("topic format version 7"));
}
