//! Quotas and usage, as `df` and the attributes `user.cairn.quota`, `usage` and `held` give them.
//!
//! The values are words like `bytes=1024`, with spaces between.

use crate::{
    errno::{Failure, Result},
    filesystem::Filesystem,
};
use cairn_client::internal::{
    Change, Space,
    ids::Inode,
    quota::{Held, Limits, Quota, Usage},
};

const INVALID: Failure = Failure::Errno(libc::EINVAL);

fn words(fields: &[(&str, Option<u64>)]) -> String {
    let words = fields.iter().filter_map(|(name, value)| Some(format!("{name}={}", (*value)?)));
    words.collect::<Vec<_>>().join(" ")
}

fn parse_quota(text: &[u8]) -> Result<Quota> {
    let mut quota = Quota::default();
    for word in str::from_utf8(text).map_err(|_| INVALID)?.split_whitespace() {
        let (name, value) = word.split_once('=').ok_or(INVALID)?;
        let limit = match name {
            "bytes" => &mut quota.bytes,
            "files" => &mut quota.files,
            _ => return Err(INVALID),
        };
        *limit = Some(value.parse().map_err(|_| INVALID)?);
    }
    Ok(quota)
}

impl Filesystem {
    pub async fn space_at(&self, inode: Inode) -> Result<(Space, Limits)> {
        Ok(tokio::try_join!(self.nodes.space(), self.nodes.limits(inode))?)
    }

    pub async fn describe_quota(&self, inode: Inode) -> Result<String> {
        let quota = self.nodes.usage(inode).await?.quota;
        if quota == Quota::default() {
            return Err(Failure::Errno(libc::ENODATA));
        }
        Ok(words(&[("bytes", quota.bytes), ("files", quota.files)]))
    }

    pub async fn describe_usage(&self, inode: Inode) -> Result<String> {
        let Usage { files, bytes, stored_bytes, quota, counted_files, counted_bytes } =
            self.nodes.usage(inode).await?;
        Ok(words(&[
            ("files", Some(files)),
            ("bytes", Some(bytes)),
            ("stored_bytes", Some(stored_bytes)),
            ("counted_files", Some(counted_files)),
            ("counted_bytes", Some(counted_bytes)),
            ("quota_files", quota.files),
            ("quota_bytes", quota.bytes),
        ]))
    }

    pub async fn describe_held(&self, inode: Inode) -> Result<String> {
        let Held { snapshot_bytes, trash_bytes } = self.nodes.held(inode).await?;
        Ok(words(&[("snapshot_bytes", Some(snapshot_bytes)), ("trash_bytes", Some(trash_bytes))]))
    }

    /// Whoever runs the mount holds its cluster file. The masters refuse if that is only a grant's.
    pub fn change_of_quota(&self, inode: Inode, value: Option<&[u8]>, user: Option<u32>) -> Result<Change> {
        // SAFETY: the call takes no pointers.
        let operator = unsafe { libc::geteuid() };
        if user != Some(0) && user != Some(operator) {
            return Err(Failure::Errno(libc::EPERM));
        }
        Ok(Change::SetQuota { inode, quota: parse_quota(value.unwrap_or_default())? })
    }
}
