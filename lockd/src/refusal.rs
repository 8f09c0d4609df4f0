//! etcd's errors. Its clients recognise them by their code and their exact text.

use tonic::{Code, Status};

#[derive(Clone, Copy, Debug)]
pub struct Refusal(Code, pub &'static str);

impl Refusal {
    pub fn is(self, status: &Status) -> bool {
        status.code() == self.0 && status.message() == self.1
    }

    /// Refuses if `condition` holds.
    pub fn when(self, condition: bool) -> Result<(), Status> {
        if condition { Err(self.into()) } else { Ok(()) }
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Status {
        Status::new(refusal.0, refusal.1)
    }
}

const fn invalid(text: &'static str) -> Refusal {
    Refusal(Code::InvalidArgument, text)
}

pub const EMPTY_KEY: Refusal = invalid("etcdserver: key is not provided");
pub const KEY_NOT_FOUND: Refusal = invalid("etcdserver: key not found");
pub const VALUE_PROVIDED: Refusal = invalid("etcdserver: value is provided");
pub const LEASE_PROVIDED: Refusal = invalid("etcdserver: lease is provided");
pub const TOO_MANY_OPS: Refusal = invalid("etcdserver: too many operations in txn request");
pub const DUPLICATE_KEY: Refusal = invalid("etcdserver: duplicate key given in txn request");
pub const INVALID_SORT: Refusal = invalid("etcdserver: invalid sort option");
pub const TOO_LARGE: Refusal = invalid("etcdserver: request is too large");
pub const COMPACTED: Refusal =
    Refusal(Code::OutOfRange, "etcdserver: mvcc: required revision has been compacted");
pub const FUTURE: Refusal =
    Refusal(Code::OutOfRange, "etcdserver: mvcc: required revision is a future revision");
pub const NO_SPACE: Refusal = Refusal(Code::ResourceExhausted, "etcdserver: mvcc: database space exceeded");
pub const BUSY: Refusal = Refusal(Code::ResourceExhausted, "etcdserver: too many requests");

pub const LEASE_NOT_FOUND: Refusal = Refusal(Code::NotFound, "etcdserver: requested lease not found");
pub const LEASE_EXISTS: Refusal = Refusal(Code::FailedPrecondition, "etcdserver: lease already exists");
pub const TTL_TOO_LARGE: Refusal = Refusal(Code::OutOfRange, "etcdserver: too large lease TTL");

pub const NO_USER: Refusal = invalid("etcdserver: user name is empty");
pub const WRONG_PASSWORD: Refusal = invalid("etcdserver: authentication failed, invalid user ID or password");
pub const BAD_TOKEN: Refusal = Refusal(Code::Unauthenticated, "etcdserver: invalid auth token");
pub const AUTH_OFF: Refusal = Refusal(Code::FailedPrecondition, "etcdserver: authentication is not enabled");
pub const DENIED: Refusal = Refusal(Code::PermissionDenied, "etcdserver: permission denied");

/// The request is known to have had no effect.
pub const NO_OWNER: Refusal = Refusal(Code::Unavailable, "etcdserver: no leader");
/// The request may or may not have had its effect.
pub const OWNER_CHANGED: Refusal = Refusal(Code::Unavailable, "etcdserver: leader changed");

pub const NO_LEADER: Refusal = Refusal(Code::Unknown, "election: no leader");
pub const NOT_LEADER: Refusal = Refusal(Code::Unknown, "election: not leader");
pub const NO_LEADER_KEY: Refusal = Refusal(Code::Unknown, "\"leader\" field must be provided");
