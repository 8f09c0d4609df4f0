//! Follows docs/guide/sharing.md: `d` gets a folder with a quota, and `b` may only read.

use crate::{harness::wait_until, manual::section, site::Site, three_machines};
use libc::SIGTERM;
use std::time::Instant;

#[track_caller]
fn run(site: &Site, machine: &str, script: &str) -> String {
    site.sh(machine, &format!("{}\n{script}", include_str!("../sharing/fails.sh")))
}

#[test]
fn one_machine_only_reads_and_another_stays_in_its_folder_and_quota_until_it_is_revoked() {
    let mut site = three_machines();
    let [folder, reading] = section("Giving a machine less than everything");
    site.follow(&folder);
    site.follow(&reading);
    let ([quota], [du], [revoke]) =
        (section("Quotas"), section("Where the space went"), section("Taking a grant back"));
    site.follow(&quota);
    run(
        &site,
        "d",
        r#"
        cd /srv/lab; listed=$(ls -A); same "$listed" ''; cp -r ../../files .; ln -s /files absolute; ln -s ../files relative
        for name in absolute relative; do fails 'No such file' "ls $name/"; done
        fails "operator's cluster file" 'cairn status --cluster /srv/lab.toml'
        fails "operator's cluster file" 'cairn grant more /srv/more.toml --cluster /srv/lab.toml'
        fails "operator's cluster file" 'chunkd --dir /srv/disk --listen 10.0.0.4:7100 --cluster /srv/lab.toml'
        fails "operator's cluster file" 'cairn backup . /srv/backup'
        fails 'only root and the operator' 'cairn quota . --bytes 1T'
        fill large 60
        for script in 'cp large copy' 'ln large link' 'cairn replicas large 6' 'fill large 60'; do
            fails 'quota exceeded' "$script"; rm -f copy
        done
        fails 'quota is used up' 'cairn snapshot . snapshot'
        cd /srv/; sed 's/^name = .*/name = "reports"/' lab.toml > edited.toml; cairn mount edited --cluster edited.toml
        same "$(ls edited | xargs)" 'absolute files large relative'
        "#,
    );
    site.follow(&du);
    run(
        &site,
        "b",
        r#"
        diff -r files /srv/reports/teams/lab/files
        # The mount's own word counts for nothing.
        cd /srv/; sed 's/^read_only = true/read_only = false/' reports.toml > edited.toml; cairn mount edited --cluster edited.toml
        for mount in reports edited; do
            for script in 'touch new' 'echo x >> files/1' 'rm files/1' 'mv files other' 'chmod 0 files' 'truncate -s 0 files/1' \
                'ln files/1 link' 'setfattr -n user.a -v b files' 'cairn seal files/1' 'cairn replicas files 1'; do
                fails 'Read-only file system' "cd $mount; $script"
            done
            for script in 'snapshot files snapshot' 'rotate files/1 old' 'quota files --bytes 1'; do
                fails 'ead-only' "cd $mount; cairn $script"
            done
        done
        "#,
    );
    crate::check_files(&site);

    run(&site, "d", "rm /srv/lab/large");
    let load = [
        "exec 3>> /srv/lab/log; while echo line >&3; do :; done",
        "exec 3< /srv/lab/files/1; while python3 -c 'import os; os.pread(3, 100, 0)'; do :; done",
        "while mkdir /srv/lab/busy && rmdir /srv/lab/busy; do :; done",
    ];
    let mut programs = load.map(|script| site.command("d", script).spawn().unwrap());
    wait_until("the load", || {
        site.path("a", "mnt/teams/lab/log").metadata().is_ok_and(|log| log.len() > 1000)
    });
    assert!(programs.iter_mut().all(|program| program.try_wait().unwrap().is_none()));
    let grants_in_use = "cairn status --json --cluster /srv/cluster.toml |
        python3 -c 'import json, sys; print(*sorted({m[\"grant\"] or \"-\" for m in json.load(sys.stdin)[\"mounts\"]}))'";
    run(&site, "a", &format!("same \"$({grants_in_use})\" '- lab reports'"));
    site.follow(&revoke);
    let revoked = Instant::now();
    wait_until("every program to fail", || {
        programs.iter_mut().all(|program| program.try_wait().unwrap().is_some())
    });
    println!("they were out after {:?}", revoked.elapsed());
    run(
        &site,
        "d",
        "fails 'Permission denied' 'ls /srv/lab'; fails revoked 'cairn mount /srv/again --cluster /srv/lab.toml'",
    );
    run(&site, "a", &format!("same \"$({grants_in_use})\" '- reports'"));
    run(&site, "b", "same \"$(sort -u /srv/reports/teams/lab/log)\" line");
}

#[test]
fn the_keys_are_replaced_and_the_data_stays() {
    let mut site = three_machines();
    let ([rekey], [_, start, mount]) = (section("Replacing the cluster's keys"), section("Setting up"));
    for step in &mount {
        site.sh(step.machine, "! mountpoint -q /srv/mnt || umount /srv/mnt");
    }
    for machine in ["a", "b", "c"] {
        site.stop(machine, "", SIGTERM);
    }
    site.follow(&rekey);
    site.follow(&start);
    site.follow(&mount);
    crate::check_files(&site);
}
