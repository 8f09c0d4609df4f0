//! Taking up the handles and locks of a client in another process, which has died or is handing them over.

use crate::{
    Error, File, Result,
    draft_state::{Draft, Lease},
    losses::REPORTING_TIME,
    nodes::Nodes,
    packs::{Pack, Packed},
    ranges::Ranges,
    revision::{Content, Revision},
    witness::Position,
};
use cairn_wire::{
    draft::Piece,
    ids::{ClientId, Inode, SessionId},
    limits::FILE_BYTES,
    node::LockFamily,
    refusal::Refusal,
    time::Time,
};
use futures::{FutureExt, future::join_all};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};
use tokio::time::timeout;

#[derive(Default)]
pub struct AdoptedPacks(BTreeMap<Inode, Arc<Pack>>);

/// What a draft has revised and put into packs.
pub struct Unpublished {
    pub old_size: u64,
    pub size: u64,
    pub mtime: Option<Time>,
    pub pieces: Vec<Piece>,
}

impl Nodes {
    pub fn client_id(&self) -> ClientId {
        self.0.id
    }

    pub fn session(&self) -> Option<SessionId> {
        *self.0.session.lock()
    }

    /// Keeps another client's session alive from now on. That client must make no more use of it.
    pub fn adopt_session(&self, session: SessionId) {
        *self.0.session.lock() = Some(session);
    }

    /// Call it once the handles are taken up. They fail if the masters have been rebuilt since `earlier`.
    pub fn inherit_generation(&self, earlier: Option<u64>, record: impl Fn(u64) + Send + Sync + 'static) {
        self.0.masters.inherit_generation(earlier, record);
    }

    /// Claims the session and the open files that were taken up, without the usual wait. Otherwise they would
    /// lapse while one short-lived process followed another.
    pub fn renew_claims(&self) {
        self.0.claims_changed.notify_one();
    }

    /// Every master that this client has heard of.
    pub fn masters(&self) -> Vec<String> {
        self.0.masters.addresses()
    }

    /// Returns once the master knows of any lost write that was noted here, and the appends that a dead client
    /// had on their way to the file have landed or never can. Sets no time limit.
    pub async fn fence(&self, inode: Inode) -> Result<()> {
        let open = self.0.files.lock().if_open(inode);
        if let Some(file) = open {
            file.settle(&self.0).await;
        }
        let sealed = async {
            if let Some(open) = &self.0.any_view(inode, None).await?.view.open {
                self.0.seal(inode, open.chunk).await?;
            }
            Ok(())
        };
        match sealed.await {
            // Nothing lands in a file that is gone, or whose replicas are all dead.
            Err(Error::Refused(Refusal::NotFound | Refusal::Unreadable)) => Ok(()),
            sealed => sealed,
        }
    }

    /// Takes no more writes, and gives those that it has taken this long to land. The rest are lost, and it tries
    /// for as long again to tell the master.
    pub async fn leave(&self, time: Duration) {
        self.0.is_leaving.store(true, Relaxed);
        drop(timeout(time, self.0.settle_all()).await);
        let mut files = self.0.files.lock().all_open();
        files.retain(|file| {
            let stream = file.stream.lock();
            !stream.has_settled(stream.last_batch) || stream.draft.as_ref().is_some_and(Draft::is_changed)
        });
        for file in &files {
            tracing::error!("ending with writes to inode {} that have not landed", file.inode);
        }
        join_all(files.iter().map(|file| self.0.report_loss(file.inode, time))).await;
        self.release_packs().await;
    }

    /// For a process that is about to end. It waits only a moment, as the master frees them later anyway.
    pub async fn release_packs(&self) {
        drop(timeout(REPORTING_TIME, self.0.release_packs()).await);
    }

    /// Gives up on `wait` as a call does on a cluster that is out of reach.
    pub async fn patiently<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        self.0.patiently(wait.map(Ok)).await
    }
}

#[doc(hidden)]
impl File {
    /// Takes up the file's draft, which `author` began or held. It is claimed before its first use.
    pub fn adopt_draft(&self, author: ClientId) {
        let mut stream = self.hold.file.stream.lock();
        stream.draft =
            Some(Draft { epoch: stream.epoch, lease: Lease::Inherited(author), ..Draft::default() });
    }

