//! The bounds on logs.

use crate::harness::{Cluster, wait_for, wait_until};
use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::FileExt,
    path::Path,
};

const LOG_BYTES: u64 = 8 << 20;

/// Makes the mount log a line for each write.
fn write_in_the_middle(mount: &Path, times: usize) {
    fs::write(mount.join("file"), "0123456789").unwrap();
    for _ in 0..times {
        let file = File::options().read(true).write(true).open(mount.join("file")).unwrap();
        file.write_all_at(b"x", 3).unwrap_err();
    }
}

#[test]
fn a_line_that_repeats_is_counted_and_a_log_that_is_full_starts_again() {
    let cluster = Cluster::start(&["--chunkds", "1", "--replicas", "1"]);
    let (log, copy) = (cluster.data.join("logs/mount.log"), cluster.data.join("logs/mount.log.1"));
    let second = cluster.path("b");
    cluster.sh("cairn mount b --dir data --log data/logs/mount.log");
    let mut filler = File::options().append(true).open(&log).unwrap();
    filler.write_all(&vec![b'\n'; (LOG_BYTES - 2000 - filler.metadata().unwrap().len()) as usize]).unwrap();

    write_in_the_middle(&cluster.mnt, 300);
    write_in_the_middle(&second, 300);
    wait_until("the full log to be copied", || copy.exists());
    let (kept, left_out) = wait_for("every refusal to be logged or counted", || {
        let text = fs::read_to_string(&copy).unwrap() + &fs::read_to_string(&log).unwrap();
        let (mut kept, mut left_out) = (0, 0);
        for line in text.lines().filter(|line| line.contains("refused")) {
            match line.split_once("left out ") {
                Some((_, rest)) => left_out += rest.split(' ').next().unwrap().parse::<u64>().unwrap(),
                None => kept += 1,
            }
        }
        (kept + left_out == 600).then_some((kept, left_out))
    });
    assert!(left_out > kept, "{kept} lines were logged");
    let size = |path| fs::metadata(path).unwrap().len();
    assert!(size(&copy) <= LOG_BYTES && size(&log) < 100_000, "{} and {} bytes", size(&copy), size(&log));
}
