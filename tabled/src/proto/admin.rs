//! The messages of `google.bigtable.admin.v2` that tabled takes and sends. A field that is missing here is refused.
//! A message that is declared as bytes is there only to be refused by its name.

use bytes::Bytes;
use prost_types::{Duration, FieldMask};

use super::data::Empty;
use super::strict::strict_messages;

/// Values of [`Table::granularity`].
pub mod granularity {
    pub const UNSPECIFIED: i32 = 0;
    pub const MILLIS: i32 = 1;
    pub const MICROS: i32 = 2;
}

/// Values of a request's `view` of a table.
pub mod view {
    pub const UNSPECIFIED: i32 = 0;
    pub const NAME_ONLY: i32 = 1;
    pub const SCHEMA: i32 = 2;
    pub const REPLICATION: i32 = 3;
    pub const FULL: i32 = 4;
}

/// A value of [`ClusterState::replication_state`].
pub const READY: i32 = 4;

// Types, which have the same numbers in the data API.
strict_messages! {
    message Type {} oneof kind: Kind { 5 Int64: Int64 as message, 6 Aggregate: Box<Aggregate> as message };
    message Int64 { 1 encoding: Option<Int64Encoding> as message };
    message Int64Encoding { 1 big_endian_bytes: Option<BigEndianBytes> as message };
    message BigEndianBytes { 1 bytes_type: Option<BytesType> as message };
    message BytesType { 1 encoding: Option<BytesEncoding> as message };
    message BytesEncoding { 1 raw: Option<Empty> as message };
    message Aggregate { 1 input_type: Option<Type> as message, 2 state_type: Option<Type> as message }
        oneof aggregator: Aggregator {
            4 Sum: Empty as message,
            5 HllppUniqueCount: Empty as message,
            6 Max: Empty as message,
            7 Min: Empty as message,
        };
}

// Tables and families.
strict_messages! {
    message GcRules { 1 rules: Vec<GcRule> as repeated message };
    message GcRule {} oneof rule: Rule {
        1 MaxNumVersions: i32 as int32,
        2 MaxAge: Duration as message,
        3 Intersection: GcRules as message,
        4 Union: GcRules as message,
    };
    message ColumnFamily { 1 gc_rule: Option<GcRule> as message, 3 value_type: Option<Type> as message };
    message NamedFamily { 1 name: String as string, 2 family: Option<ColumnFamily> as message };
    message ClusterState { 1 replication_state: i32 as int32 };
    message NamedCluster { 1 name: String as string, 2 state: Option<ClusterState> as message };
    message Table {
        1 name: String as string,
        2 cluster_states: Vec<NamedCluster> as repeated message,
        3 column_families: Vec<NamedFamily> as repeated message,
        4 granularity: i32 as int32,
        8 change_stream_config: Option<Vec<u8>> as optional bytes,
        9 deletion_protection: bool as bool,
        13 automated_backup_policy: Option<Vec<u8>> as optional bytes,
        14 tiered_storage_config: Option<Vec<u8>> as optional bytes,
        15 row_key_schema: Option<Vec<u8>> as optional bytes,
    };
}

// Requests and responses. tabled gives no warnings, and all modes of consistency are the same in one cluster.
strict_messages! {
    message Split { 1 key: Bytes as bytes };
    message CreateTableRequest {
        1 parent: String as string,
        2 table_id: String as string,
        3 table: Option<Table> as message,
        4 initial_splits: Vec<Split> as repeated message,
    };
    message ListTablesRequest {
        1 parent: String as string,
        2 view: i32 as int32,
        3 page_token: String as string,
        4 page_size: i32 as int32,
    };
    message ListTablesResponse { 1 tables: Vec<Table> as repeated message, 2 next_page_token: String as string };
    message GetTableRequest { 1 name: String as string, 2 view: i32 as int32 };
    message DeleteTableRequest { 1 name: String as string };
    message Modification { 1 id: String as string, 6 update_mask: Option<FieldMask> as message }
        oneof change: Mod { 2 Create: ColumnFamily as message, 3 Update: ColumnFamily as message, 4 Drop: bool as bool };
    message ModifyColumnFamiliesRequest {
        1 name: String as string,
        2 modifications: Vec<Modification> as repeated message,
        3 ignore_warnings: bool as bool,
    };
    message DropRowRangeRequest { 1 name: String as string }
        oneof target: Target { 2 RowKeyPrefix: Bytes as bytes, 3 DeleteAllDataFromTable: bool as bool };
    message GenerateConsistencyTokenRequest { 1 name: String as string };
    message GenerateConsistencyTokenResponse { 1 consistency_token: String as string };
    message CheckConsistencyRequest {
        1 name: String as string,
        2 consistency_token: String as string,
        3 standard_read_remote_writes: Option<Empty> as message,
        4 data_boost_read_local_writes: Option<Empty> as message,
    };
    message CheckConsistencyResponse { 1 consistent: bool as bool };
}
