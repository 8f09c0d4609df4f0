//! Where replicas are put, and which of them is read.

use crate::{
    harness::wait_until,
    rig::{Machine, Plan, Site},
};
use std::{collections::BTreeSet, fs, time::Instant};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// A site with one chunkd for each set of flags.
fn site_with(chunkds: &[&str]) -> Site {
    let mut site = Site::new(Plan { chunkds: 0, ..Plan::SMALL });
    chunkds.iter().for_each(|flags| drop(site.add_chunkd(flags)));
    site.wait_until_all_are_up();
    site
}

fn store_many(site: &Site, files: usize, len: usize) -> Vec<Vec<u8>> {
    (0..files).map(|n| site.store(&format!("a/{n}"), n as u64, len)).collect()
}

/// Whether every chunk has three copies that differ in this field of their chunkd's status.
fn is_spread(site: &Site, field: &str) -> bool {
    let status = site.status();
    site.holders().values().all(|holders| {
        let places: BTreeSet<_> =
            holders.iter().map(|holder| holder.status_in(&status)[field].as_str()).collect();
        holders.len() == 3 && places.len() == 3
    })
}

fn bytes_read(site: &Site, chunkd: &Machine) -> usize {
    chunkd.status_in(&site.status())["read_bytes"].as_u64().unwrap() as usize
}

pub fn replicas_spread_over_racks_and_start_on_the_writers_host() {
    let site = site_with(&["--rack x", "--rack x", "--rack x", "--rack y", "--rack y", "--rack z"]);
    site.mount_on("a", "chunkd-2");
    store_many(&site, 12, 64 * KIB);
    assert_eq!(site.chunkds[1].chunks().len(), 12);
    assert!(is_spread(&site, "rack"));
    let victim = site.chunkds[3..5].iter().max_by_key(|chunkd| chunkd.chunks().len()).unwrap();
    victim.kill();
    wait_until("the copies to be made again", || site.holds(12, 3));
    assert!(is_spread(&site, "rack"), "repair must keep to the racks too");
}

pub fn replicas_spread_out_when_a_rack_is_added() {
    // The disks are so large and empty that rebalancing moves nothing.
    let mut site = site_with(&["--rack x", "--rack x", "--rack y"]);
    site.mount("a");
    store_many(&site, 4, 64 * KIB);
    site.add_chunkd("--rack z");
    wait_until("a copy in each rack", || site.holds(4, 3) && is_spread(&site, "rack"));
    site.admin("fsck");
}

pub fn replicas_spread_over_hosts() {
    let site = site_with(&["--host x", "--host x", "--host x", "--host y", "--host z"]);
    site.mount("a");
    store_many(&site, 12, 64 * KIB);
    assert!(site.holds(12, 3) && is_spread(&site, "host"));
}

pub fn new_chunks_go_where_there_is_room() {
    let site = site_with(&["--capacity 100MiB", "--capacity 10GiB", "--capacity 10GiB", "--capacity 10GiB"]);
    site.mount("a");
    store_many(&site, 24, 16 * KIB);
    // An even choice would give it 18.
    let on_small = site.chunkds[0].chunks().len();
    assert!(on_small < 8, "the small chunkd got {on_small} of 24 chunks");
}

pub fn a_new_chunkd_fills_by_rebalancing() {
    let mut site = Site::new(Plan { chunkd_flags: "--capacity 40MiB", ..Plan::SMALL });
    site.mount("a");
    let files = store_many(&site, 24, MIB);
    let new = site.add_chunkd("--capacity 40MiB");
    // Its even share is 18.
    wait_until("the new chunkd to fill, and the old to empty", || {
        new.chunks().len() >= 12 && site.holds(24, 3)
    });
    site.mount("b");
    files.iter().enumerate().for_each(|(n, data)| site.assert_reads(&format!("b/{n}"), data));
    site.admin("fsck");
}

pub fn reads_prefer_the_nearest_replica() {
    let site = Site::new(Plan::SMALL);
    site.mount("a");
    let data = site.store("a/file", 0, 4 * MIB);
    for (n, near) in site.chunkds.iter().enumerate() {
        let before = bytes_read(&site, near);
        site.mount_on(&format!("near-{n}"), &near.name);
        site.assert_reads(&format!("near-{n}/file"), &data);
        wait_until("the near chunkd to report the read", || {
            bytes_read(&site, near) - before >= data.len() / 2
        });
    }
}

pub fn reads_go_round_a_slow_replica() {
    let site = Site::new(Plan { network: true, ..Plan::SMALL });
    let slow = &site.chunkds[0];
    site.mount("a");
    let data = site.store("a/file", 0, 16 * MIB);
    site.mount_on("near", &slow.name);
    // Slow, but never silent. From this replica alone the file would take 130 s.
    site.network().throttle(&site, &slow.name, "1mbit");
    let began = Instant::now();
    site.assert_reads("near/file", &data);
    assert!(began.elapsed().as_secs() < 30, "the read took {:?}", began.elapsed());
}

pub fn a_hot_file_gains_replicas_and_loses_them_as_it_cools() {
    let site = Site::new(Plan { chunkds: 5, chunkd_flags: "--hot-bytes 2MiB", ..Plan::SMALL });
    site.mount("a");
    let data = site.store("a/hot", 0, MIB);
    let (hot, _) = site.only_chunk();
    site.store("a/cold", 1, MIB);
    // A mount caches what it has read, so heat takes many of them.
    let mut readers = 0..;
    wait_until("the chunk to gain a replica", || {
        let reader = site.mount_on(&format!("reader-{}", readers.next().unwrap()), "elsewhere");
        assert!(fs::read(reader.dir.join("hot")).unwrap() == data);
        reader.kill();
        site.holders()[&hot].len() > 3
    });
    assert!(site.holders().iter().all(|(chunk, holders)| *chunk == hot || holders.len() == 3));
    wait_until("it to cool", || site.holds(2, 3));
    site.assert_reads("a/hot", &data);
}
