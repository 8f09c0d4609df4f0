//! A cluster under load goes from this release to the next, one process at a time, and no program sees an error.
//!
//! The next release is this source with added fields, a call and a command. `next.py` builds it.

#[path = "../harness/mod.rs"]
mod harness;
#[path = "../failures/rig/mod.rs"]
mod rig;

use harness::{Sandbox, succeed, wait_for, wait_until};
use rig::{Ack, Ledger, Machine, Plan, Site, Worker};
use rustix::fs::{XattrFlags, setxattr};
use serde_json::Value;
use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Output},
    time::Duration,
};

const THIS: &str = env!("CARGO_PKG_VERSION");
const NEXT: &str = concat!(env!("CARGO_PKG_VERSION"), "-next");
const REST: Duration = Duration::from_millis(30);
/// It restarts a dozen servers in turn, which a loaded machine draws out.
const LIFETIME: Duration = Duration::from_secs(900);

/// Gives the directory that has the next release's executables.
fn build_next() -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/upgrade/next.py"));
    build.arg(target);
    // So that the dependencies are those that are already built: `scripts/test` builds every package.
    if cfg!(feature = "search") {
        build.arg("--workspace");
    }
    succeed(&mut build);
    target.join("next/bin")
}

/// Replaces a file under a lock through one mount, and reads it through the other.
fn replacer(writing: &Path, reading: &Path) -> Worker {
    let (writing, reading, mut round) = (writing.to_owned(), reading.to_owned(), 0);
    Worker::repeat("the replacer", REST, move || {
        round += 1;
        let lock = File::create(writing.join("lock"))?;
        lock.lock()?;
        fs::write(writing.join("unfinished"), round.to_string())?;
        fs::rename(writing.join("unfinished"), writing.join("replaced"))?;
        assert_eq!(fs::read_to_string(reading.join("replaced"))?, round.to_string());
        rig::close(lock)
    })
}

struct Upgrade {
    workers: Vec<Worker>,
    site: Site,
    next: PathBuf,
}

impl Upgrade {
    fn goes_on(&mut self) {
        Worker::wait_for_progress(&mut self.workers, 2);
    }

    fn start(&mut self, server: &Machine, release: &str) {
        if release == NEXT {
            self.site.start_under(server, &format!("env PATH={}", self.next.display()));
        } else {
            self.site.start(server);
        }
        self.site.wait_until_healed();
        assert_eq!(release_of(server, &self.site.status()), release);
        self.goes_on();
    }

    fn restart(&mut self, server: &Machine, release: &str) {
        server.kill();
        self.start(server, release);
    }

    /// Restarts leaders until one of that release is elected.
    fn elect(&mut self, wanted: &str) {
        loop {
            let leader = self.site.leader();
            let release = release_of(&leader, &self.site.status());
            if release == wanted {
                return;
            }
            // One that is back before the others have missed it could be elected again.
            leader.kill();
            self.site.leader();
            self.start(&leader, &release);
        }
    }

    fn swap_mount(&mut self, name: &str) {
        succeed(&mut self.next_cairn(&["mount", name, "--host", name]));
        self.site.wait_for_status("the status to list only the new process", |status| {
            let listed = status["mounts"].as_array().unwrap().iter().filter(|mount| mount["host"] == name);
            listed.map(|mount| &mount["version"]["release"]).eq([NEXT])
        });
        self.goes_on();
    }

    fn next_cairn(&self, arguments: &[&str]) -> Command {
        let mut command = self.site.command(self.next.join("cairn"));
        command.args(arguments).args(["--cluster", "cluster.toml"]);
        command
    }

    /// Makes the added call, and gives all that it prints.
    fn greet(&self) -> String {
        let Output { stdout, stderr, .. } = self.next_cairn(&["greet"]).output().unwrap();
        String::from_utf8([stdout, stderr].concat()).unwrap()
    }

