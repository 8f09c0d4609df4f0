//! tabled's own messages: the calls between clients and servers, and the records of the metadata table. They are
//! generated from the files in `tabled/client/proto`.

pub mod strict;

pub mod filter {
    include!(concat!(env!("OUT_DIR"), "/cairn.tabled.filter.rs"));
}

pub mod garbage {
    include!(concat!(env!("OUT_DIR"), "/cairn.tabled.garbage.rs"));
}

include!(concat!(env!("OUT_DIR"), "/cairn.tabled.rs"));

/// Values of [`Mutation::kind`]. Match on the field, because its getter takes an unknown kind for a set.
pub mod kind {
    pub const SET: i32 = super::MutationKind::Set as i32;
    pub const DELETE: i32 = super::MutationKind::Delete as i32;
    pub const ERASE: i32 = super::MutationKind::Erase as i32;
    pub const ADD: i32 = super::MutationKind::Add as i32;
    pub const APPEND: i32 = super::MutationKind::Append as i32;
    pub const INCREMENT: i32 = super::MutationKind::Increment as i32;
}

/// Values of [`Family::aggregate`].
pub mod aggregate {
    pub const NONE: i32 = super::Aggregate::None as i32;
    pub const SUM: i32 = super::Aggregate::Sum as i32;
    pub const MIN: i32 = super::Aggregate::Min as i32;
    pub const MAX: i32 = super::Aggregate::Max as i32;
}

/// As [`FamilyOptions::versions`] or [`FamilyOptions::age`], it lifts that limit.
pub const UNLIMITED: i64 = i64::MAX;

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
