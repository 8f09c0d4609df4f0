//! Masters that have left the group.

use crate::rig::{Plan, Site};

/// The first to go still names the old leader, which comes just before it in the cluster file.
pub fn a_removed_master_that_goes_on_running_keeps_nobody_from_the_leader() {
    let site = Site::new(Plan { masters: 3, ..Plan::SMALL });
    site.mount("a");
    let before = site.store("a/before", 0, 100_000);
    let leader = site.leader();
    let place = site.masters.iter().position(|master| master.name == leader.name).unwrap();
    let [next, last] = [1, 2].map(|step| &site.masters[(place + step) % 3]);

    let said = site.admin(&format!("remove-master {}", next.address));
    assert!(
        said.contains(&format!("Stop the master at {}, which is process {} ", next.address, next.pid().0)),
        "{said}"
    );
    site.admin(&format!("remove-master {}", leader.address));
    assert_eq!(site.leader().name, last.name);
    leader.kill();
    let after = site.store("a/after", 1, 100_000);
    site.mount("b");
    site.assert_reads("b/before", &before);
    site.assert_reads("b/after", &after);
    next.assert_running();
}

pub fn chunkds_follow_a_master_that_is_swapped_for_another_at_once() {
    let mut site = Site::new(Plan::SMALL);
    site.mount("a");
    let mut old = site.leader();
    for turn in 0..3 {
        let new = site.prepare_master("");
        site.start(&new);
        site.admin(&format!("add-master {}", new.address));
        site.admin(&format!("remove-master {}", old.address));
        old.kill();
        old = new;
        let path = format!("a/{turn}");
        let data = site.store(&path, turn, 100_000);
        site.assert_reads(&path, &data);
    }
}

pub fn a_leader_that_removed_itself_sends_callers_with_an_old_file_on() {
    let mut site = Site::new(Plan::SMALL);
    site.sh("cp cluster.toml old.toml");
    let (old, new) = (site.leader(), site.prepare_master(""));
    site.start(&new);
    site.admin(&format!("add-master {}", new.address));
    site.admin(&format!("remove-master {}", old.address));
    let status = serde_json::from_str(&site.sh("cairn status --json --cluster old.toml")).unwrap();
    assert_eq!(new.status_in(&status)["leader"], true);
}
