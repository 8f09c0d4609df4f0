//! The FUSE adapter. It translates between the kernel and `cairn-client`, and keeps only what is
//! particular to the kernel: handles, its caches, and programs that wait.
//!
//! The kernel checks permissions. It keeps names, and the attributes of files that nobody is writing, only while the
//! client has a lease on them. Otherwise it asks again before it uses what it has of a file.
//!
//! A mount outlives the process that serves it. A keeper makes the [`Connection`] and holds it, and one
//! process after another serves it as a [`Mount`].
//!
//! The files lie in three layers, and none imports from a layer above it. At the bottom are the records that the mount
//! keeps, such as `handle`, `known` and `waits`. `filesystem` gathers them in one type. The files above that add its
//! methods, one kind of work each, and `dispatch` calls those.

mod acting;
mod attributes;
mod callers;
mod connection;
mod control;
mod described;
mod directories;
mod dispatch;
mod drafts;
mod edit;
mod errno;
mod filesystem;
mod handle;
mod handles;
mod handover;
mod holes;
mod intake;
mod kernel_size;
mod known;
mod last_found;
mod latecomers;
mod ledger;
mod locations;
mod lock_terms;
mod locks;
mod names;
mod notices;
mod opened;
mod opening;
mod overtaken;
mod page_cache;
mod permissions;
mod polling;
mod programs;
mod quotas;
mod records;
mod recovery;
mod replacing;
mod replay;
mod replies;
mod request;
mod snapshots;
mod sqlite;
mod sqlite_files;
mod stat;
mod suspects;
mod tickets;
mod transfers;
mod trust;
mod unconfirmed;
mod waiting;
mod waits;
mod writes;
mod xattrs;

pub use connection::{Access, Connection, Terms};
pub use filesystem::LeadsToMount;
pub use handover::Handover;
pub use notices::Notices;

use crate::filesystem::Filesystem;
use cairn_client::{
    Client,
    internal::{Watcher, ids::Inode},
};
use fuser::Session;
use parking_lot::Mutex;
use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};
use tokio::{
    runtime::Handle,
    sync::{Notify, watch},
};

/// Reading the requests that were handed over takes no waiting, so this is only for a machine that is swamped.
const REPLAY_TIME: Duration = Duration::from_secs(30);

/// What a process needs to serve a mount.
pub struct Parts {
    pub connection: Connection,
    /// From [`Connection::open_channel`]. After a handover it must be the one that the last process had.
    pub channel: File,
    pub notices: Notices,
    /// Told to `cairn`'s commands, so that a path on the mount is all they need.
    pub cluster_file: PathBuf,
    pub leads_to_mount: LeadsToMount,
}

impl Watcher for Filesystem {
    fn knows_of(&self, inodes: &[Inode]) -> bool {
        let known = self.known.lock();
        inodes.iter().any(|inode| known.nodes.contains_key(inode))
    }

    fn recall(&self, inodes: &[Inode]) {
        self.take_back(inodes);
    }

    fn await_releases(&self, inode: Inode) {
        self.await_writeback(inode);
    }
}

/// Call its methods outside async code.
#[derive(Clone)]
pub struct Mount(Arc<Filesystem>);

/// The thread that reads the kernel's requests.
pub struct Reader(JoinHandle<io::Result<()>>);

impl Mount {
    /// Takes up the handles of the last process, which has died unless there is a handover. No request is read
    /// until [`serve`](Mount::serve), and until then a process that handed over can still go on instead.
    pub fn adopt(
        client: &Client,
        runtime: Handle,
        parts: Parts,
        handover: Option<Handover>,
    ) -> io::Result<(Mount, Reader)> {
        let (terms, access) = (parts.connection.terms, parts.connection.access());
        let (ledger, slots) = ledger::Ledger::open(parts.connection.ledger)?;
        let filesystem = Arc::new(Filesystem {
            nodes: client.nodes(),
            runtime,
            terms,
            cluster_file: parts.cluster_file,
            leads_to_mount: parts.leads_to_mount,
            ledger,
            handles: Mutex::default(),
            known: Mutex::default(),
            last_found: last_found::LastFound::default(),
            has_unconfirmed: Notify::new(),
            dropping_names: watch::Sender::default(),
            begun_records: records::BegunRecords::default(),
            indexes: sqlite_files::Indexes::default(),
            waits: waits::Waits::default(),
            vigil: polling::Vigil::default(),
            programs: programs::Programs::default(),
            tickets: tickets::Tickets::default(),
            last_placeable: Mutex::default(),
            intake: Arc::default(),
            notices: parts.notices,
        });
        filesystem.recover(slots, handover.as_ref());
        // The client and the filesystem now hold each other, so neither is dropped however this process ends.
        // That matters: a handle that is dropped leaves the ledger.
        filesystem.nodes.watch(filesystem.clone());

        filesystem.waits.freeze();
        filesystem.intake.ask_to_stop();
        let (replay, socket, switch) = replay::Replay::begin(&terms, parts.channel)?;
        let dispatch = dispatch::Dispatch(filesystem.clone(), switch);
        let session = Session::from_fd(dispatch, socket, access, fuser::Config::default())?;
        let reader = thread::Builder::new().name("fuse".into()).spawn(move || session.run())?;
        replay.finish(&handover.unwrap_or_default().lock_waits)?;
        if !filesystem.intake.await_stop(REPLAY_TIME) {
            return Err(io::Error::other("cannot take up the kernel's connection"));
        }
        Ok((Mount(filesystem), Reader(reader)))
    }

    pub fn serve(&self) {
        self.0.nodes.renew_claims();
        self.0.follow_losses();
        self.0.claim_drafts();
        let filesystem = self.0.clone();
        self.0.runtime.spawn(async move { filesystem.vigil.keep().await });
        self.0.runtime.spawn(self.0.clone().watch_for_latecomers());
        self.0.resume();
    }

    /// Goes on after a handover that nobody took up.
    pub fn resume(&self) {
        self.0.resume();
    }

    /// Stops serving, so that another process can go on with no error to any program. `point` is a path to the
    /// mount. After an error it is still serving.
    pub fn hand_over(&self, point: &Path) -> io::Result<Handover> {
        self.0.hand_over(point)
    }
}

impl Reader {
    /// Blocks until the last copy of the mount has been unmounted.
    pub fn wait(self) -> io::Result<()> {
        self.0.join().unwrap_or_else(|_| Err(io::Error::other("the mount's thread panicked")))
    }
}
