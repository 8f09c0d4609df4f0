//! The framed log, with many writers and no owner.

use std::fs;
use std::path::Path;
use std::time::Duration;

use cairn_journal::{Error, Reader, Result, Writer};

fn replay(path: &Path) -> Result<Vec<Vec<u8>>> {
    let mut reader = Reader::open(path)?;
    std::iter::from_fn(|| reader.read().transpose()).map(|record| Ok(record?.data)).collect()
}

fn encoded(records: &[&[u8]]) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    Writer::open(file.path()).unwrap().append_all(records).unwrap();
    fs::read(file.path()).unwrap()
}

fn decoded(bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(file.path(), bytes).unwrap();
    replay(file.path())
}

#[test]
fn a_follower_sees_concurrent_records_whole_and_in_the_order_of_a_replay() {
    const SIZES: [usize; 7] = [1, 100, 524_251, 524_252, 524_253, 1_300_000, 7];
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut follower = Reader::open(file.path()).unwrap();
    let followed: Vec<_> = std::thread::scope(|scope| {
        for byte in 0..4 {
            let mut writer = Writer::open(file.path()).unwrap();
            scope.spawn(move || writer.append_all(SIZES.map(|size| vec![byte; size])).unwrap());
        }
        (0..28).map(|_| follower.wait(Duration::from_secs(60)).unwrap().unwrap().data).collect()
    });
    assert!(followed == replay(file.path()).unwrap());
    for byte in 0..4 {
        let own = followed.iter().filter(|record| record[0] == byte);
        assert!(own.eq(&SIZES.map(|size| vec![byte; size])));
    }
}

#[test]
fn a_write_cut_at_any_byte_hides_only_itself() {
    // The torn record holds a log itself, whose frames must not come to life.
    let torn = encoded(&[&encoded(&[b"inner", b"records"])]);
    for cut in 0..torn.len() {
        let mut bytes = [&encoded(&[b"before"]), &torn[..cut]].concat();
        assert_eq!(decoded(&bytes).unwrap(), [b"before"], "cut at {cut}");
        bytes.extend(encoded(&[b""]));
        assert_eq!(decoded(&bytes).unwrap(), [&b"before"[..], b""], "cut at {cut}");
    }
}

/// Releases up to 0.8.0 wrote one such frame in 256.
#[test]
fn a_long_frame_whose_header_ends_in_the_start_of_another_is_read_whole() {
    let inner = encoded(&[&[7; 400_000]]);
    let mut bytes = encoded(&[&inner]);
    // The first frame ends after the inner header's first byte.
    let header = &mut bytes[37..73];
    let flags = header[6];
    let ends_in_magic = |unused: u16| {
        header[6..8].copy_from_slice(&(unused << 2 | u16::from(flags)).to_le_bytes());
        let checksum = crc32fast::hash(&header[..32]);
        header[32..].copy_from_slice(&checksum.to_le_bytes());
        header[35] == b'C'
    };
    assert!((0..1 << 14).any(ends_in_magic));
    assert!(decoded(&bytes).unwrap() == [inner]);
}

#[test]
fn a_record_may_hold_a_log() {
    let inner = encoded(&[b"a", b"", b"b"]);
    assert_eq!(decoded(&encoded(&[&inner])).unwrap(), [inner]);
}

#[test]
fn any_changed_byte_is_an_error() {
    let bytes = encoded(&[b"first", b"second"]);
    for at in 0..bytes.len() {
        let mut bytes = bytes.clone();
        bytes[at] ^= 0x10;
        assert!(decoded(&bytes).is_err(), "byte {at}");
    }
}

#[test]
fn other_files_and_later_versions_are_refused_by_name() {
    assert!(matches!(decoded(b"hello\n"), Err(Error::Damaged { offset: 0, .. })));
    assert!(decoded(b"CRNJ\x02").unwrap_err().to_string().contains("version 2"));
}

#[test]
fn a_reader_is_told_when_records_that_it_read_were_taken_back() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(file.path(), encoded(&[b"lost"])).unwrap();
    let mut reader = Reader::open(file.path()).unwrap();
    reader.read().unwrap().unwrap();
    fs::write(file.path(), b"").unwrap();
    assert!(reader.sync().is_err());
    fs::write(file.path(), encoded(&[b"lost", b"next"])).unwrap();
    assert!(reader.read().unwrap_err().to_string().contains("as after a power cut"));
}

#[test]
fn half_a_frame_that_was_taken_back_hides_nothing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(file.path(), &encoded(&[b"lost"])[..38]).unwrap();
    let mut reader = Reader::open(file.path()).unwrap();
    assert_eq!(reader.read().unwrap(), None);
    fs::write(file.path(), encoded(&[b"", b"next"])).unwrap();
    assert_eq!(reader.read().unwrap().unwrap().data, b"");
}
