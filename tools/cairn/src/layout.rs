//! What is where in DATA.
//!
//! ```text
//! cluster.toml    up.toml    master-1/ …    chunkd-1/ …    logs/NAME.log    run/NAME.lock    run/NAME.supervisor.lock
//! ```

use crate::{mount_table::resolve, process::create_private_directory};
use anyhow::{Context, Result, bail};
use std::{
    env,
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

/// The mount's name among the daemons.
pub const MOUNT: &str = "mount";

/// Cairn's directory under one of the XDG base directories.
pub fn user_directory(variable: &str, under_home: &str) -> Result<PathBuf> {
    let named = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = named.or_else(|| Some(env::home_dir()?.join(under_home)));
    Ok(base.context("this user has no home directory")?.join("cairn"))
}

pub struct Layout {
    pub root: PathBuf,
}

impl Layout {
    /// The directory given, or else the user's default one.
    pub fn new(dir: Option<&Path>) -> Result<Layout> {
        let root = match dir {
            Some(dir) => dir.to_owned(),
            None => user_directory("XDG_DATA_HOME", ".local/share").context("name a directory with --dir")?,
        };
        Ok(Layout { root: resolve(&root)? })
    }

    /// The DATA that a cluster file lies in, if it does.
    pub fn around(cluster_file: &Path) -> Option<Layout> {
        let layout = Layout { root: cluster_file.parent()?.to_owned() };
        layout.settings().exists().then_some(layout)
    }

    pub fn cluster_file(&self) -> PathBuf {
        self.root.join("cluster.toml")
    }

    pub fn settings(&self) -> PathBuf {
        self.root.join("up.toml")
    }

    pub fn logs(&self) -> PathBuf {
        self.root.join("logs")
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.logs().join(format!("{name}.log"))
    }

    pub fn lock(&self, name: &str) -> PathBuf {
        self.root.join(format!("run/{name}.lock"))
    }

    pub fn supervisor_lock(&self, name: &str) -> PathBuf {
        self.lock(&format!("{name}.supervisor"))
    }

    /// Whether a server's directory is missing or holds no file. A new disk may have a `lost+found`.
    pub fn is_empty(&self, name: &str) -> bool {
        !fs::read_dir(self.root.join(name))
            .into_iter()
            .flatten()
            .flatten()
            .any(|entry| entry.path().is_file())
    }

    pub fn create(&self) -> Result<()> {
        let create = || {
            if self.root.exists() && !self.root.is_dir() {
                bail!("it is not a directory");
            }
            create_private_directory(&self.root)?;
            rustix::fs::access(&self.root, rustix::fs::Access::WRITE_OK)?;
            // A directory that holds other things is not ours to close; all that we put in it is private.
            if fs::read_dir(&self.root)?.next().is_none() {
                drop(fs::set_permissions(&self.root, fs::Permissions::from_mode(0o700)));
            }
            Ok(create_private_directory(&self.root.join("run"))?)
        };
        create().with_context(|| format!("cannot keep data in {}", self.root.display()))
    }

    /// Waits for any other `up` or `down` here, and keeps them out until the result is dropped.
    pub fn take_turn(&self) -> Result<File> {
        let lock = || File::open(&self.root).and_then(|directory| directory.lock().map(|()| directory));
        lock().with_context(|| format!("cannot lock {}", self.root.display()))
    }
}
