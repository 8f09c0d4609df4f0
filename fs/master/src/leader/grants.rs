//! The leader's part in grants: answering their holders, and telling the chunkds which there are.

use super::{Leader, Result, changes::only};
use crate::state::{Rights, State};
use bytes::Bytes;
use cairn_wire::{
    backup::BackupReply,
    grant::{Grant, ListedGrant},
    ids::{GrantId, Inode},
    limits::CHUNK_BYTES,
    location::Peer,
    master_api::{Answer, Heartbeat, Question, Reply, Request},
    node::{Extent, Kind, Place, View},
    pass::{PassKey, hash_of_chain},
    refusal::Refusal,
    rotation::Rotation,
};

/// No mount holds more than this of writes that have not landed, or asks for more at once.
const MOST_PROMISED_BYTES: u64 = 256 << 20;

/// Makes an answer fit for a grant's holder.
struct Fitting<'a> {
    rights: Rights<'a>,
    key: &'a PassKey,
}

impl Fitting<'_> {
    fn inode(&self, inode: &mut Inode) {
        if *inode == self.rights.grant.root {
            *inode = Inode::ROOT;
        }
    }

    fn inodes(&self, inodes: &mut [Inode]) {
        for inode in inodes {
            self.inode(inode);
        }
    }

    fn open_extent(&self, open: &mut Extent, may_read: bool, may_write: bool) {
        let Some((primary, followers)) = open.replicas.split_first() else { return };
        let chain = hash_of_chain(primary.server, &followers.iter().map(Peer::from).collect::<Vec<_>>());
        let readable = 0..if may_read { CHUNK_BYTES } else { 0 };
        open.passes = vec![self.key.issue(self.rights.grant.id, open.chunk, readable, chain, may_write)];
    }

    fn may_read(&self, inode: Inode) -> bool {
        self.rights.user().is_root()
            || self.rights.state.node(inode).is_ok_and(|node| self.rights.may_read(&node))
    }

    fn view(&self, view: &mut View) {
        let may_read = view.attr.kind != Kind::File || self.may_read(view.attr.inode);
        if !may_read {
            (view.inline, view.extents, view.is_unreadable) = (Bytes::new(), Vec::new(), true);
        }
        for extent in &mut view.extents {
            extent.passes = vec![self.key.issue(
                self.rights.grant.id,
                extent.chunk,
                extent.in_chunk(),
                extent.stripe.as_ref().map(|stripe| stripe.digest()).unwrap_or_default(),
                false,
            )];
        }
        if let Some(open) = &mut view.open {
            self.open_extent(open, may_read, false);
        }
        // A scope lets the holder accept writes, and the file may have left the grant since the request was let through.
        if view.scope.epoch > 0 && !self.rights.can_reach(view.attr.inode) {
            view.scope = Default::default();
        }
        self.inode(&mut view.attr.inode);
    }

    fn described(&self, described: &mut [(Place, View)]) {
        for (place, view) in described {
            self.inode(&mut place.parent);
            self.view(view);
        }
    }

    /// `about` is the node that was asked about, where the answer does not say.
    fn reply(&self, reply: &mut Reply, about: Option<Inode>) -> Result<()> {
        match (reply, about) {
            (Reply::View(view), _) => self.view(view),
            (Reply::Page { parent, described, .. }, _) => {
                if about == Some(self.rights.grant.root) {
                    *parent = Inode::ROOT;
                }
                self.inode(parent);
                self.described(described);
            }
            (Reply::Described(described), _) => self.described(described),
            (Reply::Changed { changed, stale, view, listings }, _) => {
                for attr in [&mut changed.node, &mut changed.parent].into_iter().flatten() {
                    self.inode(&mut attr.inode);
                }
                self.inodes(stale);
                self.inodes(listings);
                if let Some(view) = view {
                    self.view(view);
                }
            }
            (Reply::Chunk { open, .. }, _) => {
                if let Ok(open) = open {
                    self.open_extent(open, false, true);
                }
            }
            (Reply::Recall(recall), _) => {
                self.inodes(&mut recall.inodes);
                self.inodes(&mut recall.listings);
            }
            (Reply::Path(path), Some(inode)) => {
                *path = self.rights.state.path_from(self.rights.grant.root, inode)
            }
            // The file may have left the grant since the request was let through.
            (Reply::Allowed { .. }, Some(mut inode)) => drop(self.rights.reach(&mut inode)?),
            (Reply::Xattrs(xattrs), Some(inode)) => {
                let (may_read, is_root) = (self.may_read(inode), self.rights.user().is_root());
                xattrs.retain(|(name, _)| {
                    is_root || name.starts_with(b"security.") || may_read && name.starts_with(b"user.")
                });
            }
            (Reply::Rotation(rotation), _) => {
                if let Some(Rotation { holder, .. }) = rotation {
                    holder.take_if(|holder| self.rights.reach(holder).is_err());
                }
            }
            (Reply::Backup(BackupReply::Snapshots { found, .. }), _) => {
                found.retain(|snapshot| self.rights.can_reach(snapshot.inode));
                for snapshot in found {
                    snapshot.path = self.rights.state.path_from(self.rights.grant.root, snapshot.inode);
                    self.inode(&mut snapshot.inode);
                }
            }
            (
                Reply::Done
                | Reply::Cuts(_)
                | Reply::Conflict(_)
                | Reply::Space(_)
                | Reply::Mark(_)
                | Reply::Alive { .. }
                | Reply::Promised { .. }
                | Reply::Trash(_)
                | Reply::Usage(_)
                | Reply::Held(_)
                | Reply::Limits(_)
                | Reply::Suspects(_),
                _,
            ) => {}
            _ => return Err(Refusal::NotGranted.into()),
        }
        Ok(())
    }
}

