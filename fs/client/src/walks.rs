//! Serving a program that goes through a directory with few calls: one answer describes many files, and one
//! read brings the small ones that lie side by side in a chunk. `look_ahead` says which files come next.

use crate::{Result, Shared, leases::Leased, moment::Moment, read::SMALL_FILE_BYTES};
use bytes::Bytes;
use cairn_wire::{
    ids::Inode,
    limits::{DESCRIBED, LEASE, PAGE_ENTRIES},
    master_api::{Detail, Question, Reply, Request},
    node::{Entry, Extent, Kind, Place},
    version::Level,
};
use futures::future::join_all;
use std::sync::Arc;
use tokio::time::timeout;

/// How many names are asked about at once. Few enough for a slow program to use them within their leases.
const AHEAD_NAMES: usize = 64;
/// How far the content of small files is fetched ahead. More is fetched once half of either has been used.
const AHEAD_FILES: usize = 32;
const AHEAD_BYTES: u64 = 4 << 20;
/// The most that one call fetches.
const RUN_BYTES: u32 = 1 << 20;
/// How many of a directory's subdirectories are listed before a program that goes down a tree comes to them.
const AHEAD_DIRECTORIES: usize = 16;

pub struct Page {
    pub entries: Vec<Entry>,
    pub more: bool,
    pub parent: Inode,
}

/// These set no time limit.
impl Shared {
    fn likely_detail(&self) -> Detail {
        if self.look_ahead.lock().is_reading() { Detail::Content } else { Detail::Attributes }
    }

    /// The first page of a directory, for a program that may go on to look at its entries.
    pub async fn list_in_walk(self: &Arc<Self>, inode: Inode) -> Result<Page> {
        let page = self.list_once(inode).await?;
        if self.look_ahead.lock().note_visit(inode, page.parent)
            && self.leases.lock().level >= Some(Level::CACHING)
        {
            let below =
                page.entries.iter().filter(|entry| entry.kind == Kind::Directory).take(AHEAD_DIRECTORIES);
            for inode in
                below.map(|entry| entry.inode).filter(|inode| self.leases.lock().listing(*inode).is_none())
            {
                let shared = self.clone();
                self.runtime.spawn(async move { timeout(LEASE, shared.list_once(inode)).await });
            }
        }
        Ok(page)
    }

    /// One who comes while the directory is being asked for waits, and then finds it leased.
    async fn list_once(&self, inode: Inode) -> Result<Page> {
        let _turn = timeout(LEASE / 4, self.listing.take(inode)).await;
        self.list(inode, Bytes::new(), true).await
    }

    /// With `describe`, the first of the entries are leased by the same call.
    pub async fn list(&self, inode: Inode, after: Bytes, describe: bool) -> Result<Page> {
        let leased = self.leases.lock().listing(inode).map(|listing| {
            let entries: Vec<Entry> = listing.entries_after(&after).take(PAGE_ENTRIES).collect();
            Page { more: entries.len() == PAGE_ENTRIES, entries, parent: listing.parent }
        });
        let page = match leased {
            Some(page) => page,
            None => self.ask_for_page(inode, after, describe).await?,
        };
        self.look_ahead.lock().note_listed(inode, &page.entries);
        Ok(page)
    }

    async fn ask_for_page(&self, inode: Inode, after: Bytes, describe: bool) -> Result<Page> {
        let detail = describe.then(|| self.likely_detail());
        let asked = self.leases.lock().now();
        let question = Question::List { inode, after, lease: Some(self.id), detail };
        match self.masters.call(&Request::Ask(question)).await? {
            Reply::Page { entries, more, parent, leased, described } => {
                let mut leases = self.leases.lock();
                if leased {
                    leases.accept_listing(asked, inode, parent, &entries);
                }
                leases.accept_described(asked, described);
                Ok(Page { entries, more, parent })
            }
            other => Err(other.into()),
        }
    }

    /// Gets leases on those of the names that have none. It only saves calls, so a failure is left for the call
    /// that needs the name to find.
    pub async fn lease_all(&self, places: Vec<Place>) {
        self.lease_in_detail(places, self.likely_detail()).await;
    }

    async fn lease_in_detail(&self, mut places: Vec<Place>, detail: Detail) {
        let asked = {
            let leases = self.leases.lock();
            if leases.level.is_some_and(|level| level < Level::CACHING) {
                return;
            }
            let is_enough = |leased: Leased| detail == Detail::Attributes || leased.view.covers.contains(&0);
            places.retain(|place| !leases.lookup(place).is_some_and(is_enough));
            leases.now()
        };
        // The content of later files might not be read within its lease.
        let details = std::iter::once(detail).chain(std::iter::repeat(Detail::Attributes));
        let calls = places.chunks(DESCRIBED).zip(details);
        join_all(calls.map(|(some, detail)| self.describe(asked, some.to_vec(), detail))).await;
    }

