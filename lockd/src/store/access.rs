//! Access lists. The nearest one up a key's path governs it, through either API. Where there is none, only root may act.

use std::sync::Arc;

use prost::Message;
use tonic::Status;

use super::{Result, Store};
use crate::layout::{self, KeyRange};
use crate::proto::etcd::Done;
use crate::proto::lockd::{Acl, SetAclRequest};
use crate::refusal;

/// An authenticated user.
#[derive(Clone, Debug)]
pub enum Caller {
    /// The user `root`, and everyone when authentication is off. Access lists do not bind it.
    Root,
    User(Arc<str>),
}

impl Caller {
    pub fn named(name: &str) -> Caller {
        if name == Caller::Root.name() { Caller::Root } else { Caller::User(name.into()) }
    }

    pub fn name(&self) -> &str {
        match self {
            Caller::Root => "root",
            Caller::User(name) => name,
        }
    }

    pub(super) fn acts_for(&self, user: &str) -> bool {
        matches!(self, Caller::Root) || self.name() == user
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Right {
    Read,
    Write,
    Admin,
}

fn gives(acl: &Acl, user: &str, right: Right) -> bool {
    let users = match right {
        Right::Read => &acl.read,
        Right::Write => &acl.write,
        Right::Admin => &acl.admin,
    };
    users.iter().any(|listed| listed == "*" || listed == user)
}

impl Store {
    pub fn set_acl(&mut self, caller: &Caller, request: SetAclRequest) -> Result<Done> {
        if !self.protected {
            return Err(Status::failed_precondition("access lists need users; start lockd with --users"));
        }
        super::names::validate_name(request.path.as_bytes())?;
        let key = [layout::ACL, layout::trimmed(&request.path)].concat().into_bytes();
        let value = request.acl.as_ref().map(Acl::encode_to_vec);
        self.check_write(caller, &key, value.as_deref().unwrap_or_default(), 0)?;
        match value {
            Some(value) => self.set(&key, &value, 0),
            None => self.remove(&key),
        };
        Ok(Done::default())
    }

    pub fn authorize(&self, caller: &Caller, key: &[u8], right: Right) -> Result<()> {
        let Caller::User(user) = caller else { return Ok(()) };
        let strip = |prefix: &str| key.strip_prefix(prefix.as_bytes());
        let (name, right) = match strip(layout::ACL) {
            Some(name) => (name, if right == Right::Write { Right::Admin } else { right }),
            None => (
                [layout::BARRIER, layout::MEMBERS, layout::RAN, layout::VIEW]
                    .into_iter()
                    .find_map(strip)
                    .unwrap_or(key),
                right,
            ),
        };
        refusal::DENIED.when(!self.governing_acl(name).is_some_and(|acl| gives(acl, user, right)))
    }

    /// A lease takes memory, and is of use only to a user who may write somewhere.
    pub(super) fn authorize_lease(&self, caller: &Caller) -> Result<()> {
        let Caller::User(user) = caller else { return Ok(()) };
        refusal::DENIED.when(!self.acls.values().any(|acl| gives(acl, user, Right::Write)))
    }

    /// Needs the right on the start of the range, and on every key that it holds at `revision`.
    pub fn authorize_range(
        &self,
        caller: &Caller,
        range: &KeyRange,
        revision: i64,
        right: Right,
    ) -> Result<()> {
        if matches!(caller, Caller::Root) {
            return Ok(());
        }
        self.authorize(caller, &range.key, right)?;
        self.history
            .range_at(range, revision)
            .iter()
            .try_for_each(|kv| self.authorize(caller, &kv.key, right))
    }

    pub(super) fn governing_acl(&self, name: &[u8]) -> Option<&Acl> {
        // No list is set on a longer name, so a huge key with many slashes costs no more than a path does.
        let name = &name[..name.len().min(crate::MAX_NAME + 1)];
        let ancestors = std::iter::successors(Some(name), |name| layout::parent(name));
        ancestors.chain([&b"/"[..]]).find_map(|name| self.acls.get(name))
    }
}
