//! Disks that give back wrong bytes, or cannot keep what they were given.

use crate::{
    harness::{wait_for, wait_until},
    rig::{Ack, Ledger, Machine, Plan, Site, Worker, noise, spoil},
};
use serde_json::Value;
use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::FileExt,
    process::Child,
    rc::Rc,
    time::Duration,
};

const BLOCK: usize = 64 << 10;
/// A chunkd with little data scrubs it at a floor of 256 KiB a second, whatever its period. This much
/// takes it long enough that a test of reading cannot be passed by the scrubber.
const UNSCRUBBED: usize = 32 << 20;

/// Whether the replica holds the bytes that `spoil` would have changed.
fn has(holder: &Machine, chunk: &str, data: &[u8]) -> bool {
    fs::read(holder.replica(chunk)).is_ok_and(|bytes| bytes.windows(16).any(|window| window == &data[..16]))
}

pub fn the_scrubber_finds_damage_that_nobody_reads() {
    let site = Site::new(Plan { chunkd_flags: "--scrub-period 2s", ..Plan::SMALL });
    site.mount("a");
    let data = site.store("a/file", 0, 4 * BLOCK);
    let (chunk, holders) = site.only_chunk();
    let sound = fs::read(holders[0].replica(&chunk)).unwrap();
    spoil(&holders[0].replica(&chunk), &data[BLOCK..]);
    wait_until("a flipped bit to be mended", || has(&holders[0], &chunk, &data[BLOCK..]));
    File::options().write(true).open(holders[1].replica(&chunk)).unwrap().set_len(1000).unwrap();
    wait_until("a short file to be mended", || {
        fs::read(holders[1].replica(&chunk)).is_ok_and(|bytes| bytes.len() == sound.len())
    });
    site.wait_until_healed();
    site.admin("fsck");
}

pub fn a_read_goes_round_a_bad_block_and_has_it_repaired() {
    let site = Site::new(Plan::SMALL);
    site.mount("a");
    let data = site.store("a/file", 0, UNSCRUBBED);
    let (chunk, holders) = site.only_chunk();
    spoil(&holders[0].replica(&chunk), &data[BLOCK..]);
    site.mount_on("near", &holders[0].name);
    site.assert_reads("near/file", &data);
    wait_until("the replica to be mended", || has(&holders[0], &chunk, &data[BLOCK..]));
    site.wait_until_healed();
    site.admin("fsck");
}

pub fn replicas_that_are_all_damaged_mend_each_other() {
    let site = Site::new(Plan { chunkd_flags: "--scrub-period 2s", ..Plan::SMALL });
    site.mount("a");
    let data = site.store("a/file", 0, 8 * BLOCK);
    let (chunk, holders) = site.only_chunk();
    let places = || holders.iter().zip([0, 3 * BLOCK, 6 * BLOCK]);
    holders.iter().for_each(|holder| holder.kill());
    places().for_each(|(holder, at)| spoil(&holder.replica(&chunk), &data[at..]));
    holders.iter().for_each(|holder| site.start(holder));
    site.wait_until_all_are_up();
    site.mount("b");
    site.assert_reads("b/file", &data);
    wait_until("every replica to be mended", || {
        places().all(|(holder, at)| has(holder, &chunk, &data[at..]))
    });
    site.wait_until_healed();
    site.admin("fsck");
}

