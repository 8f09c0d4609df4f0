//! How little a backup copies, and that `--keep` gives space back.

use crate::{MIB, back_up, bundles, harness::*, jobs_done, json, sh, size_of, small_cluster};

#[test]
fn after_a_line_is_appended_to_a_large_log_about_that_line_is_copied() {
    let cluster = small_cluster();
    sh(&cluster, "noise 70M >> a/log; mkdir a/many; for n in {1..1500}; do echo $n > a/many/$n; done");
    assert!(back_up(&cluster) > 70 * MIB);
    assert!(back_up(&cluster) < 200, "with no change, there is only a manifest");

    cluster.sh("echo 'one more line' >> a/log");
    assert_eq!(cluster.status()["chunks"]["open"], 1);
    let added = back_up(&cluster);
    assert!(added < 6000, "{added}");
    cluster.sh("echo changed > a/many/700");
    let added = back_up(&cluster);
    assert!(added < 12_000, "{added}");

    // Neither another name, nor a copy, nor a snapshot has new data.
    cluster.sh("mv a/log a/many/moved; cp a/many/moved a/copy; cairn snapshot a/many a/kept");
    let added = back_up(&cluster);
    assert!(added < 20_000, "{added}");
    sh(&cluster, "cairn restore vault out; outwait_lease; same a out");
}

#[test]
fn a_second_backup_reads_nothing_that_the_first_has() {
    let cluster = small_cluster();
    sh(&cluster, "noise 5M > a/large; noise 50K > a/packed; cairn snapshot a a/kept; cairn backup a vault");
    cluster.chunkds()[0].kill();
    cluster.sh("echo small > small; cairn restore vault out --path packed; timeout 20 cairn backup a vault");
}

#[test]
fn a_restart_makes_nothing_new_and_chunk_ids_that_are_given_out_again_are_not_taken_for_known() {
    let cluster = small_cluster();
    sh(&cluster, "noise 1M > a/old; cairn backup a vault");
    cluster.down();
    cluster.sh("cp -a data earlier");
    for _ in 0..2 {
        cluster.sh("rm -rf data out; cp -a earlier data");
        cluster.up();
        assert!(back_up(&cluster) < 200);
        sh(&cluster, "noise 1M > a/new; cairn backup a vault; cairn restore vault out; same a out");
        cluster.down();
    }
}

#[test]
fn data_that_the_master_has_moved_is_not_copied_again() {
    let cluster = small_cluster();
    sh(&cluster, "for n in {1..60}; do noise 200K > a/$n; done");
    assert!(back_up(&cluster) > 11 * MIB);
    let before = cluster.stored_bytes();
    cluster.sh("cairn trash keep a 0; rm a/*[0-4]");
    cluster.wait_for_status("the pack to be rewritten", |status| jobs_done(status, "compact") > 0);
    wait_until("the old pack to go", || cluster.stored_bytes() < before * 3 / 4);
    let added = back_up(&cluster);
    assert!(added < 20_000, "{added}");
    sh(&cluster, "cairn restore vault out; same a out");
}

#[test]
fn no_byte_of_a_file_outside_the_source_reaches_the_backup() {
    let cluster = Cluster::start(&[]);
    // Noise is stored as it is. The files share a pack, and `part` shares a block with what lies around it.
    sh(
        &cluster,
        r#"mkdir a/ours a/theirs
        for n in 1 2 3; do
            { noise 20K; echo OURS; } > a/ours/$n; { noise 20K; echo THEIRS; noise 1K; } > a/theirs/$n
        done
        { noise 1000; echo THEIRS; noise 200K; echo THEIRS; noise 1000; } > whole; cp whole a/theirs/whole
        python3 -c 'import os; os.copy_file_range(os.open("a/theirs/whole", 0), os.open("a/ours/part", 65), 204800, 1007)'
        test $(cairn locate a/ours/part | wc -l) = 2
        cairn backup a/ours vault; grep -rqa OURS vault
        if grep -ra THEIRS vault; then false; fi
        cairn restore vault out; same a/ours out"#,
    );
}

#[test]
fn keep_drops_older_backups_and_gives_their_space_back() {
    let cluster = small_cluster();
    sh(&cluster, "noise 3M > a/stays");
    for _ in 0..4 {
        sh(&cluster, "noise 10M > a/changes; cairn backup a vault --keep 2");
    }
    let listed = json(&cluster, "cairn backup --list vault");
    assert_eq!(Vec::from_iter(listed.as_array().unwrap().iter().map(|backup| &backup["number"])), [3, 4]);
    assert!((23 * MIB..24 * MIB).contains(&size_of(&cluster, "vault")));
    assert!(back_up(&cluster) < 200, "what was rewritten is still known");

    // A restore that is under way keeps every bundle.
    let before = bundles(&cluster);
    let said = cluster.sh("flock --shared vault/reading.lock cairn backup a vault --keep 1 2>&1");
    assert!(said.contains("no space was freed") && bundles(&cluster) == before, "{said}");
    sh(&cluster, "cairn backup a vault --keep 1 --verify; cairn restore vault out; same a out");
    assert!(size_of(&cluster, "vault") < 14 * MIB);
}

#[test]
fn progress_is_shown_on_a_terminal_and_the_status_has_the_age() {
    let sandbox = Sandbox::new();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let cluster =
        Cluster::start_in(sandbox, &["--http", &port.to_string(), "--chunkds", "1", "--replicas", "1"]);
    assert!(cluster.admin(&["status"]).contains("Backup: none"));
    let on_terminal = cluster.sh("echo text > a/file; script -qec 'cairn backup a vault' /dev/null");
    assert!(on_terminal.contains("Backing up: 1 name"), "{on_terminal}");
    assert!(!cluster.sh("cairn backup a vault 2>&1").contains("Backing up"));

    cluster.down();
    cluster.up();
    let status = cluster.wait_for_status("the backup to age", |status| {
        status["backups"][0]["age_seconds"].as_u64() > Some(0)
    });
    assert!(status["backups"][0]["destination"].as_str().unwrap().ends_with("/vault"), "{status}");
    assert!(cluster.admin(&["status"]).contains("s old\n"));
    assert!(cluster.sh(&format!("curl -sf 127.0.0.1:{port}/")).contains("/vault"));
    assert!(
        cluster
            .sh(&format!("curl -sf 127.0.0.1:{port}/metrics"))
            .contains("cairn_backup_age_seconds{source=\"/\"} ")
    );
}
