//! Calls to a mount. `cairn_wire::control` says how they travel.

use anyhow::{Result, bail};
use cairn_wire::control::{self, Answer, BUFFER_BYTES, Call, Reply, TICKET_ATTRIBUTE, Ticket};
use rustix::fs::XattrFlags;
use std::{fs::File, io, os::fd::AsRawFd, path::Path};

/// A mount forgets its tickets when its process is replaced.
const TICKET_TRIES: usize = 5;

/// It is good for one call.
pub fn ticket_for(path: &Path) -> io::Result<Ticket> {
    let ticket: Ticket = rand::random();
    rustix::fs::setxattr(path, TICKET_ATTRIBUTE, &ticket, XattrFlags::empty())?;
    Ok(ticket)
}

pub fn ticket_for_open(node: &File) -> io::Result<Ticket> {
    let ticket: Ticket = rand::random();
    rustix::fs::fsetxattr(node, TICKET_ATTRIBUTE, &ticket, XattrFlags::empty())?;
    Ok(ticket)
}

/// Makes a call on something that is open on a Cairn mount. Each try runs `prepare`, for new tickets.
pub fn call(on: &File, prepare: impl Fn() -> io::Result<Call>) -> Result<Reply> {
    let try_once = || send(on, &prepare()?);
    let mut answer = try_once();
    for _ in 1..TICKET_TRIES {
        if answer.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            answer = try_once();
        }
    }
    match answer {
        Ok(Ok(Reply::Denied(denial))) => bail!("permission denied: {denial}"),
        Ok(Ok(Reply::TimedOut(why))) => bail!("gave up, though it may yet happen: {why}; see cairn status"),
        Ok(answer) => Ok(answer?),
        Err(error) => match error.raw_os_error() {
            Some(libc::ENOTTY | libc::ENOSYS | libc::EOPNOTSUPP) => {
                bail!(
                    "the mount is of an older release; run its cairn mount or cairn up command again with this one"
                )
            }
            Some(libc::EIO) => {
                bail!("{error}; the mount's log has the cause, and a change that was sent may yet happen")
            }
            _ => Err(error.into()),
        },
    }
}

/// As `call`, for one that has nothing to report.
pub fn change(on: &File, prepare: impl Fn() -> io::Result<Call>) -> Result<()> {
    match call(on, prepare)? {
        Reply::Done => Ok(()),
        other => bail!("the mount answered with {other:?}"),
    }
}

fn send(on: &File, call: &Call) -> io::Result<Answer> {
    let mut buffer = control::pack(call)?;
    buffer.resize(BUFFER_BYTES, 0);
    // SAFETY: the kernel reads and writes as many bytes as the command's number says, and the buffer has them.
    if unsafe { libc::ioctl(on.as_raw_fd(), control::IOCTL as _, buffer.as_mut_ptr()) } < 0 {
        return Err(io::Error::last_os_error());
    }
    control::unpack(&buffer)
}
