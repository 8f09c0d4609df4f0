//! A mount whose grant makes every call one user's.
//!
//! The kernel would judge each program by its own user, so it is told to check nothing, and the masters do. They do not
//! know what is open, so the checks that belong to `open` and `access` are made here.

use crate::{
    errno::{Failure, Result},
    filesystem::Filesystem,
};
use cairn_client::{
    Attr, Kind,
    internal::{
        grant::{READ, SEARCH, WRITE},
        ids::Inode,
    },
};

/// `FMODE_EXEC`, which the kernel adds to the flags when it opens a program to run it.
const TO_RUN: i32 = 0o40;
const DENIED: Failure = Failure::Errno(libc::EACCES);

impl Filesystem {
    /// Whose a call of this local user counts as.
    pub fn acting_uid(&self, local: Option<u32>) -> Option<u32> {
        self.nodes.user().map(|user| user.uid).or(local)
    }

    fn check_mode(&self, attr: &Attr, wanted: u16) -> Result<()> {
        let Some(user) = self.nodes.user() else { return Ok(()) };
        let runs_no_program = wanted & SEARCH != 0 && attr.kind != Kind::Directory && attr.mode & 0o111 == 0;
        if user.may(attr, wanted) && !runs_no_program { Ok(()) } else { Err(DENIED) }
    }

    pub fn check_may_open(&self, attr: &Attr, flags: i32) -> Result<()> {
        let wanted = match flags & libc::O_ACCMODE {
            _ if flags & TO_RUN != 0 => SEARCH,
            libc::O_RDONLY => READ,
            libc::O_WRONLY => WRITE,
            _ => READ | WRITE,
        };
        self.check_mode(attr, wanted | if flags & libc::O_TRUNC == 0 { 0 } else { WRITE })
    }

    pub async fn check_access(&self, inode: Inode, mask: i32) -> Result<()> {
        self.check_mode(&self.nodes.attr(inode).await?, mask as u16 & (READ | WRITE | SEARCH))
    }
}
