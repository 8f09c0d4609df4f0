//! Owners, followers and roll-over.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use cairn_journal::{Epoch, Error, Follower, Owner, Takeover};

type Records = Vec<Vec<u8>>;

fn own(dir: impl AsRef<Path>) -> Owner {
    Owner::open(dir, b"owner", &mut Records::new()).unwrap()
}

fn replay(dir: impl AsRef<Path>) -> Records {
    let mut records = Records::new();
    Follower::open(dir, &mut records).unwrap();
    records
}

fn files(dir: impl AsRef<Path>, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.extension().unwrap() == extension).collect();
    paths.sort();
    paths
}

#[test]
fn a_deposed_owner_can_neither_commit_nor_check_nor_roll_over() {
    let attempts: [fn(&mut Owner) -> cairn_journal::Result<()>; 4] = [
        |old| old.commit(&[b"late"]),
        |old| old.check(),
        |old| old.heartbeat(),
        |old| old.roll_over([b"late"]),
    ];
    for attempt in attempts {
        let dir = tempfile::tempdir().unwrap();
        let mut old = own(&dir);
        old.commit(&[b"a"]).unwrap();
        let mut new = own(&dir);
        assert!(matches!(attempt(&mut old), Err(Error::Deposed(Epoch(2)))));
        assert!(matches!(old.check(), Err(Error::Failed(_))));
        new.commit(&[b"b"]).unwrap();
        assert_eq!(replay(&dir), [b"a", b"b"]);
    }
}

#[test]
fn an_owner_is_deposed_even_if_its_segment_is_long_gone() {
    let dir = tempfile::tempdir().unwrap();
    let mut old = own(&dir);
    let mut new = own(&dir);
    new.roll_over([b"a"]).unwrap();
    new.roll_over([b"b"]).unwrap();
    assert!(matches!(old.commit(&[b"late"]), Err(Error::Deposed(_))));
    assert_eq!(replay(&dir), [b"b"]);
}

#[test]
fn the_first_of_two_takeovers_wins() {
    let dir = tempfile::tempdir().unwrap();
    let state = &mut Records::new();
    let [first, second] = [(); 2].map(|()| Follower::open(&dir, state).unwrap());
    let Takeover::Won(mut owner) = first.take_over(b"first", state).unwrap() else { panic!("lost") };
    let Takeover::Lost(mut second) = second.take_over(b"second", state).unwrap() else { panic!("won") };
    assert_eq!(second.term().unwrap().note, b"first");
    second.announce(b"second").unwrap();
    owner.commit(&[b"a"]).unwrap();
    assert!(owner.standbys().eq([b"second"]));
    owner.resign().unwrap();
    second.catch_up(state).unwrap();
    assert_eq!(second.term(), None);
}

#[test]
fn a_pointer_voids_the_takeover_behind_it_even_if_the_owner_died_before_confirming() {
    let (dir, saved) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let mut owner = own(&dir);
    owner.commit(&[b"a"]).unwrap();
    let state = &mut Records::new();
    let follower = Follower::open(&dir, state).unwrap();
    let old = ["log", "checkpoint", "confirmed"].map(|extension| files(&dir, extension).pop().unwrap());
    let copy = |path: &Path| saved.path().join(path.file_name().unwrap());
    old.iter().for_each(|path| fs::hard_link(path, copy(path)).unwrap());
    owner.roll_over([b"a"]).unwrap();
    fs::remove_file(&files(&dir, "confirmed")[0]).unwrap();
    old.iter().for_each(|path| fs::hard_link(copy(path), path).unwrap());

    assert!(matches!(follower.take_over(b"", state).unwrap(), Takeover::Lost(_)));
    owner.commit(&[b"b"]).unwrap();
    assert_eq!(replay(&dir), [b"a", b"b"]);
}

#[test]
fn commits_during_a_roll_over_survive_it_and_a_follower_left_behind_starts_again() {
    let dir = tempfile::tempdir().unwrap();
    let mut owner = own(&dir);
    let state = &mut Records::new();
    let mut follower = Follower::open(&dir, state).unwrap();
    owner.commit(&[b"a"]).unwrap();
    owner.roll_over([b"A"]).unwrap();
    let (feed, checkpoint) = mpsc::channel();
    owner.begin_roll_over(checkpoint).unwrap();
    owner.commit(&[b"b"]).unwrap();
    feed.send(b"A").unwrap();
    drop(feed);
    while owner.is_rolling_over() {
        owner.heartbeat().unwrap();
    }
    owner.commit(&[b"c"]).unwrap();
    follower.catch_up(state).unwrap();
    assert_eq!(*state, [b"A", b"b", b"c"]);
    assert_eq!((files(&dir, "log").len(), files(&dir, "checkpoint").len()), (2, 1));
}

