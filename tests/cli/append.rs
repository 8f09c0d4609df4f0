//! `append`, `rotate` and `snapshot`, under appenders on two mounts.

use crate::{
    harness::{Cluster, Pid, Sandbox, wait_for, wait_until},
    refused,
};
use std::{
    fs,
    io::Write,
    os::unix::process::ExitStatusExt,
    process::Stdio,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

const WRITERS: usize = 4;

fn line(writer: usize, number: usize) -> String {
    format!("{writer} {number} {}\n", "x".repeat(number * 37 % 900))
}

/// How many lines each writer has in the text, which must be whole, in order and without a gap.
#[track_caller]
pub fn count_lines(text: &str) -> [usize; WRITERS] {
    let mut counts = [0; WRITERS];
    for found in text.split_inclusive('\n') {
        let writer: usize = found[..1].parse().unwrap();
        assert_eq!(found, line(writer, counts[writer]));
        counts[writer] += 1;
    }
    counts
}

/// Runs `meanwhile` while `cairn append` adds to `tree/log` on two mounts, from input that is cut in
/// the middle of its lines. Returns how many lines each writer sent.
pub fn with_appenders(cluster: &Cluster, meanwhile: impl FnOnce() + Send) -> [usize; WRITERS] {
    cluster.mount("b", &[]);
    cluster.sh("mkdir a/tree; touch a/tree/log");
    let stop = AtomicBool::new(false);
    let write = |writer: usize| {
        let mut command = cluster.cairn(&["append", ["a/tree/log", "b/tree/log"][writer % 2]]);
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        let (mut input, mut sent) = (child.stdin.take().unwrap(), 0);
        while !stop.load(Relaxed) {
            let text = line(writer, sent);
            let (head, tail) = text.as_bytes().split_at(text.len() / 2);
            input.write_all(head).unwrap();
            thread::sleep(Duration::from_millis(3));
            input.write_all(tail).unwrap();
            sent += 1;
        }
        drop(input);
        assert!(child.wait().unwrap().success());
        sent
    };
    thread::scope(|scope| {
        let writers: [_; WRITERS] = std::array::from_fn(|writer| scope.spawn(move || write(writer)));
        let outcome = scope.spawn(meanwhile).join();
        stop.store(true, Relaxed);
        outcome.unwrap();
        writers.map(|writer| writer.join().unwrap())
    })
}

pub fn wait_for_more(cluster: &Cluster) {
    let size = || fs::metadata(cluster.path("a/tree/log")).unwrap().len();
    let before = size();
    wait_until("the log to grow", || size() > before + 20_000);
}

#[test]
fn rotation_loses_repeats_and_splices_no_line() {
    let cluster = Cluster::start(&[]);
    let sent = with_appenders(&cluster, || {
        for turn in 1..=6 {
            wait_for_more(&cluster);
            cluster.sh(&format!(
                "cairn rotate {0}/tree/log {0}/tree/log.{turn}; test -s a/tree/log.{turn}",
                ["a", "b"][turn % 2]
            ));
        }
        wait_for_more(&cluster);
    });
    assert_eq!(count_lines(&cluster.sh("cat b/tree/log.{1..6} b/tree/log")), sent);
    refused(&cluster, "cairn rotate a/tree/log a/tree/log.1", "the name is taken");
    refused(&cluster, "cairn rotate a/tree a/other", "is not a file");
    refused(&cluster, "cairn rotate a/tree/log outside", "not on a Cairn mount");
    assert_eq!(count_lines(&cluster.sh("cat a/tree/log.{1..6} a/tree/log")), sent);
}

#[test]
fn a_snapshot_is_a_fixed_prefix_that_holds_all_that_was_seen_before_it() {
    let (cluster, mut copies) = (Cluster::start(&[]), Vec::new());
    let sent = with_appenders(&cluster, || {
        for turn in 0..5 {
            wait_for_more(&cluster);
            let before = cluster.sh("cat b/tree/log");
            let copy = cluster.sh(&format!("cairn snapshot a/tree a/copy{turn}; cat b/copy{turn}/log"));
            assert!(copy.starts_with(&before));
            count_lines(&copy);
            copies.push(copy);
        }
        wait_for_more(&cluster);
    });
    let log = cluster.sh("cat a/tree/log; rm -r a/tree");
    assert_eq!(count_lines(&log), sent);
    for (turn, copy) in copies.iter().enumerate() {
        assert!(log.starts_with(copy) && log.len() > copy.len());
        assert!(cluster.sh(&format!("cat a/copy{turn}/log")) == *copy);
    }
}

#[test]
fn append_keeps_every_byte_and_ends_the_last_line() {
    let sandbox = Sandbox::new();
    let input = b"\xef\xbb\xbftitle\r\n\r\n\ncaf\xe9\0\rlast";
    fs::write(sandbox.path("input"), input).unwrap();
    sandbox.sh("cairn append log < input; cairn append log < /dev/null; echo next | cairn append log --sync");
    assert_eq!(fs::read(sandbox.path("log")).unwrap(), [&input[..], b"\nnext\n"].concat());
    refused(&sandbox, "cairn append log < log", "it is also the input");
    refused(&sandbox, "cairn append nowhere/log", "No such file");
    refused(&sandbox, "cairn append log < .", "cannot read the input: Is a directory");
    refused(&sandbox, r"printf '\xff\xfea\0\n\0' | cairn append wide", "the input is UTF-16");
    assert_eq!(sandbox.sh("cat wide"), "");

    sandbox.sh("echo short > long; head -c 600K /dev/zero >> long");
    refused(&sandbox, "cairn append cut < long", "line 2 is longer than 512");
    assert_eq!(
        sandbox.sh("cat cut; cairn append folded --fold < long; wc -lc < folded | xargs"),
        "short\n3 614408\n"
    );
}

#[test]
fn append_passes_a_line_on_at_once_and_on_sigterm_keeps_a_half_line_and_fails() {
    let sandbox = Sandbox::new();
    let mut child =
        sandbox.cairn(&["append", "log"]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    input.write_all(b"whole\nhalf").unwrap();
    wait_until("the first line", || fs::read(sandbox.path("log")).is_ok_and(|text| text == b"whole\n"));
    Pid(child.id()).signal(libc::SIGTERM);
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(output.stderr, b"cairn: cannot append to log: stopped after 2 lines: interrupted\n");
    assert_eq!(sandbox.sh("cat log"), "whole\nhalf\n");
}

#[test]
fn a_second_ctrl_c_ends_an_append_that_waits_for_the_cluster() {
    let cluster = Cluster::start(&["--chunkds", "1", "--replicas", "1"]);
    let mut child = cluster.cairn(&["append", "a/log"]).stdin(Stdio::piped()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    input.write_all(b"whole\nhalf").unwrap();
    wait_until("the first line", || fs::read(cluster.path("a/log")).is_ok_and(|text| text == b"whole\n"));
    cluster.chunkds()[0].kill();
    let status = wait_for("the command to end", || {
        Pid(child.id()).signal(libc::SIGINT);
        child.try_wait().unwrap()
    });
    assert_eq!(status.signal(), Some(libc::SIGINT));
}
