//! Reads of the namespace.

use super::Leader;
use crate::{
    plan::fleet::{Fleet, Member},
    state::{
        State,
        rows::{CHUNKS, Chunk, INLINE, Node, Slice, XATTRS},
        start_of,
    },
};
use cairn_wire::{
    ids::{ChunkId, ClientId, Inode},
    master_api::{Answer, Question, Reply},
    node::{Extent, INLINE_CHUNK, Kind, Lock, Place, View},
    refusal::Refusal,
    status::Space,
    version::Level,
};
use std::{sync::Arc, time::Duration};
use tokio::time::{Instant, timeout_at};

/// 4 GiB of full chunks: one question for most files, and a small answer for any.
const VIEW_EXTENTS: usize = 64;
/// How long a question waits for a lock to go before the client asks again.
const LOCK_WAIT: Duration = Duration::from_secs(1);

fn extent(fleet: &Fleet, start: u64, Slice { chunk, offset, len }: Slice, row: &Chunk) -> Extent {
    let mut replicas = row.replicas.clone();
    replicas.sort_by_key(|server| !row.is_open() && row.damaged.contains(server));
    let replicas = replicas.into_iter().map(|server| fleet.locate(server)).collect();
    let stripe = row.shards.as_ref().map(|shards| Arc::new(fleet.locate_shards(shards)));
    Extent { start, len, chunk, replicas, offset, passes: Vec::new(), stripe }
}

pub fn open_extent(fleet: &Fleet, start: u64, chunk: ChunkId, row: &Chunk) -> Extent {
    extent(fleet, start, Slice { chunk, offset: 0, len: 0 }, row)
}

/// An asker that knows no offsets would read the wrong bytes. For a chunk that nobody has, it gives an error instead.
fn fit_for(level: Level, mut view: Box<View>) -> Reply {
    if level < Level::SLICES {
        for extent in view.extents.iter_mut().filter(|extent| extent.offset > 0) {
            (extent.chunk, extent.replicas) = (INLINE_CHUNK, Vec::new());
        }
    }
    Reply::View(view)
}

impl Leader {
    pub async fn answer(&self, question: Question) -> Answer {
        match &question {
            Question::Conflict { inode, lock, wait: true } => {
                self.await_unlock(*inode, lock, Instant::now() + LOCK_WAIT).await
            }
            Question::Conflict { inode, lock, .. } => self.await_closing(*inode, lock).await,
            Question::Space => self.await_reports().await,
            _ => {}
        }
        self.confirm().await?;
        let state = self.state().await;
        Ok(match question {
            Question::Trash { asker, listing } => {
                drop(state);
                self.list_trash(asker, listing).await?
            }
            Question::Usage { inode } => {
                drop(state);
                Reply::Usage(self.usage(inode).await?)
            }
            Question::Held { inode } => {
                drop(state);
                Reply::Held(self.held(inode).await?)
            }
            Question::Limits { inode } => {
                drop(state);
                Reply::Limits(self.limits(inode).await)
            }
            Question::Grants => Reply::Grants(super::grants::list(&state)),
            Question::Lookup { place, lease, level } => {
                fit_for(level, self.view(&state, state.lookup(&place)?, 0, lease, Some(place)))
            }
            Question::View { inode, offset, lease, guard, level } => {
                state.check_guard(guard)?;
                let node = state.node(inode)?;
                if node.attr.links == 0 && !self.orphans.lock().claim(inode, self.tick()) {
                    return Err(Refusal::NotFound.into());
                }
                fit_for(level, self.view(&state, node, offset, lease, None))
            }
            Question::List { inode, after, lease, detail } => {
                self.list(&state, inode, after, lease, detail)?
            }
            Question::Describe { places, lease, detail } => {
                self.require_level(Level::CACHING)?;
                Reply::Described(self.describe(&state, places, lease, detail))
            }
            Question::Xattrs { inode } => {
                state.node(inode)?;
                Reply::Xattrs(state.kv.get(XATTRS, &inode).unwrap_or_default())
            }
            Question::Conflict { inode, lock, .. } => Reply::Conflict(state.conflict(inode, &lock)),
            Question::Path { inode } => Reply::Path(state.path(inode)),
            Question::Backup(question) => Reply::Backup(super::backups::answer(&state, question)?),
            Question::Cuts { inode } => Reply::Cuts(state.node(inode)?.cuts),
            Question::Rotation { inode, edition } => Reply::Rotation(state.rotation(inode, edition)),
            Question::Space => Reply::Space(self.space(&state)),
        })
    }

