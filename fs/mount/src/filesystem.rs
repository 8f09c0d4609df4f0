//! All that a serving process knows. Each kind of request adds its own methods, in its own file.

use crate::{
    connection::Terms, handles::Handles, intake::Intake, known::Known, last_found::LastFound, ledger::Ledger,
    notices::Notices, polling::Vigil, programs::Programs, records::BegunRecords, sqlite_files::Indexes,
    tickets::Tickets, waits::Waits,
};
use cairn_client::{Redundancy, internal::Nodes};
use parking_lot::Mutex;
use std::{path::PathBuf, sync::Arc, time::Instant};
use tokio::{
    runtime::Handle,
    sync::{Notify, watch},
};

/// Says whether a name is on the path to something that is mounted inside this mount. It may block.
pub type LeadsToMount = Box<dyn Fn(&[u8]) -> bool + Send + Sync>;

pub struct Filesystem {
    pub nodes: Nodes,
    pub runtime: Handle,
    pub terms: Terms,
    pub cluster_file: PathBuf,
    pub leads_to_mount: LeadsToMount,
    pub ledger: Arc<Ledger>,
    pub handles: Mutex<Handles>,
    pub known: Mutex<Known>,
    pub last_found: LastFound,
    pub has_unconfirmed: Notify,
    /// Has a receiver for each name that the kernel is being told to drop.
    pub dropping_names: watch::Sender<()>,
    pub begun_records: BegunRecords,
    pub indexes: Indexes,
    pub waits: Waits,
    pub vigil: Vigil,
    pub programs: Programs,
    pub tickets: Tickets,
    /// The last code that the cluster was found to have enough chunkds for, and when.
    pub last_placeable: Mutex<Option<(Redundancy, Instant)>>,
    pub intake: Arc<Intake>,
    pub notices: Notices,
}
