//! The FUSE adapter. It translates between the kernel and `cairn-client`, and keeps only what is
//! particular to the kernel: handles, its caches, and programs that wait.
//!
//! The kernel checks permissions. It caches nothing about a file that can change, and the name and
//! attributes of a directory only while the client has a lease on them.

mod directories;
mod dispatch;
mod errno;
mod handles;
mod holes;
mod locks;
mod moved;
mod page_cache;
mod replies;
mod stat;
mod waiting;
mod writes;
mod xattrs;

use cairn_client::{Client, internal::Nodes};
use fuser::{INodeNo, MountOption, Notifier, Session, SessionACL};
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    thread::JoinHandle,
};
use tokio::{runtime::Handle, sync::Notify};

type Result<T> = std::result::Result<T, errno::Failure>;

pub struct Options {
    /// Lets other users in, subject to the files' permissions.
    pub allow_other: bool,
    pub read_only: bool,
    /// Told to `cairn`'s commands, so that a path on the mount is all they need.
    pub cluster_file: PathBuf,
}

struct Filesystem {
    nodes: Nodes,
    runtime: Handle,
    cluster_file: PathBuf,
    handles: Mutex<handles::Handles>,
    directory_names: moved::DirectoryNames,
    /// Programs that wait for a lock, by request.
    lock_waits: Mutex<HashMap<u64, Arc<Notify>>>,
    notifier: OnceLock<Notifier>,
    /// Set if the kernel can be told to forget the names that it has cached.
    caches_names: OnceLock<()>,
}

pub struct Mount {
    filesystem: Arc<Filesystem>,
    serving: JoinHandle<io::Result<()>>,
}

impl Mount {
    /// Mounts, and serves on a thread of its own. Call it outside async code.
    pub fn start(client: Client, runtime: Handle, point: &Path, options: Options) -> io::Result<Mount> {
        let filesystem = Arc::new(Filesystem {
            nodes: client.nodes(),
            runtime,
            cluster_file: options.cluster_file,
            handles: Mutex::default(),
            directory_names: moved::DirectoryNames::default(),
            lock_waits: Mutex::default(),
            notifier: OnceLock::new(),
            caches_names: OnceLock::new(),
        });
        let mut config = fuser::Config::default();
        config.acl = if options.allow_other { SessionACL::All } else { SessionACL::Owner };
        config.mount_options = vec![
            MountOption::FSName("cairn".into()),
            // fuser drops its own `Subtype` when it mounts as root.
            MountOption::CUSTOM("subtype=cairn".into()),
            MountOption::DefaultPermissions,
            MountOption::NoAtime,
            if options.read_only { MountOption::RO } else { MountOption::RW },
        ];
        let session = Session::new(dispatch::Dispatch(filesystem.clone()), point, &config)?;
        let notifier = session.notifier();
        if notifier.inc_epoch().is_ok() {
            filesystem.caches_names.get_or_init(|| ());
        }
        filesystem.notifier.get_or_init(|| notifier.clone());
        filesystem.nodes.watch(Arc::new(move |inodes| {
            // These fail for what the kernel does not have, which is as good.
            drop(notifier.inc_epoch());
            inodes.iter().for_each(|inode| drop(notifier.inval_inode(INodeNo(inode.0), -1, 0)));
        }));
        let serving = std::thread::Builder::new().name("fuse".into()).spawn(move || session.run())?;
        Ok(Mount { filesystem, serving })
    }

    /// Blocks until it has been unmounted, and all that was written has been sent.
    pub fn wait(self) -> io::Result<()> {
        let served =
            self.serving.join().unwrap_or_else(|_| Err(io::Error::other("the mount's thread panicked")));
        self.filesystem.runtime.block_on(self.filesystem.nodes.settle_all());
        served
    }
}