    async fn describe(&self, asked: Moment, places: Vec<Place>, detail: Detail) {
        let question = Question::Describe { places, lease: self.id, detail };
        if let Ok(Reply::Described(described)) = self.masters.call(&Request::Ask(question)).await {
            self.leases.lock().accept_described(asked, described);
        }
    }

    /// As `lookup`, for a name that a program has asked for.
    pub async fn look_up_in_walk(self: &Arc<Self>, place: &Place) -> Result<Leased> {
        let found = match self.leased_lookup(place) {
            Some(known) => {
                self.stay_ahead_of_lookups(place);
                known
            }
            None => {
                Box::pin(self.run_ahead_of_lookup(place)).await;
                self.lookup(place).await
            }
        };
        found.inspect(|found| self.look_ahead.lock().note_lookup(found.view.attr.inode))
    }

    /// Asks about the next names in the background, while a fast walk still has leases on some.
    fn stay_ahead_of_lookups(self: &Arc<Self>, place: &Place) {
        let walk = self.look_ahead.lock().note_hit(place, 2 * AHEAD_NAMES);
        let is_unknown = |(place, _): &(Place, Inode)| self.leased_lookup(place).is_none();
        let Some(known) = walk.iter().take(AHEAD_NAMES).position(is_unknown) else { return };
        let Ok(alone) = self.staying_ahead.clone().try_lock_owned() else { return };
        let places = walk.into_iter().skip(known).take(AHEAD_NAMES).map(|(place, _)| place).collect();
        let shared = self.clone();
        self.runtime.spawn(async move {
            drop(timeout(LEASE, shared.lease_all(places)).await);
            drop(alone);
        });
    }

    async fn run_ahead_of_lookup(&self, place: &Place) {
        let mut walk = self.look_ahead.lock().to_look_up(place, AHEAD_NAMES);
        if !walk.is_empty() {
            // The name may be on its way.
            drop(timeout(LEASE / 4, self.staying_ahead.lock()).await);
            if self.leased_lookup(place).is_some() {
                return;
            }
        }
        if walk.is_empty() && self.look_ahead.lock().note_miss(place.parent) {
            drop(self.list(place.parent, Bytes::new(), false).await);
            walk = self.look_ahead.lock().to_look_up(place, AHEAD_NAMES);
        }
        self.lease_all(walk.into_iter().map(|(place, _)| place).collect()).await;
    }

    /// Call it when a program reads the start of a file.
    pub async fn run_ahead_of_read(self: &Arc<Self>, inode: Inode) {
        let walk = self.look_ahead.lock().note_read(inode, AHEAD_FILES);
        let (places, files): (Vec<Place>, Vec<Inode>) = walk.into_iter().unzip();
        let has_content =
            self.leases.lock().view(inode).is_some_and(|leased| leased.view.covers.contains(&0));
        if !has_content {
            self.lease_in_detail(places, Detail::Content).await;
        }
        let mut extents = self.extents_to_fetch(&files);
        extents.sort_by_key(|extent| (extent.chunk, extent.offset));
        for run in runs(extents) {
            self.prefetch(&run, &run.in_chunk(), run.in_chunk(), run.len);
        }
    }

    /// What the cache lacks of the small ones among these files, unless it has enough of the first.
    fn extents_to_fetch(&self, files: &[Inode]) -> Vec<Extent> {
        let (mut extents, mut bytes) = (Vec::new(), 0);
        for (number, inode) in files.iter().enumerate() {
            let is_far_ahead = number >= AHEAD_FILES / 2 || bytes >= AHEAD_BYTES / 2;
            if bytes >= AHEAD_BYTES || is_far_ahead && extents.is_empty() {
                break;
            }
            let Some(Leased { view, .. }) = self.leases.lock().view(*inode) else { continue };
            if view.attr.size <= SMALL_FILE_BYTES {
                bytes += view.attr.size;
                let cache = self.cache.lock();
                extents.extend(
                    view.extents.iter().filter(|extent| !cache.has(extent.chunk, extent.offset)).cloned(),
                );
            }
        }
        extents
    }
}

/// Joins the extents that follow each other in a chunk.
fn runs(extents: Vec<Extent>) -> Vec<Extent> {
    let mut runs: Vec<Extent> = Vec::new();
    for extent in extents {
        match runs.last_mut() {
            Some(run)
                if (run.chunk, run.in_chunk().end) == (extent.chunk, extent.offset)
                    && run.len + extent.len <= RUN_BYTES =>
            {
                run.len += extent.len;
                run.passes.extend(extent.passes);
            }
            _ => runs.push(extent),
        }
    }
    runs
}