    pub(super) async fn await_unlock(&self, inode: Inode, lock: &Lock, until: Instant) {
        let free = async {
            loop {
                let changed = self.locks_changed.notified();
                if self.state().await.conflict(inode, lock).is_none() {
                    return;
                }
                changed.await;
            }
        };
        drop(timeout_at(until, free).await);
    }

    pub(super) fn space(&self, state: &State) -> Space {
        let (free_inodes, fleet) = (self.free_inodes(), self.fleet.lock());
        let writable_bytes = self.storable(&fleet, self.default_replicas());
        let shard_places = state.has_level(Level::CODING).then(|| fleet.count(Member::is_serving) as u64);
        let (space, trash) = (fleet.space(), self.trash_size(state));
        let (trash_bytes, trash_inodes) =
            (trash.stored_bytes.min(space.used_bytes), trash.items.min(state.meta.nodes));
        Space {
            inodes: state.meta.nodes,
            free_inodes,
            writable_bytes,
            trash_bytes,
            trash_inodes,
            shard_places,
            ..space
        }
    }

    /// `place` is the name by which the node was found.
    pub(super) fn view(
        &self,
        state: &State,
        node: Node,
        offset: u64,
        lease: Option<ClientId>,
        place: Option<Place>,
    ) -> Box<View> {
        let (inode, fleet) = (node.attr.inode, self.fleet.lock());
        let inline_len = node.inline_len();
        let offset = if offset < inline_len { 0 } else { offset };
        let mut extents = Vec::new();
        if node.attr.kind == Kind::File && node.attr.size > inline_len {
            extents.extend(state.slices(inode, offset).take(VIEW_EXTENTS).filter_map(|placed| {
                let row = state.kv.get(CHUNKS, &placed.1.chunk)?;
                Some(extent(&fleet, start_of(placed), placed.1, &row))
            }));
        }
        let covers = offset..extents.get(VIEW_EXTENTS - 1).map_or(u64::MAX, Extent::end);
        let inline = match node.inline {
            Some(inline) if offset == 0 => state.kv.get(INLINE, &inline.id),
            _ => None,
        };
        drop(fleet);
        let view = self.view_without_content(state, node, lease, place);
        Box::new(View { inline: inline.unwrap_or_default(), extents, covers, ..view })
    }

    pub(super) fn view_without_content(
        &self,
        state: &State,
        node: Node,
        lease: Option<ClientId>,
        place: Option<Place>,
    ) -> View {
        if let Some(client) = lease {
            // It may open the file before its first keep-alive arrives.
            self.orphans.lock().hear(client, self.tick());
        }
        let open = node.open.and_then(|chunk| {
            Some(open_extent(&self.fleet.lock(), node.attr.size, chunk, &state.kv.get(CHUNKS, &chunk)?))
        });
        let leased = lease.is_some_and(|client| self.leases.grant(client, &node.attr, place));
        // After the grant: a second writer is noted before it recalls leases.
        let sole_writer =
            leased && node.open.is_some_and(|chunk| self.sole_writers.lock().get(&chunk) == lease.as_ref());
        let Node { attr, stamped, draft, .. } = node;
        View {
            attr,
            stamped,
            inline: Default::default(),
            extents: Vec::new(),
            covers: 0..0,
            open,
            leased,
            sole_writer,
            draft,
            level: state.meta.level,
            scope: Default::default(),
            is_unreadable: false,
        }
    }
}
