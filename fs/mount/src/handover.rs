//! Passing a mount to another process with nothing lost. The ledger has the handles; this is the rest.

use crate::{
    filesystem::Filesystem,
    ledger::Flag,
    lock_terms::{LockOwner, LockWait},
};
use cairn_client::internal::{Piece, Time, Unpublished};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::CString,
    io,
    os::unix::ffi::OsStrExt,
    path::Path,
    thread::sleep,
    time::Duration,
};
use tokio::time::timeout;

/// How long programs are held up at each try. A call may be waiting for a request that is not being read, so
/// the mount serves for a moment between tries.
const PAUSES: [Duration; 4] =
    [Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(4), Duration::from_secs(8)];
const BETWEEN_TRIES: Duration = Duration::from_millis(200);
const LOOK_EVERY: Duration = Duration::from_millis(1);

/// Another release reads this, so a field that is added must be optional.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Handover {
    pub(crate) session: Option<u64>,
    /// By the handle's number.
    pub(crate) handles: BTreeMap<u64, HandleState>,
    pub(crate) lock_waits: Vec<LockWait>,
    /// Each directory that the kernel knows, with its parent and its name there.
    pub(crate) directories: Vec<(u64, u64, Vec<u8>)>,
    /// By inode.
    pub(crate) revisions: BTreeMap<u64, RevisionState>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HandleState {
    /// Those who hold locks on the file, and those of them who took one through this handle.
    pub file_lock_owners: Vec<LockOwner>,
    pub lock_owners: Vec<LockOwner>,
    /// The chunks that it has read while they were open, and how far.
    pub seen: Vec<(u64, u32)>,
    pub replacement: Option<ReplacementState>,
}

#[derive(Serialize, Deserialize)]
pub struct ReplacementState {
    pub inode: u64,
    pub written: u64,
    pub old_size: u64,
}

/// What a draft has put into packs and not published.
#[derive(Serialize, Deserialize)]
pub struct RevisionState {
    pub old_size: u64,
    pub size: u64,
    pub mtime: Option<Time>,
    pub pieces: Vec<Piece>,
}

impl Filesystem {
    /// Stops serving, once every call has ended but the waits for locks, and all that was written has landed.
    /// If that takes too long, it fails and goes on serving.
    pub fn hand_over(&self, point: &Path) -> io::Result<Handover> {
        let point = CString::new(point.as_os_str().as_bytes())?;
        for pause in PAUSES {
            if self.stop_reading(point.clone(), pause) {
                self.waits.freeze();
                if let Ok(settled) = self.runtime.block_on(async { timeout(pause, self.settle()).await }) {
                    return Ok(self.describe(settled));
                }
            }
            self.resume();
            sleep(BETWEEN_TRIES);
        }
        Err(io::Error::other("calls on the mount are waiting for the cluster; see `cairn status`"))
    }

    pub fn resume(&self) {
        self.waits.thaw();
        self.intake.go_on();
    }

    /// The reader can stop only after a request, so the mount is sent one: it stops after any `statfs`.
    fn stop_reading(&self, point: CString, limit: Duration) -> bool {
        self.intake.ask_to_stop();
        drop(self.notices.send(move |_| {
            let mut space = std::mem::MaybeUninit::uninit();
            // SAFETY: the path is a valid C string, and the call fills in the struct, which is never read.
            unsafe { libc::statfs(point.as_ptr(), space.as_mut_ptr()) };
        }));
        self.intake.await_stop(limit)
    }

    /// Returns the part of a handover that takes waiting.
    async fn settle(&self) -> Handover {
        let lock_waits = loop {
            match self.waits.only_idle() {
                Some(lock_waits) => break lock_waits,
                None => tokio::time::sleep(LOOK_EVERY).await,
            }
        };
        self.nodes.settle_all().await;
        let handles = self.handles.lock().all_files();
        let (mut revisions, mut seen) = (BTreeMap::new(), BTreeSet::new());
        for handle in handles {
            handle.sync_replacement().await;
            let inode = handle.opened.inode.0;
            if seen.insert(inode)
                && let Some(Unpublished { old_size, size, mtime, pieces }) = handle.file.pack_revision().await
            {
                revisions.insert(inode, RevisionState { old_size, size, mtime, pieces });
            }
        }
        self.nodes.release_packs().await;
        Handover { lock_waits, revisions, ..Handover::default() }
    }

    fn describe(&self, settled: Handover) -> Handover {
        let mut handles = BTreeMap::new();
        for handle in self.handles.lock().all_files() {
            handle.record_failure();
            let own_locks = handle.lock_owners.lock().clone().unwrap_or_default();
            let seen = handle.file.positions_seen();
            let state = HandleState {
                file_lock_owners: handle.file.lock_owners().into_iter().map(LockOwner::from).collect(),
                lock_owners: own_locks.into_iter().map(LockOwner::from).collect(),
                seen: seen.into_iter().map(|position| (position.chunk.0, position.len)).collect(),
                replacement: handle.describe_replacement().filter(|_| !handle.slot.has(Flag::Failed)),
            };
            handles.insert(handle.slot.number(), state);
        }
        let session = self.nodes.session().map(|session| session.0);
        Handover { session, handles, directories: self.known.lock().describe_directories(), ..settled }
    }
}
