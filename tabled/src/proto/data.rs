//! The messages of `google.bigtable.v2` that tabled takes and sends. A field that is missing here is refused.

use bytes::Bytes;
use prost_types::{Duration, Timestamp};

use super::admin::Type;
use super::strict::strict_messages;

/// Values of [`Mutation::timestamp_origin`].
pub mod origin {
    pub const UNSPECIFIED: i32 = 0;
    pub const USER: i32 = 1;
    pub const CLIENT: i32 = 2;
}

/// Values of [`ReadRowsRequest::request_stats_view`].
pub mod stats_view {
    pub const UNSPECIFIED: i32 = 0;
    pub const NONE: i32 = 1;
    pub const FULL: i32 = 2;
}

// Rows and filters.
strict_messages! {
    message RowSet { 1 row_keys: Vec<Bytes> as repeated bytes = "bytes", 2 row_ranges: Vec<RowRange> as repeated message };
    message RowRange {}
        oneof start: Start { 1 Closed: Bytes as bytes, 2 Open: Bytes as bytes }
        oneof end: End { 3 Open: Bytes as bytes, 4 Closed: Bytes as bytes };
    message ColumnRange { 1 family_name: String as string }
        oneof start: StartQualifier { 2 Closed: Bytes as bytes, 3 Open: Bytes as bytes }
        oneof end: EndQualifier { 4 Closed: Bytes as bytes, 5 Open: Bytes as bytes };
    message ValueRange {}
        oneof start: StartValue { 1 Closed: Bytes as bytes, 2 Open: Bytes as bytes }
        oneof end: EndValue { 3 Closed: Bytes as bytes, 4 Open: Bytes as bytes };
    message TimestampRange { 1 start_timestamp_micros: i64 as int64, 2 end_timestamp_micros: i64 as int64 };
    message ValueBitmask { 1 mask: Bytes as bytes };
    message Filters { 1 filters: Vec<RowFilter> as repeated message };
    message Condition {
        1 predicate_filter: Option<RowFilter> as message,
        2 true_filter: Option<RowFilter> as message,
        3 false_filter: Option<RowFilter> as message,
    };
    message RowFilter {} oneof filter: Filter {
        1 Chain: Filters as message,
        2 Interleave: Filters as message,
        3 Condition: Box<Condition> as message,
        4 RowKeyRegex: Bytes as bytes,
        5 FamilyNameRegex: String as string,
        6 ColumnQualifierRegex: Bytes as bytes,
        7 ColumnRange: ColumnRange as message,
        8 TimestampRange: TimestampRange as message,
        9 ValueRegex: Bytes as bytes,
        10 CellsPerRowOffset: i32 as int32,
        11 CellsPerRowLimit: i32 as int32,
        12 CellsPerColumnLimit: i32 as int32,
        13 StripValue: bool as bool,
        14 RowSample: f64 as double,
        15 ValueRange: ValueRange as message,
        16 Sink: bool as bool,
        17 PassAll: bool as bool,
        18 BlockAll: bool as bool,
        19 ApplyLabel: String as string,
        20 ValueBitmask: ValueBitmask as message,
    };
}

// Changes to a row.
strict_messages! {
    message Value { 7 value_type: Option<Type> as message } oneof kind: ValueKind {
        2 Bytes: Bytes as bytes,
        6 Int: i64 as int64,
        8 Raw: Bytes as bytes,
        9 RawTimestampMicros: i64 as int64,
    };
    message SetCell {
        1 family_name: String as string,
        2 column_qualifier: Bytes as bytes,
        3 timestamp_micros: i64 as int64,
        4 value: Bytes as bytes,
    };
    message AddToCell {
        1 family_name: String as string,
        2 column_qualifier: Option<Value> as message,
        3 timestamp: Option<Value> as message,
        4 input: Option<Value> as message,
    };
    message DeleteFromColumn {
        1 family_name: String as string,
        2 column_qualifier: Bytes as bytes,
        3 time_range: Option<TimestampRange> as message,
    };
    message DeleteFromFamily { 1 family_name: String as string };
    message Empty {};
    message Mutation { 7 timestamp_origin: i32 as int32 } oneof change: Change {
        1 SetCell: SetCell as message,
        2 DeleteFromColumn: DeleteFromColumn as message,
        3 DeleteFromFamily: DeleteFromFamily as message,
        4 DeleteFromRow: Empty as message,
        5 AddToCell: Box<AddToCell> as message,
        6 MergeToCell: Box<AddToCell> as message,
    };
    message Idempotency { 1 token: Bytes as bytes, 2 start_time: Option<Timestamp> as message };
    message ReadModifyWriteRule { 1 family_name: String as string, 2 column_qualifier: Bytes as bytes }
        oneof rule: Rule { 3 AppendValue: Bytes as bytes, 4 IncrementAmount: i64 as int64 };
}

