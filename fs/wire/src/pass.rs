//! Passes: the masters' word to a chunkd that one grant may use a part of one chunk.
//!
//! A chunkd knows nothing of files. So the master gives a pass with each extent that it tells a granted client of,
//! signed with BLAKE3's keyed hash under a key that only servers have. A pass lasts as long as its grant.

use crate::{
    ids::{ChunkId, GrantId, ServerId},
    location::Peer,
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::ops::Range;

const KEY_CONTEXT: &str = "Cairn protocol 2: passes for chunks";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pass {
    pub readable: Range<u32>,
    /// The hash of the one chain or stripe that calls may name. For a sealed chunk with replicas, it is empty.
    pub chain: Bytes,
    pub may_write: bool,
    pub signature: Bytes,
}

pub fn hash_of_chain(primary: ServerId, followers: &[Peer]) -> Bytes {
    Bytes::copy_from_slice(blake3::hash(&crate::codec::encode(&(primary, followers))).as_bytes())
}

pub struct PassKey([u8; blake3::KEY_LEN]);

impl PassKey {
    pub fn new(token: &str) -> PassKey {
        PassKey(blake3::derive_key(KEY_CONTEXT, token.as_bytes()))
    }

    pub fn issue(
        &self,
        to: GrantId,
        chunk: ChunkId,
        readable: Range<u32>,
        chain: Bytes,
        may_write: bool,
    ) -> Pass {
        let mut pass = Pass { readable, chain, may_write, signature: Bytes::new() };
        pass.signature = Bytes::copy_from_slice(self.sign(to, chunk, &pass).as_bytes());
        pass
    }

    /// Comparing a `Hash` takes the same time wherever it differs.
    pub fn is_genuine(&self, holder: GrantId, chunk: ChunkId, pass: &Pass) -> bool {
        self.sign(holder, chunk, pass) == pass.signature[..]
    }

    fn sign(&self, holder: GrantId, chunk: ChunkId, pass: &Pass) -> blake3::Hash {
        let terms = (holder, chunk, &pass.readable, &pass.chain, pass.may_write);
        blake3::keyed_hash(&self.0, &crate::codec::encode(&terms))
    }
}
