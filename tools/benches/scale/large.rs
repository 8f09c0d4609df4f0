//! Much data, in and out.

use crate::{harness::Cluster, kill_all_and_restart, report, seconds, start, usage::check_peak_memory};
use std::{
    fs::{self, File},
    io::{Read, Write},
    path::Path,
};

const MIB: usize = 1 << 20;

/// The tar goes in whole and unpacked, and must compare equal through every kind of restart.
pub fn source_tree(tar: &Path) -> bool {
    let cluster = start();
    std::os::unix::fs::symlink(tar, cluster.path("source.tar")).unwrap();
    let run = |what: &str, script: &str| println!("{what}: {:.1} s", seconds(|| drop(cluster.sh(script))));
    let compare = |when: &str| {
        run(&format!("compared {when}"), "cmp source.tar b/source.tar; tar -df source.tar -C b/tree");
        check_peak_memory(&cluster)
    };
    run("copied the tar", "cp source.tar a/");
    run("unpacked it", "mkdir a/tree; tar -xf source.tar -C a/tree");
    let counts = cluster.sh("tar -tf source.tar | wc -l; find b/tree -mindepth 1 | wc -l");
    let (packed, unpacked) = counts.trim().split_once('\n').unwrap();
    let mut met = report(format!("{unpacked} names of {packed}"), packed == unpacked);
    met &= compare("through a second mount");
    cluster.unmount(&cluster.path("b"));
    cluster.down();
    cluster.up();
    cluster.mount("b", &[]);
    met &= compare("after down and up");
    kill_all_and_restart(&cluster);
    met &= compare("after kill -9 and up");
    println!("{}", cluster.admin(&["fsck"]).trim());
    met
}

/// MiB/s in and out, of `text` written `times` over.
fn in_and_out(cluster: &Cluster, text: &[u8], times: usize) -> [f64; 2] {
    let pieces = || (0..times).flat_map(|_| text.chunks(MIB));
    let writing = seconds(|| {
        let mut file = File::create_new(cluster.path("a/large")).unwrap();
        pieces().for_each(|piece| file.write_all(piece).unwrap());
        file.sync_all().unwrap();
    });
    let reading = seconds(|| {
        let (mut file, mut back) = (File::open(cluster.path("b/large")).unwrap(), vec![0; MIB]);
        for piece in pieces() {
            file.read_exact(&mut back).unwrap();
            assert!(back == piece, "other bytes came back");
        }
    });
    fs::remove_file(cluster.path("a/large")).unwrap();
    [writing, reading].map(|took| (times * text.len() / MIB) as f64 / took)
}

pub fn ten_gibibytes(tar: &Path) -> bool {
    let (cluster, mut text) = (start(), vec![0; 1024 * MIB]);
    File::open(tar).unwrap().read_exact(&mut text).expect("a tar of at least 1 GiB");
    let (one, ten) = (in_and_out(&cluster, &text, 1), in_and_out(&cluster, &text, 10));
    let compare = |way: &str, one: f64, ten: f64| {
        report(format!("{way}: 1 GiB at {one:.0} MiB/s, 10 GiB at {ten:.0}"), ten >= 0.8 * one)
    };
    compare("in", one[0], ten[0]) & compare("out", one[1], ten[1]) & check_peak_memory(&cluster)
}
