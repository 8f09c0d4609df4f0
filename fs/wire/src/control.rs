//! What `cairn`'s commands ask of a mount when no system call will do, so that they need no cluster file.
//!
//! A call is an `ioctl` on a directory, with one buffer for both directions: a 16-bit length and a value. The
//! kernel says who is calling, but not whether through a read-only mount. So before a call that changes
//! anything, the caller sets an attribute of the directory to a random ticket, which such a mount refuses.

use crate::{
    codec,
    refusal::Refusal,
    trash::{Action, Item, Listing, Skipped},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::io;

/// The most that an `ioctl`'s number can describe.
pub const BUFFER_BYTES: usize = (1 << 14) - 1;
/// What a list in a call or an answer may take, so that the rest fits beside it.
pub const LIST_BYTES: usize = BUFFER_BYTES - 128;
/// `_IOWR(0xCA, 1, [u8; BUFFER_BYTES])`.
pub const IOCTL: u32 = 3 << 30 | (BUFFER_BYTES as u32) << 16 | 0xCA << 8 | 1;
/// The kernel asks for no permission on the directory for a name in this space.
pub const TICKET_ATTRIBUTE: &str = "system.cairn.ticket";

pub type Ticket = [u8; 16];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Call {
    ListTrash(Listing),
    ChangeTrash { ticket: Ticket, action: Action },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    /// It is empty only if no item is left.
    Items(Vec<Item>),
    Changed(Skipped),
}

pub type Answer = Result<Reply, Refusal>;

/// The start of the buffer.
pub fn pack(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = codec::encode(value);
    if body.len() + 2 > BUFFER_BYTES {
        return Err(codec::invalid("the message is too long for the mount"));
    }
    Ok([&(body.len() as u16).to_le_bytes(), &body[..]].concat())
}

pub fn unpack<T: DeserializeOwned>(buffer: &[u8]) -> io::Result<T> {
    let body = buffer.split_first_chunk().and_then(|(len, rest)| rest.get(..u16::from_le_bytes(*len).into()));
    codec::decode(body.ok_or_else(|| codec::invalid("the message is cut short"))?)
}

/// How many of a list's first values fit into one message.
pub fn how_many_fit(values: &[impl Serialize]) -> usize {
    let mut bytes = 0;
    let fitting = values.iter().take_while(|value| {
        bytes += codec::encode(value).len();
        bytes <= LIST_BYTES
    });
    fitting.count()
}
