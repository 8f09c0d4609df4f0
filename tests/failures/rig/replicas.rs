//! What is really on the chunkds' disks, and damage to it.

use super::{Machine, Site};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::Write,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    rc::Rc,
};

/// Bytes that do not compress, so that a replica holds them as they are.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    SmallRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

/// Flips a bit in a replica, where it holds the start of `data`.
#[track_caller]
pub fn spoil(replica: &Path, data: &[u8]) {
    let at = fs::read(replica).unwrap().windows(16).position(|window| window == &data[..16]).unwrap();
    let file = File::options().write(true).open(replica).unwrap();
    file.write_all_at(&[data[0] ^ 1], at as u64).unwrap();
    file.sync_all().unwrap();
}

impl Machine {
    /// The ids of the chunks in a chunkd's directory.
    pub fn chunks(&self) -> BTreeSet<String> {
        let names = fs::read_dir(&self.dir).into_iter().flatten().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| Some(name.to_str()?.strip_suffix(".chunk")?.to_owned())).collect()
    }

    pub fn replica(&self, chunk: &str) -> PathBuf {
        self.dir.join(format!("{chunk}.chunk"))
    }
}

impl Site {
    /// Each chunk, with the chunkds that are on and have a file for it.
    pub fn holders(&self) -> BTreeMap<String, Vec<Rc<Machine>>> {
        let mut holders = BTreeMap::<_, Vec<_>>::new();
        for chunkd in self.chunkds.iter().filter(|chunkd| chunkd.is_on()) {
            for chunk in chunkd.chunks() {
                holders.entry(chunk).or_default().push(chunkd.clone());
            }
        }
        holders
    }

    /// The same, where there is a single chunk.
    #[track_caller]
    pub fn only_chunk(&self) -> (String, Vec<Rc<Machine>>) {
        let mut holders = self.holders();
        assert_eq!(holders.len(), 1, "chunks: {:?}", holders.keys());
        holders.pop_first().unwrap()
    }

    /// Whether there are `chunks` chunks, each on exactly `copies` chunkds.
    pub fn holds(&self, chunks: usize, copies: usize) -> bool {
        let holders = self.holders();
        holders.len() == chunks && holders.values().all(|holders| holders.len() == copies)
    }

    /// Writes a file of noise and seals it, so that its chunks are its own and none is open.
    #[track_caller]
    pub fn store(&self, path: &str, seed: u64, len: usize) -> Vec<u8> {
        let data = noise(seed, len);
        let mut file = File::options().append(true).create_new(true).open(self.path(path)).unwrap();
        // A record is never split, so each of these is a block.
        data.chunks(64 << 10).for_each(|record| file.write_all(record).unwrap());
        drop(file);
        crate::harness::succeed(&mut self.cairn(&["seal", path]));
        data
    }

    #[track_caller]
    pub fn assert_reads(&self, path: &str, expected: &[u8]) {
        let found = fs::read(self.path(path)).unwrap();
        assert_eq!(found.len(), expected.len(), "the length of {path}");
        assert!(found == expected, "{path} has other bytes than were written");
    }
}
