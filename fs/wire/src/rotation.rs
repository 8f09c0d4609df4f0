//! What lets a reader follow a file across rotations.
//!
//! A file's *edition* goes up each time that it loses all its content, because it is rotated, emptied or replaced.
//! So an edition and an offset name a byte. For an edition that a rotation ended, the masters remember where it went.
//! Both begin at `Level::SHARING`.

use crate::ids::Inode;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// How many of a file's last editions the masters remember the rotation of. Deleting the file frees them in one step.
pub const EDITIONS_REMEMBERED: u64 = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rotation {
    /// The edition that it ended.
    pub edition: u64,
    /// How long that was.
    pub size: u64,
    /// The file whose edition 0 starts with those bytes. `None` if it has been deleted or emptied.
    pub holder: Option<Inode>,
}

/// The value of the attribute `user.cairn.rotated.EDITION`: `EDITION SIZE`, and ` INODE PATH` if there is a holder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rotated {
    pub edition: u64,
    pub size: u64,
    /// With its path from the root of the mount.
    pub holder: Option<(Inode, Bytes)>,
}

impl Rotated {
    pub fn to_text(&self) -> Vec<u8> {
        let mut text = format!("{} {}", self.edition, self.size).into_bytes();
        if let Some((inode, path)) = &self.holder {
            text.extend(format!(" {inode} ").bytes());
            text.extend(path);
        }
        text
    }

    pub fn parse(text: &[u8]) -> Option<Rotated> {
        let number = |field: &[u8]| str::from_utf8(field).ok()?.parse::<u64>().ok();
        let mut fields = text.splitn(4, |byte| *byte == b' ');
        let (edition, size) = (number(fields.next()?)?, number(fields.next()?)?);
        let holder = match fields.next() {
            Some(inode) => Some((Inode(number(inode)?), Bytes::copy_from_slice(fields.next()?))),
            None => None,
        };
        Some(Rotated { edition, size, holder })
    }
}
