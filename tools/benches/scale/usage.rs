//! The memory and processor time that a cluster's processes take.

use crate::{
    harness::{Cluster, Pid},
    report, start,
};
use std::{fs, path::Path, thread, time::Duration};

const MOST_MIB: u64 = 512;

pub fn check_peak_memory(cluster: &Cluster) -> bool {
    let peak = cluster.processes().into_iter().map(|pid| pid.memory("VmHWM") >> 20).max().unwrap();
    report(format!("the largest process peaked at {peak} MiB"), peak <= MOST_MIB)
}

fn time_on_processor(pid: Pid) -> Duration {
    let threads = fs::read_dir(format!("/proc/{}/task", pid.0)).unwrap().flatten();
    let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    stats.map(|stat| Duration::from_nanos(stat.split(' ').next().unwrap().parse().unwrap())).sum()
}

pub fn idle(_: &Path) -> bool {
    let (cluster, watched) = (start(), Duration::from_secs(30));
    cluster.sh("seq 1000000 > a/file; cmp a/file b/file");
    // Spare threads end after 10 s, and would take their share of the sum with them.
    thread::sleep(Duration::from_secs(12));
    let used = || cluster.processes().into_iter().map(time_on_processor).sum::<Duration>();
    let before = used();
    thread::sleep(watched);
    let percent = 100.0 * (used() - before).div_duration_f64(watched);
    report(format!("idle, with two mounts: {percent:.2}% of a core"), percent < 1.0)
}
