//! How data is kept safe: by copies, or by an erasure code.

use crate::limits::REPLICAS;
use crate::version::Level;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::{
    cmp::{Ordering, Reverse},
    fmt,
    ops::RangeInclusive,
    str::FromStr,
};

const DATA_SHARDS: RangeInclusive<u8> = 2..=16;
const PARITY_SHARDS: RangeInclusive<u8> = 1..=4;
/// A code's byte has this bit, then a zero, the data shards less one in four bits, and the parity shards less one in two.
const CODED: u8 = 0x80;

/// A chunk is cut into data shards, and gets parity shards. Any `data` of them all give the chunk back.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Redundancy", into = "Redundancy")]
pub struct Code {
    data: u8,
    parity: u8,
}

impl Code {
    pub fn new(data: u8, parity: u8) -> Option<Code> {
        (DATA_SHARDS.contains(&data) && PARITY_SHARDS.contains(&parity)).then_some(Code { data, parity })
    }

    pub fn data(self) -> usize {
        self.data.into()
    }

    pub fn parity(self) -> usize {
        self.parity.into()
    }

    /// All its shards, each of which needs a chunkd of its own.
    pub fn width(self) -> usize {
        self.data() + self.parity()
    }
}

/// A number of copies, a code, or the word that the cluster's default applies. It is stored as one byte.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Redundancy(u8);

impl Redundancy {
    /// The cluster's default applies.
    pub const UNSET: Redundancy = Redundancy(0);

    pub const fn of_copies(count: u8) -> Redundancy {
        assert!(count <= REPLICAS, "the count has been checked");
        Redundancy(count)
    }

    pub fn or(self, default: Redundancy) -> Redundancy {
        if self == Redundancy::UNSET { default } else { self }
    }

    pub fn code(self) -> Option<Code> {
        let fields = self.0.checked_sub(CODED)?;
        Code::new((fields >> 2) + 1, (fields & 3) + 1)
    }

    /// The copies with which data is written. Under a code, they bear as many losses as the code does.
    pub fn copies(self) -> u8 {
        match self.code() {
            Some(code) => code.parity + 1,
            None => self.0,
        }
    }

    /// A cluster file may name a code before every server knows of codes. It then stands for its copies.
    pub fn at_level(self, level: Level) -> Redundancy {
        if level >= Level::CODING { self } else { Redundancy::of_copies(self.copies()) }
    }

    /// The chunkds that settled data lies on.
    pub fn width(self) -> usize {
        self.code().map_or(self.0.into(), Code::width)
    }

    /// What so many bytes take once they have settled. It wraps, as the sums in accounts do.
    pub fn space(self, bytes: u64) -> u64 {
        (u128::from(bytes) * self.width() as u128 / self.shares()) as u64
    }

    /// How many bytes fit in so much space once they have settled.
    pub fn content(self, space: u64) -> u64 {
        (u128::from(space) * self.shares()).div_ceil(self.width().max(1) as u128) as u64
    }

    /// The parts that data is cut into.
    fn shares(self) -> u128 {
        self.code().map_or(1, |code| code.data.into())
    }

    /// Refuses what came from elsewhere and is neither a count nor a code.
    pub fn check(self) -> Result<(), String> {
        if (1..=REPLICAS).contains(&self.0) || self.code().is_some() { Ok(()) } else { Err(choices()) }
    }
}

fn choices() -> String {
    format!(
        "give 1 to {REPLICAS} copies, or a code such as 4+2 with {} to {} data shards and {} to {} parity shards",
        DATA_SHARDS.start(),
        DATA_SHARDS.end(),
        PARITY_SHARDS.start(),
        PARITY_SHARDS.end()
    )
}

/// Data that several files share gets the greatest of what they want: the one that bears the most losses, then a
/// code before copies, and a narrow code before a wide one.
impl Ord for Redundancy {
    fn cmp(&self, other: &Redundancy) -> Ordering {
        let key = |of: &Redundancy| (of.copies(), of.code().is_some(), Reverse(of.0));
        key(self).cmp(&key(other))
    }
}

impl PartialOrd for Redundancy {
    fn partial_cmp(&self, other: &Redundancy) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl From<Code> for Redundancy {
    fn from(code: Code) -> Redundancy {
        Redundancy(CODED | (code.data - 1) << 2 | (code.parity - 1))
    }
}

impl TryFrom<Redundancy> for Code {
    type Error = String;

    fn try_from(redundancy: Redundancy) -> Result<Code, String> {
        redundancy.code().ok_or_else(|| format!("{redundancy} is not a code"))
    }
}

impl FromStr for Redundancy {
    type Err = String;

    fn from_str(text: &str) -> Result<Redundancy, String> {
        let number = |text: &str| text.trim().parse::<u8>().ok();
        let parsed = match text.split_once('+') {
            Some((data, parity)) => {
                let counts = number(data).zip(number(parity));
                counts.and_then(|(data, parity)| Code::new(data, parity)).map(Redundancy::from)
            }
            None => number(text).filter(|count| (1..=REPLICAS).contains(count)).map(Redundancy),
        };
        parsed.ok_or_else(choices)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}+{}", self.data, self.parity)
    }
}

impl fmt::Debug for Code {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl fmt::Display for Redundancy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code() {
            Some(code) => code.fmt(out),
            None => self.0.fmt(out),
        }
    }
}

impl fmt::Debug for Redundancy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

/// In TOML and JSON, a count is a number and a code is a string such as `"4+2"`.
impl Serialize for Redundancy {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.code() {
            Some(code) if out.is_human_readable() => out.collect_str(&code),
            _ => out.serialize_u8(self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Redundancy {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Redundancy, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a number of copies, or a code in quotes such as \"4+2\"")]
        enum Written {
            Count(i64),
            Text(String),
        }

        if !from.is_human_readable() {
            return u8::deserialize(from).map(Redundancy);
        }
        let text = match Written::deserialize(from)? {
            Written::Count(count) => count.to_string(),
            Written::Text(text) => text,
        };
        text.parse().map_err(|why| de::Error::custom(format!("replicas is {text}; {why}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec;

    fn parsed(text: &str) -> Redundancy {
        text.parse().unwrap()
    }

    #[test]
    fn every_byte_that_passes_the_check_is_one_setting_that_can_be_typed() {
        let valid: Vec<_> = (0..=u8::MAX).map(Redundancy).filter(|byte| byte.check().is_ok()).collect();
        assert_eq!(valid.len(), 16 + 15 * 4);
        for setting in valid {
            assert_eq!(parsed(&setting.to_string()), setting);
            assert_eq!(codec::decode::<Redundancy>(&codec::encode(&setting)).unwrap(), setting);
        }
        assert_eq!(codec::encode(&(parsed("3"), parsed(" 4 + 2\r\n"))), codec::encode(&(3u8, 0x8du8)));
        for wrong in ["", "0", "17", "141", "1+2", "17+1", "4+0", "4+5", "4+2+1", "4+", "+2", "4,2"] {
            assert!(wrong.parse::<Redundancy>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn the_greatest_bears_the_most_losses() {
        assert!(["1", "2", "8+1", "3", "8+2", "4+2", "4", "16+4", "6"].map(parsed).is_sorted());
    }

    #[test]
    fn a_code_takes_its_share_more_and_is_written_with_as_safe_copies() {
        assert_eq!(
            (parsed("4+2").space(1000), parsed("4+2").content(1500), parsed("4+2").copies()),
            (1500, 1000, 3)
        );
        assert_eq!(
            (parsed("3").space(1000), parsed("3").content(3000), parsed("3").copies()),
            (3000, 1000, 3)
        );
    }
}
