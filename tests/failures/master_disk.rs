//! Masters whose disks are small or full, and the bounds on their logs.

use crate::{
    harness::{Sandbox, wait_for, wait_until},
    rig::{Machine, Plan, Site, noise},
};
use rustix::{
    fs::{XattrFlags, getxattr, setxattr, statvfs},
    io::Errno,
};
use serde_json::Value;
use std::{fs, io, path::Path};

const MIB: u64 = 1 << 20;
const VALUE_BYTES: usize = 60_000;

/// Each master has a disk of its own, of which 96 MiB go to its reserves.
fn site_with_disks(masters: usize, size: &str) -> Site {
    let sandbox = Sandbox::new();
    for number in 1..=masters {
        sandbox.sh(&format!(
            "mkdir master-{number}; mount -t tmpfs -o size={size},mode=700 tmpfs master-{number}"
        ));
    }
    Site::in_sandbox(sandbox, Plan { masters, chunkds: 2, network: true, ..Plan::SMALL })
}

/// Makes a file that takes 120 KB of the masters' state.
fn burden(path: &Path) -> io::Result<()> {
    fs::write(path, "")?;
    for name in ["user.a", "user.b"] {
        setxattr(path, name, &[7; VALUE_BYTES], XattrFlags::empty())?;
    }
    Ok(())
}

fn room(master: &Machine, status: &Value) -> Option<u64> {
    master.status_in(status)["room"]["growth_bytes"].as_u64()
}

fn is_out_of_space(outcome: io::Result<()>) -> bool {
    outcome.is_err_and(|error| {
        assert_eq!(error.raw_os_error(), Some(libc::ENOSPC));
        true
    })
}

fn log_file_bytes(master: &Machine) -> u64 {
    master.segments().iter().filter_map(|path| path.metadata().ok()).map(|metadata| metadata.len()).sum()
}

pub fn the_log_stays_small_while_a_follower_hangs() {
    let site = Site::new(Plan { masters: 3, chunkds: 2, ..Plan::SMALL });
    let (file, leader) = (site.mount("a").dir.join("file"), site.leader());
    let others = site.masters_besides(&leader);
    fs::write(&file, "").unwrap();
    others[0].pid().pause();
    let (before, mut value) = (leader.pid().memory("VmHWM"), noise(0, VALUE_BYTES));
    // 172 MiB in all.
    for round in 0..3000u32 {
        value[..4].copy_from_slice(&round.to_le_bytes());
        setxattr(&file, "user.a", &value, XattrFlags::empty()).unwrap();
        assert!(log_file_bytes(&leader) < 80 * MIB && log_file_bytes(others[1]) < 80 * MIB);
    }
    assert!(leader.pid().memory("VmHWM") < before + 120 * MIB);

    // The next change needs the one that hung, which has to be sent a checkpoint.
    others[0].pid().resume();
    others[1].kill();
    fs::rename(&file, site.path("a/renamed")).unwrap();
    let mut found = vec![0; VALUE_BYTES];
    getxattr(site.mount("b").dir.join("renamed"), "user.a", &mut found[..]).unwrap();
    assert!(found == value);
}

pub fn a_master_that_fills_its_disk_restarts_and_gets_room_back_by_deleting() {
    let site = site_with_disks(1, "120m");
    let (master, a) = (&site.masters[0], site.mount("a").dir.clone());
    // A restart may find a little room, and the trash gives way only on a master that has none.
    site.sh("cairn trash keep a 0");
    let kept = site.store("a/kept", 0, 100_000);
    let (room_at_first, inodes_at_first) =
        (room(master, &site.status()).unwrap(), statvfs(&a).unwrap().f_ffree);
    assert!((20 * MIB..=24 * MIB).contains(&room_at_first), "{room_at_first}");
    assert!((40_000..50_000).contains(&inodes_at_first), "{inodes_at_first}");

    let mut made = 0;
    wait_until("the disk to be full for good", || {
        while !is_out_of_space(burden(&a.join(format!("file-{made}")))) {
            made += 1;
        }
        let status = site.status();
        room(master, &status) == Some(0) && master.status_in(&status)["room"]["may_return"] == false
    });
    assert!(made > 100, "only {made} files fitted");
    let (well, report) = site.try_admin("status");
    assert!(!well && report.contains(&format!("the disk of master {} is full", master.address)), "{report}");
    assert_eq!(statvfs(&a).unwrap().f_ffree, 0);
    assert_eq!(setxattr(a.join("kept"), "user.a", b"more", XattrFlags::empty()), Err(Errno::NOSPC));
    assert!(!site.script("cairn rotate a/kept a/kept.1").output().unwrap().status.success());

    master.kill();
    site.start(master);
    // The oldest lie at the start of the database, so its file does not shrink by itself.
    (0..made / 2).for_each(|number| fs::remove_file(a.join(format!("file-{number}"))).unwrap());
    site.wait_for_status("the room to come back", |status| room(master, status) > Some(room_at_first / 4));
    burden(&a.join("new")).unwrap();
    site.assert_reads("a/kept", &kept);
    site.admin("status");
}

