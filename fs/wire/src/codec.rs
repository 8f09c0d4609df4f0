//! How messages and stored records become bytes, and the stamp that opens every file.
//!
//! Values are MessagePack, with enum variants by name. In a message a struct's fields have their names,
//! and in what is stored it is an array. Either way, fields that the reader does not know are skipped.
//! `docs/internals/formats.md` says how to add one.

use crate::lenient::Lenient;
use serde::{Serialize, de::DeserializeOwned};
use std::io;

/// No type of ours nests nearly this deep, and the decoder recurses.
const MAX_DEPTH: usize = 32;

/// Encodes a value for another process.
pub fn encode_message_into(out: &mut Vec<u8>, value: &impl Serialize) {
    rmp_serde::encode::write_named(out, value).expect("plain data encodes into memory");
}

pub fn encode_message(value: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::with_capacity(256);
    encode_message_into(&mut out, value);
    out
}

/// Encodes a value that is to be stored.
pub fn encode_into(out: &mut Vec<u8>, value: &impl Serialize) {
    rmp_serde::encode::write(out, value).expect("plain data encodes into memory");
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::with_capacity(128);
    encode_into(&mut out, value);
    out
}

/// Decodes a message or a stored value.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes);
    decoder.set_max_depth(MAX_DEPTH);
    T::deserialize(Lenient(&mut decoder)).map_err(|error| {
        // serde goes on to list every variant that it does know. Only the text tells that error from others.
        let text = error.to_string();
        match text.split_once(", expected") {
            Some((unknown, _)) if unknown.starts_with("unknown variant") => invalid(unknown),
            _ => invalid(text),
        }
    })
}

/// Encodes a value for a disk, behind a checksum that also covers `context`, the place it belongs in.
pub fn encode_checked(context: &[u8], value: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::with_capacity(128);
    out.extend([0; 4]);
    encode_into(&mut out, value);
    let sum = checksum(context, &out[4..]);
    out[..4].copy_from_slice(&sum.to_le_bytes());
    out
}

pub fn decode_checked<T: DeserializeOwned>(context: &[u8], bytes: &[u8]) -> io::Result<T> {
    match bytes.split_first_chunk() {
        Some((sum, body)) if u32::from_le_bytes(*sum) == checksum(context, body) => decode(body),
        _ => Err(invalid("a stored record fails its checksum")),
    }
}

/// CRC-32 of `context` followed by `body`.
pub fn checksum(context: &[u8], body: &[u8]) -> u32 {
    let mut sum = crc32fast::Hasher::new();
    sum.update(context);
    sum.update(body);
    sum.finalize()
}

/// An error for bytes that are not what they should be.
pub fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

/// Whether the error is from `Format::check`, for a version that only a newer Cairn reads. That is no damage.
pub fn is_unknown_version(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::Unsupported && error.raw_os_error().is_none()
}

/// A file format or protocol, which opens with its magic number and version.
pub struct Format {
    pub name: &'static str,
    pub magic: [u8; 8],
    /// The one that is written. Every earlier one can be read.
    pub version: u32,
}

impl Format {
    pub const STAMP_BYTES: usize = 12;

    pub fn stamp(&self) -> Vec<u8> {
        [&self.magic[..], &self.version.to_le_bytes()].concat()
    }

    /// Adds a checksum of the bytes that holds only in this format.
    pub fn with_sum(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        bytes.extend(checksum(&self.magic, &bytes).to_le_bytes());
        bytes
    }

    /// What was given to `with_sum`, unless it is damaged.
    pub fn without_sum<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let (body, sum) = bytes.split_last_chunk()?;
        (u32::from_le_bytes(*sum) == checksum(&self.magic, body)).then_some(body)
    }

    /// Returns what follows the stamp. An unknown version is `ErrorKind::Unsupported`.
    pub fn check<'a>(&self, bytes: &'a [u8]) -> io::Result<&'a [u8]> {
        let Some((version, rest)) = bytes.strip_prefix(&self.magic).and_then(<[u8]>::split_first_chunk)
        else {
            return Err(invalid(format!("not a Cairn {}", self.name)));
        };
        match u32::from_le_bytes(*version) {
            version if (1..=self.version).contains(&version) => Ok(rest),
            version => Err(io::Error::new(
                io::ErrorKind::Unsupported,
                format!(
                    "{} version {version} is unknown to this Cairn, which reads version {}; use a newer Cairn",
                    self.name, self.version
                ),
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde::Deserialize;
    use std::collections::BTreeMap;

    /// The same types in two releases, with a struct in every place where one can be.
    macro_rules! release {
        ($name:ident $(, $added:ident)?) => {
            mod $name {
                use super::*;

                #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
                pub struct Row {
                    pub size: u64,
                    $(#[serde(default)] pub $added: Vec<(String, Option<u8>)>,)?
                }

                #[derive(Debug, PartialEq, Serialize, Deserialize)]
                pub enum Call {
                    Named { row: Option<Row>, $(#[serde(default)] $added: bool,)? },
                    Wrapped(Box<Row>),
                    Pair(Row, u8),
                    Keyed(BTreeMap<u8, (Row, u8)>),
                }

                pub fn calls(row: Row) -> Vec<Call> {
                    vec![
                        Call::Named { row: Some(row.clone()), $($added: false,)? },
                        Call::Wrapped(row.clone().into()),
                        Call::Pair(row.clone(), 1),
                        Call::Keyed([(2, (row, 3))].into()),
                    ]
                }
            }
        };
    }
    release!(older);
    release!(newer, added);

    #[test]
    fn an_older_reader_skips_added_fields_and_a_newer_one_fills_them_in() {
        let old = older::calls(older::Row { size: 7 });
        let new = newer::calls(newer::Row { size: 7, added: vec![("more".into(), Some(1))] });
        for bytes in [encode(&new), encode_message(&new)] {
            assert_eq!(decode::<Vec<older::Call>>(&bytes).unwrap(), old);
        }
        for bytes in [encode(&old), encode_message(&old)] {
            let filled_in = newer::calls(newer::Row { size: 7, added: Vec::new() });
            assert_eq!(decode::<Vec<newer::Call>>(&bytes).unwrap(), filled_in);
        }
    }
}
