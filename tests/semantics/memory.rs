//! What the replicas on one machine take of its memory.

use crate::{
    calls::*,
    harness::{Cluster, Sandbox, succeed, wait_until},
};

const MIB: usize = 1 << 20;

/// How much of all the replicas' files is in the page cache.
fn cached_bytes(cluster: &Cluster) -> usize {
    let mut fincore = cluster.command("fincore");
    fincore.args(["--bytes", "--noheadings", "--output=RES"]).args(cluster.replicas());
    succeed(&mut fincore).split_whitespace().map(|bytes| bytes.parse::<usize>().unwrap()).sum()
}

/// Writes files on a new cluster, and says whether reading them back left the other replicas out of the cache.
fn reads_use_the_cached_replica() -> bool {
    let cluster = Cluster::start_in(Sandbox::on_a_disk(), &[]);
    let (a, b) = (cluster.path("a"), cluster.mount("b", &[]));
    // Large files have chunks of their own, and small ones share a pack.
    let sizes = [[6 * MIB; 4].as_slice(), &[MIB / 2; 32]].concat();
    let files: Vec<Vec<u8>> = (0..).zip(sizes).map(|(seed, len)| noise(seed, len)).collect();
    let written: usize = files.iter().map(Vec::len).sum();
    for (number, content) in files.iter().enumerate() {
        put(&a.join(number.to_string()), content);
    }
    assert!(cluster.stored_bytes() >= 3 * written);
    wait_until("the spare pages to be given back", || cached_bytes(&cluster) < written * 3 / 2);
    let before = cached_bytes(&cluster).max(written);
    for (number, content) in files.iter().enumerate() {
        assert_holds(&b.join(number.to_string()), content);
    }
    // That is less than any one chunk.
    cached_bytes(&cluster) < before + 5 * MIB
}

#[test]
fn what_is_written_and_read_on_one_machine_is_cached_once_and_not_for_each_replica() {
    // A reader rightly goes round a replica that a busy machine has held up. One that chose among them at random
    // would get all five chunks right in only one try of 243.
    assert!((0..4).any(|_| reads_use_the_cached_replica()), "the reads went to other replicas");
}
