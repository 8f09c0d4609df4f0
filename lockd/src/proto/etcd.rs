//! The part of etcd's v3 API that lockd serves.

/// The streaming call from [`WatchRequest`]s to [`WatchResponse`]s.
pub const WATCH: &str = "/etcdserverpb.Watch/Watch";
/// The streaming call from [`LeaseKeepAliveRequest`]s to [`LeaseKeepAliveResponse`]s.
pub const KEEP_ALIVE: &str = "/etcdserverpb.Lease/LeaseKeepAlive";
/// The call from one [`LeaderRequest`] to a stream of [`LeaderResponse`]s.
pub const OBSERVE: &str = "/v3electionpb.Election/Observe";

/// Values of [`Event::kind`] and [`WatchCreateRequest::filters`].
pub mod event {
    pub const PUT: i32 = 0;
    pub const DELETE: i32 = 1;
}

/// Values of [`Compare::result`].
pub mod relation {
    pub const EQUAL: i32 = 0;
    pub const GREATER: i32 = 1;
    pub const LESS: i32 = 2;
    pub const NOT_EQUAL: i32 = 3;
}

/// Values of [`Compare::target`].
pub mod target {
    pub const VERSION: i32 = 0;
    pub const CREATE: i32 = 1;
    pub const MOD: i32 = 2;
    pub const VALUE: i32 = 3;
    pub const LEASE: i32 = 4;
}

/// Values of [`RangeRequest::sort_order`] and [`RangeRequest::sort_target`].
pub mod sort {
    pub const NONE: i32 = 0;
    pub const ASCEND: i32 = 1;
    pub const DESCEND: i32 = 2;

    pub const KEY: i32 = 0;
    pub const VERSION: i32 = 1;
    pub const CREATE: i32 = 2;
    pub const MOD: i32 = 3;
    pub const VALUE: i32 = 4;
}

messages! {
    message ResponseHeader { 1 cluster_id: uint64, 2 member_id: uint64, 3 revision: int64, 4 raft_term: uint64 }
    message KeyValue {
        1 key: bytes, 2 create_revision: int64, 3 mod_revision: int64, 4 version: int64, 5 value: bytes,
        6 lease: int64,
    }

    read "/etcdserverpb.KV/Range" (RangeRequest) -> RangeResponse;
    message RangeRequest {
        1 key: bytes, 2 range_end: bytes, 3 limit: int64, 4 revision: int64, 5 sort_order: int32,
        6 sort_target: int32, 7 serializable: bool, 8 keys_only: bool, 9 count_only: bool,
        10 min_mod_revision: int64, 11 max_mod_revision: int64,
        12 min_create_revision: int64, 13 max_create_revision: int64,
    }
    reply RangeResponse { 2 kvs: repeated<KeyValue>, 3 more: bool, 4 count: int64 }

    write "/etcdserverpb.KV/Put" (PutRequest) -> PutResponse;
    message PutRequest {
        1 key: bytes, 2 value: bytes, 3 lease: int64, 4 prev_kv: bool, 5 ignore_value: bool, 6 ignore_lease: bool,
    }
    reply PutResponse { 2 prev_kv: optional<KeyValue> }

    write "/etcdserverpb.KV/DeleteRange" (DeleteRangeRequest) -> DeleteRangeResponse;
    message DeleteRangeRequest { 1 key: bytes, 2 range_end: bytes, 3 prev_kv: bool }
    reply DeleteRangeResponse { 2 deleted: int64, 3 prev_kvs: repeated<KeyValue> }

    write "/etcdserverpb.KV/Txn" (TxnRequest) -> TxnResponse;
    message TxnRequest { 1 compare: repeated<Compare>, 2 success: repeated<RequestOp>, 3 failure: repeated<RequestOp> }
    message Compare {
        1 result: int32, 2 target: int32, 3 key: bytes, 4 version: optional<int64>,
        5 create_revision: optional<int64>, 6 mod_revision: optional<int64>, 7 value: optional<bytes>,
        8 lease: optional<int64>, 64 range_end: bytes,
    }
    message RequestOp {
        1 range: optional<RangeRequest>, 2 put: optional<PutRequest>, 3 delete: optional<DeleteRangeRequest>,
        4 txn: optional<TxnRequest>,
    }
    message ResponseOp {
        1 range: optional<RangeResponse>, 2 put: optional<PutResponse>, 3 delete: optional<DeleteRangeResponse>,
        4 txn: optional<TxnResponse>,
    }
    reply TxnResponse { 2 succeeded: bool, 3 responses: repeated<ResponseOp> }

    write "/etcdserverpb.KV/Compact" (CompactionRequest) -> Done;
    message CompactionRequest { 1 revision: int64, 2 physical: bool }
    reply Done {}
}

