//! lockd's own service: Chubby's operations, on the keys that etcd's API shows.

use super::etcd::{Done, LeaseGrantResponse, ResponseHeader};

/// Metadata: 32 hex digits that name one call, of either service, so that it takes effect once.
pub const REQUEST_ID: &str = "lockd-request";
/// Metadata of a repeated call: the milliseconds since its first attempt.
pub const AGE: &str = "lockd-age";

messages! {
    // User names, or `*` for every user.
    message Acl { 1 read: repeated<string>, 2 write: repeated<string>, 3 admin: repeated<string> }
    // `instance` differs for each node that has had the path, and `generation` grows with each write.
    // Both are 0 for a directory that exists only through its children. `lease` is 0 unless it is ephemeral.
    message Stat {
        1 path: string, 2 directory: bool, 3 instance: int64, 4 generation: int64, 5 length: uint64,
        6 lease: int64, 7 lock_token: int64, 8 acl: optional<Acl>,
    }
    reply Node { 2 stat: optional<Stat>, 3 contents: bytes, 4 created: bool }

    write "/cairn.lockd.v1.Lockd/Open" (OpenRequest) -> Node;
    message OpenRequest {
        1 path: string, 2 create: bool, 3 exclusive: bool, 4 directory: bool, 5 lease: int64, 6 contents: bytes,
    }

    // Here and below, an `instance` other than 0 must be the node's.
    read "/cairn.lockd.v1.Lockd/Get" (GetRequest) -> Node;
    message GetRequest { 1 path: string, 2 instance: int64, 3 contents: bool }

    read "/cairn.lockd.v1.Lockd/ReadDir" (ReadDirRequest) -> ReadDirResponse;
    message ReadDirRequest { 1 path: string, 2 instance: int64 }
    reply ReadDirResponse { 2 children: repeated<Stat> }

    write "/cairn.lockd.v1.Lockd/SetContents" (SetContentsRequest) -> Node;
    message SetContentsRequest { 1 path: string, 2 instance: int64, 3 contents: bytes, 4 generation: optional<int64> }

    write "/cairn.lockd.v1.Lockd/Delete" (DeleteRequest) -> Done;
    message DeleteRequest { 1 path: string, 2 instance: int64 }

    write "/cairn.lockd.v1.Lockd/SetAcl" (SetAclRequest) -> Done;
    message SetAclRequest { 1 path: string, 2 acl: optional<Acl> }

    write "/cairn.lockd.v1.Lockd/Add" (AddRequest) -> AddResponse;
    message AddRequest { 1 path: string, 2 amount: uint64 }
    reply AddResponse { 2 value: uint64 }
}

messages! {
    // `within` is a lease that cannot end before the new one does, because it runs that one's process.
    write "/cairn.lockd.v1.Lockd/OpenSession" (OpenSessionRequest) -> LeaseGrantResponse;
    message OpenSessionRequest { 1 ttl: int64, 2 within: int64 }

    write "/cairn.lockd.v1.Lockd/Enqueue" (EnqueueRequest) -> Ticket;
    message EnqueueRequest {
        1 name: bytes, 2 lease: int64, 3 shared: bool, 4 permits: uint64, 5 value: bytes, 6 only_if_free: bool,
    }
    reply Ticket { 2 token: int64, 3 held: bool }

    // Answers once the claim is held, or after 5 s.
    read "/cairn.lockd.v1.Lockd/AwaitGrant" (AwaitGrantRequest) -> Ticket;
    message AwaitGrantRequest { 1 name: bytes, 2 lease: int64, 3 token: int64 }

    // A `token` of 0 means any.
    write "/cairn.lockd.v1.Lockd/Release" (ReleaseRequest) -> ReleaseResponse;
    message ReleaseRequest { 1 name: bytes, 2 lease: int64, 3 token: int64 }
    reply ReleaseResponse { 2 released: bool }

    read "/cairn.lockd.v1.Lockd/Queue" (QueueRequest) -> QueueResponse;
    message QueueRequest { 1 name: bytes, 2 holders_only: bool }
    message Claim { 1 token: int64, 2 lease: int64, 3 held: bool, 4 value: bytes }
    reply QueueResponse { 2 claims: repeated<Claim> }

    // The reply's key is deleted when the barrier opens, or when the lease ends.
    write "/cairn.lockd.v1.Lockd/Arrive" (ArriveRequest) -> ArriveResponse;
    message ArriveRequest { 1 name: string, 2 lease: int64, 3 parties: uint64 }
    reply ArriveResponse { 2 key: bytes, 3 open: bool }
}
