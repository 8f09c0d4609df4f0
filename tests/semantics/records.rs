//! Lines that say who wrote them and in what order, so that a file of them can be checked.

use crate::calls::*;
use std::path::Path;

/// A line of `len` bytes, at least 16, with no NUL in it.
pub fn record(writer: usize, number: usize, len: usize) -> Vec<u8> {
    let mut line = format!("{writer:03} {number:06} ").into_bytes();
    line.resize(len - 1, b'a' + ((writer + number) % 26) as u8);
    line.push(b'\n');
    line
}

/// Appends `count` records, whose lengths go round `lens`.
pub fn append_records(path: &Path, writer: usize, count: usize, lens: &[usize]) {
    let file = open(path, APPEND);
    for number in 0..count {
        write(&file, &record(writer, number, lens[number % lens.len()])).unwrap();
    }
    close(file).unwrap();
}

/// Checks that `bytes` is nothing but whole records, each writer's in order and without a gap.
/// Gives how many there are of each writer.
#[track_caller]
pub fn count_records(mut bytes: &[u8], writers: usize, lens: &[usize]) -> Vec<usize> {
    let mut counts = vec![0; writers];
    while !bytes.is_empty() {
        let head = String::from_utf8_lossy(&bytes[..bytes.len().min(11)]);
        let Some(writer) = head.get(..3).and_then(|digits| digits.parse::<usize>().ok()) else {
            panic!("after {counts:?} records, {head:?} starts none");
        };
        let expected = record(writer, counts[writer], lens[counts[writer] % lens.len()]);
        let Some(rest) = bytes.strip_prefix(expected.as_slice()) else {
            panic!("after {counts:?} records, {head:?} is torn or out of order");
        };
        bytes = rest;
        counts[writer] += 1;
    }
    counts
}
