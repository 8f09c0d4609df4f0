//! tabled's own messages: the calls between clients and servers, and the records of the metadata table.
//!
//! Each field is `number name: type`, as in a `.proto` file. Times are microseconds since 1970. An empty
//! `end` of a range of rows means the end of the table.
#![allow(missing_docs)]

pub mod admin;
pub mod data;
mod strict;

use cairn_lockd::{field, fields, messages};

use admin::GcRule;
use data::RowFilter;

/// From [`Ops`] to [`Outcomes`], on the server that has the tablets.
pub const EXECUTE: &str = "/cairn.tabled.Tabled/Execute";
/// From [`Order`] to [`Answer`]. Any server passes it on to the master.
pub const ORDER: &str = "/cairn.tabled.Tabled/Order";
/// From the master's [`Assignment`] to a server's [`Report`].
pub const ASSIGN: &str = "/cairn.tabled.Tabled/Assign";

/// Values of [`Mutation::kind`].
pub mod kind {
    pub const SET: i32 = 0;
    /// Hides cells, from `timestamp` up to `until`.
    pub const DELETE: i32 = 1;
    /// The same for good, hidden cells too.
    pub const ERASE: i32 = 2;
    /// To a cell of an aggregate family.
    pub const ADD: i32 = 3;
    pub const APPEND: i32 = 4;
    pub const INCREMENT: i32 = 5;
}

/// Values of [`Load::step`].
pub mod load_step {
    pub const BEGIN: i32 = 0;
    pub const RENEW: i32 = 1;
    pub const COMMIT: i32 = 2;
    pub const DISCARD: i32 = 3;
}

/// Values of [`Family::aggregate`].
pub mod aggregate {
    pub const NONE: i32 = 0;
    pub const SUM: i32 = 1;
    pub const MIN: i32 = 2;
    pub const MAX: i32 = 3;
}

/// As [`FamilyOptions::versions`] or [`FamilyOptions::age`], it lifts that limit.
pub const UNLIMITED: i64 = i64::MAX;

