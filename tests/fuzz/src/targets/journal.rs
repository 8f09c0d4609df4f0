//! The journal's frames, checkpoints and file names.

use super::{join, positions, scratch, split, word};
use crate::target::{ALLOWANCE, Target};
use cairn_journal::{Follower, Owner, Reader, Writer};
use std::{fs, io::Write};

const HEADER: usize = 36;

fn mend_frames(bytes: &mut [u8]) {
    for at in positions(bytes, b"CRNJ").into_iter().rev() {
        let Some((header, rest)) = bytes[at..].split_at_mut_checked(HEADER) else { continue };
        if let Some(payload) = word(header, 8).and_then(|len| rest.get(..len)) {
            header[28..32].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
        }
        let sum = crc32fast::hash(&header[..32]);
        header[32..].copy_from_slice(&sum.to_le_bytes());
    }
}

/// Writers' ids are random, which would make one run differ from the next.
fn with_fixed_writer(mut bytes: Vec<u8>) -> Vec<u8> {
    for at in positions(&bytes, b"CRNJ") {
        bytes[at + 20..at + 28].fill(1);
    }
    mend_frames(&mut bytes);
    bytes
}

fn logs() -> cairn_journal::Result<Vec<Vec<u8>>> {
    let directory = scratch();
    let path = directory.path().join("log");
    let mut writer = Writer::open(&path)?;
    writer.append_all([&b"first"[..], b"", &[7; 200]])?;
    let plain = with_fixed_writer(fs::read(&path).expect("it was just written"));
    // A record that holds frames is itself cut into several.
    writer.append(&plain)?;
    let nested = with_fixed_writer(fs::read(&path).expect("it was just written"));
    Ok(vec![[&plain[..plain.len() - 50], &plain].concat(), plain, nested])
}

pub const LOG: Target = Target {
    name: "journal-log",
    examples: || logs().expect("the directory can be written"),
    mend: |input| mend_frames(input),
    run: |input| {
        let directory = scratch();
        let path = directory.path().join("log");
        let mut file = fs::File::create(&path).expect("the directory is new");
        let (mut reader, mut last_end) = (Reader::open(&path).expect("it is there"), 0);
        // In two parts, as a reader that follows the file would meet it.
        for part in <[_; 2]>::from(input.split_at(crc32fast::hash(input) as usize % (input.len() + 1))) {
            file.write_all(part).expect("there is room");
            while let Ok(Some(record)) = reader.read() {
                assert!(record.end > last_end && record.end <= input.len() as u64);
                last_end = record.end;
            }
        }
        last_end > 0
    },
    allowance: ALLOWANCE,
};

/// Names and contents in turn.
fn directories() -> cairn_journal::Result<Vec<Vec<u8>>> {
    let directory = scratch();
    let pack = || {
        let mut paths: Vec<_> =
            fs::read_dir(&directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        paths.sort();
        join(paths.iter().flat_map(|path| {
            let name = path.file_name().unwrap_or_default().as_encoded_bytes().to_vec();
            [name, with_fixed_writer(fs::read(path).unwrap_or_default())]
        }))
    };
    let mut owner = Owner::open(&directory, b"first", &mut Vec::new())?;
    owner.commit(&[b"a", b"b"])?;
    let young = pack();
    owner.roll_over([b"state"])?;
    owner.heartbeat()?;
    Follower::open(&directory, &mut Vec::new())?.announce(b"standby")?;
    let mut owner = Owner::open(&directory, b"second", &mut Vec::new())?;
    owner.commit(&[b"c"])?;
    owner.resign()?;
    Ok(vec![young, pack()])
}

pub const DIRECTORY: Target = Target {
    name: "journal-directory",
    examples: || directories().expect("the directory can be written"),
    mend: |input| mend_frames(input),
    run: |input| {
        let directory = scratch();
        for file in split(input).chunks_exact(2) {
            let name = String::from_utf8_lossy(file[0]).replace('/', "_");
            let _may_be_no_name = fs::write(directory.path().join(name), file[1]);
        }
        let mut records = Vec::new();
        let Ok(follower) = Follower::open(&directory, &mut records) else { return false };
        follower.take_over(b"next", &mut records).is_ok() && !records.is_empty()
    },
    allowance: ALLOWANCE,
};
