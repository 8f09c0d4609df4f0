//! Eight writers on two mounts go on, without an error, while one server at a time dies or hangs.

use crate::{
    harness::{Cluster, Pid},
    rig::{Ack, Ledger, Worker},
};
use std::{fs::File, path::PathBuf, time::Duration};

const REST: Duration = Duration::from_millis(30);

struct Busy {
    workers: Vec<Worker>,
    ledger: Ledger,
    logs: [PathBuf; 2],
    cluster: Cluster,
}

impl Busy {
    fn start() -> Busy {
        let cluster = Cluster::start(&["--masters", "3", "--chunkds", "4", "--grace", "1s"]);
        let logs = [cluster.mnt.join("log"), cluster.mount("b", &[]).join("log")];
        File::create(&logs[0]).unwrap();
        let (ledger, mut workers) = (Ledger::default(), Vec::new());
        for log in &logs {
            for (ack, batch) in [(Ack::Close, 1), (Ack::Close, 10), (Ack::Sync, 1), (Ack::Sync, 10)] {
                workers.push(ledger.writer(log, ack, batch, REST));
            }
            workers.push(ledger.follower(log, REST));
        }
        let mut busy = Busy { workers, ledger, logs, cluster };
        busy.goes_on();
        busy
    }

    fn goes_on(&mut self) {
        Worker::wait_for_progress(&mut self.workers, 5);
    }

    fn chunkd(&self, place: usize) -> Pid {
        self.cluster.process_with(&[self.cluster.data.join(format!("chunkd-{place}")).to_str().unwrap()])
    }

    fn heal(&mut self) {
        self.cluster.up();
        self.cluster.wait_for_status("every server to be up, and every copy made", |status| {
            let mut servers = ["masters", "chunkds"].iter().flat_map(|kind| status[kind].as_array().unwrap());
            servers.all(|server| server["up"] == true) && status["chunks"]["under_replicated"] == 0
        });
    }

    fn check(mut self) {
        self.heal();
        self.workers.drain(..).for_each(Worker::finish);
        let fresh = self.cluster.mount("c", &[]).join("log");
        for log in self.logs.iter().chain([&fresh]) {
            assert!(self.ledger.check(log) > 0);
        }
        self.cluster.admin(&["fsck"]);
    }
}

pub fn writers_survive_the_death_of_each_chunkd() {
    let mut busy = Busy::start();
    for place in 1..=4 {
        busy.chunkd(place).kill();
        busy.goes_on();
        busy.heal();
    }
    busy.check();
}

pub fn writers_survive_the_death_of_three_leaders_in_turn() {
    let mut busy = Busy::start();
    for _ in 0..3 {
        busy.cluster.leader().kill();
        busy.goes_on();
        busy.heal();
    }
    busy.check();
}

/// The chunk must be sealed, and there is no master to do it until one is elected.
pub fn writers_survive_the_death_of_the_leader_with_a_chunkd() {
    let mut busy = Busy::start();
    for place in 1..=2 {
        busy.cluster.leader().kill();
        busy.chunkd(place).kill();
        busy.goes_on();
        busy.heal();
    }
    busy.check();
}

/// What was sent to a frozen server is carried out when it wakes, long after the rest have moved on.
pub fn writers_survive_servers_that_hang_and_come_back() {
    let mut busy = Busy::start();
    for victim in [busy.chunkd(1), busy.cluster.leader(), busy.chunkd(2)] {
        victim.pause();
        busy.goes_on();
        victim.resume();
        busy.goes_on();
        busy.heal();
    }
    busy.check();
}