pub fn a_block_with_no_good_copy_gives_eio_and_fsck_names_it() {
    let site = Site::new(Plan::SMALL);
    site.mount("a");
    let data = site.store("a/precious", 0, 16 * BLOCK);
    let (chunk, holders) = site.only_chunk();
    let lost = 5 * BLOCK + 1000;
    holders.iter().for_each(|holder| holder.kill());
    holders.iter().for_each(|holder| spoil(&holder.replica(&chunk), &data[lost..]));
    holders.iter().for_each(|holder| site.start(holder));
    site.wait_until_all_are_up();

    let file = File::open(site.mount("b").dir.join("precious")).unwrap();
    let read = |at: usize| {
        let mut page = [0; 4096];
        file.read_exact_at(&mut page, at as u64).map(|()| assert!(page == data[at..][..4096]))
    };
    let unreadable: Vec<usize> = (0..data.len())
        .step_by(4096)
        .filter(|at| {
            read(*at).is_err_and(|error| {
                assert_eq!(error.raw_os_error(), Some(libc::EIO), "{error}");
                true
            })
        })
        .collect();
    // One block, whose size depends on how the writes were packed, and nothing around it.
    let range = unreadable[0]..unreadable[unreadable.len() - 1] + 4096;
    assert!(range.contains(&lost) && range.len() <= 8 * BLOCK, "{range:?} cannot be read");

    let (whole, report) = site.try_admin("fsck");
    let line =
        report.lines().find(|line| line.contains("/precious") && line.contains(&range.start.to_string()));
    assert!(!whole && line.is_some(), "fsck does not name {range:?}:\n{report}");
    site.wait_for_status("the chunk to count as lost", |status| status["chunks"]["lost"] == 1);
    assert!(!site.try_admin("status").0, "status must call for a person");
    assert!(site.holds(1, 3), "damaged replicas must be kept: the rest of them is sound");
}

/// Whatever is put in `a/only` has one replica.
fn site_of_last_copies() -> Site {
    let site = Site::new(Plan { chunkd_flags: "--scrub-period 2s", ..Plan::SMALL });
    site.mount("a");
    site.sh("mkdir a/only; cairn replicas a/only 1");
    site
}

fn wait_for_a_failed_repair(site: &Site) {
    let has_failed = |job: &Value| job["name"] == "repair" && job["failures"].as_u64() > Some(0);
    site.wait_for_status("a repair to fail", |status| {
        status["jobs"].as_array().unwrap().iter().any(has_failed)
    });
}

/// Every read of the chunkd's replica gives `EIO`, until this is dropped.
struct ReadErrors(Child);

impl ReadErrors {
    fn begin(site: &Site, holder: &Machine, chunk: &str) -> ReadErrors {
        let (calls, said) = ("pread64,preadv2", site.path(format!("strace-{}.log", holder.name)));
        let mut strace = site.command("strace");
        strace
            .args(["-f", "-o", "/dev/null", "-p", &holder.pid().0.to_string(), "-P"])
            .arg(holder.replica(chunk));
        strace.args(["-e", &format!("trace={calls}"), "-e", &format!("inject={calls}:error=EIO")]);
        let errors = ReadErrors(strace.stderr(File::create(&said).unwrap()).spawn().unwrap());
        wait_until("strace to attach", || fs::read_to_string(&said).unwrap().contains("attached"));
        errors
    }
}

impl Drop for ReadErrors {
    fn drop(&mut self) {
        crate::harness::Pid(self.0.id()).signal(libc::SIGTERM);
        self.0.wait().unwrap();
    }
}

pub fn repair_erases_nothing_of_a_damaged_last_copy() {
    let site = site_of_last_copies();
    let data = site.store("a/only/file", 0, 4 * BLOCK);
    let (chunk, holders) = site.only_chunk();
    let replica = holders[0].replica(&chunk);
    let sound = fs::read(&replica).unwrap();
    spoil(&replica, &data[BLOCK..]);
    let damaged = fs::read(&replica).unwrap();
    wait_for_a_failed_repair(&site);
    assert!(fs::read(&replica).unwrap() == damaged, "repair has changed the last copy");

    // As a person who has found the bit would.
    File::options().write(true).open(&replica).unwrap().write_all(&sound).unwrap();
    site.wait_until_healed();
    site.mount("b");
    site.assert_reads("b/only/file", &data);
}

