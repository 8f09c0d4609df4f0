//! What lockd stores. Entries hold effects, not requests, so replay does not depend on the rules.

use super::etcd::KeyValue;

messages! {
    // All that one operation did, or a part of a checkpoint. A change with version 0 is a deletion.
    // `base` holds keys as they were before the first change that a checkpoint keeps.
    message Entry {
        1 revision: int64, 2 changes: repeated<KeyValue>, 3 granted: repeated<Grant>, 4 revoked: repeated<int64>,
        5 compacted: optional<int64>, 6 receipts: repeated<Receipt>, 7 base: repeated<KeyValue>,
        8 cluster_id: uint64, 9 protected: bool, 10 receipts_dropped: bool,
    }
    message Grant { 1 id: int64, 2 ttl: int64, 3 user: string, 4 within: int64 }
    // With no reply, it bars the attempts at the call that are no older than `age`.
    message Receipt { 1 request: bytes, 2 reply: optional<bytes>, 3 age: uint64 }
}
