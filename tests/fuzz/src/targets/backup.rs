//! A backup directory, listed, verified and restored.
//! The examples are written from `docs/internals/formats.md`, and not
//! with the types that read them.

use super::{join, positions, scratch, split, word};
use crate::target::{ALLOWANCE, Target};
use bytes::Bytes;
use cairn_backup::{Onto, Restore, Watch};
use cairn_wire::{
    block::{self, Origin},
    codec::{self, checksum},
    node::{INLINE_CHUNK, Kind},
};
use serde::Serialize;
use std::{fs, path::Path, sync::Arc};

const STAMP: &[u8] = b"CAIRNBAK\x01\0\0\0";
const TIME: (i64, u32) = (1_700_000_000, 5);
const TEXT: &[u8] = b"what the files hold";

/// Where in the file, how long, the object, and where in that.
type Part = (u64, u32, Bytes, u32);

#[derive(Serialize)]
enum List<T> {
    Items(Vec<T>),
    Pages(Vec<Bytes>),
}

#[derive(Serialize)]
enum Content {
    File((u64, Option<Part>, List<Part>, bool, bool)),
    Directory(List<(Bytes, Named)>),
    Symlink(Bytes),
    Special(Kind, u32),
}

#[derive(Serialize)]
enum Named {
    Node(Node),
    Snapshot(((i64, u32), u64, Bytes)),
}

type Node =
    (u16, u32, u32, (i64, u32), (i64, u32), u8, Option<u64>, Vec<(Bytes, Bytes)>, Option<Bytes>, Content);

/// Stands for the id of the object with this number, which changes whenever that is mutated.
fn id(number: usize) -> Bytes {
    format!("<the id of object number {number:06}>").into()
}

fn node(link: Option<Bytes>, content: Content) -> Node {
    (0o755, 0, 0, TIME, TIME, 2, Some(60), vec![("user.a".into(), "b".into())], link, content)
}

/// The data of each object, and last the manifest's value.
fn tree() -> Vec<u8> {
    let part = |at| (at, TEXT.len() as u32, id(0), 0);
    let small = || Content::File((TEXT.len() as u64, Some(part(0)), List::Items(Vec::new()), true, false));
    let large = Content::File((500, None, List::Pages(vec![id(1)]), false, false));
    let entry = |name: &'static str, link, content| (Bytes::from(name), Named::Node(node(link, content)));
    let inner = List::Items(vec![
        entry("fifo", None, Content::Special(Kind::Fifo, 0)),
        entry("first", Some(id(0)), small()),
        entry("large", None, large),
        entry("link", None, Content::Symlink("..".into())),
        entry("second", Some(id(0)), small()),
    ]);
    let directory = |page| Content::Directory(List::Pages(vec![id(page)]));
    let outer = vec![entry("inner", None, directory(2)), ("kept".into(), Named::Snapshot((TIME, 7, id(3))))];
    let schedule = (Bytes::from("inner"), Bytes::from(""), 3600, 2);
    join([
        TEXT.to_vec(),
        codec::encode(&List::Items(vec![part(0), part(100)])),
        codec::encode(&inner),
        codec::encode(&node(None, directory(2))),
        codec::encode(&List::Items(outer)),
        codec::encode(&node(None, directory(4))),
        codec::encode(&(TIME, Bytes::from("/"), id(5), 7, 76, vec![schedule])),
    ])
}

fn with_ids(value: &[u8], objects: &[(Bytes, (usize, usize))]) -> Vec<u8> {
    let mut value = value.to_vec();
    for (number, (hash, _)) in objects.iter().enumerate() {
        for at in positions(&value, &id(number)) {
            value[at..at + hash.len()].copy_from_slice(hash);
        }
    }
    value
}

/// The manifest and the bundle that hold a tree, with every hash and checksum right.
fn files(tree: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let (mut values, mut bundle, mut objects) = (split(tree), STAMP.to_vec(), Vec::new());
    let manifest = values.pop().unwrap_or_default();
    for value in values {
        let (data, start) = (with_ids(value, &objects), bundle.len());
        bundle.extend(block::encode_placed(INLINE_CHUNK, Origin::default(), &data));
        objects.push((Bytes::copy_from_slice(blake3::hash(&data).as_bytes()), (start, bundle.len())));
    }
    let contents = codec::encode_checked(STAMP, &(&objects, [(); 0]));
    bundle.extend(&contents);
    bundle.extend((contents.len() as u32).to_le_bytes());
    let manifest = with_ids(manifest, &objects);
    ([STAMP, &checksum(STAMP, &manifest).to_le_bytes(), &manifest].concat(), bundle)
}

/// Returns whether all was restored, into `out` in the directory.
fn restore(directory: &Path, manifest: &[u8], bundle: &[u8]) -> bool {
    let (backup, destination) = (&directory.join("vault"), &directory.join("out"));
    for (kind, name, content) in [("backups", "00000001", manifest), ("bundles", &"0".repeat(32), bundle)] {
        fs::create_dir_all(backup.join(kind)).expect("there is room");
        fs::write(backup.join(kind).join(name), content).expect("there is room");
    }
    let watch = || Watch::new(Arc::default(), |_| {});
    drop(cairn_backup::list(backup));
    drop(cairn_backup::verify(backup, &watch()));
    let restore = Restore { backup, destination, onto: Onto::Plain, at: None, path: Path::new("") };
    let restored = restore.run(&watch());
    for entry in fs::read_dir(directory).expect("it is there").flatten() {
        let name = entry.file_name();
        assert!(["vault", "out", "out.damaged"].iter().any(|known| name == *known), "it made {name:?}");
    }
    restored.is_ok_and(|restored| restored.faults == 0)
}

/// Makes the checksum of the bundle's contents right.
fn mend_contents(input: &mut [u8]) -> Option<()> {
    let end = input.len().checked_sub(4)?;
    let start = end.checked_sub(word(input, end)?)?;
    let (sum, contents) = input[start..end].split_at_mut_checked(4)?;
    sum.copy_from_slice(&checksum(STAMP, contents).to_le_bytes());
    Some(())
}

pub const FILES: Target = Target {
    name: "backup-files",
    examples: || vec![join(<[_; 2]>::from(files(&tree())))],
    mend: |input| {
        mend_contents(input);
    },
    run: |input| {
        let (directory, files) = (scratch(), split(input));
        let is_whole = restore(directory.path(), files[0], files[files.len() - 1]);
        for name in ["inner/first", "inner/second", "kept/first", "kept/second"] {
            match fs::read(directory.path().join("out").join(name)) {
                Ok(content) => assert_eq!(content, TEXT),
                Err(error) => assert!(!is_whole, "{name}: {error}"),
            }
        }
        is_whole
    },
    allowance: ALLOWANCE,
};

pub const TREE: Target = Target {
    name: "backup-tree",
    examples: || vec![tree()],
    mend: |_| {},
    run: |input| {
        let (manifest, bundle) = files(input);
        restore(scratch().path(), &manifest, &bundle)
    },
    allowance: ALLOWANCE,
};
