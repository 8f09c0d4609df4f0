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
    let work = ["repair", "seal", "merge", "delete replicas", "free deleted files"];
    assert!(report.contains("errors: no space"), "no write was ever refused");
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
