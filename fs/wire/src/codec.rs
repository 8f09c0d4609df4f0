//! How messages and stored records become bytes, and the stamp that opens every file.
//!
//! Values are MessagePack, with structs as arrays and enum variants by name. To stay readable by
//! later versions, a type may only gain variants, or trailing fields marked `#[serde(default)]`.

use serde::{Serialize, de::DeserializeOwned};
use std::io;

/// No type of ours nests nearly this deep, and the decoder recurses.
const MAX_DEPTH: usize = 32;

pub fn encode_into(out: &mut Vec<u8>, value: &impl Serialize) {
    rmp_serde::encode::write(out, value).expect("plain data encodes into memory");
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::with_capacity(128);
    encode_into(&mut out, value);
    out
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes);
    decoder.set_max_depth(MAX_DEPTH);
    T::deserialize(&mut decoder).map_err(invalid)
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

/// A file format or protocol, which opens with its magic number and version.
pub struct Format {
    pub name: &'static str,
    pub magic: [u8; 8],
    pub version: u32,
}

impl Format {
    pub const STAMP_BYTES: usize = 12;

    pub fn stamp(&self) -> Vec<u8> {
        [&self.magic[..], &self.version.to_le_bytes()].concat()
    }

    /// Returns what follows the stamp. An unknown version is `ErrorKind::Unsupported`.
    pub fn check<'a>(&self, bytes: &'a [u8]) -> io::Result<&'a [u8]> {
        let Some((version, rest)) = bytes.strip_prefix(&self.magic).and_then(<[u8]>::split_first_chunk)
        else {
            return Err(invalid(format!("not a Cairn {}", self.name)));
        };
        match u32::from_le_bytes(*version) {
            version if version == self.version => Ok(rest),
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