#[test]
fn a_lost_or_short_checkpoint_is_an_error_and_never_an_empty_journal() {
    let dir = tempfile::tempdir().unwrap();
    own(&dir).roll_over([b"a"]).unwrap();
    let checkpoint = &files(&dir, "checkpoint")[0];
    fs::write(checkpoint, &fs::read(checkpoint).unwrap()[..37]).unwrap();
    assert!(matches!(Follower::open(&dir, &mut Records::new()), Err(Error::Damaged { .. })));
    fs::remove_file(checkpoint).unwrap();
    assert!(Follower::open(&dir, &mut Records::new()).unwrap_err().is_not_found());
    fs::remove_file(&files(&dir, "confirmed")[0]).unwrap();
    assert!(Follower::open(&dir, &mut Records::new()).unwrap_err().is_not_found());
}

/// Each record holds its own position, so a fork or a loss shows as a record out of place.
#[test]
fn rivals_that_keep_deposing_each_other_lose_no_commit() {
    let dir = tempfile::tempdir().unwrap();
    let rival = |name: u8| {
        let mut acknowledged = Vec::new();
        while acknowledged.len() < 60 {
            let mut state = Records::new();
            let mut owner = Owner::open(&dir, &[name], &mut state).unwrap();
            for turn in 0..5 {
                let record = format!("{} by {name}", state.len()).into_bytes();
                if owner.commit(&[&record]).is_err() {
                    break;
                }
                acknowledged.push((state.len(), record.clone()));
                state.push(record);
                if turn == 1 && owner.begin_roll_over(state.clone()).is_err() {
                    break;
                }
            }
            std::thread::sleep(std::time::Duration::from_millis(u64::from(name) * 5));
        }
        acknowledged
    };
    let acknowledged = std::thread::scope(|scope| {
        [1, 2, 3].map(|name| scope.spawn(move || rival(name))).map(|thread| thread.join().unwrap()).concat()
    });
    let records = replay(&dir);
    for (position, record) in acknowledged {
        assert_eq!(records[position], record);
    }
}

/// Runs `unsynced`, and takes back what it appended, as power loss on every replica would.
fn cut_power_after(dir: impl AsRef<Path>, unsynced: impl FnOnce()) {
    let log = fs::File::options().write(true).open(files(dir, "log").pop().unwrap()).unwrap();
    let synced = log.metadata().unwrap().len();
    unsynced();
    log.set_len(synced).unwrap();
}

#[test]
fn an_owner_does_not_miss_a_takeover_that_lies_where_lost_bytes_were() {
    let attempts: [fn(&mut Owner) -> cairn_journal::Result<()>; 2] =
        [|old| old.check(), |old| old.commit(&[b"late"])];
    for attempt in attempts {
        let dir = tempfile::tempdir().unwrap();
        let mut old = own(&dir);
        cut_power_after(&dir, || {
            Follower::open(&dir, &mut Records::new()).unwrap().announce(b"owner").unwrap();
            old.check().unwrap();
        });
        let _new = own(&dir);
        assert!(attempt(&mut old).is_err());
    }
}

#[test]
fn a_follower_that_has_read_lost_bytes_does_not_win_an_epoch_that_is_taken() {
    let dir = tempfile::tempdir().unwrap();
    let _first = own(&dir);
    let state = &mut Records::new();
    let mut follower = Follower::open(&dir, state).unwrap();
    cut_power_after(&dir, || {
        (0..2).for_each(|_| follower.announce(b"owner").unwrap());
        follower.catch_up(state).unwrap();
    });
    // The takeover and this record fill just the room of the two announcements.
    own(&dir).commit(&[b"kept!"]).unwrap();
    let error = follower.take_over(b"", state).unwrap_err();
    assert!(error.to_string().contains("as after a power cut"), "{error}");
    assert_eq!(replay(&dir), [b"kept!"]);
}

#[test]
fn a_follower_whose_directory_has_gone_does_not_begin_a_new_journal() {
    let root = tempfile::tempdir().unwrap();
    let dir = root.path().join("journal");
    let mut owner = own(&dir);
    let state = &mut Records::new();
    let mut follower = Follower::open(&dir, state).unwrap();
    owner.roll_over([b"a"]).unwrap();
    fs::rename(&dir, root.path().join("unmounted")).unwrap();
    assert!(follower.catch_up(state).unwrap_err().is_not_found());
    assert!(!dir.exists());
}
