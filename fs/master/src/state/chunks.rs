//! The chunk map: where each chunk's replicas or shards are, and which of those are garbage.

use super::{
    State,
    rows::{CHUNKS, Chunk, GARBAGE, HOLDS, HOT, NEEDY, OPEN, TO_REVIEW},
};
use crate::storage::kv::Table;
use cairn_wire::{
    ids::{ChunkId, ServerId},
    version::Level,
};

/// Most of a chunk's files have a name, unless it is about to go.
const USERS_TRIED: usize = 64;

fn is_needy(chunk: &Chunk) -> bool {
    match &chunk.shards {
        Some(shards) => {
            shards.all.iter().any(|shard| shard.is_damaged) || shards.as_copies() < chunk.copies_wanted()
        }
        None => !chunk.is_open() && (chunk.replicas.len() != chunk.target() || !chunk.damaged.is_empty()),
    }
}

/// The keys that a chunk has in `HOLDS`.
fn held(id: ChunkId, row: Option<&Chunk>) -> Vec<(ServerId, ChunkId)> {
    match row {
        Some(Chunk { shards: Some(shards), .. }) => {
            shards.all.iter().enumerate().map(|(number, shard)| (shard.server, shards.id(number))).collect()
        }
        Some(row) => row.replicas.iter().map(|server| (*server, id)).collect(),
        None => Vec::new(),
    }
}

impl State {
    /// One of the paths of a file that has the chunk, for a message.
    pub fn path_of_chunk(&self, id: ChunkId, row: &Chunk) -> String {
        let users = || self.users(id, 0).take(USERS_TRIED).map(|(inode, _)| inode).chain([row.inode]);
        let trashed = || users().find_map(|inode| self.path_in_trash(inode));
        match users().find(|inode| self.has_name(*inode)) {
            Some(named) => String::from_utf8_lossy(&self.path(named)).into_owned(),
            None => trashed().unwrap_or_else(|| format!("inode {}", row.inode)),
        }
    }

    /// What `Chunk::stored` may say at the cluster's level.
    pub(super) fn stored_bytes(&self, reported: u32) -> u32 {
        if self.has_level(Level::RECOVERY) { reported } else { 0 }
    }

    /// The one way to write `CHUNKS`. It keeps the indexes, and makes garbage of replicas that go.
    pub(super) fn set_chunk(&mut self, id: ChunkId, new: Option<Chunk>) {
        let old = self.kv.get(CHUNKS, &id);
        assert!(
            new.as_ref().is_none_or(|row| row.shards.is_none() || row.replicas.is_empty()),
            "a chunk has replicas or shards, and not both"
        );
        if let (Some(old), Some(new)) = (&old, &new) {
            self.assert_invariant(old.is_open() || new.len == old.len, "a sealed length never changes");
            self.assert_invariant(
                new.is_open() || new.len >= old.published,
                "a seal keeps what was published",
            );
        }
        let (before, after) = (held(id, old.as_ref()), held(id, new.as_ref()));
        for gone @ (server, file) in before.iter().filter(|key| !after.contains(key)) {
            self.kv.remove(HOLDS, gone);
            self.make_garbage(*server, *file);
        }
        for come @ (_, file) in after.iter().filter(|key| !before.contains(key)) {
            self.kv.put(HOLDS, come, &(*file != id).then_some(id));
            self.kv.remove(GARBAGE, come);
        }
        self.note_coding(id, old.as_ref(), new.as_ref());
        let mut index = |table: Table<ChunkId, ()>, belongs: fn(&Chunk) -> bool| match (
            old.as_ref().is_some_and(belongs),
            new.as_ref().is_some_and(belongs),
        ) {
            (false, true) => self.kv.put(table, &id, &()),
            (true, false) => self.kv.remove(table, &id),
            _ => {}
        };
        index(OPEN, Chunk::is_open);
        index(NEEDY, is_needy);
        index(HOT, |chunk| chunk.extra > 0);
        self.meta.chunks = self.meta.chunks + u64::from(new.is_some()) - u64::from(old.is_some());
        match &new {
            Some(row) => self.kv.put(CHUNKS, &id, row),
            None => {
                self.kv.remove(CHUNKS, &id);
                if self.kv.get(TO_REVIEW, &id).is_some() {
                    self.kv.remove(TO_REVIEW, &id);
                }
            }
        }
    }

    /// Changes a chunk if it exists. It goes when no file shares it.
    pub(super) fn edit_chunk(&mut self, id: ChunkId, edit: impl FnOnce(&mut Chunk)) {
        if let Some(mut row) = self.kv.get(CHUNKS, &id) {
            edit(&mut row);
            self.set_chunk(id, Some(row).filter(|row| row.sharers > 0));
        }
    }

    pub(super) fn discard(&mut self, server: ServerId, chunk: ChunkId) {
        if self.kv.get(HOLDS, &(server, chunk)).is_none() {
            self.make_garbage(server, chunk);
        }
    }

    /// The chunk that counts on this replica or shard.
    pub fn chunk_held_as(&self, server: ServerId, id: ChunkId) -> Option<ChunkId> {
        Some(self.kv.get(HOLDS, &(server, id))?.unwrap_or(id))
    }

    pub(super) fn suspect(&mut self, server: ServerId, id: ChunkId) {
        let Some(chunk) = self.chunk_held_as(server, id) else { return };
        self.edit_chunk(chunk, |row| match &mut row.shards {
            Some(shards) => {
                shards
                    .all
                    .iter_mut()
                    .filter(|shard| shard.server == server)
                    .for_each(|shard| shard.is_damaged = true);
            }
            None if row.damaged.contains(&server) => {}
            None => row.damaged.push(server),
        });
    }

    pub(super) fn salvaged(&mut self, chunk: ChunkId, server: ServerId) {
        self.edit_chunk(chunk, |row| {
            if row.shards.is_none() && !row.replicas.contains(&server) {
                row.replicas.push(server);
                row.damaged.push(server);
            }
        });
    }

    pub(super) fn repaired(&mut self, chunk: ChunkId, whole: &[ServerId], dropped: &[ServerId]) {
        self.edit_chunk(chunk, |row| {
            if row.shards.is_some() {
                return;
            }
            row.damaged.retain(|server| !whole.contains(server));
            for server in whole {
                if !row.replicas.contains(server) {
                    row.replicas.push(*server);
                }
            }
            if row.sound().filter(|server| !dropped.contains(server)).count() >= row.copies_wanted() {
                row.replicas.retain(|server| !dropped.contains(server));
                row.damaged.retain(|server| !dropped.contains(server));
            }
        });
    }
}
