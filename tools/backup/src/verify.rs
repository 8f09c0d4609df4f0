//! Reading every object back, and naming the files that damage costs.

use crate::{
    directory::{BUNDLES, Directory, write_record},
    manifest::unreadable,
    reach::Reach,
    store::{DAMAGE, Damage, Id, Store, bundle, bundle_names},
    tree::Content,
    walk::{Visit, Walk, parts_of},
    watch::{Stage, Tally, Watch},
};
use anyhow::{Context, Result};
use cairn_journal::skip_trash;
use rustix::fs::{Advice, fadvise};
use std::{
    fs::File,
    path::{Path, PathBuf},
};

/// The directory's owner must be able to read a note of damage that root has left. It holds only hashes.
const NOTE_MODE: u32 = 0o644;

pub struct Verified {
    pub backups: u64,
    /// How much was read.
    pub bytes: u64,
    /// The numbers of the backups that cannot be restored whole.
    pub damaged: Vec<u64>,
}

/// Needs no cluster. Each file that is damaged in a backup is a fault of the watch.
pub fn verify(directory: &Path, watch: &Watch) -> Result<Verified> {
    verify_directory(&Directory::open_to_read(directory)?, watch)
}

pub(crate) fn verify_directory(directory: &Directory, watch: &Watch) -> Result<Verified> {
    // First, since a backup that ends meanwhile has bundles that are not listed.
    let manifests = directory.manifests()?;
    let (damage, bytes) = read_bundles(directory, watch)?;
    let note = directory.path.join(DAMAGE);
    if !damage.is_empty() || note.exists() {
        // For the note that this one replaces.
        skip_trash(&note);
        if let Err(error) = write_record(&note, &damage, NOTE_MODE) {
            watch.warn(&format!("the next backup will not know what to mend: {error:#}"));
        }
    }
    let (store, mut checked) = (Store::open_with(directory, &damage)?, Reach::default());
    let mut verified = Verified { backups: manifests.len() as u64, bytes, damaged: Vec::new() };
    for (number, manifest) in manifests {
        match manifest {
            Ok(manifest) if checked.is_whole(&store, manifest.top) => continue,
            Ok(manifest) => report_files(&store, PathBuf::new(), manifest.top, number, watch)?,
            Err(error) => watch.fault(Path::new(""), &format!("{}: {error}", unreadable(number))),
        }
        verified.damaged.push(number);
    }
    Ok(verified)
}

/// Returns what is damaged, and how many bytes there are.
fn read_bundles(directory: &Directory, watch: &Watch) -> Result<(Damage, u64)> {
    let (mut damage, mut tally) = (Damage::new(), Tally::default());
    for name in bundle_names(directory)? {
        let failure = || format!("cannot read the bundle {name}");
        let file = File::open(directory.path.join(BUNDLES).join(&name)).with_context(failure)?;
        // The page cache would give back what was written, whatever the disk has.
        let _not_every_filesystem_can = fadvise(&file, 0, None, Advice::DontNeed);
        let contents = bundle::read_contents(&file).with_context(failure)?;
        if contents.is_salvaged {
            watch.warn(&format!("the end of the bundle {name} is damaged; its objects were found by a scan"));
        }
        for (id, range) in contents.objects {
            if bundle::read_range(&file, &range).and_then(|blocks| bundle::check(id, blocks)).is_err() {
                damage.insert((name.clone(), id));
            }
            tally.bytes += range.len() as u64;
            watch.progress(Stage::Verifying, tally)?;
        }
    }
    Ok((damage, tally.bytes))
}

fn report_files(store: &Store, path: PathBuf, top: Id, number: u64, watch: &Watch) -> Result<()> {
    let report = |path: &Path, why: String| watch.fault(path, &format!("in backup {number}, {why}"));
    let top = match store.get_value(top) {
        Ok(top) => top,
        Err(error) => {
            report(&path, format!("all of it is lost: {error}"));
            return Ok(());
        }
    };
    for (path, visit) in Walk::new(store, path, top) {
        watch.check()?;
        match visit {
            Visit::Node(node) => {
                let Content::File(file) = &node.content else { continue };
                match parts_of(store, file).find(|part| !part.as_ref().is_ok_and(|part| store.has(part.id))) {
                    Some(Ok(part)) => report(&path, format!("it is damaged at byte {}", part.at)),
                    Some(Err(error)) => report(&path, format!("{error}")),
                    None => {}
                }
            }
            Visit::Snapshot(snapshot) => report_files(store, path, snapshot.top, number, watch)?,
            Visit::Lost(error) => report(&path, format!("{error:#}")),
            Visit::Leave => {}
        }
    }
    Ok(())
}
