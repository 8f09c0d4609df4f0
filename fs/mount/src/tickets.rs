//! Tickets, with which a command names a node in an `ioctl`.

use crate::errno::{Failure, Result};
use cairn_client::internal::{
    control::{Name, Ticket},
    ids::Inode,
    node::Place,
};
use fuser::{Errno, ReplyEmpty};
use parking_lot::Mutex;
use std::collections::VecDeque;

/// A ticket is used at once. If so many others are issued meanwhile, its holder asks again.
const MOST_TICKETS: usize = 256;
pub const NO_SUCH_TICKET: Failure = Failure::Errno(libc::EAGAIN);

/// Each shows that its holder has reached a node through a mount that can be written.
#[derive(Default)]
pub struct Tickets(Mutex<VecDeque<(Inode, Ticket)>>);

impl Tickets {
    pub fn issue(&self, node: Inode, ticket: &[u8], reply: ReplyEmpty) {
        let Ok(ticket) = Ticket::try_from(ticket) else { return reply.error(Errno::EINVAL) };
        let mut tickets = self.0.lock();
        tickets.truncate(MOST_TICKETS - 1);
        tickets.push_front((node, ticket));
        reply.ok();
    }

    /// Gives the node that it was issued for, once.
    pub fn redeem(&self, ticket: Ticket) -> Result<Inode> {
        let mut tickets = self.0.lock();
        let found = tickets.iter().position(|(_, issued)| *issued == ticket);
        let (node, _) = found.and_then(|index| tickets.remove(index)).ok_or(NO_SUCH_TICKET)?;
        Ok(node)
    }

    pub fn redeem_name(&self, Name { directory, name }: Name) -> Result<Place> {
        Ok(Place { parent: self.redeem(directory)?, name })
    }
}
