//! Too few chunkds, and too little space.

use crate::{
    harness::{Sandbox, wait_for, wait_until},
    rig::{Ack, Ledger, Plan, Site, Worker, close, noise},
};
use std::{
    fs::{self, File},
    io::{self, Write},
    os::fd::AsRawFd,
    thread::sleep,
    time::{Duration, Instant},
};

const MIB: usize = 1 << 20;
const REST: Duration = Duration::from_millis(50);

/// What `status` prints once it calls for a person and mentions `word`.
fn call_for_help(site: &Site, word: &str) -> String {
    wait_for(&format!("status to fail and mention {word}"), || {
        let (well, report) = site.try_admin("status");
        fs::write(site.path("last-status.log"), &report).unwrap();
        (!well && report.contains(word)).then_some(report)
    })
}

pub fn writes_go_on_with_two_chunkds_wait_with_one_and_are_topped_up() {
    let site = Site::new(Plan::SMALL);
    let (ledger, log) = (Ledger::default(), site.mount("a").dir.join("log"));
    let mut writers = vec![ledger.writer(&log, Ack::Sync, 1, REST)];
    Worker::wait_for_progress(&mut writers, 3);
    site.chunkds[0].kill();
    Worker::wait_for_progress(&mut writers, 3);
    site.wait_for_status("a chunk to lack a copy", |status| status["chunks"]["under_replicated"] != 0);

    site.chunkds[1].kill();
    call_for_help(&site, "wait");
    let steps = writers[0].steps();
    sleep(Duration::from_secs(2));
    assert_eq!(writers[0].steps(), steps, "a write was acknowledged with one copy");

    site.start(&site.chunkds[1]);
    Worker::wait_for_progress(&mut writers, 3);
    site.start(&site.chunkds[0]);
    // The writer goes on, so its open chunk has to be topped up too.
    wait_until("three copies of every chunk", || site.holders().values().all(|holders| holders.len() == 3));
    site.wait_until_healed();
    writers.into_iter().for_each(Worker::finish);
    ledger.check(&log);
    wait_until("status to be content", || site.try_admin("status").0);
}

pub fn status_names_a_blocked_file_and_giving_up_frees_it() {
    let site = Site::new(Plan { chunkds: 5, ..Plan::SMALL });
    let (ledger, log) = (Ledger::default(), site.mount("a").dir.join("journal"));
    let first = ledger.writer(&log, Ack::Sync, 1, REST);
    wait_until("some records", || first.steps() > 3);
    first.finish();
    // The one replica left has a damaged tail, so it cannot say how long the chunk was.
    let (chunk, holders) = site.only_chunk();
    holders.iter().for_each(|holder| holder.kill());
    File::options().append(true).open(holders[0].replica(&chunk)).unwrap().write_all(b"torn").unwrap();
    site.start(&holders[0]);

    let mut writers = vec![ledger.writer(&log, Ack::Sync, 1, REST)];
    let report = call_for_help(&site, "/journal");
    assert_eq!(writers[0].steps(), 0);
    for dead in &holders[1..] {
        let command = format!("give-up {}", dead.address);
        assert!(report.contains(&format!("cairn {command}")), "{report}");
        site.admin(&command);
    }
    Worker::wait_for_progress(&mut writers, 3);
    writers.into_iter().for_each(Worker::finish);
    ledger.check(&site.mount("b").dir.join("journal"));
    site.wait_until_healed();
    wait_until("status to be content", || site.try_admin("status").0);
}

pub fn a_chunk_with_no_live_copy_fails_at_once_and_returns_with_its_chunkd() {
    let site = Site::new(Plan { chunkds: 5, ..Plan::SMALL });
    site.mount("a");
    let data = site.store("a/file", 0, MIB);
    let (_, holders) = site.only_chunk();
    holders.iter().for_each(|holder| holder.kill());
    site.wait_for_status("the chunk to count as lost", |status| status["chunks"]["lost"] == 1);
    call_for_help(&site, "/file");
    let (file, began) = (site.mount("b").dir.join("file"), Instant::now());
    assert_eq!(fs::read(&file).unwrap_err().raw_os_error(), Some(libc::EIO));
    assert!(began.elapsed() < Duration::from_secs(30), "it waited for the mount's timeout");
    site.start(&holders[0]);
    site.wait_until_healed();
    site.assert_reads("b/file", &data);
    assert!(site.holds(1, 3));
}

fn write(site: &Site, path: &str, data: &[u8]) -> io::Result<()> {
    let mut file = File::create(site.path(path))?;
    file.write_all(data)?;
    close(file)
}

pub fn a_full_cluster_gives_enospc_until_something_is_deleted() {
    let site = Site::new(Plan { chunkd_flags: "--capacity 16MiB", ..Plan::SMALL });
    site.mount("a");
    let (kept, big) = (site.store("a/kept", 0, MIB), noise(1, 20 * MIB));
    assert_eq!(write(&site, "a/big", &big).unwrap_err().raw_os_error(), Some(libc::ENOSPC));
    site.mount("b");
    site.assert_reads("b/kept", &kept);
    assert!(big.starts_with(&fs::read(site.path("b/big")).unwrap()));
    call_for_help(&site, "full");
    fs::remove_file(site.path("a/big")).unwrap();
    site.wait_for_status("the space to come back", |status| {
        site.chunkds.iter().all(|chunkd| chunkd.status_in(status)["free_bytes"].as_u64() > Some(12 << 20))
    });
    write(&site, "a/small", &big[..4 * MIB]).unwrap();
    site.assert_reads("b/small", &big[..4 * MIB]);
}