// Requests. A store is one cluster, so every app profile routes a call to the same place.
strict_messages! {
    message ReadRowsRequest {
        1 table_name: String as string,
        2 rows: Option<RowSet> as message,
        3 filter: Option<RowFilter> as message,
        4 rows_limit: i64 as int64,
        5 app_profile_id: String as string,
        6 request_stats_view: i32 as int32,
        7 reversed: bool as bool,
        9 authorized_view_name: String as string,
        11 materialized_view_name: String as string,
    };
    message SampleRowKeysRequest {
        1 table_name: String as string,
        2 app_profile_id: String as string,
        4 authorized_view_name: String as string,
        5 materialized_view_name: String as string,
        6 row_range: Option<RowRange> as message,
    };
    message MutateRowRequest {
        1 table_name: String as string,
        2 row_key: Bytes as bytes,
        3 mutations: Vec<Mutation> as repeated message,
        4 app_profile_id: String as string,
        6 authorized_view_name: String as string,
        8 idempotency: Option<Idempotency> as message,
    };
    message Entry {
        1 row_key: Bytes as bytes,
        2 mutations: Vec<Mutation> as repeated message,
        3 idempotency: Option<Idempotency> as message,
    };
    message MutateRowsRequest {
        1 table_name: String as string,
        2 entries: Vec<Entry> as repeated message,
        3 app_profile_id: String as string,
        5 authorized_view_name: String as string,
    };
    message CheckAndMutateRowRequest {
        1 table_name: String as string,
        2 row_key: Bytes as bytes,
        4 true_mutations: Vec<Mutation> as repeated message,
        5 false_mutations: Vec<Mutation> as repeated message,
        6 predicate_filter: Option<RowFilter> as message,
        7 app_profile_id: String as string,
        9 authorized_view_name: String as string,
    };
    message ReadModifyWriteRowRequest {
        1 table_name: String as string,
        2 row_key: Bytes as bytes,
        3 rules: Vec<ReadModifyWriteRule> as repeated message,
        4 app_profile_id: String as string,
        6 authorized_view_name: String as string,
    };
    message PingAndWarmRequest { 1 name: String as string, 2 app_profile_id: String as string };
}

// Responses.
strict_messages! {
    message CellChunk {
        1 row_key: Bytes as bytes,
        2 family_name: Option<String> as message,
        3 qualifier: Option<Bytes> as message,
        4 timestamp_micros: i64 as int64,
        5 labels: Vec<String> as repeated string,
        6 value: Bytes as bytes,
        7 value_size: i32 as int32,
        9 commit_row: bool as bool,
    };
    message ReadIterationStats {
        1 rows_seen_count: u64 as uint64,
        2 rows_returned_count: u64 as uint64,
        3 cells_seen_count: u64 as uint64,
        4 cells_returned_count: u64 as uint64,
    };
    message RequestLatencyStats { 1 frontend_server_latency: Option<Duration> as message };
    message FullReadStatsView {
        1 read_iteration_stats: Option<ReadIterationStats> as message,
        2 request_latency_stats: Option<RequestLatencyStats> as message,
    };
    message RequestStats { 1 full_read_stats_view: Option<FullReadStatsView> as message };
    message ReadRowsResponse {
        1 chunks: Vec<CellChunk> as repeated message,
        3 request_stats: Option<RequestStats> as message,
    };
    message SampleRowKeysResponse { 1 row_key: Bytes as bytes, 2 offset_bytes: u64 as uint64 };
    message Status { 1 code: i32 as int32, 2 message: String as string };
    message EntryStatus { 1 index: i64 as int64, 2 status: Option<Status> as message };
    message MutateRowsResponse { 1 entries: Vec<EntryStatus> as repeated message };
    message CheckAndMutateRowResponse { 1 predicate_matched: bool as bool };
    message Cell { 1 timestamp_micros: i64 as int64, 2 value: Bytes as bytes };
    message Column { 1 qualifier: Bytes as bytes, 2 cells: Vec<Cell> as repeated message };
    message Family { 1 name: String as string, 2 columns: Vec<Column> as repeated message };
    message Row { 1 key: Bytes as bytes, 2 families: Vec<Family> as repeated message };
    message ReadModifyWriteRowResponse { 1 row: Option<Row> as message };
}
