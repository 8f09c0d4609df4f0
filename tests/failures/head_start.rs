//! A leader sends entries to its followers before it has stored them, and may die in between.

use crate::{
    harness::wait_until,
    rig::{Machine, Plan, Site},
};
use std::{fs, thread, time::Duration};

/// The master dies first, so that the write which is being delayed never happens.
fn kill_delayed(site: &Site, master: &Machine, tracer: u32) {
    master.signal(libc::SIGKILL);
    site.sh(&format!("kill -9 {tracer} || true"));
    wait_until("the master to end", || master.exit_status().is_some());
}

/// The leader comes back without the entry. If it went on in the same term, the follower would take the leader's next
/// entry for the one that it has, and their states would differ from then on.
pub fn an_entry_reaches_a_follower_before_the_leaders_disk_and_outlives_that_leader() {
    let site = Site::new(Plan { masters: 3, ..Plan::SMALL });
    site.mount("a");
    let leader = site.leader();
    let [follower, absent] = site.masters_besides(&leader)[..] else { panic!("there are two followers") };
    // From here on, only the leader can give the follower an entry or a vote.
    absent.kill();
    site.sh("mkdir a/before");
    assert_eq!(site.leader().name, leader.name);

    let tracer = site.delay_calls(&leader, "pwrite64", None, "600s");
    site.sh("(mkdir a/during; echo $? > outcome) &> mkdir.log &");
    let is_ahead = || follower.logged("Commands") > leader.logged("Commands");
    wait_until("the follower to get ahead", is_ahead);
    kill_delayed(&site, &leader, tracer);
    assert!(is_ahead());

    site.start(&leader);
    wait_until("mkdir to return", || fs::read(site.path("outcome")).is_ok_and(|outcome| !outcome.is_empty()));
    assert_eq!(site.sh("cat mkdir.log outcome; mkdir a/after"), "0\n");
    leader.kill();
    site.start(absent);
    site.mount("b");
    assert_eq!(site.leader().name, follower.name);
    assert_eq!(site.sh("ls b"), "after\nbefore\nduring\n");
}

/// A removal takes two entries. The leader dies while it is storing the second.
pub fn a_removal_that_the_leader_loses_does_not_leave_the_masters_without_a_leader() {
    let site = Site::new(Plan { masters: 2, ..Plan::SMALL });
    site.mount("a");
    site.sh("mkdir a/before");
    let leader = site.leader();
    let follower = site.masters_besides(&leader)[0];
    let before = follower.logged("Members");

    let tracer = site.delay_calls(&leader, "pwrite64", None, "1s");
    site.sh(&format!("cairn remove-master {} --cluster cluster.toml &> remove.log &", follower.address));
    wait_until("the first entry", || {
        [&*leader, follower].iter().all(|master| master.logged("Members") > before)
    });
    thread::sleep(Duration::from_millis(300));
    kill_delayed(&site, &leader, tracer);

    site.start(&leader);
    site.wait_for_status("the removal to end", |status| status["masters"].as_array().unwrap().len() == 1);
    assert_eq!(site.sh("mkdir a/after; ls a"), "after\nbefore\n");
}

/// The leader has stored the second entry, and so is no member. The follower lacks it, and so needs the leader's vote.
pub fn a_leader_that_alone_has_its_own_removal_lets_the_other_master_lead() {
    let site = Site::new(Plan { masters: 2, ..Plan::SMALL });
    site.mount("a");
    site.sh("mkdir a/before");
    let leader = site.leader();
    let follower = site.masters_besides(&leader)[0];
    let before = leader.logged("Members");

    let tracer = site.delay_calls(&leader, "fdatasync", None, "1s");
    site.sh(&format!("cairn remove-master {} --cluster cluster.toml &> remove.log &", leader.address));
    wait_until("the second entry", || leader.logged("Members") == before + 2);
    kill_delayed(&site, &leader, tracer);
    assert_eq!(follower.logged("Members"), before + 1);

    site.start(&leader);
    site.wait_for_status("the removal to end", |status| status["masters"].as_array().unwrap().len() == 1);
    assert_eq!(site.leader().name, follower.name);
    assert_eq!(site.sh("mkdir a/after; ls a"), "after\nbefore\n");
}
