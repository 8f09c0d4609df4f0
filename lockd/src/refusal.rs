//! etcd's errors. Its clients recognise them by their code and their exact text.

pub use cairn_edge::grpc::refusal::{BUSY, NO_USER, TOO_LARGE, WRONG_PASSWORD};
use cairn_edge::grpc::refusal::{Refusal, invalid};
use tonic::Code;

pub const EMPTY_KEY: Refusal = invalid("etcdserver: key is not provided");
pub const KEY_NOT_FOUND: Refusal = invalid("etcdserver: key not found");
pub const VALUE_PROVIDED: Refusal = invalid("etcdserver: value is provided");
pub const LEASE_PROVIDED: Refusal = invalid("etcdserver: lease is provided");
pub const TOO_MANY_OPS: Refusal = invalid("etcdserver: too many operations in txn request");
pub const DUPLICATE_KEY: Refusal = invalid("etcdserver: duplicate key given in txn request");
pub const INVALID_SORT: Refusal = invalid("etcdserver: invalid sort option");
pub const COMPACTED: Refusal =
    Refusal(Code::OutOfRange, "etcdserver: mvcc: required revision has been compacted");
pub const FUTURE: Refusal =
    Refusal(Code::OutOfRange, "etcdserver: mvcc: required revision is a future revision");
pub const NO_SPACE: Refusal = Refusal(Code::ResourceExhausted, "etcdserver: mvcc: database space exceeded");

pub const LEASE_NOT_FOUND: Refusal = Refusal(Code::NotFound, "etcdserver: requested lease not found");
pub const LEASE_EXISTS: Refusal = Refusal(Code::FailedPrecondition, "etcdserver: lease already exists");
pub const TTL_TOO_LARGE: Refusal = Refusal(Code::OutOfRange, "etcdserver: too large lease TTL");

pub const AUTH_OFF: Refusal = Refusal(Code::FailedPrecondition, "etcdserver: authentication is not enabled");
pub const DENIED: Refusal = Refusal(Code::PermissionDenied, "etcdserver: permission denied");

/// The request is known to have had no effect.
pub const NO_OWNER: Refusal = Refusal(Code::Unavailable, "etcdserver: no leader");
/// The request may or may not have had its effect.
pub const OWNER_CHANGED: Refusal = Refusal(Code::Unavailable, "etcdserver: leader changed");

pub const NO_LEADER: Refusal = Refusal(Code::Unknown, "election: no leader");
pub const NOT_LEADER: Refusal = Refusal(Code::Unknown, "election: not leader");
pub const NO_LEADER_KEY: Refusal = Refusal(Code::Unknown, "\"leader\" field must be provided");
