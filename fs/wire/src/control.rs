//! What `cairn`'s commands ask of a mount when no system call will do, so that they need no cluster file.
//!
//! A call is an `ioctl`, with one buffer for both directions: a 16-bit length and a value. The kernel says who is
//! calling, and on what. It does not say whether they came through a read-only mount, and a path or an inode number in
//! the buffer could lead where they cannot go. So a call names whatever it changes by a *ticket*: a random value that
//! the caller has just set as an attribute of it. The kernel lets that through only if the caller can reach the node
//! on a mount that can be written. The mount then checks the node's own mode.

use crate::{
    codec,
    ids::Inode,
    refusal::Refusal,
    time::Time,
    trash::{Action, Item, Listing, Skipped},
};
use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::io;

/// The most that an `ioctl`'s number can describe.
pub const BUFFER_BYTES: usize = (1 << 14) - 1;
/// What a list in a call or an answer may take, so that the rest fits beside it.
pub const LIST_BYTES: usize = BUFFER_BYTES - 128;
/// `_IOWR(0xCA, 1, [u8; BUFFER_BYTES])`.
pub const IOCTL: u32 = 3 << 30 | (BUFFER_BYTES as u32) << 16 | 0xCA << 8 | 1;
/// The kernel asks for no permission on the node for a name in this space.
pub const TICKET_ATTRIBUTE: &str = "system.cairn.ticket";

pub type Ticket = [u8; 16];

/// A name in the directory that has the ticket.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Name {
    pub directory: Ticket,
    pub name: Bytes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Call {
    ListTrash(Listing),
    /// The ticket is that of the directory on which the call is made.
    ChangeTrash {
        ticket: Ticket,
        action: Action,
    },
    /// Of the node on which the call is made.
    TakeSnapshot {
        to: Name,
    },
    /// Has snapshots taken of the node on which the call is made.
    StartSchedule {
        directory: Ticket,
        every_seconds: u64,
        keep: u32,
    },
    StopSchedule {
        directory: Ticket,
    },
    DeleteSnapshot(Name),
    /// Some of those at or below the node on which the call is made. `from` is `None` at first, and then the last `next`.
    ListSnapshots {
        from: Option<Inode>,
    },
    Rotate {
        log: Ticket,
        to: Name,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    /// It is empty only if no item is left.
    Items(Vec<Item>),
    Changed(Skipped),
    Done,
    /// The list is over when `next` is `None`.
    Snapshots {
        found: Vec<Snapshot>,
        next: Option<Inode>,
    },
    /// Nothing was changed.
    Denied(Denial),
    /// The mount has stopped waiting, for this reason. The change may yet happen.
    TimedOut(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    /// From the node on which the call was made.
    pub path: Bytes,
    pub inode: Inode,
    pub taken: Time,
}

/// The permission that a caller lacks.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Denial {
    /// With a path from the top of the source.
    #[error("you may not read {0} in the source")]
    Read(String),
    #[error("you may not write to the log")]
    WriteLog,
    #[error("you may not write to the directory")]
    WriteDirectory,
    #[error("only root and the snapshot's owner may delete it")]
    OwnSnapshot,
    #[error("a schedule deletes snapshots, so only root and the source's owner may set one")]
    OwnSource,
    #[error("only root and the directory's owner may set or end its schedule")]
    OwnDirectory,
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
