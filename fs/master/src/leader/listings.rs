//! Answers about many names at once, so that a client which goes through a directory need not ask about each.

use super::{Leader, Result};
use crate::state::{State, rows::NAMES};
use bytes::Bytes;
use cairn_wire::{
    ids::{ClientId, Inode},
    limits::{DESCRIBED, PAGE_ENTRIES},
    master_api::{Detail, Reply},
    node::{Entry, Place, View},
    version::Level,
};

/// Once an answer has this much, its other nodes come without their content.
const CONTENT_BYTES: usize = 512 << 10;

impl Leader {
    pub(super) fn list(
        &self,
        state: &State,
        inode: Inode,
        after: Bytes,
        lease: Option<ClientId>,
        detail: Option<Detail>,
    ) -> Result<Reply> {
        let parent = state.directory(inode)?.place.map_or(inode, |place| place.parent);
        let rows = state.kv.under(NAMES, inode, after.clone()).filter(|(name, _)| *name != after);
        let entries: Vec<Entry> =
            rows.take(PAGE_ENTRIES).map(|(name, (inode, kind))| Entry { name, inode, kind }).collect();
        let more = entries.len() == PAGE_ENTRIES;

        let (mut leased, mut described) = (false, Vec::new());
        if let Some(client) = lease
            && state.meta.level >= Level::CACHING
        {
            leased = after.is_empty() && !more && self.leases.grant_entries(client, inode);
            if let Some(detail) = detail {
                let named = entries
                    .iter()
                    .map(|entry| (Place { parent: inode, name: entry.name.clone() }, entry.inode));
                described = self.describe_named(state, named, client, detail);
            }
        }
        Ok(Reply::Page { entries, more, parent, leased, described })
    }

    pub(super) fn describe(
        &self,
        state: &State,
        places: Vec<Place>,
        client: ClientId,
        detail: Detail,
    ) -> Vec<(Place, View)> {
        let named = places.into_iter().take(DESCRIBED).filter_map(|place| {
            let inode = state.find(&place)?;
            Some((place, inode))
        });
        self.describe_named(state, named, client, detail)
    }

    fn describe_named(
        &self,
        state: &State,
        named: impl Iterator<Item = (Place, Inode)>,
        client: ClientId,
        detail: Detail,
    ) -> Vec<(Place, View)> {
        let (mut described, mut bytes) = (Vec::new(), 0);
        for (place, inode) in named.take(DESCRIBED) {
            let Ok(node) = state.node(inode) else { continue };
            let view = if detail == Detail::Content && bytes < CONTENT_BYTES {
                *self.view(state, node, 0, Some(client), Some(place.clone()))
            } else {
                self.view_without_content(state, node, Some(client), Some(place.clone()))
            };
            if view.leased {
                bytes += view.bytes();
                described.push((place, view));
            }
        }
        described
    }
}
