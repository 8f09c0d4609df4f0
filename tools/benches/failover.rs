//! Measures how long appends and changes of names pause when a server dies or hangs, and how long repair takes.
//!
//! `cargo bench --bench failover` prints the figures in docs/internals/performance.md, and fails if a target
//! is missed.
//! With `-- repair`, it times only the repair.

#[path = "../../tests/harness/mod.rs"]
mod harness;
#[path = "../../tests/failures/rig/mod.rs"]
mod rig;

use rig::{Ack, Ledger, Machine, Plan, Site, Worker};
use std::{
    fs::{self, File},
    path::Path,
    process::ExitCode,
    rc::Rc,
    time::{Duration, Instant},
};

/// Three masters and four chunkds, with every setting at its default.
const PLAN: Plan = Plan { masters: 3, chunkds: 4, master_flags: "", chunkd_flags: "", network: false };
const ROUNDS: usize = 5;
const REST: Duration = Duration::from_millis(5);

fn main() -> ExitCode {
    println!("| failure | appends: median | longest | names: median | longest | target |");
    println!("|---|---|---|---|---|---|");
    let mut met = true;
    for (what, leader, hangs, target) in [
        ("a chunkd is killed", false, false, 1.0),
        ("the leading master is killed", true, false, 3.0),
        ("a chunkd hangs", false, true, 10.0),
        ("the leading master hangs", true, true, 10.0),
    ] {
        if std::env::args().any(|word| word == "repair") {
            break;
        }
        print!("| {what} |");
        for mut pauses in pauses(leader, hangs) {
            pauses.sort();
            let (median, longest) = (pauses[ROUNDS / 2].as_secs_f64(), pauses[ROUNDS - 1].as_secs_f64());
            print!(" {median:.2} s | {longest:.2} s |");
            met &= longest < target;
        }
        println!(" {target} s |");
    }
    let (lost, took) = repair();
    println!(
        "\n{lost} MiB were back at three copies {:.1} s after the kill; the target is 60 s",
        took.as_secs_f64()
    );
    if met && took.as_secs() < 60 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The chunkd at this place in the chain of a file's last chunk.
fn holder(site: &Site, path: &Path, place: usize) -> Rc<Machine> {
    let locations = site.sh(&format!("getfattr --only-values -n user.cairn.locations {}", path.display()));
    let hosts = locations.split_whitespace().last().unwrap();
    let host = hosts.split(',').nth(place).unwrap_or_else(|| panic!("the chain is short: {hosts}"));
    site.chunkds.iter().find(|chunkd| chunkd.name == host).unwrap().clone()
}

/// Renames a file back and forth, which always needs the leader. Appends often do not.
fn renamer(path: &Path) -> Worker {
    File::create(path).unwrap();
    let (mut from, mut to) = (path.to_owned(), path.with_extension("moved"));
    Worker::repeat("the renamer", REST, move || {
        fs::rename(&from, &to)?;
        std::mem::swap(&mut from, &mut to);
        Ok(())
    })
}

/// For each round, the longest that any of eight writers took over one append, and the longest that a rename took.
fn pauses(leader: bool, hangs: bool) -> [Vec<Duration>; 2] {
    let site = Site::new(PLAN);
    let mounts = ["a", "b"].map(|name| site.mount(name));
    let round = |round: usize| {
        site.wait_until_healed();
        let logs = mounts.each_ref().map(|mount| mount.dir.join(round.to_string()));
        let ledger = Ledger::default();
        File::create(&logs[0]).unwrap();
        let acks = [Ack::Close, Ack::Close, Ack::Sync, Ack::Sync];
        let mut writers: Vec<Worker> =
            logs.iter().flat_map(|log| acks.map(|ack| ledger.writer(log, ack, 1, REST))).collect();
        let mut renamers = vec![renamer(&mounts[0].dir.join(format!("name-{round}")))];
        Worker::wait_for_progress(&mut writers, 50);
        let victim = if leader { site.leader() } else { holder(&site, &logs[0], round % 3) };
        if hangs {
            victim.pid().pause()
        } else {
            victim.kill()
        }
        Worker::wait_for_progress(&mut renamers, 10);
        Worker::wait_for_progress(&mut writers, 100);
        let longest = |workers: &[Worker]| workers.iter().map(Worker::longest_step).max().unwrap();
        let pauses = (longest(&writers), longest(&renamers));
        if hangs {
            victim.pid().resume()
        } else {
            site.start(&victim)
        }
        writers.into_iter().chain(renamers).for_each(Worker::finish);
        ledger.check(&logs[0]);
        pauses
    };
    let (appends, renames) = (0..ROUNDS).map(round).unzip();
    [appends, renames]
}

/// Replaces a chunkd that has a replica of every chunk of 1 GiB that does not compress. The new one
/// starts only afterwards, or rebalancing would have done part of the work.
fn repair() -> (u64, Duration) {
    let mut site = Site::new(Plan { chunkds: 3, ..PLAN });
    let victim = site.chunkds[0].clone();
    site.mount_on("a", &victim.name);
    site.sh("head -c 1G /dev/urandom > a/file; cairn seal a/file");
    let chunks = site.holders().len();
    let lost: u64 = victim.chunks().iter().map(|chunk| victim.replica(chunk).metadata().unwrap().len()).sum();
    let began = Instant::now();
    victim.kill();
    site.add_chunkd("");
    harness::wait_until("three copies of every chunk", || site.holds(chunks, 3));
    site.wait_until_healed();
    site.wait_for_status("no chunk to count on it", |status| {
        victim.status_in(status)["holds_chunks"] == false
    });
    let took = began.elapsed();
    site.admin("fsck");
    (lost >> 20, took)
}
