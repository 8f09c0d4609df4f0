//! The output is the same, byte for byte, whatever fails on the way.

use std::path::PathBuf;

use serde_json::Value;

use crate::Jobs;
use crate::harness::{Pid, Sandbox, wait_until};
use crate::jobs::{attempts, finish, gate, is_by, start, wait_for_running, worker};

/// A job whose maps and reducers wait for the files `map` and `reduce`, and whose output shows the order of values.
pub struct Trial<'a> {
    dir: &'a Sandbox,
    mount: PathBuf,
    expected: Value,
}

impl<'a> Trial<'a> {
    pub fn new(dir: &'a Sandbox, mount: PathBuf) -> Trial<'a> {
        dir.sh(&format!(
            "seq 30000 | awk '{{ print $1 % 97 \"\\t\" $1 }}' > {}/in; touch map reduce",
            mount.display()
        ));
        let mut trial = Trial { dir, mount, expected: Value::Null };
        trial.expected = finish(trial.start("calm"));
        dir.sh("rm map reduce");
        trial
    }

    pub fn output(&self) -> String {
        format!("{}/out", self.mount.display())
    }

    pub fn start(&self, output: &str) -> std::process::Child {
        let (mount, map, reduce) = (self.mount.display(), gate(self.dir, "map"), gate(self.dir, "reduce"));
        let arguments = format!("-input {mount}/in -output {mount}/{output} -mapper {map} -reducer {reduce}");
        start(self.dir, &format!("run {arguments} -numReduceTasks 3 --split-size 45K --slots 1"))
    }

    pub fn wait_for_reducer(&self) {
        self.dir.sh("touch map");
        wait_until("a reducer", || {
            attempts(self.dir, &self.output())
                .iter()
                .any(|it| it["attempt"].as_str().unwrap().starts_with("reduce"))
        });
    }

    /// Returns the job's attempts.
    pub fn check(&self, job: std::process::Child) -> Vec<Value> {
        self.dir.sh("touch map reduce");
        assert_eq!(finish(job)["counters"], self.expected["counters"]);
        let script = format!(
            "cd {}; diff -r calm out; cat out/part-* | wc -l; ls -A .mr-*/active",
            self.mount.display()
        );
        assert_eq!(self.dir.sh(&script), "30000\n");
        attempts(self.dir, &self.output())
    }

    pub fn kill_and_pause_workers(&self, mounts: [&std::path::Path; 3]) {
        let [killed, paused, sound] = mounts.map(|mount| worker(self.dir, mount));
        let job = self.start("out");
        wait_for_running(self.dir, &self.output(), 3);
        killed.kill();
        paused.pause();
        let attempts = self.check(job);
        assert!(attempts.iter().any(|it| is_by(it, sound) && it["state"] == "done"));
        assert!(attempts.iter().any(|it| is_by(it, paused) && it["state"] != "done"));

        // The paused worker wakes with a result for a job that has ended, and then serves the next one.
        paused.resume();
        sound.kill();
        wait_until("the woken worker to be of use", || {
            let next = format!("{}/next", self.mount.display());
            self.dir.sh(&format!("mr count {}/calm -o {next} --overwrite -q", self.mount.display()));
            crate::jobs::attempts(self.dir, &next).iter().any(|it| is_by(it, paused))
        });
        self.dir.sh(&format!("cd {}; diff -r calm out", self.mount.display()));
    }

    pub fn kill_the_submitter(&self, resume_on: &std::path::Path) {
        let mut job = self.start("out");
        self.wait_for_reducer();
        Pid(job.id()).kill();
        job.wait().unwrap();
        let attempts = self.check(start(self.dir, &format!("resume {}", resume_on.display())));
        let maps = attempts
            .iter()
            .filter(|it| it["attempt"].as_str().unwrap().starts_with("map") && it["state"] == "done");
        assert_eq!(maps.count(), self.expected["phases"][0]["tasks"]);
    }
}

#[test]
fn workers_are_killed_and_paused() {
    let dir = Sandbox::new();
    Trial::new(&dir, dir.root().to_owned()).kill_and_pause_workers([dir.root(); 3]);
}

#[test]
fn the_submitter_is_killed_and_the_job_resumed() {
    let dir = Sandbox::new();
    Trial::new(&dir, dir.root().to_owned()).kill_the_submitter(dir.root());
}

#[test]
fn map_output_that_is_missing_or_damaged_is_made_again() {
    let dir = Sandbox::new();
    let trial = Trial::new(&dir, dir.root().to_owned());
    let job = trial.start("out");
    trial.wait_for_reducer();
    dir.sh("cd .mr-*/active/*/shuffle; rm map-00000.*; truncate -s 100 map-00001.*");
    let damaged = dir.sh("ls .mr-*/active/*/shuffle/map-00002.*");
    let mut bytes = std::fs::read(dir.path(damaged.trim())).unwrap();
    let late = bytes.len() - 200;
    bytes[late] ^= 1;
    dir.write(damaged.trim(), bytes);
    let attempts = trial.check(job);
    for map in 0..3 {
        assert!(attempts.iter().any(|it| it["attempt"] == format!("map-0000{map}.1")));
    }
}
