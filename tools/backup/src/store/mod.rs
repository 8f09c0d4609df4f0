//! The objects of a backup directory, and which of the cluster's data they hold.
//!
//! There is no index to keep in step: opening reads the contents of every bundle. That takes about 200 bytes of
//! memory for each small file and each MiB.

pub mod bundle;
mod object;

pub use bundle::{Alias, DatedChunk, Source};
pub use object::{Id, Object};

use crate::directory::{BUNDLES, Directory, PRIVATE, is_random_name, random_name, read_record, write_file};
use anyhow::{Context, Result, anyhow};
use bundle::Filling;
use bytes::Bytes;
use cairn_wire::codec;
use serde::{Serialize, de::DeserializeOwned};
use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap, HashSet},
    fs::{self, File},
    ops::Range,
    path::PathBuf,
    thread::{self, JoinHandle},
};

/// The file in which the last verification left its `Damage`.
pub const DAMAGE: &str = "damage";

/// Copies that could not be read back, each as the name of its bundle and its id.
pub type Damage = HashSet<(String, Id)>;

/// Where the best copy of an object is.
#[derive(Clone)]
struct Stored {
    /// Counts from 0 in `Store::bundles`. The next number is that of the one being filled.
    bundle: u32,
    range: Range<u32>,
    is_damaged: bool,
}

pub struct Store {
    path: PathBuf,
    bundles: Vec<String>,
    objects: HashMap<Id, Stored>,
    aliases: BTreeMap<Source, (u32, Id)>,
    filling: Filling,
    /// The last of `bundles`, while it is written and the next is filled.
    writing: Option<(Bytes, JoinHandle<Result<()>>)>,
    last_read: RefCell<Option<(u32, File)>>,
    /// The size of the bundles that have been added.
    pub added_bytes: u64,
}

impl Store {
    pub fn open(directory: &Directory) -> Result<Store> {
        // Without it, damaged objects pass for sound until the next verification.
        let damage = read_record(&directory.path.join(DAMAGE)).unwrap_or_default();
        Store::open_with(directory, &damage)
    }

    pub fn open_with(directory: &Directory, damage: &Damage) -> Result<Store> {
        let path = directory.path.join(BUNDLES);
        let (bundles, mut objects, mut aliases) = (bundle_names(directory)?, HashMap::new(), Vec::new());
        for (bundle, name) in (0..).zip(&bundles) {
            let contents = File::open(path.join(name))
                .and_then(|file| bundle::read_contents(&file))
                .with_context(|| format!("cannot read the bundle {name}"))?;
            for (id, range) in contents.objects {
                let is_damaged = !damage.is_empty() && damage.contains(&(name.clone(), id));
                if objects.get(&id).is_none_or(|other: &Stored| other.is_damaged) {
                    objects.insert(id, Stored { bundle, range, is_damaged });
                }
            }
            aliases.extend(contents.aliases);
        }
        aliases.retain(|alias| objects.get(&alias.id).is_some_and(|stored| !stored.is_damaged));
        Ok(Store {
            path,
            bundles,
            objects,
            aliases: aliases.into_iter().map(|alias| (alias.source, (alias.len, alias.id))).collect(),
            filling: Filling::new(),
            writing: None,
            last_read: RefCell::new(None),
            added_bytes: 0,
        })
    }

    /// Whether it has a copy that is not known to be damaged.
    pub fn has(&self, id: Id) -> bool {
        self.objects.get(&id).is_some_and(|stored| !stored.is_damaged)
    }

    /// Whether the copy that is used is the one in this bundle.
    pub fn reads_from(&self, id: Id, bundle: &str) -> bool {
        let name = self.objects.get(&id).and_then(|stored| self.bundles.get(stored.bundle as usize));
        name.is_some_and(|name| name == bundle)
    }

    pub fn alias(&self, source: Source) -> Option<Alias> {
        self.aliases.get(&source).map(|&(len, id)| Alias { source, len, id })
    }

