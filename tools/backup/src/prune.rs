//! Dropping older backups, and giving their space back.
//!
//! A kill is safe at any point. Manifests go first, and a bundle goes only once all that is still needed of it is
//! stable in another.

use crate::{
    directory::{BUNDLES, Directory},
    manifest::unreadable,
    reach::{Found, Reach},
    store::{
        Alias, Id, Store,
        bundle::{self, LISTING_BYTES},
        bundle_names,
    },
    watch::{Stage, Tally, Watch},
};
use anyhow::{Context, Result};
use cairn_journal::discard;
use std::{fs::File, num::NonZeroUsize, path::PathBuf};

/// A bundle is rewritten once more than one part in this many is dead.
const DEAD_SHARE: u64 = 8;
/// Each backup adds a bundle, however little has changed. Once so many are below this size, they are joined.
const SMALL_BUNDLES: (usize, u64) = (64, 1 << 20);
/// Old bundles are deleted whenever so much has been written, so that a disk that is nearly full is enough.
const REWRITTEN_BYTES: u64 = 64 << 20;

/// What the backups that stay need of a bundle.
struct Needed {
    objects: Vec<Id>,
    aliases: Vec<Alias>,
    file_bytes: u64,
    is_empty: bool,
    is_wasteful: bool,
}

struct Sweep<'a> {
    bundles: PathBuf,
    store: Store,
    reach: Reach,
    watch: &'a Watch,
    /// Bundles that may go once the store is flushed, each with its size.
    replaced: Vec<(String, u64)>,
    deleted_bytes: u64,
}

/// Returns how many backups were dropped, and how many bytes that has freed.
pub fn keep_last(directory: &Directory, keep: NonZeroUsize, watch: &Watch) -> Result<(u64, u64)> {
    watch.progress(Stage::Freeing, Tally::default())?;
    let mut dropped = directory.manifests()?;
    let kept = dropped.split_off(dropped.len().saturating_sub(keep.get()));
    for (number, _) in &dropped {
        directory.remove_manifest(*number)?;
    }
    let dropped = dropped.len() as u64;
    let Some(_no_readers) = directory.exclude_readers()? else {
        watch.warn("no space was freed, because the backups are being read; the next backup frees it");
        return Ok((dropped, 0));
    };
    let (store, mut reach) = (Store::open(directory)?, Reach::default());
    for (number, manifest) in kept {
        // The disk may read it again tomorrow, and all that it names must then be there.
        let why = match manifest {
            Ok(manifest) if reach.add(&store, manifest.top) != Found::Unknown => continue,
            Ok(_) => format!("backup {number} is damaged"),
            Err(_) => unreadable(number),
        };
        watch.warn(&format!("no space was freed, because {why}; run the next backup with --verify"));
        return Ok((dropped, 0));
    }
    directory.check_lock()?;
    let bundles = directory.path.join(BUNDLES);
    let mut sweep = Sweep { bundles, store, reach, watch, replaced: Vec::new(), deleted_bytes: 0 };
    sweep.run(bundle_names(directory)?)?;
    Ok((dropped, sweep.deleted_bytes.saturating_sub(sweep.store.added_bytes)))
}

impl Sweep<'_> {
    fn run(&mut self, names: Vec<String>) -> Result<()> {
        let (mut to_rewrite, mut small) = (Vec::new(), Vec::new());
        for name in names {
            let needed = self.needed(&name)?;
            if needed.is_empty {
                self.replaced.push((name, needed.file_bytes));
            } else if needed.is_wasteful {
                to_rewrite.push(name);
            } else if needed.file_bytes < SMALL_BUNDLES.1 {
                small.push(name);
            }
        }
        if small.len() >= SMALL_BUNDLES.0 {
            to_rewrite.append(&mut small);
        }
        self.delete_replaced()?;
        let mut flushed_at = 0;
        for name in to_rewrite {
            self.rewrite(name)?;
            if self.store.added_bytes >= flushed_at + REWRITTEN_BYTES {
                self.delete_replaced()?;
                flushed_at = self.store.added_bytes;
            }
        }
        self.delete_replaced()
    }

    fn needed(&self, name: &str) -> Result<Needed> {
        self.watch.progress(Stage::Freeing, Tally { names: 0, bytes: self.deleted_bytes })?;
        let file = File::open(self.bundles.join(name))?;
        let contents = bundle::read_contents(&file)?;
        let (mut objects, mut aliases, mut live, mut dead) = (Vec::new(), Vec::new(), 0, 0);
        for (id, range) in contents.objects {
            let bytes = (range.len() + LISTING_BYTES) as u64;
            if self.reach.contains(id) && self.store.reads_from(id, name) {
                objects.push(id);
                live += bytes;
            } else {
                dead += bytes;
            }
        }
        for alias in contents.aliases {
            if self.reach.contains(alias.id) {
                aliases.push(alias);
                live += LISTING_BYTES as u64;
            } else {
                dead += LISTING_BYTES as u64;
            }
        }
        let is_wasteful = dead * DEAD_SHARE > live + dead || contents.is_salvaged;
        Ok(Needed { objects, aliases, file_bytes: file.metadata()?.len(), is_empty: live == 0, is_wasteful })
    }

    /// A bundle stays if something that is needed of it cannot be read.
    fn rewrite(&mut self, name: String) -> Result<()> {
        let needed = self.needed(&name)?;
        let read = needed.objects.iter().map(|id| Ok(self.store.get(*id)?.0));
        let objects = match read.collect::<Result<Vec<_>>>() {
            Ok(objects) => objects,
            Err(error) => {
                self.watch.warn(&format!("{error}; run the next backup with --verify"));
                return Ok(());
            }
        };
        for object in objects {
            self.store.add_object(&object)?;
        }
        for alias in needed.aliases {
            self.store.add_alias(alias)?;
        }
        self.replaced.push((name, needed.file_bytes));
        Ok(())
    }

    fn delete_replaced(&mut self) -> Result<()> {
        self.store.flush()?;
        for (name, bytes) in self.replaced.drain(..) {
            discard(&self.bundles.join(&name)).with_context(|| format!("cannot remove the bundle {name}"))?;
            self.deleted_bytes += bytes;
        }
        Ok(())
    }
}
