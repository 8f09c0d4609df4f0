//! Starting fuser on a connection that is already in use.
//!
//! fuser wants to begin with the kernel's greeting, which came only once, and answers only requests that it
//! has read. So it first reads from a socket, on which it is sent a copy of the greeting and of each request
//! that was handed over. The last message there makes it put the real channel in the socket's place.

use crate::{connection::Terms, lock_terms::LockWait};
use cairn_client::internal::node::LockFamily;
use fuser::{INodeNo, InitFlags};
use std::{
    fs::File,
    io,
    os::{
        fd::{AsRawFd, OwnedFd, RawFd},
        unix::net::UnixDatagram,
    },
};

/// The codes and layouts are those of the kernel's `fuse.h`.
const FORGET: u32 = 2;
const INIT: u32 = 26;
const SET_LOCK_AND_WAIT: u32 = 33;
const IS_FLOCK: u32 = 1;
const HEADER_BYTES: usize = 40;
/// No node has this number. The request to forget it is the last message.
pub const LAST: INodeNo = INodeNo(u64::MAX);

pub struct Replay(UnixDatagram);

/// Puts the channel where fuser reads and answers.
pub struct Switch {
    channel: File,
    place: RawFd,
}

impl Switch {
    pub fn place(&self) -> RawFd {
        self.place
    }

    pub fn throw(&self) -> io::Result<()> {
        // SAFETY: `place` belongs to fuser's session, which is running, and stays open as another file.
        if unsafe { libc::dup3(self.channel.as_raw_fd(), self.place, libc::O_CLOEXEC) } < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(())
    }
}

impl Replay {
    /// Gives the descriptor for fuser, with the greeting waiting on it.
    pub fn begin(terms: &Terms, channel: File) -> io::Result<(Replay, OwnedFd, Switch)> {
        let (ours, theirs) = UnixDatagram::pair()?;
        let (replay, switch) = (Replay(ours), Switch { channel, place: theirs.as_raw_fd() });
        // fuser leaves this flag out of what it shows, and reads the upper half of the others only with it.
        let flags = terms.offered | InitFlags::FUSE_INIT_EXT.bits();
        let mut greeting = [0u32; 16];
        greeting[..5].copy_from_slice(&[
            terms.version.0,
            terms.version.1,
            0,
            flags as u32,
            (flags >> 32) as u32,
        ]);
        replay.send(INIT, 0, 0, 0, greeting.map(u32::to_ne_bytes).as_flattened())?;
        Ok((replay, theirs.into(), switch))
    }

    /// Call it while fuser's session runs.
    pub fn finish(self, waits: &[LockWait]) -> io::Result<()> {
        for wait in waits {
            let flags = if wait.owner.family() == LockFamily::Flock { IS_FLOCK } else { 0 };
            let long = [wait.handle, wait.owner.number, wait.first, wait.last].map(u64::to_ne_bytes);
            let short = [wait.kind as u32, wait.process, flags, 0].map(u32::to_ne_bytes);
            let body = [long.as_flattened(), short.as_flattened()].concat();
            self.send(SET_LOCK_AND_WAIT, wait.request, wait.inode, wait.caller, &body)?;
        }
        self.send(FORGET, 0, LAST.0, 0, &0u64.to_ne_bytes())
    }

    fn send(&self, code: u32, request: u64, inode: u64, caller: u32, body: &[u8]) -> io::Result<()> {
        // SAFETY: the call takes no pointers.
        let user = unsafe { libc::geteuid() };
        let start = [(HEADER_BYTES + body.len()) as u32, code].map(u32::to_ne_bytes);
        let (numbers, who) =
            ([request, inode].map(u64::to_ne_bytes), [user, 0, caller, 0].map(u32::to_ne_bytes));
        self.0
            .send(&[start.as_flattened(), numbers.as_flattened(), who.as_flattened(), body].concat())
            .map(drop)
    }
}
