//! A cluster whose lockd, tabled, topic and search are at work is backed up, destroyed and restored.

use crate::{harness::*, sh};
use std::{fs, os::unix::process::CommandExt, process::Child};

const STORES: [&str; 4] = ["lockd", "tabled", "topic", "search"];

/// Each writes the numbers from 1 on, and notes in a local file those that were acknowledged.
const WRITERS: [&str; 4] = [
    r#"lockd --endpoints $LOCKD set /numbers/$n "value $n""#,
    r#"tabled --endpoints $TABLED shell -e "insert into numbers values ('$n', 'f:n', 'value $n')""#,
    r#"echo "value $n" | topic publish a/events"#,
    r#"echo "wombat number$n" > papers/new; mv papers/new papers/$n.txt; search crawl papers --index a/web"#,
];

/// Each prints the numbers that its store serves, one to a line, and fails if one has the wrong value.
const READERS: [&str; 4] = [
    r#"for n in $(lockd --endpoints $LOCKD ls /numbers); do
        test "$(lockd --endpoints $LOCKD get /numbers/$n)" = "value $n"; echo $n
    done"#,
    r#"tabled --endpoints $TABLED shell -e 'select * from numbers' | grep -o 'value [0-9]*' | cut -d' ' -f2"#,
    r#"topic subscribe a/events --no-follow | cut -d' ' -f2"#,
    r#"search query wombat --index a/web --limit 1000 --json | grep -o '/[0-9]*\.txt' | tr -d '/.tx' | sort -u"#,
];

/// Starts lockd and tabled, and returns the variables that name them.
fn serve(cluster: &Cluster) -> ([Service; 2], String) {
    let servers = ["lockd", "tabled"].map(|name| Service::start(cluster, name, &format!("a/{name}"), &[]));
    let variables = format!("LOCKD={} TABLED={}\n", servers[0].url, servers[1].url);
    (servers, variables)
}

fn acknowledged(cluster: &Cluster) -> [usize; 4] {
    STORES.map(|store| fs::read_to_string(cluster.path(store)).unwrap_or_default().lines().count())
}

fn await_more_than(cluster: &Cluster, before: [usize; 4]) -> [usize; 4] {
    wait_for("every store to take a write", || {
        Some(acknowledged(cluster)).filter(|now| now.iter().zip(before).all(|(now, before)| *now > before))
    })
}

#[test]
fn four_stores_that_were_backed_up_under_load_serve_what_they_had() {
    let cluster = Cluster::start(&[]);
    let (servers, variables) = serve(&cluster);
    sh(
        &cluster,
        &format!("{variables} mkdir papers; tabled --endpoints $TABLED shell -e 'create table numbers (f)'"),
    );
    let start = |(store, write): (&str, &str)| {
        let script = format!(
            "{variables} exec >> {store}-writer.log 2>&1
            for ((n = 1; ; n++)); do test -e stop && break; {write}; echo $n >> {store}; done"
        );
        cluster.script(&script).process_group(0).spawn().unwrap()
    };
    let writers: Vec<Child> = STORES.into_iter().zip(WRITERS).map(start).collect();

    let before_first = await_more_than(&cluster, [10, 10, 10, 0]);
    cluster.sh("cairn backup a vault");
    let before = await_more_than(&cluster, before_first);
    cluster.sh("cairn backup a vault --keep 1 --verify");
    let after = acknowledged(&cluster);
    await_more_than(&cluster, after);
    cluster.sh("touch stop");
    for mut writer in writers {
        assert!(writer.wait().unwrap().success());
    }

    servers.iter().for_each(|server| server.pid.kill());
    cluster.down();
    cluster.sh("rm -r data papers; cairn up a --dir data; cairn restore vault a; cairn fsck --dir data");
    let (_servers, variables) = serve(&cluster);
    for index in 0..STORES.len() {
        let served = sh(&cluster, &format!("{variables}{}", READERS[index]));
        let mut numbers: Vec<usize> = served.lines().map(|number| number.parse().unwrap()).collect();
        numbers.sort();
        let (store, count) = (STORES[index], numbers.len());
        assert!(numbers.iter().copied().eq(1..=count), "{store} has gaps: {numbers:?}");
        assert!(
            (before[index]..=after[index] + 1).contains(&count),
            "{store}: {count} of {before:?} to {after:?}"
        );
        // It takes writes too.
        sh(&cluster, &format!("{variables} n={}; mkdir -p papers; {}", count + 1, WRITERS[index]));
    }
}
