//! Work that keeps the masters' tables and logs from growing without end.

use crate::{
    harness::wait_until,
    rig::{Machine, Plan, Site},
};
use std::{ffi::CString, fs, os::unix::ffi::OsStrExt, path::Path};

pub fn runs_of_tiny_chunks_are_merged() {
    let site = Site::new(Plan::SMALL);
    site.mount("a");
    site.mount("b");
    // Renaming a file over another seals its chunk, so each line gets a chunk of its own.
    let expected = site.sh("for n in $(seq 16); do
            echo line $n | tee -a a/log; touch a/other; mv a/log a/other; mv a/other a/log
        done");
    site.assert_reads("b/log", expected.as_bytes());
    site.wait_for_status("the chunks to be merged", |status| {
        let jobs = status["jobs"].as_array().unwrap();
        jobs.iter().any(|job| job["name"] == "merge" && job["done"].as_u64() >= Some(8))
    });
    wait_until("the tiny replicas to go", || (1..=8).any(|chunks| site.holds(chunks, 3)));
    site.sh("echo more >> b/log");
    for path in ["a/log", "b/log"] {
        site.assert_reads(path, format!("{expected}more\n").as_bytes());
    }
    site.admin("fsck");
}

/// Gives the file an attribute of 60 KB, which goes through the masters' log.
fn burden(path: &Path) {
    fs::write(path, "").unwrap();
    let (path, value) = (CString::new(path.as_os_str().as_bytes()).unwrap(), [7u8; 60_000]);
    // SAFETY: both strings end in NUL, and the length is that of `value`.
    let result =
        unsafe { libc::setxattr(path.as_ptr(), c"user.a".as_ptr(), value.as_ptr().cast(), value.len(), 0) };
    assert_eq!(result, 0, "{}", std::io::Error::last_os_error());
}

fn has_first_segment(master: &Machine) -> bool {
    master.dir.join("log-0000000000000001").exists()
}

pub fn a_new_master_catches_up_after_the_log_was_compacted() {
    let mut site = Site::new(Plan { masters: 3, ..Plan::SMALL });
    let a = site.mount("a").dir.clone();
    let data = site.store("a/first", 0, 100_000);
    let [first, second, absent] = [0, 1, 2].map(|place| site.masters[place].clone());
    assert!(has_first_segment(&first) && has_first_segment(&second));
    absent.kill();
    // A segment holds 8 MiB, a checkpoint is due at 16 MiB, and 1,000 entries are kept behind it.
    (0..150).for_each(|n| burden(&a.join(format!("early-{n}"))));
    (0..1000).for_each(|n| fs::create_dir(a.join(format!("directory-{n}"))).unwrap());
    (0..150).for_each(|n| burden(&a.join(format!("late-{n}"))));
    wait_until("the start of the log to go", || !has_first_segment(&first) && !has_first_segment(&second));

    site.start(&absent);
    let new = site.prepare_master("");
    site.start(&new);
    wait_until("the new master to listen", || std::net::TcpStream::connect(&new.address).is_ok());
    site.admin(&format!("add-master {}", new.address));
    // That leaves the two that never saw the log's start.
    for old in [&first, &second] {
        site.admin(&format!("remove-master {}", old.address));
        old.kill();
    }
    site.mount("b");
    assert_eq!(fs::read_dir(site.path("b")).unwrap().count(), 1301);
    site.admin(&format!("remove-master {}", absent.address));
    absent.kill();
    site.sh("rmdir b/directory-0");
    assert_eq!(fs::read_dir(&a).unwrap().count(), 1300);
    site.assert_reads("b/first", &data);
}
