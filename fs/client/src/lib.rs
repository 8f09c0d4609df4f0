//! Cairn's files from Rust, without a mount.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = cairn_client::Client::connect("cluster.toml").await?;
//! let log = client.create("/events.log").await?;
//! let offset = log.append(b"started\n").await?;
//! log.sync().await?;
//! assert_eq!(log.read(offset, 8).await?, b"started\n"[..]);
//! # Ok(())
//! # }
//! ```
//!
//! Any number of clients and mounts may append to one file. Each record lands whole, once and in
//! its writer's order, and the client rides out the failure of a chunkd or a master by itself.
//!
//! Whoever holds the operator's cluster file may read and change everything: only mounts enforce permissions.
//! With the file of a grant, the servers allow only what that does, and paths start at its directory.

mod allowances;
mod announce;
mod backlog;
mod bulk;
mod cache;
mod calls;
mod carried;
mod carrying;
mod copy;
mod draft;
mod draft_calls;
mod draft_state;
mod effects;
mod error;
mod fetch;
mod file;
mod keep_alive;
mod leases;
mod listings;
mod local;
mod locks;
mod look_ahead;
mod losses;
mod moment;
mod nodes;
mod offsets;
mod open_files;
mod packs;
mod paths;
mod piece;
mod promises;
mod ranges;
mod read;
mod read_ahead;
mod revise;
mod revision;
mod rhythm;
mod seen;
mod sender;
mod settle;
mod spans;
mod stream;
mod succession;
mod tail;
mod trash;
mod trust;
mod usage;
mod walks;
mod whereabouts;
mod witness;

pub use cairn_wire::{
    node::{Attr, Entry, Kind},
    redundancy::{Code, Redundancy},
    refusal::Refusal,
};
pub use error::Error;
pub use file::File;

/// The most bytes in one record.
pub const RECORD_BYTES: usize = cairn_wire::limits::RECORD_BYTES;

/// What the mount needs beyond the interface for programs. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::{
        bulk::StoredPart,
        draft::Drafting,
        effects::Effects,
        keep_alive::Watcher,
        nodes::Nodes,
        succession::{AdoptedPacks, Unpublished},
        trash::for_program,
        trust::Trust,
        walks::Page,
        witness::{Position, Witness},
    };
    pub use cairn_wire::{
        control,
        draft::Piece,
        grant, ids, limits, location,
        master_api::Change,
        node, quota, rotation,
        status::{Schedule, Space},
        time::Time,
        trash,
    };
}

use cairn_wire::{
    cluster::Cluster,
    grant::{User, marked_id},
    host::Host,
    ids::{ClientId, GrantId, Inode, SessionId},
    master_api::Question,
    masters::Masters,
    os::OsHost,
    rpc::{Credentials, Pool},
    turns::Turns,
};
use parking_lot::Mutex;
use std::{
    io,
    path::Path,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64},
    },
    time::Duration,
};
use tokio::{runtime::Handle, sync::Notify, task::JoinSet};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub struct Options {
    /// How long a call waits for a cluster that is out of reach.
    pub patience: Duration,
    /// The same for writes, flushes and syncs. `None` waits until the cluster is back.
    pub write_patience: Option<Duration>,
    /// The most data that is kept from reads, read-ahead included.
    pub cache_bytes: usize,
}

impl Default for Options {
    fn default() -> Options {
        Options { patience: Duration::from_secs(60), write_patience: None, cache_bytes: 64 << 20 }
    }
}

/// A connection to a cluster. Clones share it.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    id: ClientId,
    grant: Option<GrantId>,
    /// Whose every call is, under a grant that says so.
    user: Option<User>,
    host: Arc<dyn Host>,
    host_name: String,
    runtime: Handle,
    options: Options,
    /// The cluster's default.
    replicas: Redundancy,
    pool: Arc<Pool>,
    masters: Arc<Masters>,
    slots: Mutex<calls::Slots>,
    leases: Mutex<leases::Leases>,
    look_ahead: Mutex<look_ahead::LookAhead>,
    /// The directories that are being listed.
    listing: Turns<Inode>,
    /// Held while names are being asked about in the background.
    staying_ahead: Arc<tokio::sync::Mutex<()>>,
    files: Mutex<open_files::OpenFiles>,
    cache: Mutex<cache::Cache>,
    readers: read_ahead::Readers,
    nearness: Mutex<fetch::Nearness>,
    local: Mutex<local::LocalReplicas>,
    backlog: backlog::Backlog,
    announcer: Arc<announce::Announcer>,
    promises: promises::Promises,
    allowances: allowances::Allowances,
    packers: Mutex<packs::Packers>,
    /// The master's calls that are being answered.
    draft_calls: Turns<(Inode, u64)>,
    /// Whether it takes no more writes, because its process is about to end.
    is_leaving: AtomicBool,
    /// Numbers this client's blocks.
    last_seq: AtomicU64,
    session: Mutex<Option<SessionId>>,
    /// Has the next keep-alive sent at once.
    claims_changed: Arc<Notify>,
    watcher: OnceLock<Arc<dyn keep_alive::Watcher>>,
    /// They end with the client.
    tasks: Mutex<JoinSet<()>>,
}

impl Client {
    /// Connects to the cluster that a cluster file describes. Call it inside a Tokio runtime.
    pub async fn connect(cluster_file: impl AsRef<Path>) -> io::Result<Client> {
        let cluster = Cluster::load(cluster_file.as_ref())?;
        let client = Client::with_host(OsHost::shared(None)?, &cluster, Options::default())?;
        client.ready().await.map_err(io::Error::other)?;
        Ok(client)
    }

    #[doc(hidden)]
    pub fn with_host(host: Arc<dyn Host>, cluster: &Cluster, options: Options) -> io::Result<Client> {
        let pool = Pool::new(host.clone(), Credentials::new(cluster)?);
        let grant = cluster.grant_id()?;
        let shared = Arc::new(Shared {
            id: ClientId(marked_id(grant, host.random())),
            grant,
            user: cluster.grant.as_ref().and_then(|grant| grant.user),
            host_name: host.name(),
            host,
            runtime: Handle::current(),
            replicas: cluster.replicas,
            masters: Arc::new(Masters::new(pool.clone(), cluster.masters.clone())),
            pool,
            slots: Mutex::default(),
            leases: Mutex::default(),
            look_ahead: Mutex::default(),
            listing: Turns::default(),
            staying_ahead: Arc::default(),
            files: Mutex::default(),
            cache: Mutex::new(cache::Cache::new(options.cache_bytes)),
            readers: read_ahead::Readers::new(options.cache_bytes),
            options,
            nearness: Mutex::default(),
            local: Mutex::default(),
            backlog: backlog::Backlog::default(),
            announcer: Arc::default(),
            promises: promises::Promises::default(),
            allowances: allowances::Allowances::default(),
            packers: Mutex::default(),
            draft_calls: Turns::default(),
            is_leaving: AtomicBool::new(false),
            claims_changed: Arc::default(),
            last_seq: AtomicU64::new(0),
            session: Mutex::default(),
            watcher: OnceLock::new(),
            tasks: Mutex::default(),
        });
        keep_alive::start(&shared);
        Ok(Client(shared))
    }

    /// Returns once a master answers.
    pub async fn ready(&self) -> Result<()> {
        self.0.ask(Question::Path { inode: Inode::ROOT }).await.map(drop)
    }

    #[doc(hidden)]
    pub fn nodes(&self) -> internal::Nodes {
        internal::Nodes(self.0.clone())
    }
}
