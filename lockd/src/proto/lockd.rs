//! lockd's own service: Chubby's operations, on the keys that etcd's API shows.

pub use super::generated::cairn::lockd::v1::*;

/// Metadata: 32 hex digits that name one call, of either service, so that it takes effect once.
pub const REQUEST_ID: &str = "lockd-request";
/// Metadata of a repeated call: the milliseconds since its first attempt.
pub const AGE: &str = "lockd-age";