messages! {
    message Acl { 1 users: repeated<string> }
    // A rule for garbage that a family had, from `since` until the next one.
    message Era { 1 since: int64, 2 gc_rule: optional<GcRule> }
    message Family {
        1 id: uint64, 2 name: string, 3 gc_rule: optional<GcRule>, 4 gc_since: int64, 5 uncompressed: bool,
        6 aggregate: int32, 7 readers: optional<Acl>, 8 writers: optional<Acl>, 9 eras: repeated<Era>,
        10 added: int64,
    }
    message Table {
        1 id: uint64, 2 name: string, 3 families: repeated<Family>, 4 last_family: uint64, 5 retention: int64,
        6 owner: string, 7 compact_before: int64, 8 micros: bool, 9 past_from: int64, 10 family_dropped: int64,
        11 made: int64, 20 staging: optional<Staging>,
    }
    message Staging { 1 target: string, 2 target_id: uint64, 3 user: string, 4 expires: int64, 5 last_family: uint64 }
    // What holds for the whole store.
    message Settings { 1 instance: string, 2 creators: repeated<string> }

    message Range { 1 start: bytes, 2 end: bytes }
    message FileRef {
        1 server: uint64, 2 number: uint64, 3 size: uint64, 4 rows: optional<Range>,
        20 written: int64, 21 rank: uint64,
    }
    message OldLog { 1 server: uint64, 2 epoch: uint64 }
    // The time before which a family's past is incomplete.
    message Forgotten { 1 family: uint64, 2 until: int64 }
    message Content {
        1 files: repeated<FileRef>, 2 clock: int64, 3 compacted: int64, 4 settled: bool, 5 revision: uint64,
        6 forgotten: repeated<Forgotten>, 7 rows_dropped: int64, 8 losses_noted_from: optional<int64>,
    }
    message Tablet {
        1 table: uint64, 2 start: bytes, 3 end: bytes, 4 content: optional<Content>, 5 server: uint64,
        6 epoch: uint64, 7 old_logs: repeated<OldLog>, 8 pinned: bool,
    }
    message Member { 1 id: uint64, 2 url: string }
    message Edit {
        1 format: uint64, 2 version: uint64, 3 last_id: uint64, 4 orders: repeated<int64>,
        5 tables: repeated<Table>, 6 dropped: repeated<Table>, 7 removed: repeated<Tablet>,
        8 tablets: repeated<Tablet>, 9 joined: repeated<Member>, 10 left: repeated<Member>, 11 settings: optional<Settings>,
    }

    message Assignment {
        1 server: uint64, 2 version: uint64, 3 unchanged: bool, 4 tables: repeated<Table>,
        5 serve: repeated<Tablet>, 6 release: repeated<Tablet>, 7 instance: string,
    }
    message Size { 1 epoch: uint64, 2 bytes: uint64, 3 middle: bytes }
    message Report { 1 version: uint64, 2 sizes: repeated<Size>, 3 files_from: uint64 }

    // What is absent stays as it is. `gc_rule` is the whole rule, and `versions` and `age` are parts of it.
    message FamilyOptions {
        1 name: string, 2 gc_rule: optional<GcRule>, 3 versions: optional<int64>, 4 age: optional<int64>,
        5 uncompressed: optional<int64>, 6 aggregate: optional<int64>, 7 readers: optional<Acl>, 8 writers: optional<Acl>,
    }
    message FamilyChange { 1 add: optional<Family>, 3 drop: string, 5 rename: string, 6 update: optional<FamilyOptions> }
    message Create { 1 families: repeated<Family>, 2 retention: optional<int64>, 3 splits: repeated<bytes>, 4 micros: bool }
    message Configure { 1 instance: string, 2 grant: repeated<string>, 3 revoke: repeated<string> }
    message Alter { 1 changes: repeated<FamilyChange>, 2 retention: optional<int64> }
    message Store { 1 tablet: optional<Tablet>, 2 flushed: bool, 3 release: bool }
    message Order {
        1 id: int64, 2 user: string, 3 table: string, 4 list: bool, 5 locate: bool, 6 create: optional<Create>,
        7 alter: optional<Alter>, 8 drop: bool, 9 drop_rows: optional<Range>, 10 snapshot_to: string,
        11 compact: bool, 12 timestamp: bool, 13 store: optional<Store>, 14 forwarded: bool,
        15 claim_instance: string, 16 configure: optional<Configure>, 17 clear_row: optional<bytes>,
        20 load: optional<Load>,
    }
    message Load { 1 step: int32, 2 target: string }
    message Location { 1 start: bytes, 2 end: bytes, 3 url: string, 4 bytes: uint64, 5 files: uint64 }
    message Answer {
        1 tables: repeated<Table>, 2 locations: repeated<Location>, 3 servers: repeated<string>, 4 master: string,
        5 timestamp: int64, 6 settings: optional<Settings>, 7 cleared: bool,
    }

    message Mutation {
        1 kind: int32, 2 family: string, 3 qualifier: optional<bytes>, 4 timestamp: optional<int64>,
        5 until: optional<int64>, 6 value: bytes, 7 made_up: bool,
    }
    // A `granular` write keeps to the table's granularity, as Google's API does.
    message Write {
        1 mutations: repeated<Mutation>, 2 predicate: optional<RowFilter>, 3 otherwise: repeated<Mutation>,
        4 granular: bool, 5 token: bytes,
    }
    message Column { 1 family: string, 2 qualifier: optional<bytes> }
    message Read {
        1 ranges: repeated<Range>, 2 reverse: bool, 3 limit: uint64, 4 filter: optional<RowFilter>,
        5 columns: repeated<Column>, 6 as_of: optional<int64>, 7 deleted: bool, 8 in_transaction: bool,
    }
    message Lock {
        1 start: int64, 2 primary_table: string, 3 primary_row: bytes, 4 expires: int64,
        5 mutations: repeated<Mutation>,
    }
    message Step { 1 start: int64, 2 commit: int64, 3 decide: bool, 4 forget: bool, 5 inspect: bool }
    message Op {
        1 table: uint64, 2 row: bytes, 3 user: string, 4 read: optional<Read>, 5 write: optional<Write>,
        6 lock: optional<Lock>, 7 step: optional<Step>,
    }
    message Ops { 1 ops: repeated<Op> }
    message Cell {
        1 family: string, 2 qualifier: bytes, 3 timestamp: int64, 4 value: bytes, 5 label: string,
        6 deleted: optional<int64>,
    }
    message Row { 1 key: bytes, 2 cells: repeated<Cell> }
    // A row that a transaction has locked.
    message Obstacle { 1 row: bytes }
    message Outcome {
        1 code: int32, 2 message: string, 3 moved: bool, 4 busy: bool, 5 rows: repeated<Row>,
        6 covered: optional<Range>, 7 matched: bool, 8 obstacle: optional<Obstacle>, 9 committed: optional<int64>,
        10 rows_seen: uint64, 11 cells_seen: uint64, 12 lock: optional<Lock>,
    }
    message Outcomes { 1 outcomes: repeated<Outcome> }
}

pub type Result<T> = std::result::Result<T, tonic::Status>;

pub fn now() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

impl Outcome {
    /// The server does not have the tablet, and did nothing.
    pub fn moved() -> Outcome {
        Outcome { moved: true, message: "its tablet is moving".into(), ..Outcome::default() }
    }

    /// The server did nothing, and may take the call in a moment.
    pub fn busy(why: &str) -> Outcome {
        Outcome { busy: true, message: why.into(), ..Outcome::default() }
    }

    pub fn failed(status: &tonic::Status) -> Outcome {
        Outcome { code: status.code().into(), message: status.message().into(), ..Outcome::default() }
    }
}

impl Op {
    /// The row that says which tablet it is for, and whether that is the one that ends there.
    pub fn place(&self) -> (&[u8], bool) {
        match self.read.as_ref().and_then(|read| Some((read.ranges.first()?, read.reverse))) {
            Some((first, true)) => (&first.end, true),
            Some((first, false)) => (&first.start, false),
            None => (&self.row, false),
        }
    }
}

impl Tablet {
    pub fn rows(&self) -> Range {
        Range { start: self.start.clone(), end: self.end.clone() }
    }

    pub fn files(&self) -> &[FileRef] {
        self.content.as_ref().map_or(&[], |content| &content.files)
    }
}

impl Staging {
    /// How a staging table's name begins, as no other's can.
    pub const PREFIX: char = '~';
}

impl Content {
    pub fn forgotten_until(&self, family: u64) -> i64 {
        self.forgotten.iter().find(|lost| lost.family == family).map_or(0, |lost| lost.until)
    }

    pub fn forget(&mut self, family: u64, until: i64) {
        let until = until.max(self.forgotten_until(family));
        self.forgotten.retain(|lost| lost.family != family);
        self.forgotten.push(Forgotten { family, until });
    }
}

impl FileRef {
    pub fn range(&self) -> Range {
        self.rows.clone().unwrap_or_default()
    }
}
