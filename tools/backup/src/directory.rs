//! The backup directory: whose it is, its two locks, and how a file gets into it.
//!
//! It may be on NFS or on a Cairn mount. So every file is written front to back under a temporary name, synced and
//! renamed, and is never changed afterwards.

use crate::cluster::as_path;
use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use cairn_journal::discard;
use cairn_wire::codec::{self, Format};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

pub const FORMAT: Format = Format { name: "backup", magic: *b"CAIRNBAK", version: 1 };

const OWNER: &str = "cairn-backup";
pub const MANIFESTS: &str = "backups";
pub const BUNDLES: &str = "bundles";
/// A backup holds this lock alone.
const WRITING: &str = "writing.lock";
/// Whoever reads shares this lock, and a backup takes it alone to delete bundles.
const READING: &str = "reading.lock";
const PARTIAL: &str = "partial";
/// The mode of a file.
pub const PRIVATE: u32 = 0o600;

/// What a directory holds the backups of.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub namespace: u64,
    pub source: Bytes,
}

pub struct Directory {
    pub path: PathBuf,
    lock: Option<File>,
}

impl Directory {
    /// Makes it, if it is absent or empty.
    pub fn open_to_write(path: &Path, owner: &Owner) -> Result<Directory> {
        make_private(path)?;
        let is_new = !path.join(OWNER).try_exists()?;
        if is_new {
            check_unused(path)?;
        }
        check_user(path)?;
        if is_new {
            // Some filesystems have no modes, and all that is made inside asks for its own.
            drop(fs::set_permissions(path, Permissions::from_mode(0o700)));
        }
        let lock = open_lock(&path.join(WRITING))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => bail!("another backup is writing there; wait for it to end"),
            Err(TryLockError::Error(error)) => return Err(error).context(format!("cannot lock {WRITING}")),
        }
        match read_record::<Owner>(&path.join(OWNER)) {
            Ok(found) => check_owner(&found, owner)?,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                write_record(&path.join(OWNER), owner, PRIVATE)?
            }
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                bail!(
                    "its file {OWNER} is damaged; its backups can still be restored, but use a new directory"
                )
            }
            Err(error) => return Err(error.into()),
        }
        open_lock(&path.join(READING))?;
        for directory in [path.to_owned(), path.join(MANIFESTS), path.join(BUNDLES)] {
            make_private(&directory)?;
            for entry in fs::read_dir(&directory)? {
                let file = entry?.path();
                if is_partial(&file) {
                    discard(&file)?;
                }
            }
        }
        Ok(Directory { path: path.to_owned(), lock: Some(lock) })
    }

    /// It changes nothing, and needs only the manifests and bundles.
    pub fn open_to_read(path: &Path) -> Result<Directory> {
        fs::read_dir(path)?;
        match read_record::<Owner>(&path.join(OWNER)) {
            Err(error) if codec::is_unknown_version(&error) => return Err(error.into()),
            Err(_) if !path.join(MANIFESTS).is_dir() => bail!("it is not a directory that cairn backup made"),
            _ => {}
        }
        // A copy on read-only media may have no locks, and nothing deletes from it.
        let lock = File::open(path.join(READING)).ok().filter(|lock| lock.lock_shared().is_ok());
        Ok(Directory { path: path.to_owned(), lock })
    }

    /// On a Cairn mount or NFS, a lock can be lost in an outage. Its file then gives errors.
    pub fn check_lock(&self) -> Result<()> {
        match &self.lock {
            Some(lock) => lock.sync_all().context("the lock on the directory was lost"),
            None => Ok(()),
        }
    }

    /// Keeps readers out until the file is dropped. `None` if there is one now.
    pub fn exclude_readers(&self) -> Result<Option<File>> {
        let lock = open_lock(&self.path.join(READING))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(lock)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).context(format!("cannot lock {READING}")),
        }
    }
}

fn check_owner(found: &Owner, owner: &Owner) -> Result<()> {
    let source = as_path(&found.source).display();
    if found.namespace != owner.namespace {
        bail!("it holds the backups of {source} of another cluster; use a new directory");
    }
    if found.source != owner.source {
        bail!("it holds the backups of {source} of this cluster; use a new directory");
    }
    Ok(())
}

/// Root's files in a user's directory would stop that user's next backup. NFS may give them to someone else, so
/// this makes one to see.
fn check_user(path: &Path) -> Result<()> {
    let owner = path.metadata()?.uid();
    if owner == 0 || !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    let probe = partial_beside(&path.join(OWNER));
    let maker = File::create_new(&probe)?.metadata()?.uid();
    // A backup that is starting may have cleared it away.
    drop(discard(&probe));
    if maker != owner {
        bail!(
            "it belongs to user {owner}, who could not read what root adds; run this as that user, or use a new directory"
        );
    }
    Ok(())
}

/// It may have what a first backup leaves that is killed at once.
fn check_unused(path: &Path) -> Result<()> {
    for entry in fs::read_dir(path)? {
        let name = entry?.file_name();
        // `OWNER` is there if another backup has just begun.
        let is_expected = [OWNER, WRITING, "lost+found"].iter().any(|expected| name == *expected);
        if !is_expected && !is_partial(Path::new(&name)) {
            bail!("it holds {}, and is not a backup directory; use an empty or a new one", name.display());
        }
    }
    Ok(())
}

/// Its parent is not made: that may be a disk that is not mounted.
fn make_private(directory: &Path) -> Result<()> {
    match DirBuilder::new().mode(0o700).create(directory) {
        Ok(()) => Ok(sync_directory(&directory.join(".."))?),
        Err(_) if directory.is_dir() => Ok(()),
        Err(error) => Err(anyhow!("cannot make the directory {}: {error}", directory.display())),
    }
}

fn open_lock(path: &Path) -> Result<File> {
    let lock = File::options().append(true).create(true).mode(PRIVATE).open(path);
    lock.with_context(|| format!("cannot open {}", path.display()))
}

/// 128 random bits in hexadecimal.
pub fn random_name() -> String {
    format!("{:032x}", rand::random::<u128>())
}

pub fn is_random_name(name: &str) -> bool {
    name.len() == 32 && name.bytes().all(|digit| digit.is_ascii_hexdigit())
}

fn partial_beside(path: &Path) -> PathBuf {
    path.with_file_name(random_name()).with_extension(PARTIAL)
}

fn is_partial(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == PARTIAL)
        && path.file_stem().and_then(|stem| stem.to_str()).is_some_and(is_random_name)
}

/// When this returns, the file is whole and stable. If it fails, the name is as it was.
pub fn write_file(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let partial = partial_beside(path);
    let write = || {
        let mut file = File::options().write(true).create_new(true).mode(mode).open(&partial)?;
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(&partial, path)?;
        sync_directory(path.parent().unwrap_or(path))
    };
    let written = write();
    if written.is_err() {
        drop(discard(&partial));
    }
    written.with_context(|| format!("cannot write {}", path.display()))
}

pub fn sync_directory(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}

/// Writes a file that is a stamp and one value.
pub fn write_record(path: &Path, value: &impl Serialize, mode: u32) -> Result<()> {
    let stamp = FORMAT.stamp();
    write_file(path, &[&stamp[..], &codec::encode_checked(&stamp, value)].concat(), mode)
}

pub fn read_record<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    let content = fs::read(path)?;
    let value = FORMAT.check(&content)?;
    codec::decode_checked(&content[..Format::STAMP_BYTES], value)
}
