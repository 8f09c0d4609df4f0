//! Publishers and subscribers on two mounts.

use std::fs::{self, File};
use std::io::Write;
use std::process::Stdio;

use serde_json::Value;

use crate::harness::{Cluster, wait_until};

const MOUNTS: [&str; 4] = ["a/t", "b/t", "a/t", "b/t"];
const ROUNDS: usize = 40;
const LINES: usize = 50;

#[test]
fn four_publishers_and_three_subscribers_agree_through_a_chunkds_death_and_roll_overs() {
    let cluster = Cluster::start(&[]);
    cluster.mount("b", &[]);
    cluster.sh("topic configure a/t --segment-size 64K");
    let total = MOUNTS.len() * ROUNDS * LINES;
    let names = ["x", "y", "z"];
    let subscribers = std::array::from_fn::<_, 3, _>(|at| {
        let mut command = cluster.command("topic");
        command.args([
            "subscribe",
            MOUNTS[at],
            "--json",
            "--member",
            names[at],
            "--count",
            &total.to_string(),
        ]);
        command.stdout(File::create(cluster.path(names[at])).unwrap()).spawn().unwrap()
    });
    let seen = |name| fs::read_to_string(cluster.path(name)).unwrap();
    wait_until("all to join", || seen("x").lines().count() == 3);
    let mut publishers = MOUNTS
        .map(|dir| cluster.command("topic").args(["publish", dir]).stdin(Stdio::piped()).spawn().unwrap());
    let victim = cluster.chunkds()[0];
    for round in 0..ROUNDS {
        for (who, publisher) in publishers.iter_mut().enumerate() {
            let lines: String =
                (round * LINES..).take(LINES).map(|number| format!("{who} {number:98}\n")).collect();
            publisher.stdin.as_mut().unwrap().write_all(lines.as_bytes()).unwrap();
        }
        if round == ROUNDS / 2 {
            victim.kill();
        }
        wait_until("the last round to arrive", || seen("y").lines().count() >= round * LINES * MOUNTS.len());
    }
    for mut process in publishers.into_iter().chain(subscribers) {
        assert!(process.wait().unwrap().success());
    }

    let order = seen("x");
    assert!(order == seen("y") && order == seen("z"));
    let mut next = [0; MOUNTS.len()];
    for (number, line) in order.lines().skip(3).enumerate() {
        let message: Value = serde_json::from_str(line).unwrap();
        let (who, own_number) = message["data"].as_str().unwrap().split_once(' ').unwrap();
        let next = &mut next[who.parse::<usize>().unwrap()];
        assert_eq!((&message["number"], &message["view"]), (&number.into(), &3.into()));
        assert_eq!(own_number.trim().parse(), Ok(*next));
        *next += 1;
    }
    assert_eq!(next, [ROUNDS * LINES; 4]);
    assert!(cluster.sh("ls a/t/*.segment").lines().count() > 8);
}

#[test]
fn a_group_and_its_membership_move_to_another_mount_and_answers_follow_questions() {
    let cluster = Cluster::start(&[]);
    cluster.mount("b", &[]);
    let output = cluster.sh(r#"
        soon() { until eval "$*" >/dev/null 2>&1; do sleep 0.1; done; }
        topic configure a/t --segment-size 4K --keep-size 1M
        topic subscribe b/t -g g --member first --match '^ask' > >(sed -u s/ask/answer/ | topic publish b/t) & first=$!
        for n in 1 2 3; do echo ask $n | topic publish a/t; topic subscribe a/t --match "answer $n" -n 1 >/dev/null; done
        soon 'topic status a/t | grep "g: 0 behind"'
        topic subscribe a/t -g g --member second -n 1 2>notice & second=$!
        soon grep waiting notice
        kill -9 $first
        soon 'topic status a/t | grep ": second"'
        echo last | topic publish b/t; wait $second
        topic subscribe a/t --no-follow | xargs
    "#);
    assert_eq!(output, "last\nask 1 answer 1 ask 2 answer 2 ask 3 answer 3 last\n");
}
