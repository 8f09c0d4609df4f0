//! A shard's file.
//!
//! ```text
//! 0       12   20         24    28
//! | stamp | id | body len | CRC | body | manifest
//! ```
//!
//! It is written whole and never changed. The body can be read without the head or the manifest, and checked against
//! another shard's manifest, so damage costs only the pages that it hits.

use crate::{
    Chunkd,
    descriptors::{Indexed, is_shortage},
    layout::read_what_remains,
    store::{Store, shard_name},
};
use bytes::{Buf, BufMut, Bytes};
use cairn_wire::{
    chunk_api::Fault,
    codec::Format,
    disk::DiskFile,
    host::offload,
    ids::ChunkId,
    index::Index,
    rpc::frame::MAX_PAYLOAD,
    stripe::{BODY_AT, Manifest},
};
use std::{collections::BTreeSet, io, ops::Range, sync::Arc};

const SHARD: Format = Format { name: "shard", magic: *b"CAIRNSHD", version: 1 };

pub fn head(id: ChunkId, body_len: u32) -> Vec<u8> {
    let mut head = SHARD.stamp();
    head.put_u64_le(id.0);
    head.put_u32_le(body_len);
    let head = SHARD.with_sum(head);
    assert_eq!(head.len(), BODY_AT as usize, "the indexes count on this");
    head
}

/// It is `Damaged` unless the head and the manifest are sound, and this shard's.
fn read_manifest(id: ChunkId, file: &dyn DiskFile) -> Result<Manifest, Fault> {
    let head = read_what_remains(file, 0, BODY_AT as usize)?.bytes;
    let mut fields = SHARD.check(SHARD.without_sum(&head).ok_or(Fault::Damaged)?)?;
    let (found_id, body_len) = (ChunkId(fields.get_u64_le()), fields.get_u32_le());
    let at = u64::from(BODY_AT) + u64::from(body_len);
    let len = file.size()?.saturating_sub(at).min(MAX_PAYLOAD as u64);
    let manifest = Manifest::decode(&read_what_remains(file, at, len as usize)?.bytes).ok();
    let is_ours = |manifest: &Manifest| {
        found_id == id && manifest.number_of(id).is_some_and(|number| manifest.bodies[number].len == body_len)
    };
    manifest.filter(is_ours).ok_or(Fault::Damaged)
}

/// The pages that fail their check, or that the disk cannot give.
fn damaged_pages(id: ChunkId, file: &dyn DiskFile, manifest: &Manifest) -> Result<BTreeSet<u32>, Fault> {
    let body = &manifest.bodies[manifest.number_of(id).ok_or(Fault::Damaged)?];
    let bytes = read_what_remains(file, BODY_AT.into(), body.len as usize)?.bytes;
    let is_damaged = |page: &u32| {
        let span = body.span(&(*page..page + 1));
        !body.is_page(*page, &bytes[span.start as usize..span.end as usize])
    };
    Ok(body.pages().filter(is_damaged).collect())
}

/// A file that the disk cannot open is as bad as a damaged one.
fn fault_of_opening(error: io::Error) -> Fault {
    if error.kind() == io::ErrorKind::NotFound || is_shortage(&error) { error.into() } else { Fault::Damaged }
}

impl Store {
    /// A shard of `chunk`, and its number. Call it with a permit for work.
    async fn open_shard(
        self: &Arc<Self>,
        chunk: ChunkId,
        id: ChunkId,
    ) -> Result<(Arc<dyn DiskFile>, Arc<Manifest>, usize), Fault> {
        let (file, manifest) = match self.descriptors.settled(id) {
            Some(Indexed::Shard(file, manifest)) => (file, manifest),
            _ => {
                let (replacements, store) = (self.descriptors.replacements(), self.clone());
                let open = move || {
                    let file = store.open_file(&shard_name(id)).map_err(fault_of_opening)?;
                    read_manifest(id, &*file).map(|manifest| (file, Arc::new(manifest)))
                };
                let (file, manifest) = offload(&self.host, open).await?;
                self.descriptors.keep_settled(
                    id,
                    Indexed::Shard(file.clone(), manifest.clone()),
                    replacements,
                );
                (file, manifest)
            }
        };
        // A pass is for a chunk, and must reach no other's shard.
        if manifest.chunk != chunk {
            return Err(Fault::Missing);
        }
        let number = manifest.number_of(id).ok_or(Fault::Missing)?;
        Ok((file, manifest, number))
    }

    /// As `Store::read`, for a data shard.
    pub async fn read_shard(
        self: &Arc<Self>,
        chunk: ChunkId,
        id: ChunkId,
        range: Range<u32>,
    ) -> Result<(u32, Bytes), Fault> {
        let _timer = self.timings.reads.start();
        let _admitted = self.descriptors.admit_work().await;
        let (file, manifest, number) = self.open_shard(chunk, id).await?;
        let (span, end) = manifest.indexes.get(number).ok_or(Fault::Missing)?.find(&range);
        Ok((end, self.read_span(file, span).await?))
    }

    /// The name of a data shard's file, and its index.
    pub async fn locate_shard(
        self: &Arc<Self>,
        chunk: ChunkId,
        id: ChunkId,
    ) -> Result<(String, Index), Fault> {
        let _admitted = self.descriptors.admit_work().await;
        let (_, manifest, number) = self.open_shard(chunk, id).await?;
        Ok((shard_name(id), manifest.indexes.get(number).ok_or(Fault::Missing)?.clone()))
    }

    pub async fn manifest(self: &Arc<Self>, chunk: ChunkId, id: ChunkId) -> Result<Arc<Manifest>, Fault> {
        let _admitted = self.descriptors.admit_work().await;
        Ok(self.open_shard(chunk, id).await?.1)
    }

    /// A range of a shard's body, whatever has become of the rest of its file.
    pub async fn read_body(self: &Arc<Self>, id: ChunkId, range: Range<u32>) -> Result<Bytes, Fault> {
        let _admitted = self.descriptors.admit_work().await;
        let file = match self.descriptors.settled(id) {
            Some(Indexed::Shard(file, _)) => file,
            _ => {
                let store = self.clone();
                offload(&self.host, move || store.open_file(&shard_name(id)))
                    .await
                    .map_err(fault_of_opening)?
            }
        };
        self.read_span(file, range.start.saturating_add(BODY_AT)..range.end.saturating_add(BODY_AT)).await
    }
}

impl Chunkd {
    /// Reads a shard from the disk, and tells the master if it is damaged. Returns the pages that are.
    pub(crate) async fn verify_shard(&self, id: ChunkId) -> Result<(Manifest, BTreeSet<u32>), Fault> {
        let (_turn, _alone) = (self.turns.take(id).await, self.store.scanning.lock().await);
        let store = self.store.clone();
        let verified = offload(&self.host, move || {
            let file = store.open_file(&shard_name(id)).map_err(fault_of_opening)?;
            file.forget_cached();
            let manifest = read_manifest(id, &*file)?;
            damaged_pages(id, &*file, &manifest).map(|damaged| (manifest, damaged))
        });
        let verified = verified.await;
        let is_damaged = match &verified {
            Ok((_, damaged)) => !damaged.is_empty(),
            Err(fault) => *fault == Fault::Damaged,
        };
        if is_damaged {
            tracing::warn!("shard {id} is damaged");
            self.news.lock().note_damaged(id);
        }
        verified
    }
}
