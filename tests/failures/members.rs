//! Masters that have left the group.

use crate::rig::{Plan, Site};

/// The first to go still names the old leader, which names nobody, and comes just before the first in the cluster file.
pub fn removed_masters_that_go_on_running_keep_nobody_from_the_leader() {
    let site = Site::new(Plan { masters: 3, ..Plan::SMALL });
    site.mount("a");
    let before = site.store("a/before", 0, 100_000);
    let leader = site.leader();
    let place = site.masters.iter().position(|master| master.name == leader.name).unwrap();
    let [next, last] = [1, 2].map(|step| &site.masters[(place + step) % 3]);

    site.admin(&format!("remove-master {}", next.address));
    site.admin(&format!("remove-master {}", leader.address));
    assert_eq!(site.leader().name, last.name);
    site.wait_for_status("the chunkds to find the leader", |status| {
        status["chunkds"].as_array().unwrap().iter().all(|chunkd| chunkd["up"] == true)
    });
    let after = site.store("a/after", 1, 100_000);
    site.mount("b");
    site.assert_reads("b/before", &before);
    site.assert_reads("b/after", &after);
    [&*leader, next].iter().for_each(|removed| removed.assert_running());
}
