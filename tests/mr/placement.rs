//! Where a job's tasks run, and how many copies its files have.

use crate::Dir;
use crate::jobs::{attempts, finish, gate, is_by, start, wait_for_running, worker};

#[test]
fn a_worker_takes_the_tasks_whose_chunks_its_host_has_first() {
    let dir = Dir::mounted();
    let (_, far) = dir.add_host("far");
    dir.sh(&format!(
        "mkdir in; cairn replicas in 1
         for n in 0 1 3; do seq 20000 > in/$n; done; for n in 2 4; do seq 20000 > {}/in/$n; done",
        far.display()
    ));
    let pid = worker(&dir, &far);
    let order = dir.cluster().path("order");
    let mapper = format!("'basename $mapreduce_map_input_file >> {}'", order.display());
    dir.mr(&format!("run -input in -mapper {mapper}"));
    assert!(attempts(&dir, "out").iter().all(|attempt| is_by(attempt, pid)));
    assert_eq!(std::fs::read_to_string(order).unwrap(), "2\n4\n0\n1\n3\n");
}

#[test]
fn map_output_has_one_replica_and_the_parts_have_their_directorys() {
    let dir = Dir::mounted();
    dir.sh("seq 20000 > in; mkdir two; cairn replicas two 2");
    let copies = |file: &str| dir.sh(&format!("cairn locate {file} | tail -1")).split(',').count();
    for (output, expected) in [("out", 3), ("two/out", 2)] {
        let reducer = gate(&dir, "go");
        let job = start(&dir, &format!("run -input in -reducer {reducer} -output {output}"));
        wait_for_running(&dir, output, "reduce", 1);
        assert_eq!(copies(".mr-*/active/*/shuffle/map-00000.0"), 1);
        dir.sh("touch go");
        finish(job);
        assert_eq!(copies(&format!("{output}/part-00000")), expected);
        assert_eq!(dir.sh(&format!("rm go; stat -c %h {output}/*")), "1\n1\n");
    }
}

#[test]
fn input_outside_the_mount_is_read_by_the_submitter_alone() {
    let dir = Dir::mounted();
    let pid = worker(&dir, dir.root());
    let shown = dir.sh("echo x > ../in; mr wordcount ../in -o out 2>&1; cat out/part-*");
    crate::assert_mentions(&shown, &["no worker will help", "x\t1\n"]);
    assert!(attempts(&dir, "out").iter().all(|attempt| !is_by(attempt, pid)));
}

#[test]
fn map_output_is_stored_raw_and_other_files_compressed() {
    let dir = Dir::mounted();
    let stored = || dir.cluster().stored_bytes();
    let before = stored();
    dir.sh("seq 4000 | awk '{ printf \"%04d%0996d\\n\", $1, 0 }' > in");
    assert!(stored() - before < 2_000_000);
    let job = start(&dir, &format!("run -input in -reducer {} -output out", gate(&dir, "go")));
    wait_for_running(&dir, "out", "reduce", 1);
    assert!(stored() - before > 4_000_000);
    dir.sh("touch go");
    finish(job);
    dir.sh("tr -d '\\t' < out/part-00000 | cmp - in");
}