pub fn an_open_last_copy_that_loses_its_first_sector_keeps_the_rest() {
    let site = site_of_last_copies();
    let data = noise(0, 16 * BLOCK);
    let mut file = File::options().create(true).append(true).open(site.path("a/only/log")).unwrap();
    data.chunks(BLOCK).for_each(|record| file.write_all(record).unwrap());
    file.sync_all().unwrap();
    drop(file);
    let (chunk, holders) = site.only_chunk();
    holders[0].kill();
    File::options().write(true).open(holders[0].replica(&chunk)).unwrap().write_all(&[0; 512]).unwrap();
    site.start(&holders[0]);
    site.wait_until_all_are_up();

    let (file, mut rest) = (File::open(site.mount("b").dir.join("only/log")).unwrap(), vec![0; 15 * BLOCK]);
    file.read_exact_at(&mut rest, BLOCK as u64).unwrap();
    assert!(rest == data[BLOCK..]);
    let (whole, report) = site.try_admin("fsck");
    assert!(!whole && report.contains("/only/log"), "{report}");
}

pub fn what_repair_cannot_use_is_kept_aside_until_the_chunk_is_whole() {
    let site = Site::new(Plan { chunkd_flags: "--scrub-period 2s", ..Plan::SMALL });
    site.mount("a");
    let data = site.store("a/file", 0, 32 * BLOCK);
    let (chunk, holders) = site.only_chunk();
    let sound = fs::read(holders[0].replica(&chunk)).unwrap();
    // One block is lost everywhere, and each replica has lost another that it can get back.
    holders.iter().for_each(|holder| holder.kill());
    let mut damaged = Vec::new();
    for (holder, block) in holders.iter().zip([9, 18, 27]) {
        spoil(&holder.replica(&chunk), &data[1000..]);
        spoil(&holder.replica(&chunk), &data[block * BLOCK..]);
        damaged.push(fs::read(holder.replica(&chunk)).unwrap());
        site.start(holder);
    }
    let aside = |holder: &Machine| holder.replica(&chunk).with_extension("aside");
    let first =
        wait_for("a file to be set aside", || holders.iter().position(|holder| aside(holder).exists()));
    let holder = &holders[first];
    assert!(fs::read(aside(holder)).unwrap() == damaged[first], "what was set aside has changed");
    let size = |path| fs::metadata(path).map_or(0, |metadata| metadata.len());
    let counts_both = |status: &Value| {
        holder.status_in(status)["used_bytes"] == size(aside(holder)) + size(holder.replica(&chunk))
    };
    site.wait_for_status("both files to count as used", counts_both);

    // As if it had died between its two renames, and with the lost block back on its disk.
    holder.kill();
    fs::remove_file(holder.replica(&chunk)).unwrap();
    fs::write(aside(holder), &sound).unwrap();
    site.start(holder);
    site.wait_until_healed();
    site.admin("fsck");
    wait_until("nothing to be left aside", || !holders.iter().any(|holder| aside(holder).exists()));
    site.wait_for_status("only the replica to count as used", counts_both);
}

pub fn a_last_copy_is_whole_once_its_read_errors_have_passed() {
    let site = site_of_last_copies();
    let data = site.store("a/only/file", 0, 4 * BLOCK);
    let (chunk, holders) = site.only_chunk();
    site.mount("b");
    let errors = ReadErrors::begin(&site, &holders[0], &chunk);
    assert_eq!(fs::read(site.path("b/only/file")).unwrap_err().raw_os_error(), Some(libc::EIO));
    wait_for_a_failed_repair(&site);
    drop(errors);
    site.assert_reads("b/only/file", &data);
    site.wait_until_healed();
    site.admin("fsck");
}

/// Leaves `a/only/log` with an open chunk whose replica gives read errors, and returns what was written to it.
fn block_a_file(site: &Site) -> (Vec<u8>, Rc<Machine>, ReadErrors) {
    let (data, mut file) = (noise(0, 4 * BLOCK), File::create_new(site.path("a/only/log")).unwrap());
    file.write_all(&data).unwrap();
    file.sync_all().unwrap();
    let (chunk, holders) = site.only_chunk();
    // After a restart, only the disk knows how long the replica is.
    site.masters[0].pid().pause();
    holders[0].kill();
    site.start(&holders[0]);
    let errors = ReadErrors::begin(site, &holders[0], &chunk);
    site.masters[0].pid().resume();
    site.wait_for_status("the file to be blocked", |status| {
        status["blocked"][0]["why"].as_str().is_some_and(|why| why.contains("read errors"))
    });
    (data, holders[0].clone(), errors)
}

