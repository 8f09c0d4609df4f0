//! Many writers, and many short appends.

use crate::{harness::Cluster, report, seconds, start};
use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    thread,
    time::Duration,
};

const RECORDS: usize = 128_000;
const LINES: usize = 100_000;
/// By then an idle chunk has been sealed, and its tiny blocks packed together.
const REST: Duration = Duration::from_secs(75);

fn open(path: &Path) -> File {
    File::options().append(true).create(true).open(path).unwrap()
}

fn median(mut runs: Vec<f64>) -> f64 {
    runs.sort_by(f64::total_cmp);
    runs[runs.len() / 2]
}

fn append_rate(cluster: &Cluster, writers: usize) -> f64 {
    let took = seconds(|| {
        thread::scope(|scope| {
            for writer in 0..writers {
                let mut file = open(&cluster.path(["a/log", "b/log"][writer % 2]));
                scope.spawn(move || {
                    for number in 0..RECORDS / writers {
                        file.write_all(format!("{writer:04} {number:0194}\n").as_bytes()).unwrap();
                    }
                    file.sync_all().unwrap();
                });
            }
        });
    });
    cluster.sh(&format!("test $(sort -u b/log | wc -l) = {RECORDS}; rm a/log"));
    RECORDS as f64 / took
}

pub fn many_appenders(_: &Path) -> bool {
    let cluster = start();
    let (few, many) = (0..3).map(|_| (append_rate(&cluster, 8), append_rate(&cluster, 64))).unzip();
    let (few, many) = (median(few), median(many));
    report(format!("appends/s: {few:.0} from 8 writers, {many:.0} from 64"), many >= few)
}

/// MiB/s through a mount that has never read the file.
fn read_rate(cluster: &Cluster, name: &str, expected: &[u8]) -> f64 {
    let once = |_| {
        let point = cluster.mount("fresh", &[]);
        let mut back = Vec::new();
        let took = seconds(|| back = fs::read(point.join(name)).unwrap());
        assert!(back == expected, "other bytes came back");
        cluster.unmount(&point);
        expected.len() as f64 / f64::from(1 << 20) / took
    };
    median((0..5).map(once).collect())
}

pub fn short_lines(_: &Path) -> bool {
    let cluster = start();
    let line = "$i GET /index.html 200 Mozilla/5.0 (X11; Linux x86_64) $RANDOM";
    cluster.sh(&format!("for i in $(seq {LINES}); do echo \"{line}\" >> a/echoed; done"));
    let text = fs::read(cluster.path("a/echoed")).unwrap();
    assert_eq!(text.iter().filter(|byte| **byte == b'\n').count(), LINES);
    let at_once = read_rate(&cluster, "echoed", &text);
    fs::write(cluster.path("a/copied"), &text).unwrap();
    thread::sleep(REST);
    let (normal, later) = (read_rate(&cluster, "copied", &text), read_rate(&cluster, "echoed", &text));
    let figures =
        format!("read back at {at_once:.0} MiB/s, at {later:.0} once at rest; a copy at {normal:.0}");
    report(format!("100,000 lines {figures}"), at_once.min(later) >= 0.5 * normal)
}
