//! What a grant allows. Every request of its holder passes through here before anything is done for it.
//!
//! The holder calls its grant's directory `Inode::ROOT`, and that is put right here too. Whatever lies outside is not
//! found. The matches are exhaustive, so a new request does not compile until it has a rule.

use super::{
    Result, State,
    names::is_directory,
    rows::{Above, CHUNKS, Node, SCHEDULES},
};
use cairn_wire::{
    backup::BackupQuestion,
    grant::{Grant, READ, SEARCH, User, WRITE},
    ids::{ClientId, Inode},
    limits::DESCRIBED,
    master_api::{Change, Guard, Question, Request},
    node::{AttrChange, LockFamily, LockMode, Place},
    refusal::Refusal,
    trash::{Action, Asker},
};
use std::sync::Arc;

/// Each change to a file costs every master a step for each directory above each of its names. So a holder reaches
/// nothing deeper than this, and links no file into more directories.
const MOST_DEPTH: usize = 512;
const MOST_DIRECTORIES: usize = 1024;

pub struct Rights<'a> {
    pub state: &'a State,
    pub grant: &'a Grant,
}

fn require(is_allowed: bool, refusal: Refusal) -> Result<()> {
    if is_allowed { Ok(()) } else { Err(refusal) }
}

impl Rights<'_> {
    /// A grant without a user may be any, root included.
    pub fn user(&self) -> User {
        self.grant.user.unwrap_or(User { uid: 0, gid: 0 })
    }

    fn own_id(&self, id: u64) -> Result<()> {
        require(self.grant.id.owns(id), Refusal::NotGranted)
    }

    fn own_session(&self, session: Guard) -> Result<()> {
        session.map_or(Ok(()), |session| self.own_id(session.0))
    }

    /// Whether a line of directories leads to the grant's, and the user may go down it.
    fn follow(&self, line: &[Above]) -> Result<()> {
        let top =
            line.iter().position(|above| above.gate.inode == self.grant.root).ok_or(Refusal::NotFound)?;
        require(top < MOST_DEPTH, Refusal::NameTooLong)?;
        let passes = |Above { gate, .. }: &Above| self.user().passes((gate.uid, gate.gid, gate.mode), SEARCH);
        require(line[..=top].iter().all(passes), Refusal::Denied)
    }

    /// A node that the holder could have found by its names, or could have had open when it lost them.
    pub fn reach(&self, inode: &mut Inode) -> Result<Node> {
        if *inode == Inode::ROOT {
            *inode = self.grant.root;
        }
        let node = self.state.node(*inode)?;
        if node.is_pack {
            let maker = self.state.account(*inode).and_then(|account| account.maker);
            require(maker == Some(self.grant.id), Refusal::NotFound)?;
            return Ok(node);
        }
        if *inode == self.grant.root {
            return Ok(node);
        }
        let mut refusal = Refusal::NotFound;
        for (line, _) in self.state.lines_above(*inode) {
            match self.follow(&line) {
                Ok(()) => return Ok(node),
                Err(Refusal::NotFound) => {}
                Err(other) => refusal = other,
            }
        }
        Err(refusal)
    }

    pub fn can_reach(&self, mut inode: Inode) -> bool {
        self.reach(&mut inode).is_ok()
    }

    /// The masters do not know what is open. So, as with NFS, an owner may use a file whatever its mode is now.
    fn may_use(&self, node: &Node, wanted: u16) -> bool {
        let is_owners_file = !is_directory(node) && self.user().owns(&node.attr);
        node.is_pack || is_owners_file || self.user().may(&node.attr, wanted)
    }

    /// A program has to be read in order to be run.
    pub fn may_read(&self, node: &Node) -> bool {
        self.may_use(node, READ) || !is_directory(node) && self.may_use(node, SEARCH)
    }

    fn to_use(&self, inode: &mut Inode, wanted: u16) -> Result<Node> {
        let node = self.reach(inode)?;
        require(self.may_use(&node, wanted), Refusal::Denied)?;
        Ok(node)
    }

    fn to_read(&self, inode: &mut Inode) -> Result<Node> {
        let node = self.reach(inode)?;
        require(self.may_read(&node), Refusal::Denied)?;
        Ok(node)
    }

    fn to_write(&self, inode: &mut Inode) -> Result<Node> {
        require(!self.grant.read_only, Refusal::ReadOnlyGrant)?;
        self.to_use(inode, WRITE)
    }

    fn to_own(&self, inode: &mut Inode) -> Result<Node> {
        let node = self.reach(inode)?;
        require(self.user().owns(&node.attr), Refusal::NotOwner)?;
        Ok(node)
    }

    fn to_search(&self, directory: &mut Inode) -> Result<Node> {
        let node = self.reach(directory)?;
        require(!is_directory(&node) || self.may_use(&node, SEARCH), Refusal::Denied)?;
        Ok(node)
    }

    /// A place whose name may come or go. Returns what is there.
    fn to_name(&self, place: &mut Place) -> Result<Option<Node>> {
        let parent = self.to_use(&mut place.parent, WRITE | SEARCH)?;
        if self.user().is_root() {
            return Ok(None);
        }
        let Ok(node) = self.state.lookup(place) else { return Ok(None) };
        require(self.user().may_take_name(&parent.attr, &node.attr), Refusal::NotOwner)?;
        Ok(Some(node))
    }

    fn to_add(&self, place: &mut Place) -> Result<()> {
        let parent = self.to_search(&mut place.parent)?;
        if self.may_use(&parent, WRITE) {
            return Ok(());
        }
        Err(if self.state.find(place).is_some() { Refusal::Exists } else { Refusal::Denied })
    }

    fn to_fill(&self, inode: &mut Inode, change: &AttrChange) -> Result<()> {
        let node = self.to_write(inode)?;
        self.user().check_change(&node.attr, change)
    }

    fn as_asker(&self, asker: &mut Asker) -> Result<()> {
        if let Some(User { uid, gid }) = self.grant.user {
            (asker.uid, asker.groups) = (uid, vec![gid]);
        }
        asker.fence = Some(self.grant.root).filter(|root| *root != Inode::ROOT);
        self.to_search(&mut asker.top).map(drop)
    }

    pub fn confine(&self, request: &mut Request) -> Result<()> {
        match request {
            Request::Ask(question) => self.confine_question(question),
            Request::Change { id, guard, change, unsynced } => {
                self.own_id(id.client.0)?;
                self.own_session(*guard)?;
                unsynced.retain_mut(|write| self.to_write(&mut write.inode).is_ok());
                self.confine_change(change)
            }
            Request::NextChunk { inode, writer, guard, .. } => {
                self.own_id(writer.0)?;
                self.own_session(*guard)?;
                self.to_write(inode).map(drop)
            }
            // A reader needs a seal too, if a chunk's chain is broken.
            Request::Seal { inode, chunk, writer } => {
                self.own_id(writer.0)?;
                self.reach(inode)?;
                let row = self.state.kv.get(CHUNKS, chunk);
                require(row.is_none_or(|row| !row.is_open() || row.inode == *inode), Refusal::NotFound)
            }
            Request::AwaitRecall { client, .. } | Request::Landed { client, .. } => self.own_id(client.0),
            Request::AwaitDraft { inode } | Request::Closing { inode } => self.reach(inode).map(drop),
            Request::KeepAlive { client, session, open, .. } => {
                self.own_id(client.0)?;
                open.retain_mut(|inode| self.reach(inode).is_ok());
                self.own_session(*session)
            }
            Request::Promise(wish) => {
                require(!self.grant.read_only, Refusal::ReadOnlyGrant)?;
                self.own_id(wish.client.0)
            }
            Request::Allow(claim) => {
                self.own_id(claim.client.0)?;
                match claim.file.as_mut().map(|file| self.to_write(file)) {
                    Some(Err(refusal)) if claim.need > 0 => return Err(refusal),
                    Some(Err(_)) => claim.file = None,
                    Some(Ok(_)) | None => {}
                }
                Ok(())
            }
            Request::Mounted { client, mount, .. } => {
                mount.grant = Some(self.grant.name.clone());
                self.own_id(client.0)
            }
            Request::MountsDied { clients } => clients.iter().try_for_each(|client| self.own_id(client.0)),
            // The leader checks these, against what only it has.
            Request::DraftAnswer { .. } | Request::Suspect { .. } => Ok(()),
            Request::Heartbeat(_)
            | Request::Admit { .. }
            | Request::Status
            | Request::AddMaster { .. }
            | Request::RemoveMaster { .. }
            | Request::Identify
            | Request::Raft { .. } => Err(Refusal::NotGranted),
        }
    }

    fn confine_question(&self, question: &mut Question) -> Result<()> {
        let own_lease = |lease: Option<ClientId>| lease.map_or(Ok(()), |client| self.own_id(client.0));
        match question {
            Question::Lookup { place, lease, .. } => {
                own_lease(*lease)?;
                self.to_search(&mut place.parent).map(drop)
            }
            Question::View { inode, lease, guard, .. } => {
                own_lease(*lease)?;
                self.own_session(*guard)?;
                self.reach(inode).map(drop)
            }
            Question::List { inode, lease, detail, .. } => {
                own_lease(*lease)?;
                let directory = self.to_read(inode)?;
                if !self.may_use(&directory, SEARCH) {
                    *detail = None;
                }
                Ok(())
            }
            Question::Describe { places, lease, .. } => {
                // Most follow one of the same directory.
                let mut last: Option<(Inode, Option<Inode>)> = None;
                places.truncate(DESCRIBED);
                places.retain_mut(|place| {
                    if last.is_none_or(|(asked, _)| asked != place.parent) {
                        let mut parent = place.parent;
                        let found = self.to_search(&mut parent).ok();
                        last = Some((place.parent, found.map(|node| node.attr.inode)));
                    }
                    let Some((_, Some(parent))) = last else { return false };
                    place.parent = parent;
                    true
                });
                self.own_id(lease.0)
            }
            Question::Xattrs { inode }
            | Question::Cuts { inode }
            | Question::Conflict { inode, .. }
            | Question::Path { inode }
            | Question::Rotation { inode, .. }
            | Question::Limits { inode } => self.reach(inode).map(drop),
            Question::Usage { inode } | Question::Held { inode } => self.to_read(inode).map(drop),
            Question::Space => Ok(()),
            Question::Trash { asker, .. } => self.as_asker(asker),
            Question::Backup(BackupQuestion::Snapshots { under, .. }) => self.to_read(under).map(drop),
            Question::Backup(_) | Question::Grants => Err(Refusal::NotGranted),
        }
    }

    pub fn confine_change(&self, change: &mut Change) -> Result<()> {
        let is_about_locks = matches!(change, Change::OpenSession { .. } | Change::Lock { .. });
        require(!self.grant.read_only || is_about_locks, Refusal::ReadOnlyGrant)?;
        if let (Change::Create { node, .. } | Change::CreateUnnamed { node, .. }, Some(user)) =
            (&mut *change, self.grant.user)
        {
            (node.uid, node.gid) = (user.uid, user.gid);
        }
        match change {
            Change::Create { place, .. } => self.to_add(place),
            Change::CreateUnnamed { like, .. } => self.to_write(like).map(drop),
            Change::Link { inode, place } | Change::GiveName { inode, place } => {
                // As with `fs.protected_hardlinks`.
                let node = self.reach(inode)?;
                require(self.may_use(&node, READ | WRITE) && !node.is_pack, Refusal::NotOwner)?;
                let directories = self.state.account(*inode).map_or(0, |account| account.parents.len());
                require(directories < MOST_DIRECTORIES, Refusal::TooManyLinks)?;
                self.to_add(place)
            }
            Change::Unlink { place } | Change::RemoveDirectory { place } => self.to_name(place).map(drop),
            Change::DeleteSnapshot { place } => {
                require(self.to_name(place)?.is_none_or(|top| self.user().owns(&top.attr)), Refusal::NotOwner)
            }
            Change::Rename { from, to, .. } => {
                let moved = self.to_name(from)?;
                self.to_name(to)?;
                let changes_parent = |moved: &Node| is_directory(moved) && from.parent != to.parent;
                require(
                    moved.filter(changes_parent).is_none_or(|moved| self.may_use(&moved, WRITE)),
                    Refusal::Denied,
                )
            }
            Change::SetAttr { inode, change, .. } => {
                self.user().check_change(&self.reach(inode)?.attr, change)
            }
            Change::WriteInline { inode, change, .. } => self.to_fill(inode, change),
            Change::Publish { inode, pieces, change, .. } => {
                let mut last = None;
                for piece in Arc::make_mut(pieces) {
                    if let Some((source, _)) = &mut piece.from
                        && last != Some(*source)
                    {
                        last = Some(self.to_read(source).map_err(|_| Refusal::SourceGone)?.attr.inode);
                    }
                }
                self.to_fill(inode, change)
            }
            Change::Truncate { inode, .. }
            | Change::SetReplicas { inode, .. }
            | Change::MakeImmutable { inode }
            | Change::SetLostWrite { inode, .. }
            | Change::ReleasePack { inode } => self.to_write(inode).map(drop),
            Change::Replace { inode, with, .. } => {
                self.to_use(with, READ | WRITE)?;
                self.to_write(inode).map(drop)
            }
            Change::SetXattr { inode, name, value, .. } => {
                let is_dropped_by_a_write = value.is_none() && name[..] == *b"security.capability";
                let is_anyones = name.starts_with(b"user.") || is_dropped_by_a_write;
                self.to_write(inode)?;
                require(is_anyones || self.user().is_root(), Refusal::NotOwner)
            }
            Change::Rotate { inode, to } => {
                self.to_write(inode)?;
                self.to_add(to)
            }
            Change::Snapshot { inode, to } => {
                self.to_read(inode)?;
                self.to_add(to)
            }
            Change::SetSchedule { directory, schedule } => {
                self.to_own(directory)?;
                if let Some(mut present) = self.state.kv.get(SCHEDULES, directory)
                    && self.state.has_name(present.source)
                {
                    // Its source may be the cluster's root, which is not the holder's.
                    let is_outside = present.source == Inode::ROOT && self.grant.root != Inode::ROOT;
                    require(!is_outside && self.reach(&mut present.source).is_ok(), Refusal::NotGranted)?;
                }
                schedule.as_mut().map_or(Ok(()), |schedule| self.to_read(&mut schedule.source).map(drop))
            }
            Change::OpenSession { session } => self.own_id(session.0),
            Change::Lock { inode, lock } => {
                self.own_id(lock.session.0)?;
                match (lock.family, lock.mode) {
                    // It frees only what the session holds, wherever the file has gone since.
                    (_, LockMode::Unlocked) => Ok(()),
                    (LockFamily::Fcntl, LockMode::Exclusive) => self.to_write(inode).map(drop),
                    _ => {
                        let node = self.reach(inode)?;
                        require(self.may_read(&node) || self.may_use(&node, WRITE), Refusal::Denied)
                    }
                }
            }
            Change::CreatePack { .. } => Ok(()),
            Change::ClaimDraft { inode, author, .. } => {
                self.own_id(author.0)?;
                self.to_write(inode).map(drop)
            }
            Change::EndDraft { inode, holder, .. } => {
                self.own_id(holder.0)?;
                // A draft that has been moved out of reach would otherwise hold up other writers for good.
                let lease = self.state.node(*inode).ok().and_then(|node| node.draft);
                if lease.is_some_and(|lease| lease.holder == *holder) {
                    Ok(())
                } else {
                    self.reach(inode).map(drop)
                }
            }
            Change::Trash { asker, action } => {
                if let Action::Refill { inode, .. } = action {
                    self.to_write(inode)?;
                }
                self.as_asker(asker)
            }
            Change::SetKeep { inode, .. } => self.to_own(inode).map(drop),
            Change::SetRole { .. }
            | Change::Backup(_)
            | Change::SetQuota { .. }
            | Change::Grant(_)
            | Change::Revoke { .. } => Err(Refusal::NotGranted),
        }
    }
}
