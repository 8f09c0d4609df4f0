//! The simulation as part of the test suite.

use std::process::Command;

/// What the program prints, once it has succeeded.
fn simulate(arguments: &[&str]) -> String {
    let program = std::env::current_exe().unwrap().with_file_name("../examples/cairn-simulation");
    let output = Command::new(program).args(arguments).output().expect("`cargo build --examples` makes it");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn two_hundred_seeds_keep_every_promise() {
    let report = simulate(&["--seeds", "200"]);
    println!("{report}");
    let faults = "Crash PowerLoss Blackout Pause Isolation Partition ConnectionReset FailedSync TornWrite \
                  FullDisk ReadErrors BitFlip LostDisk ClockJump";
    let work = [
        "repair",
        "seal",
        "merge",
        "compact",
        "convert",
        "dismantle",
        "delete replicas",
        "free deleted files",
    ];
    assert!(report.contains("errors: no space"), "no write was ever refused");
    let deeds = [
        "copies",
        "small files",
        "changes of a replica count",
        "drafts ended by an append or a seal",
        "calls refused to a draft that had ended",
        "fills that came second",
        "snapshots of a tree that was changing",
        "runs that ended with no space wasted",
        "chunks that ended as shards",
        "changes of the masters: Remove, from 3",
        "changes of the masters: Remove, from 2",
        "changes of the masters: Add, from 1",
        "changes of the masters: Add, from 2",
        "bit flips in a shard",
        "crashes while some shards were stable",
        "crashes while all shards and several replicas were stable",
        "crashes while all shards and one replica were stable",
    ];
    for what in deeds {
        let has_met = |line: &str| line.trim().strip_suffix(what).is_some_and(|count| count != "0 ");
        assert!(report.lines().any(has_met), "no seed has met {what}");
    }
    let faults = faults.split(' ').map(|fault| format!("faults: {fault}"));
    for what in faults.chain(work.map(|job| format!("work: {job}"))) {
        assert!(report.lines().any(|line| line.ends_with(&what)), "no seed has met {what}");
    }
}

#[test]
fn a_seed_runs_the_same_way_each_time_and_printing_it_changes_nothing() {
    for seed in ["1", "2", "3"] {
        let transcript = simulate(&["--seed", seed, "--transcript"]);
        assert!(transcript == simulate(&["--seed", seed, "--transcript"]), "seed {seed} varies");
        assert!(transcript.ends_with(&simulate(&["--seed", seed])), "printing changes seed {seed}");
    }
}