pub fn the_trash_gives_way_on_a_master() {
    let site = site_with_disks(1, "120m");
    let a = site.mount("a").dir.clone();
    // Twice what the disk has room for.
    for number in 0..400 {
        let path = a.join(format!("file-{number}"));
        burden(&path).unwrap();
        fs::remove_file(path).unwrap();
    }
    fs::write(a.join("last"), "kept").unwrap();
    site.wait_for_status("room for more", |status| room(&site.masters[0], status) > Some(0));
    assert_eq!(site.sh("rm a/last; cairn trash restore a/last >&2; cat a/last"), "kept");
    assert!(!site.sh("cairn trash list a").contains("file-0\n"));
}

pub fn masters_go_on_when_another_program_takes_the_last_byte() {
    let site = site_with_disks(3, "200m");
    let (a, leader) = (site.mount("a").dir.clone(), site.leader());
    (0..40).for_each(|number| burden(&a.join(format!("file-{number}"))).unwrap());
    let fill = |master: &Machine| site.sh(&format!("! cat /dev/zero >> {}/filler", master.name));

    let follower = site.masters_besides(&leader)[0];
    fill(follower);
    wait_until("a follower's full disk to stop growth", || {
        is_out_of_space(fs::create_dir(a.join("probe")).and_then(|()| fs::remove_dir(a.join("probe"))))
    });
    let (well, report) = site.try_admin("status");
    assert!(
        !well && report.contains(&format!("the disk of master {} is full", follower.address)),
        "{report}"
    );

    // Each restart begins a segment of the log, and the other program takes whatever is left over.
    for (round, master) in site.masters.iter().enumerate() {
        master.kill();
        site.masters.iter().for_each(|master| drop(fill(master)));
        site.start(master);
        site.wait_until_all_are_up();
        (0..10).for_each(|number| fs::remove_file(a.join(format!("file-{}", round * 10 + number))).unwrap());
    }
    site.masters.iter().for_each(|master| master.assert_running());

    site.sh("rm master-*/filler");
    wait_for("growth to go on", || burden(&a.join("new")).ok());
    site.wait_for_status("the reserves to be refilled", |status| {
        site.masters.iter().all(|master| master.status_in(status)["room"]["reserve_bytes"] == 64 * MIB)
    });
    assert_eq!(fs::read_dir(&a).unwrap().count(), 11);
}

pub fn a_follower_with_no_room_to_catch_up_waits_for_some() {
    let site = site_with_disks(3, "200m");
    let (a, leader) = (site.mount("a").dir.clone(), site.leader());
    let others = site.masters_besides(&leader);
    let (behind, name) = (others[0], &others[0].name);
    let await_report = |words: String| wait_until(&words, || site.try_admin("status").1.contains(&words));

    // Without its reserve it takes no entries, which would not fit.
    behind.kill();
    (0..40).for_each(|number| burden(&a.join(format!("file-{number}"))).unwrap());
    fs::remove_file(behind.dir.join("reserve")).unwrap();
    site.sh(&format!("! cat /dev/zero >> {name}/filler; truncate -s -1M {name}/filler"));
    site.start(behind);
    await_report(format!("the disk of master {} is full", behind.address));
    (0..10).for_each(|number| fs::remove_file(a.join(format!("file-{number}"))).unwrap());

    // Nor does it take the checkpoint that it needs once the log has moved on.
    behind.kill();
    wait_for("growth to go on while it is down", || burden(&a.join("new")).ok());
    (0..350).for_each(|_| burden(&a.join("new")).unwrap());
    site.start(behind);
    await_report(format!("master {} is behind", behind.address));

    fs::remove_file(behind.dir.join("filler")).unwrap();
    others[1].kill();
    wait_for("it to catch up and make a majority", || fs::create_dir(a.join("last")).ok());
    assert_eq!(fs::read_dir(&a).unwrap().count(), 32);
}

pub fn a_snapshot_that_does_not_fit_is_refused() {
    let site = site_with_disks(1, "160m");
    let a = site.mount("a").dir.clone();
    site.sh("mkdir a/large a/small; echo text > a/small/file");
    (0..300).for_each(|number| burden(&a.join(format!("large/{number}"))).unwrap());
    site.wait_for_status("room for more", |status| room(&site.masters[0], status) > Some(MIB));
    let said = site.sh("! cairn snapshot a/large a/large.1 2>&1");
    assert!(said.contains("space"), "{said}");
    assert_eq!(
        site.sh("cairn snapshot a/small a/small.1 >&2; cat a/small.1/file; ls a"),
        "text\nlarge\nsmall\nsmall.1\n"
    );
}

pub fn a_leader_with_no_reserve_left_makes_way() {
    let site = site_with_disks(3, "200m");
    let (a, leader) = (site.mount("a").dir.clone(), site.leader());
    let [behind, current] = site.masters_besides(&leader)[..] else { panic!("there are two followers") };
    let logged = |words: &str| site.sh(&format!("cat {}.log", leader.name)).matches(words).count();
    behind.kill();
    fs::write(a.join("file"), "").unwrap();
    current.kill();
    leader.kill();
    site.sh(&format!("cd {}; rm reserve; ! cat /dev/zero > filler; truncate -s -1M filler", leader.name));

    // Of these two, only the one with the longer log can be elected.
    let eras = logged("leading, in era");
    site.start(&leader);
    site.start(behind);
    wait_until("the full master to lead", || logged("leading, in era") > eras);
    site.start(current);
    wait_until("it to make way", || logged("makes way") > 0);
    fs::remove_file(a.join("file")).unwrap();
    assert_ne!(site.leader().name, leader.name);
}
