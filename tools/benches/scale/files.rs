//! A million files.

use crate::{harness::Cluster, kill_all_and_restart, report, seconds, start, usage};
use std::{fs, ops::Range, path::Path, thread};

/// The master's cache of its checkpoint, and two layers of changes that are not yet in it.
const FIXED_BYTES: u64 = (64 + 2 * 16) << 20;
const FILES: u64 = 1_000_000;
/// The kernel makes one name at a time in a directory, so each filler has its own.
const FILLERS: u64 = 32;
const TIMED_CREATES: u64 = 10_000;

fn create(directory: &Path, numbers: Range<u64>) {
    fs::create_dir_all(directory).unwrap();
    for number in numbers {
        // Names come in no order, as users' do.
        let name = format!("file-{:016x}.txt", number.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        fs::File::create_new(directory.join(name)).unwrap();
    }
}

fn create_rate(cluster: &Cluster, name: &str) -> f64 {
    TIMED_CREATES as f64 / seconds(|| create(&cluster.mnt.join(name), 0..TIMED_CREATES))
}

fn microseconds_an_entry(cluster: &Cluster, name: &str, entries: u64) -> f64 {
    let list = || assert_eq!(fs::read_dir(cluster.path("b").join(name)).unwrap().count() as u64, entries);
    (0..3).map(|_| seconds(list)).fold(f64::MAX, f64::min) * 1e6 / entries as f64
}

fn check_du(cluster: &Cluster) -> bool {
    let mut answer = String::new();
    let took = seconds(|| answer = cluster.sh("cairn du --json b"));
    let files = serde_json::from_str::<serde_json::Value>(&answer).unwrap()["files"].as_u64().unwrap();
    report(format!("cairn du: {files} names in {took:.3} s"), files >= FILES && took < 1.0)
}

pub fn million(_: &Path) -> bool {
    let (cluster, wide) = (start(), 200_000);
    create(&cluster.mnt.join("first"), 0..TIMED_CREATES);
    let (early, memory_before) = (create_rate(&cluster, "early"), cluster.leader().memory("VmRSS"));
    thread::scope(|scope| {
        scope.spawn(|| create(&cluster.mnt.join("wide"), 0..wide));
        for filler in 0..FILLERS {
            let directory = cluster.mnt.join(filler.to_string());
            scope.spawn(move || create(&directory, 0..(FILES - wide) / FILLERS));
        }
    });
    let (late, memory) = (create_rate(&cluster, "late"), cluster.leader().memory("VmRSS"));
    let each = memory.saturating_sub(memory_before + FIXED_BYTES) / FILES;
    let (few, many) = (
        microseconds_an_entry(&cluster, "early", TIMED_CREATES),
        microseconds_an_entry(&cluster, "wide", wide),
    );
    println!("ls -l of 200,000: {:.1} s", seconds(|| drop(cluster.sh("ls -l b/wide > /dev/null"))));
    let (before, after) = (memory_before >> 20, memory >> 20);
    report(format!("creates/s: {early:.0} at 10,000 files, {late:.0} at a million"), late >= 0.8 * early)
        & report(format!("master: {before} MiB, then {after}: {each} B a file beyond its cache"), each <= 200)
        & report(format!("listing, µs an entry: {few:.2} of 10,000, {many:.2} of 200,000"), many < 2.0 * few)
        & check_du(&cluster)
        & usage::check_peak_memory(&cluster)
        & {
            let took = kill_all_and_restart(&cluster);
            report(format!("from kill -9 to the next change: {took:.1} s"), took < 10.0)
        }
}