pub fn list(state: &State) -> Vec<ListedGrant> {
    let listed = |grant: Grant| {
        let path = String::from_utf8_lossy(&state.path(grant.root)).into_owned();
        ListedGrant { path: state.has_name(grant.root).then_some(path), grant }
    };
    state.grants().map(listed).collect()
}

/// What `Leader::admit_granted` has let through.
pub struct Admitted {
    grant: GrantId,
    about: Option<Inode>,
    /// If it is set, the request must not be carried out.
    pub earlier: Option<Reply>,
}

impl Leader {
    /// Refuses what the grant does not allow, and makes the rest a request like any other.
    pub async fn admit_granted(&self, id: GrantId, request: &mut Request) -> Result<Admitted> {
        let state = self.state().await;
        let grant = state.grant(id).ok_or(Refusal::Revoked);
        let confined = grant.and_then(|grant| Rights { state: &state, grant: &grant }.confine(request));
        if let Err(refusal) = confined {
            // A change that is sent again may be out of reach because of its first attempt.
            let earlier = match request {
                Request::Change { id: sent, .. } if id.owns(sent.client.0) => state.earlier_outcome(*sent),
                _ => None,
            };
            drop(state);
            // A master that has been deposed may lack the grant, or a name.
            self.confirm().await?;
            let changed = earlier.unwrap_or(Err(refusal))?;
            return Ok(Admitted { grant: id, about: None, earlier: Some(only(changed)) });
        }
        drop(state);
        let about = match request {
            Request::Ask(
                Question::List { inode, .. } | Question::Path { inode } | Question::Xattrs { inode },
            ) => Some(*inode),
            Request::Ask(Question::View { inode, .. }) => {
                self.note_kept(&*self.state().await, *inode);
                None
            }
            Request::Suspect { chunk, passes, .. } => {
                let key = &self.master.credentials.passes;
                passes.first().filter(|pass| key.is_genuine(id, *chunk, pass)).ok_or(Refusal::NotGranted)?;
                None
            }
            Request::DraftAnswer { number, .. } => {
                let holder = self.draft_calls.holder_of(number.1);
                holder.filter(|holder| id.owns(holder.0)).ok_or(Refusal::NotFound)?;
                None
            }
            Request::Allow(claim) => claim.file,
            Request::Promise(wish) => {
                wish.settled = wish.settled.max(wish.taken.saturating_sub(MOST_PROMISED_BYTES));
                (wish.need, wish.want) =
                    (wish.need.min(MOST_PROMISED_BYTES), wish.want.min(MOST_PROMISED_BYTES));
                None
            }
            Request::NextChunk { inode, .. } => {
                self.check_ceilings(*inode, true).await?;
                None
            }
            Request::Change { change, .. } => {
                if let Some(inode) = change.rules().fills {
                    self.check_ceilings(inode, false).await?;
                }
                None
            }
            _ => None,
        };
        Ok(Admitted { grant: id, about, earlier: None })
    }

    pub async fn fit_for_grant(&self, Admitted { grant, about, .. }: Admitted, mut reply: Reply) -> Answer {
        let state = self.state().await;
        let grant = state.grant(grant).ok_or(Refusal::Revoked)?;
        let fitting =
            Fitting { rights: Rights { state: &state, grant: &grant }, key: &self.master.credentials.passes };
        fitting.reply(&mut reply, about)?;
        Ok(reply)
    }

    /// As `heartbeat`. The answer keeps the chunkd's list of grants alive, so a deposed leader must not give it.
    pub async fn heartbeat_with_grants(&self, beat: Heartbeat) -> Answer {
        let known = beat.grants;
        let mut orders = self.heartbeat(beat).await?;
        if known != 0 || self.state().await.meta.sharing.grants > 0 {
            self.confirm().await?;
        }
        let state = self.state().await;
        let digest = state.meta.sharing.grants_digest;
        if let Reply::Orders { grants, .. } = &mut orders
            && digest != known
        {
            *grants = Some((state.grants().map(|grant| grant.id).collect(), digest));
        }
        Ok(orders)
    }
}
