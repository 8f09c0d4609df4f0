//! Small files share chunks, and the space of those that are deleted comes back.

use crate::{calls::*, harness::wait_until, mounts::Mounts};

const FILES: u64 = 200;
const LEN: usize = 20_000;

fn with_small_files() -> Mounts {
    let mounts = Mounts::without_trash();
    (0..FILES).for_each(|number| put(&mounts.a.join(number.to_string()), noise(number, LEN)));
    mounts
}

#[test]
fn dead_space_comes_back_and_what_a_snapshot_has_stays() {
    let mounts = with_small_files();
    assert!(mounts.replicas().len() < 30, "{:?}", mounts.replicas());
    mounts.sh("cairn snapshot a/1 a/snapshot; cp a/2 a/copy");
    let reader = open(&mounts.b.join("190"), libc::O_RDONLY);
    assert_same(&read_at(&reader, 0, 100).unwrap(), &noise(190, LEN)[..100]);
    for number in (0..FILES).filter(|number| number % 10 > 0) {
        put(&mounts.a.join(number.to_string()), "");
    }
    let live = 3 * (FILES as usize / 10 + 2) * LEN;
    wait_until("the space to come back", || mounts.stored_bytes() < live * 11 / 10);
    for number in (0..FILES).step_by(10) {
        assert_holds(&mounts.b.join(number.to_string()), &noise(number, LEN));
    }
    assert_holds(&mounts.b.join("snapshot"), &noise(1, LEN));
    assert_holds(&mounts.b.join("copy"), &noise(2, LEN));
    assert_same(&read_at(&reader, 0, LEN).unwrap(), &noise(190, LEN));
    mounts.sh("cairn fsck --dir data");
}

#[test]
fn a_packed_file_gets_a_replica_count_of_its_own() {
    let mounts = with_small_files();
    mounts.sh("cairn replicas a/7 1");
    wait_until("it to move out", || mounts.replica_counts(&mounts.b.join("7")) == [1]);
    for number in [6, 7, 8] {
        let path = mounts.b.join(number.to_string());
        assert_eq!(mounts.replica_counts(&path), [if number == 7 { 1 } else { 3 }]);
        assert_holds(&path, &noise(number, LEN));
    }
}
