//! Work that keeps the masters' tables and logs from growing without end.

use crate::{
    harness::{Sandbox, wait_until},
    rig::{Machine, Plan, Site},
};
use rustix::fs::{XattrFlags, setxattr};
use std::{fs, path::Path, time::Duration};

pub fn runs_of_tiny_chunks_are_merged() {
    let site = Site::new(Plan::SMALL);
    site.mount("a");
    site.mount("b");
    // Renaming a file over another seals its chunk, so each line gets a chunk of its own.
    let expected = site.sh("for n in $(seq 16); do
            echo line $n | tee -a a/log; touch a/other; mv a/log a/other; mv a/other a/log
        done");
    site.assert_reads("b/log", expected.as_bytes());
    site.wait_for_status("the chunks to be merged", |status| {
        let jobs = status["jobs"].as_array().unwrap();
        jobs.iter().any(|job| job["name"] == "merge" && job["done"].as_u64() >= Some(8))
    });
    wait_until("the tiny replicas to go", || (1..=8).any(|chunks| site.holds(chunks, 3)));
    site.sh("echo more >> b/log");
    for path in ["a/log", "b/log"] {
        site.assert_reads(path, format!("{expected}more\n").as_bytes());
    }
    site.admin("fsck");
}

/// Makes a file that takes 120 KB of the masters' log and of their state.
fn burden(path: &Path) {
    fs::write(path, "").unwrap();
    for name in ["user.a", "user.b"] {
        setxattr(path, name, &[7; 60_000], XattrFlags::empty()).unwrap();
    }
}

/// Each entry takes longer to reach the followers than Raft waits for their answer.
pub fn masters_agree_over_a_slow_link() {
    let site = Site::new(Plan { masters: 3, chunkds: 2, network: true, ..Plan::SMALL });
    let a = site.mount("a").dir.clone();
    site.masters.iter().for_each(|master| site.network().throttle(&site, &master.name, "2mbit"));
    (0..3).for_each(|n| burden(&a.join(n.to_string())));
    site.leader().kill();
    assert_eq!(fs::read_dir(&site.mount("b").dir).unwrap().count(), 3);
}

fn has_first_segment(master: &Machine) -> bool {
    master.dir.join("log-0000000000000001").exists()
}

pub fn a_new_master_catches_up_after_the_log_was_compacted() {
    // It makes some 900 changes one after another, which a loaded machine draws out.
    let plan = Plan { masters: 3, chunkds: 2, network: true, ..Plan::SMALL };
    let mut site = Site::in_sandbox(Sandbox::lasting(Duration::from_secs(900)), plan);
    let a = site.mount("a").dir.clone();
    let data = site.store("a/first", 0, 100_000);
    let [first, second, absent] = [0, 1, 2].map(|place| site.masters[place].clone());
    assert!(has_first_segment(&first) && has_first_segment(&second));
    absent.kill();
    // A segment holds 8 MiB, a checkpoint is due within 16 MiB, and as much is kept behind it.
    (0..75).for_each(|n| burden(&a.join(format!("early-{n}"))));
    (0..450).for_each(|_| setxattr(&a, "user.a", &[7; 60_000], XattrFlags::empty()).unwrap());
    (0..75).for_each(|n| burden(&a.join(format!("late-{n}"))));
    wait_until("the start of the log to go", || !has_first_segment(&first) && !has_first_segment(&second));

    // The checkpoint then takes longer to arrive than a master waits before it stands for election.
    [&first, &second].iter().for_each(|old| site.network().throttle(&site, &old.name, "50mbit"));
    site.start(&absent);
    let new = site.prepare_master("");
    site.start(&new);
    wait_until("the new master to listen", || std::net::TcpStream::connect(&new.address).is_ok());
    site.admin(&format!("add-master {}", new.address));
    // Mount `a` is idle meanwhile, and must still learn of the new master.
    // That leaves the two that never saw the log's start.
    for old in [&first, &second] {
        site.admin(&format!("remove-master {}", old.address));
        old.kill();
    }
    site.mount("b");
    assert_eq!(fs::read_dir(site.path("b")).unwrap().count(), 151);
    site.admin(&format!("remove-master {}", absent.address));
    absent.kill();
    site.sh("rm b/early-0");
    assert_eq!(fs::read_dir(&a).unwrap().count(), 150);
    site.assert_reads("b/first", &data);
}