pub fn accepted_writes_outlast_another_program_that_fills_every_disk() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("for n in 1 2 3; do mkdir chunkd-$n; mount -t tmpfs -o size=1g,mode=700 tmpfs chunkd-$n; done");
    let site = Site::in_sandbox(sandbox, Plan { network: true, ..Plan::SMALL });
    let (mount, data) = (site.mount("a"), noise(1, 200_000));
    let resize =
        |size: &str| site.sh(&format!("for n in 1 2 3; do mount -o remount,size={size} chunkd-$n; done"));
    // The disks change while the mount cannot hear of it, and has a promise.
    let write_unawares = |name: &str, change: &dyn Fn()| {
        let mut file = File::create(mount.dir.join(name)).unwrap();
        file.write_all(&data[..100_000]).unwrap();
        file.sync_all().unwrap();
        site.masters[0].pid().pause();
        change();
        sleep(Duration::from_secs(1));
        file.write_all(&data[100_000..]).unwrap();
        site.masters[0].pid().resume();
        file
    };

    // Into the reserve: the write lands there, and later ones are refused.
    close(write_unawares("reserve", &|| drop(resize("400m")))).unwrap();
    site.assert_reads("a/reserve", &data);
    wait_until("writes to be refused", || write(&site, "a/refused", b"x").is_err());
    resize("1g");
    wait_until("writes to be taken", || write(&site, "a/refused", b"x").is_ok());

    // To the last byte: the write waits for room.
    let file = write_unawares("full", &|| {
        resize("8m");
        site.sh("for n in 1 2 3; do ! cat /dev/zero >chunkd-$n/filler; done");
    });
    // A command that inherited the descriptor would wait for the write too.
    let descriptor = format!("/proc/self/fd/{}", file.as_raw_fd());
    let closing = std::thread::spawn(|| close(file));
    wait_until("the close to begin", || !fs::read_link(&descriptor).is_ok_and(|path| path.ends_with("full")));
    call_for_help(&site, "full");
    assert!(!closing.is_finished());
    site.sh("rm chunkd-?/filler");
    resize("1g");
    closing.join().unwrap().unwrap();
    site.assert_reads("a/full", &data);
}

pub fn a_file_whose_writes_wait_for_space_can_be_listed_and_deleted() {
    let sandbox = Sandbox::new();
    sandbox.sh("for n in 1 2; do mkdir chunkd-$n; mount -t tmpfs -o size=1g,mode=700 tmpfs chunkd-$n; done");
    let site = Site::in_sandbox(sandbox, Plan { chunkds: 2, network: true, ..Plan::SMALL });
    let path = site.mount("a").dir.join("runaway");
    let mut file = File::options().create(true).append(true).open(&path).unwrap();
    file.write_all(&noise(1, 100_000)).unwrap();
    file.sync_all().unwrap();
    site.masters[0].pid().pause();
    site.sh("for n in 1 2; do mount -o remount,size=8m chunkd-$n; ! cat /dev/zero >chunkd-$n/filler; done");
    file.write_all(&noise(2, 3 * MIB)).unwrap();
    site.masters[0].pid().resume();

    assert_eq!(fs::metadata(&path).unwrap().len(), 100_000 + 3 * MIB as u64);
    let refusal = (3..).find_map(|seed| file.write_all(&noise(seed, MIB)).err()).unwrap();
    assert_eq!(refusal.raw_os_error(), Some(libc::ENOSPC));
    fs::remove_file(&path).unwrap();
    for chunkd in &site.chunkds {
        fs::remove_file(chunkd.dir.join("filler")).unwrap();
        rustix::mount::mount_remount(&chunkd.dir, rustix::mount::MountFlags::empty(), "size=1g").unwrap();
    }
    close(file).unwrap();
}

pub fn a_disk_that_fills_up_is_left_out() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir chunkd-1; mount -t tmpfs -o size=1g,mode=700 tmpfs chunkd-1");
    let site = Site::in_sandbox(sandbox, Plan { chunkds: 4, network: true, ..Plan::SMALL });
    let full = &site.chunkds[0];
    let (ledger, log) = (Ledger::default(), site.mount_on("a", &full.name).dir.join("log"));
    let mut writers = vec![ledger.writer(&log, Ack::Sync, 20, REST)];
    Worker::wait_for_progress(&mut writers, 3);
    assert_eq!(full.chunks().len(), 1);

    site.sh("mount -o remount,size=8m chunkd-1; ! cat /dev/zero > chunkd-1/filler");
    Worker::wait_for_progress(&mut writers, 20);
    site.wait_for_status("the chunkd to be up and full", |status| {
        full.status_in(status)["up"] == true && full.status_in(status)["free_bytes"] == 0
    });
    let before = full.chunks();
    (0..5).for_each(|n| drop(site.store(&format!("a/{n}"), n, MIB)));
    assert!(full.chunks().is_subset(&before), "a full disk got new chunks");
    writers.into_iter().for_each(Worker::finish);
    ledger.check(&log);
    site.wait_until_healed();
    site.admin("fsck");
}
