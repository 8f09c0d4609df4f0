//! Leases on drafts, packs, and publishing: the one step by which slices enter a file anywhere but at its end.

use super::{
    Result, State,
    checks::{check_no_open_chunk, check_no_other_draft},
    moves::TINY_BYTES,
    rows::{Authors, Node, ORPHANS, Slice},
    slices::{Placed, start_of, within},
};
use cairn_wire::{
    draft::{DraftLease, Piece, Right},
    ids::{ClientId, Inode},
    limits::{CHUNK_BYTES, FILE_BYTES, PIECES},
    master_api::Changed,
    node::{AttrChange, Kind, NewNode},
    redundancy::Redundancy,
    refusal::Refusal,
    version::Level,
};

fn check_pieces(pieces: &[Piece]) -> Result<()> {
    if pieces.last().is_some_and(|last| last.end() > FILE_BYTES) {
        return Err(Refusal::TooLarge);
    }
    let are_in_order = pieces.is_sorted_by(|before, after| before.end() <= after.at);
    if pieces.len() > PIECES || !are_in_order || pieces.iter().any(|piece| piece.len == 0) {
        return Err(Refusal::Invalid("the pieces are too many, empty or out of order".into()));
    }
    Ok(())
}

/// Whether the blocks that the master keeps are to go. They cannot go in part.
fn replaces_inline(node: &Node, pieces: &[Piece], size: u64) -> Result<bool> {
    let kept = node.inline_len().min(size);
    let covered: u64 = pieces.iter().map(|piece| piece.end().min(kept).saturating_sub(piece.at)).sum();
    match covered {
        0 if kept == node.inline_len() => Ok(false),
        _ if covered == kept => Ok(true),
        _ => Err(Refusal::Invalid("the start of a small file must be published whole".into())),
    }
}

impl State {
    /// Call it before the bytes are added.
    pub(super) fn note_author(&self, node: &mut Node, author: Option<ClientId>) {
        if self.has_level(Level::SLICES) {
            node.authors = match (node.authors, author) {
                // Otherwise it has bytes from before authors were noted.
                (Authors::Nobody, Some(author)) if node.attr.size == node.attr.holes => Authors::Only(author),
                (Authors::Only(only), Some(author)) if only == author => Authors::Only(only),
                _ => Authors::Several,
            };
        }
    }

    pub(super) fn create_pack(&mut self, maker: Option<ClientId>, replicas: Redundancy) -> Result<Changed> {
        replicas.check().map_err(Refusal::Invalid)?;
        let mut node = self.new_node(&NewNode::default(), replicas);
        (node.attr.links, node.is_pack) = (0, true);
        let inode = node.attr.inode;
        self.kv.put(ORPHANS, &inode, &());
        let changed = self.touch(node);
        self.note_packs_maker(inode, maker);
        Ok(changed)
    }

    pub(super) fn release_pack(&mut self, inode: Inode) -> Result<Changed> {
        if self.node(inode)?.is_pack {
            self.reap(inode);
        }
        Ok(Changed::default())
    }

    /// `lease` is the one that is asked for.
    pub(super) fn claim_draft(
        &mut self,
        inode: Inode,
        author: ClientId,
        size: Option<u64>,
        mut lease: DraftLease,
    ) -> Result<Changed> {
        let mut node = self.file_to_write(inode)?;
        match node.draft {
            // Whoever asks for a size wants to revise, and a draft that has ended does not allow that.
            Some(held) if held.holder == author && (held.ended_at.is_none() || size.is_none()) => {
                lease.is_mappable |= held.is_mappable;
                (lease.ended_at, lease.filled) = (held.ended_at, held.filled);
            }
            Some(held) if held.ended_at.is_none() => return Err(Refusal::AppendOnly),
            _ => {
                check_no_open_chunk(&node)?;
                let is_its_own = node.authors == Authors::Only(author) || node.attr.size == node.attr.holes;
                if !is_its_own || size.is_some_and(|size| size != node.attr.size) {
                    return Err(Refusal::AppendOnly);
                }
            }
        }
        node.draft = Some(lease);
        self.put(&node);
        Ok(Changed::of(node.attr))
    }

    pub(super) fn end_draft(
        &mut self,
        inode: Inode,
        holder: ClientId,
        keeps_mapping: bool,
    ) -> Result<Changed> {
        let mut node = self.node(inode)?;
        let Some(lease) = node.draft.filter(|lease| lease.holder == holder) else {
            return Ok(Changed::default());
        };
        node.draft = match lease.ended_at {
            _ if !keeps_mapping => None,
            Some(_) => Some(lease),
            None => {
                check_no_open_chunk(&node)?;
                Some(DraftLease { ended_at: Some(node.attr.size), ..lease })
            }
        };
        self.put(&node);
        Ok(Changed::of(node.attr))
    }