    /// Has the others write a checkpoint and cut their logs while `absent` is down.
    fn leave_behind(&self, absent: &Machine) {
        absent.kill();
        let newest_segment = |master: &Machine| master.segments().into_iter().max();
        let others = self.site.masters.iter().filter(|master| master.is_on());
        let needed: Vec<PathBuf> = others.map(|master| newest_segment(master).unwrap()).collect();
        let ballast = self.site.path("a/ballast");
        File::create(&ballast).unwrap();
        wait_until("the entries that it lacks to go", || {
            for _ in 0..20 {
                setxattr(&ballast, "user.ballast", &[7; 60_000], XattrFlags::empty()).unwrap();
            }
            needed.iter().all(|segment| !segment.exists())
        });
    }

    /// Starts a server of this release, which must stop and say why.
    fn assert_turned_away(&self, server: &Machine) {
        self.site.start(server);
        assert!(!wait_for("the old server to stop", || server.exit_status()).success());
        let log = fs::read_to_string(self.site.path(format!("{}.log", server.name))).unwrap();
        assert!(log.lines().last().unwrap().ends_with("install a newer Cairn"), "{log}");
    }
}

fn release_of(server: &Machine, status: &Value) -> String {
    server.status_in(status)["version"]["release"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_says(said: &str, words: &str) {
    assert!(said.contains(words), "{said}");
}

#[test]
fn a_cluster_under_load_is_upgraded_one_process_at_a_time() {
    let next = build_next();
    let site = Site::in_sandbox(Sandbox::lasting(LIFETIME), Plan { masters: 3, chunkds: 4, ..Plan::SMALL });
    let (masters, chunkds) = (site.masters.clone(), site.chunkds.clone());
    let [a, b] = ["a", "b"].map(|name| site.mount(name).dir.clone());
    let (ledger, logs) = (Ledger::default(), [a.join("log"), b.join("log")]);
    File::create(&logs[0]).unwrap();
    let mut workers = vec![replacer(&a, &b)];
    for log in &logs {
        workers.extend([Ack::Close, Ack::Sync].map(|ack| ledger.writer(log, ack, 3, REST)));
        workers.push(ledger.follower(log, REST));
    }
    let level = site.status()["level"].as_u64().unwrap();
    let too_early = format!("needs level {}", level + 1);
    let mut upgrade = Upgrade { workers, site, next };

    // New chunkds and a new mount, under old masters.
    upgrade.swap_mount("a");
    for chunkd in &chunkds[1..] {
        upgrade.restart(chunkd, NEXT);
    }
    assert_says(&upgrade.greet(), "does not know this call");

    // An old master gets a new one's entries and checkpoint, and then leads on the strength of them.
    upgrade.restart(&masters[0], NEXT);
    upgrade.restart(&masters[1], NEXT);
    upgrade.elect(NEXT);
    assert_says(&upgrade.greet(), &too_early);
    upgrade.leave_behind(&masters[2]);
    upgrade.start(&masters[2], THIS);
    upgrade.elect(THIS);
    assert_says(&upgrade.greet(), "does not know this call");
    upgrade.restart(&masters[2], NEXT);

    // The last old server holds the level back, and goes on doing so while it is down.
    let waits = format!("level {} waits for {}\n", level + 1, chunkds[0].address);
    assert_says(&upgrade.site.admin("status"), &waits);
    chunkds[0].kill();
    upgrade.site.wait_until_healed();
    assert_says(&upgrade.greet(), &too_early);
    upgrade.start(&chunkds[0], NEXT);
    upgrade.site.wait_for_status("the level to rise", |status| status["level"] == level + 1);
    assert_eq!(upgrade.greet(), "Greeted(1)\n");

    // No old server gets back in. The old mount goes on.
    for server in [&chunkds[0], &upgrade.site.leader()] {
        server.kill();
        upgrade.assert_turned_away(server);
        upgrade.start(server, NEXT);
    }
    assert_eq!(upgrade.greet(), "Greeted(2)\n");
    upgrade.swap_mount("b");

    upgrade.workers.drain(..).for_each(Worker::finish);
    for log in &logs {
        assert!(ledger.check(log) > 0);
    }
    upgrade.site.admin("fsck");
}
