//! `topic` from one mount to another, on three replicas. `cargo bench --bench topic`.

#[path = "../../tests/harness/mod.rs"]
mod harness;

use std::time::{Duration, Instant};

use cairn_topic::{Event, Start, Topic};
use rand::RngExt;

use harness::Cluster;

const MESSAGES: usize = 2_000_000;
const SIZE: usize = 100;
const LONE_MESSAGES: usize = 500;

fn main() {
    let cluster = Cluster::start(&[]);
    cluster.mount("b", &[]);
    throughput(&cluster);
    latency(&cluster);
}

/// With the commands, from the start of the publishers until every subscriber has printed every message.
fn throughput(cluster: &Cluster) {
    let mut random = rand::rng();
    let byte = |at| if at % (SIZE + 1) == SIZE { b'\n' } else { random.random_range(b' '..=b'~') };
    std::fs::write(cluster.path("lines"), (0..MESSAGES * (SIZE + 1)).map(byte).collect::<Vec<_>>()).unwrap();
    for (publishers, subscribers) in [(1, 1), (4, 3)] {
        cluster.sh(&format!("split -n l/{publishers} lines part{publishers}; sync lines part*"));
        let began = Instant::now();
        let bytes = cluster.sh(&format!(
            "for _ in $(seq {subscribers}); do topic subscribe b/t{publishers} --count {MESSAGES} | wc -c & done
             for part in part{publishers}*; do topic publish a/t{publishers} <$part & done
             wait"
        ));
        let rate = MESSAGES as f64 / began.elapsed().as_secs_f64();
        assert_eq!(bytes, format!("{}\n", MESSAGES * (SIZE + 1)).repeat(subscribers));
        println!(
            "{publishers} publishing, {subscribers} subscribed: {rate:.0} messages of {SIZE} bytes a second"
        );
    }
}

/// From the call to `publish` until a subscriber that had gone idle has the message.
fn latency(cluster: &Cluster) {
    let mut publisher = Topic::open(cluster.path("a/lone")).unwrap().publisher().unwrap();
    let mut subscriber = Topic::open(cluster.path("b/lone")).unwrap().subscribe(Start::Oldest).unwrap();
    let receiver = std::thread::spawn(move || {
        let receive = |_| {
            assert!(matches!(subscriber.wait(harness::PATIENCE).unwrap(), Some(Event::Message(_))));
            Instant::now()
        };
        (0..LONE_MESSAGES).map(receive).collect::<Vec<_>>()
    });
    let send = |_| {
        std::thread::sleep(Duration::from_micros(rand::random_range(25_000..45_000)));
        let sent = Instant::now();
        publisher.publish(&[b'x'; SIZE]).unwrap();
        sent
    };
    let sent: Vec<_> = (0..LONE_MESSAGES).map(send).collect();
    let mut times: Vec<_> =
        receiver.join().unwrap().into_iter().zip(sent).map(|(got, sent)| got - sent).collect();
    times.sort();
    let [median, p99, most] = [50, 99, 100].map(|percent| times[LONE_MESSAGES * percent / 100 - 1]);
    println!("a lone message: median {median:.1?}, 99th percentile {p99:.1?}, at most {most:.1?}");
}
