//! The part of etcd's v3 API that lockd serves.

use super::Call;
pub use super::generated::etcdserverpb::{LEASE_KEEP_ALIVE as KEEP_ALIVE, *};
pub use super::generated::v3electionpb::*;
pub use super::generated::v3lockpb::*;

/// A stream with one message each way is a plain call.
impl Call for LeaseKeepAliveRequest {
    type Reply = LeaseKeepAliveResponse;
    const PATH: &'static str = KEEP_ALIVE;
    const WRITES: bool = false;
}

/// Values of [`Event::kind`] and [`WatchCreateRequest::filters`].
pub mod event {
    pub const PUT: i32 = super::EventKind::Put as i32;
    pub const DELETE: i32 = super::EventKind::Delete as i32;
}

/// Values of [`Compare::result`].
pub mod relation {
    pub const EQUAL: i32 = super::CompareResult::Equal as i32;
    pub const GREATER: i32 = super::CompareResult::Greater as i32;
    pub const LESS: i32 = super::CompareResult::Less as i32;
    pub const NOT_EQUAL: i32 = super::CompareResult::NotEqual as i32;
}

/// Values of [`Compare::target`].
pub mod target {
    pub const VERSION: i32 = super::CompareTarget::Version as i32;
    pub const CREATE: i32 = super::CompareTarget::Create as i32;
    pub const MOD: i32 = super::CompareTarget::Mod as i32;
    pub const VALUE: i32 = super::CompareTarget::Value as i32;
    pub const LEASE: i32 = super::CompareTarget::Lease as i32;
}

/// Values of [`RangeRequest::sort_order`] and [`RangeRequest::sort_target`].
pub mod sort {
    pub const NONE: i32 = super::SortOrder::None as i32;
    pub const ASCEND: i32 = super::SortOrder::Ascend as i32;
    pub const DESCEND: i32 = super::SortOrder::Descend as i32;

    pub const KEY: i32 = super::SortTarget::Key as i32;
    pub const VERSION: i32 = super::SortTarget::Version as i32;
    pub const CREATE: i32 = super::SortTarget::Create as i32;
    pub const MOD: i32 = super::SortTarget::Mod as i32;
    pub const VALUE: i32 = super::SortTarget::Value as i32;
}