    /// An object that has the byte at `offset` in a chunk, and how many bytes it has before that.
    pub fn find_slice(&self, chunk: DatedChunk, offset: u32) -> Option<(Alias, u32)> {
        let in_chunk = Source::Slice { chunk, offset: 0 }..=Source::Slice { chunk, offset };
        let (&source, &(len, id)) = self.aliases.range(in_chunk).next_back()?;
        let Source::Slice { offset: start, .. } = source else { return None };
        (offset - start < len).then_some((Alias { source, len, id }, offset - start))
    }

    /// Adds an object unless it is there, and remembers where in the cluster it is from.
    pub fn put(&mut self, object: &Object, source: Source) -> Result<()> {
        if !self.has(object.id) {
            self.add_object(object)?;
        }
        let alias = Alias { source, len: object.len, id: object.id };
        if self.alias(source) != Some(alias) {
            self.add_alias(alias)?;
        }
        Ok(())
    }

    pub fn put_value(&mut self, value: &impl Serialize) -> Result<Id> {
        let data = codec::encode(value);
        let id = Id::of(&data);
        if !self.has(id) {
            self.add_object(&Object::from_data(&data))?;
        }
        Ok(id)
    }

    /// Stores a copy, even if there is one.
    pub fn add_object(&mut self, object: &Object) -> Result<()> {
        let (bundle, range) = (self.bundles.len() as u32, self.filling.add(object));
        self.objects.insert(object.id, Stored { bundle, range, is_damaged: false });
        if self.filling.is_full() { self.begin_writing() } else { Ok(()) }
    }

    pub fn add_alias(&mut self, alias: Alias) -> Result<()> {
        self.aliases.insert(alias.source, (alias.len, alias.id));
        self.filling.contents.aliases.push(alias);
        if self.filling.is_full() { self.begin_writing() } else { Ok(()) }
    }

    /// Returns once all that was added is stable.
    pub fn flush(&mut self) -> Result<()> {
        if !self.filling.is_empty() {
            self.begin_writing()?;
        }
        self.finish_writing()
    }

    fn begin_writing(&mut self) -> Result<()> {
        self.finish_writing()?;
        let (name, bytes) = (random_name(), std::mem::replace(&mut self.filling, Filling::new()).finish());
        let (file, content) = (self.path.join(&name), bytes.clone());
        self.added_bytes += bytes.len() as u64;
        self.bundles.push(name);
        self.writing = Some((bytes, thread::spawn(move || write_file(&file, &content, PRIVATE))));
        Ok(())
    }

    fn finish_writing(&mut self) -> Result<()> {
        match self.writing.take() {
            Some((_, writer)) => writer.join().map_err(|_| anyhow!("the writing of a bundle broke off"))?,
            None => Ok(()),
        }
    }

    /// Reads and checks an object, and returns it with its data. A copy that once was damaged is tried too.
    pub fn get(&self, id: Id) -> Result<(Object, Vec<Bytes>)> {
        let Stored { bundle, range, .. } = self.objects.get(&id).context("some of it is missing")?;
        let in_memory = range.start as usize..range.end as usize;
        let Some(name) = self.bundles.get(*bundle as usize) else {
            return Ok(bundle::check(id, Bytes::copy_from_slice(&self.filling.bytes[in_memory]))?);
        };
        if let Some((bytes, _)) = &self.writing
            && self.bundles.last() == Some(name)
        {
            return Ok(bundle::check(id, bytes.slice(in_memory))?);
        }
        let read = || {
            let file = match self.last_read.take() {
                Some((last, file)) if last == *bundle => file,
                _ => File::open(self.path.join(name))?,
            };
            let blocks = bundle::read_range(&file, range)?;
            self.last_read.replace(Some((*bundle, file)));
            bundle::check(id, blocks)
        };
        read().map_err(|error| anyhow!("{error} in the bundle {name}"))
    }

    pub fn get_data(&self, id: Id) -> Result<Vec<u8>> {
        Ok(self.get(id)?.1.concat())
    }

    pub fn get_value<T: DeserializeOwned>(&self, id: Id) -> Result<T> {
        Ok(codec::decode(&self.get_data(id)?)?)
    }
}

pub fn bundle_names(directory: &Directory) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(directory.path.join(BUNDLES)).context("cannot list its bundles")? {
        names.extend(entry?.file_name().into_string().ok().filter(|name| is_random_name(name)));
    }
    names.sort();
    Ok(names)
}