    pub(super) fn publish(
        &mut self,
        publisher: Option<ClientId>,
        inode: Inode,
        (pieces, right): (&[Piece], Right),
        change: &AttrChange,
        default_replicas: Redundancy,
    ) -> Result<Changed> {
        let mut node = self.file_to_write(inode)?;
        check_pieces(pieces)?;
        let size = self.check_right(&node, publisher, pieces, right)?;
        let drops_inline = replaces_inline(&node, pieces, size)?;
        let slices = self.find_slices(pieces)?;
        let are_apart = slices.is_sorted_by(|(end, _), next| *end <= start_of(*next));
        self.assert_invariant(are_apart, "slices are in order, and do not overlap");

        self.note_author(&mut node, publisher);
        let mut stored = node.attr.size - node.attr.holes;
        if drops_inline {
            stored -= node.inline_len();
            self.release_inline(&mut node);
        }
        if right != Right::Vacancy {
            for piece in pieces.iter().filter(|piece| piece.at < node.attr.size) {
                stored -= self.remove_range(inode, piece.at..piece.end());
            }
            stored -= self.remove_range(inode, size..u64::MAX);
        }
        let (wanted, tiny) =
            (node.wanted(default_replicas), slices.iter().filter(|(_, slice)| slice.len < TINY_BYTES));
        self.note_tiny_slices(&mut node, tiny.count() as u32, false);
        for placed in slices {
            stored += u64::from(placed.1.len);
            self.extend_slices(inode, placed, wanted);
        }
        self.assert_invariant(stored <= size, "a file's slices fit in it");
        (node.attr.size, node.attr.holes, node.attr.mtime) = (size, size.saturating_sub(stored), self.now);
        change.apply_to(&mut node.attr);
        if let (Right::Vacancy, Some(lease)) = (right, &mut node.draft) {
            for piece in
                pieces.iter().filter(|piece| lease.ended_at.is_some_and(|ended_at| piece.at < ended_at))
            {
                let (start, end) = lease.filled.unwrap_or((piece.at, piece.end()));
                lease.filled = Some((start.min(piece.at), end.max(piece.end())));
            }
        }
        Ok(self.touch(node))
    }

    /// Returns the size that the file is to have.
    fn check_right(
        &self,
        node: &Node,
        publisher: Option<ClientId>,
        pieces: &[Piece],
        right: Right,
    ) -> Result<u64> {
        let end = pieces.last().map_or(0, Piece::end);
        let own_lease = node.draft.filter(|lease| Some(lease.holder) == publisher);
        match right {
            Right::Vacancy => {
                check_no_other_draft(node, publisher)?;
                if end > node.attr.size {
                    check_no_open_chunk(node)?;
                }
                let is_taken = |piece: &Piece| {
                    piece.at < node.inline_len()
                        || self.slices_in(node.attr.inode, &(piece.at..piece.end())).next().is_some()
                };
                if pieces.iter().any(is_taken) {
                    return Err(Refusal::AppendOnly);
                }
                Ok(end.max(node.attr.size))
            }
            Right::Revision { size, .. } if size > FILE_BYTES => Err(Refusal::TooLarge),
            Right::Revision { size, .. } if end > size => {
                Err(Refusal::Invalid("a piece is past the end".into()))
            }
            Right::Revision { old_size, size } => {
                own_lease.filter(|lease| lease.ended_at.is_none()).ok_or(Refusal::DraftLost)?;
                check_no_open_chunk(node)?;
                // Power loss has taken back some of what the draft streamed.
                if node.attr.size != old_size {
                    return Err(Refusal::LostWrite);
                }
                Ok(size)
            }
            Right::Mapping => {
                let lease = own_lease.ok_or(Refusal::DraftLost)?;
                let (start, filled_to) = lease.filled.unwrap_or_default();
                let is_filled = |piece: &Piece| piece.at < filled_to && start < piece.end();
                if lease.ended_at.is_none_or(|ended_at| end > ended_at) || pieces.iter().any(is_filled) {
                    return Err(Refusal::DraftLost);
                }
                Ok(node.attr.size)
            }
        }
    }

    /// The slices that have the pieces' bytes now, each with where it is to end.
    fn find_slices(&self, pieces: &[Piece]) -> Result<Vec<Placed>> {
        let (mut slices, mut last_source): (Vec<Placed>, Option<Node>) = (Vec::new(), None);
        for piece in pieces {
            let Some((inode, offset)) = piece.from else { continue };
            let source = match last_source.take() {
                Some(source) if source.attr.inode == inode => source,
                _ => self.node(inode).map_err(|_| Refusal::SourceGone)?,
            };
            let range = offset..offset.saturating_add(piece.len);
            match source.open {
                // A pack's writer names only bytes that every replica has synced.
                Some(chunk)
                    if source.is_pack && source.attr.size == 0 && range.end <= u64::from(CHUNK_BYTES) =>
                {
                    slices.push((piece.end(), Slice { chunk, offset: offset as u32, len: piece.len as u32 }));
                }
                _ if source.attr.kind == Kind::File
                    && offset >= source.inline_len()
                    && range.end <= source.attr.size =>
                {
                    let found = self.slices_in(inode, &range).filter_map(|placed| within(placed, &range));
                    slices.extend(
                        found.take(2 * PIECES).map(|(end, slice)| (piece.at + (end - offset), slice)),
                    );
                }
                _ => return Err(Refusal::SourceGone),
            }
            if slices.len() >= 2 * PIECES {
                return Err(Refusal::Invalid("the pieces have too many slices".into()));
            }
            last_source = Some(source);
        }
        Ok(slices)
    }
}
