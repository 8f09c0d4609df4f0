//! Extended attributes: the user's own, and those under `user.cairn.` that speak to Cairn.
//! The latter are not listed, so copies do not carry them.

use crate::{
    errno::{Failure, Result},
    filesystem::Filesystem,
    locations,
};
use bytes::Bytes;
use cairn_client::{
    Redundancy,
    internal::{Change, ids::Inode, limits::LEASE, node::Mutability},
};
use std::os::unix::ffi::OsStrExt;
use std::time::Instant;

const OWN: &[u8] = b"user.cairn.";
const ROTATED: &[u8] = b"rotated.";
const SHARDS: &[u8] = b"shards.";
const ABSENT: Failure = Failure::Errno(libc::ENODATA);

/// Access lists are among what is left out, so `cp -a` falls back on `chmod`.
fn check_supported(name: &[u8]) -> Result<()> {
    let supported = [&b"user."[..], b"trusted.", b"security."].iter().any(|space| name.starts_with(space));
    if supported { Ok(()) } else { Err(Failure::Errno(libc::EOPNOTSUPP)) }
}

fn number<T: std::str::FromStr>(text: &[u8]) -> Result<T> {
    str::from_utf8(text).ok().and_then(|text| text.trim().parse().ok()).ok_or(Failure::Errno(libc::EINVAL))
}

impl Filesystem {
    pub async fn get_xattr(&self, inode: Inode, name: &[u8]) -> Result<Bytes> {
        check_supported(name)?;
        let Some(own) = name.strip_prefix(OWN) else {
            let found = self.nodes.xattrs(inode).await?.into_iter().find(|(known, _)| known == name);
            return found.map(|(_, value)| value).ok_or(ABSENT);
        };
        Ok(match own {
            b"cluster" => Bytes::copy_from_slice(self.cluster_file.as_os_str().as_bytes()),
            b"host" => self.nodes.host_name().to_owned().into(),
            b"sealed" => {
                u8::from(self.nodes.attr(inode).await?.mutability != Mutability::Open).to_string().into()
            }
            b"lost" => u8::from(self.nodes.attr(inode).await?.lost_write).to_string().into(),
            b"replicas" => {
                self.nodes.attr(inode).await?.replicas.or(self.nodes.default_replicas()).to_string().into()
            }
            b"chunkds" => self.nodes.space().await?.shard_places.ok_or(ABSENT)?.to_string().into(),
            b"trash" => self.nodes.attr(inode).await?.keep.ok_or(ABSENT)?.to_string().into(),
            b"quota" => self.describe_quota(inode).await?.into(),
            b"usage" => self.describe_usage(inode).await?.into(),
            b"held" => self.describe_held(inode).await?.into(),
            b"edition" => self.nodes.edition(inode).await?.ok_or(ABSENT)?.to_string().into(),
            other if other.starts_with(ROTATED) => {
                let rotation = self.nodes.rotation(inode, number(&other[ROTATED.len()..])?).await?;
                rotation.ok_or(ABSENT)?.to_text().into()
            }
            b"locations" => self.describe_extents(inode, 0, locations::hosts).await?.into(),
            b"shards" => self.describe_extents(inode, 0, locations::shards).await?.into(),
            other if other.starts_with(SHARDS) => {
                self.describe_extents(inode, number(&other[SHARDS.len()..])?, locations::shards).await?.into()
            }
            other => {
                let offset = number(other.strip_prefix(b"locations.").ok_or(ABSENT)?)?;
                self.describe_extents(inode, offset, locations::hosts).await?.into()
            }
        })
    }

    /// A code is refused unless each of its shards can have a chunkd of its own.
    async fn check_placeable(&self, replicas: Redundancy) -> Result<Redundancy> {
        let Some(code) = replicas.code() else { return Ok(replicas) };
        // `cairn replicas -R` sets the same code on file after file.
        if self
            .last_placeable
            .lock()
            .is_some_and(|(known, found)| known == replicas && found.elapsed() < LEASE)
        {
            return Ok(replicas);
        }
        match self.nodes.space().await?.shard_places {
            Some(places) if places >= code.width() as u64 => {
                *self.last_placeable.lock() = Some((replicas, Instant::now()));
                Ok(replicas)
            }
            Some(_) => Err(Failure::Errno(libc::ERANGE)),
            None => Err(Failure::Errno(libc::EOPNOTSUPP)),
        }
    }

    /// `None` removes it.
    pub async fn set_xattr(
        &self,
        inode: Inode,
        name: Bytes,
        value: Option<Bytes>,
        flags: i32,
        user: Option<u32>,
    ) -> Result<()> {
        check_supported(&name)?;
        let user = self.acting_uid(user);
        let change = match (name.strip_prefix(OWN), &value) {
            (None, _) => {
                let must_exist = value.is_none() || flags & libc::XATTR_REPLACE != 0;
                let exists =
                    if flags & libc::XATTR_CREATE != 0 { Some(false) } else { must_exist.then_some(true) };
                Change::SetXattr { inode, name, value, exists }
            }
            (Some(b"replicas"), None) => Change::SetReplicas { inode, replicas: Redundancy::UNSET },
            (Some(b"replicas"), Some(setting)) => {
                Change::SetReplicas { inode, replicas: self.check_placeable(number(setting)?).await? }
            }
            (Some(b"sealed"), Some(value)) if value.trim_ascii() == b"1" => Change::MakeImmutable { inode },
            (Some(b"lost"), None) => Change::SetLostWrite { inode, lost: false },
            (Some(b"trash"), value) => {
                // Leave to write in a directory is not enough to take others' trash away.
                if user != Some(0) && user != Some(self.nodes.attr(inode).await?.uid) {
                    return Err(Failure::Errno(libc::EPERM));
                }
                Change::SetKeep { inode, seconds: value.as_deref().map(number).transpose()? }
            }
            (Some(b"quota"), value) => self.change_of_quota(inode, value.as_deref(), user)?,
            (Some(b"compress"), Some(value)) => {
                let is_open = self.nodes.write_raw(inode, number::<u8>(value)? == 0);
                return if is_open { Ok(()) } else { Err(Failure::Errno(libc::EINVAL)) };
            }
            (Some(_), _) => return Err(Failure::Errno(libc::EPERM)),
        };
        self.nodes.change(change).await?;
        Ok(())
    }

    /// Only root may know of `trusted.` attributes.
    pub async fn list_xattrs(&self, inode: Inode, is_root: bool) -> Result<Bytes> {
        let names = self.nodes.xattrs(inode).await?.into_iter().map(|(name, _)| name);
        Ok(names
            .filter(|name| is_root || !name.starts_with(b"trusted."))
            .flat_map(|name| name.into_iter().chain([0]))
            .collect())
    }
}
