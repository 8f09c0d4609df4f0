//! The output is the same, byte for byte, whatever fails on the way.

use std::process::Child;

use serde_json::Value;

use crate::Dir;
use crate::harness::{Pid, wait_until};
use crate::jobs::{attempts, finish, gate, is_by, start, wait_for_running, worker};

/// A job that has run once in calm. Its commands wait for the files `map` and `reduce`.
struct Trial<'a> {
    dir: &'a Dir,
    arguments: String,
    expected: Value,
}

impl<'a> Trial<'a> {
    /// Six maps, and an output that shows the order of each key's values.
    fn new(dir: &'a Dir) -> Trial<'a> {
        dir.sh("seq 30000 | awk '{ print $1 % 97 \"\\t\" $1 }' > in");
        Trial::of(dir, &format!("-input in -mapper {} --split-size 45K", gate(dir, "map")))
    }

    fn of(dir: &'a Dir, maps: &str) -> Trial<'a> {
        let arguments = format!("run {maps} -reducer {} -numReduceTasks 3 --slots 1", gate(dir, "reduce"));
        dir.sh("touch map reduce");
        let expected = finish(start(dir, &format!("{arguments} -output calm")));
        assert_eq!(dir.sh("rm map reduce; cat calm/part-* | wc -l"), "30000\n");
        Trial { dir, arguments, expected }
    }

    fn start(&self) -> Child {
        start(self.dir, &format!("{} -output out", self.arguments))
    }

    fn wait_for_reducer(&self) {
        self.dir.sh("touch map");
        wait_for_running(self.dir, "out", "reduce", 1);
    }

    /// Lets the job finish, and returns its attempts.
    fn check(&self, job: Child) -> Vec<Value> {
        self.dir.sh("touch map reduce");
        assert_eq!(finish(job)["counters"], self.expected["counters"]);
        self.dir.sh("diff -r calm out");
        wait_until("the scratch files to go", || self.dir.sh("ls -A .mr-*/active").is_empty());
        attempts(self.dir, "out")
    }
}

fn state_of<'a>(attempts: &'a [Value], attempt: &str) -> &'a Value {
    attempts.iter().find(|it| it["attempt"] == attempt).map_or(&Value::Null, |it| &it["state"])
}

#[test]
fn workers_on_three_mounts_are_killed_and_paused() {
    let dir = Dir::mounted();
    let trial = Trial::new(&dir);
    let [killed, paused, sound] = ["b", "c", "d"].map(|name| worker(&dir, &dir.cluster().mount(name, &[])));
    let job = trial.start();
    wait_for_running(&dir, "out", "map", 3);
    killed.kill();
    paused.pause();
    let made = trial.check(job);
    assert!(made.iter().any(|it| is_by(it, sound) && it["state"] == "done"));
    assert!(made.iter().any(|it| is_by(it, paused) && it["state"] != "done"));

    // The paused worker wakes with a result for a job that has ended, and then serves the next one.
    paused.resume();
    sound.kill();
    wait_until("the woken worker to be of use", || {
        dir.sh("mr count calm -o next --overwrite -q");
        attempts(&dir, "next").iter().any(|it| is_by(it, paused))
    });
    dir.sh("diff -r calm out");
}

#[test]
fn the_mounts_of_two_reducers_die_and_freeze() {
    let dir = Dir::mounted();
    let (trial, cluster) = (Trial::new(&dir), dir.cluster());
    let mounts = ["b", "c"].map(|name| cluster.mount(name, &[]));
    let workers = mounts.each_ref().map(|mount| worker(&dir, mount));
    let job = trial.start();
    dir.sh("touch map");
    wait_for_running(&dir, "out", "reduce", 2);
    let frozen = cluster.mount_pid(&mounts[1]);
    cluster.kill_mount(&mounts[0]);
    frozen.pause();
    let made = trial.check(job);
    frozen.resume();
    for pid in workers {
        assert!(made.iter().any(|it| is_by(it, pid) && it["state"] != "done"));
    }
    assert_eq!(cluster.sh("diff -r a/calm c/out; ls -A c/.mr-*/active"), "");
}

#[test]
fn the_submitter_is_killed_and_the_job_resumed_on_another_mount() {
    let dir = Dir::mounted();
    let trial = Trial::new(&dir);
    let mut job = trial.start();
    trial.wait_for_reducer();
    Pid(job.id()).kill();
    job.wait().unwrap();
    let made = trial.check(start(&dir, &format!("resume {}", dir.cluster().mount("b", &[]).display())));
    let maps = made.iter().filter(|it| it["attempt"].as_str().unwrap().starts_with("map"));
    assert_eq!(maps.filter(|it| it["state"] == "done").count(), trial.expected["phases"][0]["tasks"]);
}

#[test]
fn a_chunkd_dies_with_one_maps_output_while_another_map_writes_to_it() {
    let dir = Dir::mounted();
    let (chunkd, far) = dir.add_host("far");
    // The second map spills before it waits.
    dir.sh("seq 20000 > small; seq 10000 | awk '{ printf \"%d\\t%01200d\\n\", $1 % 97, $1 }' > large");
    let waits = format!("'cat; until test -e {}; do sleep 0.05; done'", dir.path("map").display());
    let maps = format!("-input small -mapper cat -input large -mapper {waits} --memory 32M --split-size 13M");
    let trial = Trial::of(&dir, &maps);
    worker(&dir, &far);
    let job = trial.start();
    wait_until("both maps to have written", || {
        let located = "for map in .mr-*/active/*/shuffle/map-*; do cairn locate $map; done | grep -c far$";
        dir.script(located).output().unwrap().stdout == b"2\n"
    });
    chunkd.kill();
    let made = trial.check(job);
    assert_ne!(state_of(&made, "map-00001.0"), "done");
    assert_eq!([state_of(&made, "map-00000.1"), state_of(&made, "map-00001.1")], ["done"; 2]);
}

#[test]
fn map_output_that_is_missing_or_damaged_is_made_again() {
    let dir = Dir::local();
    let trial = Trial::new(&dir);
    let job = trial.start();
    trial.wait_for_reducer();
    dir.sh("cd .mr-*/active/*/shuffle; rm map-00000.*; truncate -s 100 map-00001.*");
    let damaged = dir.sh("ls .mr-*/active/*/shuffle/map-00002.*");
    let mut bytes = std::fs::read(dir.path(damaged.trim())).unwrap();
    let late = bytes.len() - 200;
    bytes[late] ^= 1;
    dir.write(damaged.trim(), bytes);
    let made = trial.check(job);
    for map in 0..3 {
        assert_eq!(state_of(&made, &format!("map-0000{map}.1")), "done");
    }
}