pub fn a_seal_waits_for_a_tail_that_cannot_be_read() {
    let site = site_of_last_copies();
    let (data, _, errors) = block_a_file(&site);
    drop(errors);
    site.mount("b");
    site.assert_reads("b/only/log", &data);
}

pub fn a_new_leader_does_not_call_a_blocked_file_well() {
    let site = site_of_last_copies();
    let (_, _, _errors) = block_a_file(&site);
    site.masters[0].kill();
    site.start(&site.masters[0]);
    site.wait_until_all_are_up();
    let (well, report) = site.try_admin("status");
    assert!(!well && report.contains("/only/log"), "{report}");
}

pub fn a_file_that_is_slow_to_seal_holds_back_no_other_lapsed_lock() {
    let site = site_of_last_copies();
    let (first, second) = (site.mount("first"), site.mount("second"));
    let holding = |script: &str| format!("({script}; exec sleep 300) &>/dev/null &");
    site.sh(&holding("exec 3>>first/only/log; flock 3; head -c 100k /dev/urandom >&3; touch first-holds"));
    site.sh(&holding("exec 3>>second/other; flock 3; touch second-holds"));
    wait_until("both locks", || site.path("first-holds").exists() && site.path("second-holds").exists());
    // A seal writes the replica's index, and here waits a minute for that.
    let (chunk, holders) = site.only_chunk();
    site.delay_calls(&holders[0], "pwrite64", Some(&holders[0].replica(&chunk)), "600s");
    first.signal(libc::SIGSTOP);
    std::thread::sleep(Duration::from_secs(4));
    second.signal(libc::SIGSTOP);
    site.sh("flock -w 25 a/other true; if flock -n a/only/log true; then exit 1; fi");
    first.signal(libc::SIGCONT);
    second.signal(libc::SIGCONT);
}

pub fn giving_up_a_disk_that_cannot_read_frees_the_file() {
    let site = site_of_last_copies();
    let (_, holder, _errors) = block_a_file(&site);
    holder.pid().signal(libc::SIGSTOP);
    wait_until("the chunkd to be given up", || site.try_admin(&format!("give-up {}", holder.address)).0);
    holder.pid().resume();
    site.sh("echo more >> a/only/log; sync a/only/log");
}

pub fn a_failed_sync_is_not_tried_again_and_its_disk_gets_no_new_chunks() {
    let site = Site::new(Plan { chunkds: 4, ..Plan::SMALL });
    let victim = &site.chunkds[0];
    let log = site.mount_on("a", &victim.name).dir.join("log");
    victim.kill();
    // With -D the chunkd is still the process that was started. With -y each call names its file.
    site.start_under(victim, "strace -D -f -y -o syncs -e trace=fdatasync -e inject=fdatasync:error=EIO");
    site.wait_until_all_are_up();
    site.sh("touch a/log");
    let ledger = Ledger::default();
    let mut writers = vec![ledger.writer(&log, Ack::Sync, 1, Duration::from_millis(50))];
    site.wait_for_status("the disk to count as failing", |status| {
        victim.status_in(status)["failing"] == true
    });
    Worker::wait_for_progress(&mut writers, 20);
    writers.into_iter().for_each(Worker::finish);
    ledger.check(&log);

    let before = victim.chunks();
    (0..5).for_each(|n| drop(site.store(&format!("a/{n}"), n, BLOCK)));
    assert!(victim.chunks().is_subset(&before), "a failing disk got new chunks");
    let syncs = fs::read_to_string(site.path("syncs")).unwrap();
    let mut synced: Vec<&str> = syncs.split(['<', '>']).filter(|word| word.ends_with(".chunk")).collect();
    synced.sort();
    assert!(!synced.is_empty() && synced.windows(2).all(|pair| pair[0] != pair[1]), "{syncs}");
    site.wait_until_healed();
}