messages! {
    write "/etcdserverpb.Lease/LeaseGrant" (LeaseGrantRequest) -> LeaseGrantResponse;
    message LeaseGrantRequest { 1 ttl: int64, 2 id: int64 }
    reply LeaseGrantResponse { 2 id: int64, 3 ttl: int64 }

    write "/etcdserverpb.Lease/LeaseRevoke" (LeaseRevokeRequest) -> Done;
    message LeaseRevokeRequest { 1 id: int64 }

    // A stream with one message each way is a plain call.
    read "/etcdserverpb.Lease/LeaseKeepAlive" (LeaseKeepAliveRequest) -> LeaseKeepAliveResponse;
    message LeaseKeepAliveRequest { 1 id: int64 }
    reply LeaseKeepAliveResponse { 2 id: int64, 3 ttl: int64 }

    read "/etcdserverpb.Lease/LeaseTimeToLive" (LeaseTimeToLiveRequest) -> LeaseTimeToLiveResponse;
    message LeaseTimeToLiveRequest { 1 id: int64, 2 keys: bool }
    reply LeaseTimeToLiveResponse { 2 id: int64, 3 ttl: int64, 4 granted_ttl: int64, 5 keys: repeated<bytes> }

    read "/etcdserverpb.Lease/LeaseLeases" (LeaseLeasesRequest) -> LeaseLeasesResponse;
    message LeaseLeasesRequest {}
    message LeaseStatus { 1 id: int64 }
    reply LeaseLeasesResponse { 2 leases: repeated<LeaseStatus> }

    message WatchRequest {
        1 create: optional<WatchCreateRequest>, 2 cancel: optional<WatchCancelRequest>,
        3 progress: optional<WatchProgressRequest>,
    }
    message WatchCreateRequest {
        1 key: bytes, 2 range_end: bytes, 3 start_revision: int64, 4 progress_notify: bool,
        5 filters: repeated<int32>, 6 prev_kv: bool, 7 watch_id: int64, 8 fragment: bool,
    }
    message WatchCancelRequest { 1 watch_id: int64 }
    message WatchProgressRequest {}
    message Event { 1 kind: int32, 2 kv: optional<KeyValue>, 3 prev_kv: optional<KeyValue> }
    reply WatchResponse {
        2 watch_id: int64, 3 created: bool, 4 canceled: bool, 5 compact_revision: int64, 6 cancel_reason: string,
        7 fragment: bool, 11 events: repeated<Event>,
    }
}

messages! {
    write "/v3lockpb.Lock/Lock" (LockRequest) -> LockResponse;
    message LockRequest { 1 name: bytes, 2 lease: int64 }
    reply LockResponse { 2 key: bytes }

    write "/v3lockpb.Lock/Unlock" (UnlockRequest) -> Done;
    message UnlockRequest { 1 key: bytes }

    write "/v3electionpb.Election/Campaign" (CampaignRequest) -> CampaignResponse;
    message CampaignRequest { 1 name: bytes, 2 lease: int64, 3 value: bytes }
    message LeaderKey { 1 name: bytes, 2 key: bytes, 3 rev: int64, 4 lease: int64 }
    reply CampaignResponse { 2 leader: optional<LeaderKey> }

    write "/v3electionpb.Election/Proclaim" (ProclaimRequest) -> Done;
    message ProclaimRequest { 1 leader: optional<LeaderKey>, 2 value: bytes }

    read "/v3electionpb.Election/Leader" (LeaderRequest) -> LeaderResponse;
    message LeaderRequest { 1 name: bytes }
    reply LeaderResponse { 2 kv: optional<KeyValue> }

    write "/v3electionpb.Election/Resign" (ResignRequest) -> Done;
    message ResignRequest { 1 leader: optional<LeaderKey> }

    read "/etcdserverpb.Cluster/MemberList" (MemberListRequest) -> MemberListResponse;
    message MemberListRequest {}
    message Member { 1 id: uint64, 2 name: string, 3 peer_urls: repeated<string>, 4 client_urls: repeated<string> }
    reply MemberListResponse { 2 members: repeated<Member> }

    read "/etcdserverpb.Maintenance/Alarm" (AlarmRequest) -> AlarmResponse;
    message AlarmRequest { 1 action: int32, 2 member_id: uint64, 3 alarm: int32 }
    message AlarmMember { 1 member_id: uint64, 2 alarm: int32 }
    reply AlarmResponse { 2 alarms: repeated<AlarmMember> }

    read "/etcdserverpb.Maintenance/Status" (StatusRequest) -> StatusResponse;
    message StatusRequest {}
    reply StatusResponse {
        2 version: string, 3 db_size: int64, 4 leader: uint64, 5 raft_index: uint64, 6 raft_term: uint64,
        7 raft_applied_index: uint64, 9 db_size_in_use: int64,
    }

    read "/etcdserverpb.Auth/Authenticate" (AuthenticateRequest) -> AuthenticateResponse;
    message AuthenticateRequest { 1 name: string, 2 password: string }
    reply AuthenticateResponse { 2 token: string }
}
