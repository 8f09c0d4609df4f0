//! Snapshots and rotations for a user. Each inode here comes from the kernel, which has checked the way to it.

use crate::{
    errno::Result,
    filesystem::Filesystem,
    permissions::{is_snapshot, may, owns},
};
use cairn_client::{
    Attr, Error, Refusal,
    internal::{
        Change, Schedule,
        control::{self, Denial, Reply},
        grant::{SEARCH, WRITE},
        ids::Inode,
        node::Place,
        trash::{Asker, PATH_BYTES},
    },
};

/// The user may not be able to read the mount's log, so the cause of a long wait goes into the answer.
fn report(changed: cairn_client::Result<Attr>) -> Result<Reply> {
    match changed {
        Ok(_) => Ok(Reply::Done),
        Err(Error::TimedOut(why)) => Ok(Reply::TimedOut(why)),
        Err(error) => Err(error.into()),
    }
}

impl Filesystem {
    async fn may_change_names(&self, asker: &Asker, directory: Inode) -> Result<bool> {
        Ok(may(asker, &self.nodes.attr(directory).await?, WRITE | SEARCH))
    }

    pub async fn take_snapshot(&self, asker: &Asker, to: Place) -> Result<Reply> {
        if !self.may_change_names(asker, to.parent).await? {
            return Ok(Reply::Denied(Denial::WriteDirectory));
        }
        if let Some(path) = self.find_unreadable(asker).await? {
            return Ok(Reply::Denied(Denial::Read(path)));
        }
        report(self.nodes.change_in_steps(Change::Snapshot { inode: asker.top, to }).await)
    }

    /// Whoever owns the snapshot also passes the rule of a sticky directory.
    pub async fn delete_snapshot(&self, asker: &Asker, place: Place) -> Result<Reply> {
        if !self.may_change_names(asker, place.parent).await? {
            return Ok(Reply::Denied(Denial::WriteDirectory));
        }
        let top = self.nodes.lookup(&place).await?;
        if !is_snapshot(&top) {
            return Err(Error::from(Refusal::Invalid("not a snapshot".into())).into());
        }
        if !owns(asker, &top) {
            return Ok(Reply::Denied(Denial::OwnSnapshot));
        }
        self.note_removal_in(place.parent);
        report(self.nodes.change(Change::DeleteSnapshot { place }).await)
    }

    /// `None` ends it. The masters follow a schedule with no further check, so it takes owners.
    pub async fn set_schedule(
        &self,
        asker: &Asker,
        directory: Inode,
        schedule: Option<Schedule>,
    ) -> Result<Reply> {
        if !owns(asker, &self.nodes.attr(directory).await?) {
            return Ok(Reply::Denied(Denial::OwnDirectory));
        }
        if let Some(Schedule { source, .. }) = schedule {
            if !self.may_change_names(asker, directory).await? {
                return Ok(Reply::Denied(Denial::WriteDirectory));
            }
            if !owns(asker, &self.nodes.attr(source).await?) {
                return Ok(Reply::Denied(Denial::OwnSource));
            }
            if let Some(path) = self.find_unreadable(asker).await? {
                return Ok(Reply::Denied(Denial::Read(path)));
            }
        }
        report(self.nodes.change(Change::SetSchedule { directory, schedule }).await)
    }

    pub async fn list_snapshots(&self, asker: &Asker, from: Option<Inode>) -> Result<Reply> {
        let (all, mut next) = self.nodes.snapshots(asker.top, from).await?;
        let mut found = Vec::new();
        for snapshot in all {
            // No call would take a longer path, and it might not fit in the answer.
            if snapshot.path.len() <= PATH_BYTES && self.may_find(asker, &snapshot.path).await? {
                found.push(snapshot);
            }
        }
        let fitting = control::how_many_fit(&found);
        if let Some(left_out) = found.get(fitting) {
            next = Some(left_out.inode);
        }
        found.truncate(fitting);
        Ok(Reply::Snapshots { found, next })
    }

    pub async fn rotate(&self, asker: &Asker, log: Inode, to: Place) -> Result<Reply> {
        if !may(asker, &self.nodes.attr(log).await?, WRITE) {
            return Ok(Reply::Denied(Denial::WriteLog));
        }
        if !self.may_change_names(asker, to.parent).await? {
            return Ok(Reply::Denied(Denial::WriteDirectory));
        }
        report(self.nodes.change(Change::Rotate { inode: log, to }).await)
    }
}