    pub fn adopt_mapping(&self) {
        self.count_as_mapper();
    }

    /// Drafts may share packs, so `packs` must be the same for all that one process takes up.
    pub fn adopt_revision(&self, unpublished: &Unpublished, packs: &mut AdoptedPacks) {
        let mut revision = Revision::of_size(unpublished.old_size);
        revision.mtime = unpublished.mtime;
        for piece in &unpublished.pieces {
            let content = piece.from.map_or(Content::Hole, |(inode, offset)| {
                let pack =
                    packs.0.entry(inode).or_insert_with(|| Pack::new(&self.hold.shared, inode)).clone();
                Content::Packed(Packed { pack, offset })
            });
            revision.adopt(piece.at..piece.end(), content);
        }
        self.with_draft(|draft| (draft.size, draft.revision) = (unpublished.size, Some(revision)));
    }

    /// The handle answers for the adopted revision, whose author may have been released. `is_counted` says that
    /// its witness has been told of writes in it.
    pub fn adopt_authorship(&self, is_counted: bool) {
        self.with_draft(|draft| {
            draft.revision.as_mut().map(|revision| revision.add_author(self, is_counted))
        });
    }

    /// Claims a draft that was taken up.
    pub async fn confirm_draft(&self) {
        drop(self.take_turn().await);
    }

    /// Puts all that the draft has revised into packs, and says where it is. Nothing is published.
    pub async fn pack_revision(&self) -> Option<Unpublished> {
        if !self.hold.file.has_unpublished() {
            return None;
        }
        let turn = self.take_turn().await;
        if let Err(error) = self.land_revision(&turn).await {
            self.lose_draft(error, &turn).await;
        }
        self.with_draft(|draft| {
            let revision = draft.revision.as_ref().filter(|revision| revision.is_changed())?;
            let Revision { old_size, mtime, .. } = *revision;
            Some(Unpublished { old_size, size: draft.size, mtime, pieces: revision.pieces(FILE_BYTES) })
        })?
    }

    /// Those who may hold locks on the file, through any handle.
    pub fn lock_owners(&self) -> BTreeSet<(LockFamily, u64)> {
        self.hold.file.stream.lock().lock_owners.keys().copied().collect()
    }

    pub fn is_locked_here(&self) -> bool {
        !self.hold.file.stream.lock().lock_owners.is_empty()
    }

    /// These hold locks on the file under the session that was adopted, on bytes that are not known.
    pub fn adopt_lock_owners(&self, owners: BTreeSet<(LockFamily, u64)>) {
        let session = *self.hold.shared.session.lock();
        let mut stream = self.hold.file.stream.lock();
        stream.guard = session.filter(|_| !owners.is_empty());
        stream.lock_owners = owners.into_iter().map(|owner| (owner, Ranges::everything())).collect();
    }

    /// All that the next sync must find still in the file.
    pub fn positions_seen(&self) -> Vec<Position> {
        self.seen.lock().positions()
    }

    /// Makes the next sync fail if the file has lost what was once there up to `position`.
    pub fn adopt_position(&self, position: Position) {
        self.seen.lock().add(position);
    }

    /// Whether its writes fail for good.
    pub fn has_failed(&self) -> bool {
        self.fate.get().is_some()
    }

    /// Whether it has found no space, and so takes no more writes. Those that it took are not affected.
    pub fn is_cut_off(&self) -> bool {
        self.cut_off.get().is_some()
    }

    pub fn cut_off(&self) {
        self.cut_off.get_or_init(|| Refusal::NoSpace);
    }

    /// Fails every later write, flush and sync of this handle.
    pub fn fail(&self, why: Error) {
        drop(self.fate.set(why));
    }

    /// Whether its reads fail for good too.
    pub fn is_broken(&self) -> bool {
        self.guard().is_err()
    }

    /// Fails every later call on the file's present handles, as the loss of a lock does.
    pub fn break_handles(&self, why: Error) {
        self.hold.file.stream.lock().break_handles(why);
    }
}
