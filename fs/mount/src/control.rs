//! The calls of `cairn`'s commands. `cairn_wire::control` says how they travel.

use crate::{
    callers::Caller,
    errno::{Failure, Result},
    filesystem::Filesystem,
    tickets::NO_SUCH_TICKET,
    waiting::Call::{Once, Repeatable},
};
use cairn_client::{
    Error, Refusal,
    internal::{
        Schedule,
        control::{self, Answer, Call, Reply},
        ids::Inode,
        trash::{Action, Asker},
    },
};
use fuser::{Errno, ReplyIoctl, Request};
use std::sync::Arc;

/// The kernel names only the caller's main group.
fn asker(request: &Request, top: Inode) -> Option<Asker> {
    let status = Caller(request.pid()).file("status").unwrap_or_default();
    let others = status.lines().find_map(|line| line.strip_prefix("Groups:")).unwrap_or_default();
    let groups = others.split_whitespace().filter_map(|group| group.parse().ok()).chain([request.gid()?]);
    Some(Asker { top, uid: request.uid()?, groups: groups.collect(), fence: None })
}

impl Filesystem {
    pub fn answer_ioctl(
        self: &Arc<Self>,
        request: &Request,
        top: Inode,
        command: u32,
        buffer: &[u8],
        reply: ReplyIoctl,
    ) {
        if command != control::IOCTL {
            reply.error(Errno::ENOTTY);
            return self.intake.linger(Caller(request.pid()));
        }
        let Some(mut asker) = asker(request, top) else { return reply.error(Errno::EPERM) };
        if let Some(user) = self.nodes.user() {
            (asker.uid, asker.groups) = (user.uid, vec![user.gid]);
        }
        let Ok(call) = control::unpack::<Call>(buffer) else { return reply.error(Errno::EOPNOTSUPP) };
        let only_looks = matches!(call, Call::ListTrash(_) | Call::ListSnapshots { .. });
        let kind = if only_looks { Repeatable } else { Once };
        let work = |fs: Arc<Filesystem>| async move {
            let answer: Answer = match fs.carry_out(asker, call).await {
                Ok(reply) => Ok(reply),
                Err(Failure::Client(Error::Refused(refusal))) => Err(refusal),
                Err(failure) => return Err(failure),
            };
            control::pack(&answer).map_err(|_| Failure::Errno(libc::E2BIG))
        };
        self.run(request, kind, reply, work, |reply, packed, _| reply.ioctl(0, &packed));
    }

    async fn carry_out(&self, asker: Asker, call: Call) -> Result<Reply> {
        match call {
            Call::ListTrash(listing) => {
                let mut items = self.nodes.list_trash(asker, listing).await?;
                items.truncate(control::how_many_fit(&items));
                Ok(Reply::Items(items))
            }
            Call::ChangeTrash { ticket, action } => {
                if self.tickets.redeem(ticket)? != asker.top {
                    return Err(NO_SUCH_TICKET);
                }
                // The masters would end another mount's draft, but know nothing of the handles here.
                if let Action::Refill { inode, .. } = action
                    && self.handles.lock().is_open(inode)
                {
                    return Err(Error::from(Refusal::Exists).into());
                }
                Ok(Reply::Changed(self.nodes.change_trash(asker, action).await?))
            }
            Call::TakeSnapshot { to } => self.take_snapshot(&asker, self.tickets.redeem_name(to)?).await,
            Call::StartSchedule { directory, every_seconds, keep } => {
                let schedule = Schedule { source: asker.top, every_seconds, keep };
                self.set_schedule(&asker, self.tickets.redeem(directory)?, Some(schedule)).await
            }
            Call::StopSchedule { directory } => {
                self.set_schedule(&asker, self.tickets.redeem(directory)?, None).await
            }
            Call::DeleteSnapshot(name) => self.delete_snapshot(&asker, self.tickets.redeem_name(name)?).await,
            Call::ListSnapshots { from } => self.list_snapshots(&asker, from).await,
            Call::Rotate { log, to } => {
                self.rotate(&asker, self.tickets.redeem(log)?, self.tickets.redeem_name(to)?).await
            }
        }
    }
}
