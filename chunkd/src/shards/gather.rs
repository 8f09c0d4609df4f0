//! Getting pages of one shard: as it has them, or else from the same pages of the others.
//!
//! Every page is checked against the manifest before it is used, and again once it has been rebuilt. So damaged bytes
//! never go into another shard, and damage to many shards is harmless as long as it hits different pages.

use super::parity::Recipes;
use crate::Chunkd;
use bytes::Bytes;
use cairn_wire::{
    chunk_api::{self, Fault, Op, ShardCall},
    host::compute,
    ids::ChunkId,
    location::Peer,
    stripe::{Manifest, PAGE_BYTES, Stripe},
};
use futures::{StreamExt, stream::FuturesUnordered};
use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};
use tokio::time::timeout;

/// The most that is asked of a shard at a time. With the blocks at its edges, a reader's largest request fits.
pub const WINDOW_PAGES: u32 = (1 << 20) / PAGE_BYTES + 8;
/// A holder that has not answered by now is slow, and another is asked as well.
const SLOW_AFTER: Duration = Duration::from_millis(200);
/// One that has not answered by now has a disk that hangs.
const CALL_TIME: Duration = Duration::from_secs(15);

/// The pages of a window, each if it is sound.
pub type Pages = Vec<Option<Bytes>>;

/// A shard that can be asked.
#[derive(Clone)]
struct Source {
    number: usize,
    peer: Peer,
}

pub struct Gatherer<'a> {
    chunkd: &'a Chunkd,
    pub manifest: Arc<Manifest>,
    /// In the order of asking. One that fails is not asked again.
    sources: Vec<Source>,
    /// Why a holder that is not known to be dead gave no answer.
    trouble: Option<Fault>,
}

impl Chunkd {
    /// It asks this chunkd first, and shards that are thought to be damaged last.
    pub(super) async fn gather_from(&self, chunk: ChunkId, stripe: &Stripe) -> Result<Gatherer<'_>, Fault> {
        if stripe.shards.len() != stripe.code.width() {
            return Err(Fault::Failed("the stripe does not fit its code".into()));
        }
        let mut live: Vec<_> =
            stripe.shards.iter().enumerate().filter(|(_, shard)| shard.location.up).collect();
        let first = self.host.random() as usize % live.len().max(1);
        live.rotate_left(first);
        live.sort_by_key(|(_, shard)| (shard.is_damaged, shard.location.server != self.identity.server));
        let sources: Vec<Source> = live
            .into_iter()
            .map(|(number, shard)| Source { number, peer: (&shard.location).into() })
            .collect();
        let mut fault = Fault::Damaged;
        for source in &sources {
            match self.manifest_at(&source.peer, chunk, stripe.id(source.number)).await {
                Ok(manifest) if (manifest.first, manifest.code) == (stripe.first, stripe.code) => {
                    return Ok(Gatherer { chunkd: self, manifest, sources, trouble: None });
                }
                Ok(_) | Err(Fault::Missing | Fault::Damaged) => {}
                Err(other) => fault = other,
            }
        }
        Err(fault)
    }

    /// For one shard, which `peer` offers.
    pub(super) async fn gather_offered(
        &self,
        chunk: ChunkId,
        id: ChunkId,
        peer: Peer,
    ) -> Result<Gatherer<'_>, Fault> {
        let manifest = self.manifest_at(&peer, chunk, id).await?;
        let number = manifest.number_of(id).ok_or(Fault::Missing)?;
        Ok(Gatherer { chunkd: self, manifest, sources: vec![Source { number, peer }], trouble: None })
    }

    async fn manifest_at(&self, peer: &Peer, chunk: ChunkId, id: ChunkId) -> Result<Arc<Manifest>, Fault> {
        if peer.server == self.identity.server {
            return self.own_manifest(chunk, id).await;
        }
        let manifest =
            Manifest::decode(&self.ask_about_shard(peer, chunk, id, ShardCall::Manifest).await?).ok();
        manifest.filter(|manifest| manifest.chunk == chunk).map(Arc::new).ok_or(Fault::Damaged)
    }

    async fn body_at(
        &self,
        peer: &Peer,
        chunk: ChunkId,
        id: ChunkId,
        range: Range<u32>,
    ) -> Result<Bytes, Fault> {
        if peer.server == self.identity.server {
            return self.own_body(id, range).await;
        }
        self.ask_about_shard(peer, chunk, id, ShardCall::Body { range }).await
    }

    async fn ask_about_shard(
        &self,
        peer: &Peer,
        chunk: ChunkId,
        id: ChunkId,
        call: ShardCall,
    ) -> Result<Bytes, Fault> {
        let answer = chunk_api::call(&self.pool, peer, chunk, Op::Shard { id, call }, Bytes::new());
        match timeout(CALL_TIME, answer).await {
            Ok(answer) => answer.map(|(_, payload)| payload),
            Err(_) => Err(Fault::Failed(format!("{} took too long", peer.address))),
        }
    }

    /// The pages that pass their check. A shard with any other is reported.
    async fn read_pages(
        &self,
        manifest: &Manifest,
        source: &Source,
        pages: Range<u32>,
    ) -> Result<Pages, Fault> {
        let (id, body) = (manifest.first.after(source.number), &manifest.bodies[source.number]);
        let span = body.span(&pages);
        let read = self.body_at(&source.peer, manifest.chunk, id, span.clone()).await;
        let bytes = match read {
            Ok(bytes) if bytes.len() == span.len() => bytes,
            Ok(_) | Err(Fault::Missing | Fault::Damaged) => {
                self.news.lock().note_suspected(source.peer.server, id);
                return Err(Fault::Damaged);
            }
            Err(fault) => return Err(fault),
        };
        let check = |page: u32| {
            let part = body.span(&(page..page + 1));
            let bytes = bytes.slice((part.start - span.start) as usize..(part.end - span.start) as usize);
            body.is_page(page, &bytes).then_some(bytes)
        };
        let checked: Pages = pages.map(check).collect();
        if checked.contains(&None) {
            self.news.lock().note_suspected(source.peer.server, id);
        }
        Ok(checked)
    }
}

/// What is known of one window of a stripe.
struct Window {
    wanted: usize,
    pages: Range<u32>,
    /// By the shards' numbers.
    known: BTreeMap<usize, Pages>,
}

impl Window {
    /// A shard is all zeros past its end, and that is known without asking.
    fn new(manifest: &Manifest, wanted: usize, pages: Range<u32>) -> Window {
        let mut known = BTreeMap::new();
        for (number, body) in manifest.bodies.iter().enumerate() {
            let past_end = |page: u32| (page >= body.pages().end).then(Bytes::new);
            known.insert(number, pages.clone().map(past_end).collect());
        }
        Window { wanted, pages, known }
    }

    fn has_all_of(&self, number: usize) -> bool {
        !self.known[&number].contains(&None)
    }

    /// The shards that have the page at this place in the window.
    fn having(&self, place: usize) -> impl Iterator<Item = usize> {
        self.known.iter().filter(move |(_, pages)| pages[place].is_some()).map(|(number, _)| *number)
    }

    /// How many more shards it takes, if they turn out to be sound.
    fn shortfall(&self, data_shards: usize) -> usize {
        let lacking = (0..self.pages.len()).filter(|place| self.known[&self.wanted][*place].is_none());
        lacking.map(|place| data_shards.saturating_sub(self.having(place).count())).max().unwrap_or(0)
    }

    /// The wanted shard's pages, with all rebuilt that can be.
    fn complete(self, manifest: &Manifest, recipes: &Recipes) -> Pages {
        let (code, body) = (manifest.code, &manifest.bodies[self.wanted]);
        let mut pages = self.known[&self.wanted].clone();
        for (place, page) in self.pages.clone().enumerate() {
            let given: Vec<usize> = self.having(place).take(code.data()).collect();
            if pages[place].is_some() || given.len() < code.data() {
                continue;
            }
            let inputs: Vec<&[u8]> =
                given.iter().filter_map(|number| self.known[number][place].as_deref()).collect();
            let recipe = recipes.get(code, self.wanted, &given);
            let rebuilt = recipe.apply(&inputs, body.span(&(page..page + 1)).len());
            if body.is_page(page, &rebuilt) {
                pages[place] = Some(rebuilt.into());
            } else {
                tracing::error!(
                    "page {page} of shard {} fails its check once rebuilt",
                    manifest.first.after(self.wanted)
                );
            }
        }
        pages
    }
}

impl Gatherer<'_> {
    /// Why some page could not be had. It is `Damaged` only if asking again would not help.
    pub fn fault(&self) -> Fault {
        self.trouble.clone().unwrap_or(Fault::Damaged)
    }

    /// Reads the shard itself, and rebuilds only what that lacks.
    pub async fn read(&mut self, wanted: usize, pages: Range<u32>) -> Pages {
        let mut window = Window::new(&self.manifest, wanted, pages.clone());
        if let Some(source) = self.sources.iter().find(|source| source.number == wanted).cloned() {
            let answer = self.chunkd.read_pages(&self.manifest, &source, pages).await;
            self.note(&mut window, wanted, answer);
        }
        let others = self.sources.iter().filter(|source| source.number != wanted).cloned().collect();
        self.fill(window, others).await
    }

    /// Rebuilds the pages, and turns to the shard itself only when the others do not do.
    pub async fn rebuild(&mut self, wanted: usize, pages: Range<u32>) -> Pages {
        let mut sources = self.sources.clone();
        sources.sort_by_key(|source| source.number == wanted);
        self.fill(Window::new(&self.manifest, wanted, pages), sources).await
    }

    async fn fill(&mut self, mut window: Window, mut sources: Vec<Source>) -> Pages {
        let (chunkd, manifest) = (self.chunkd, self.manifest.clone());
        sources.retain(|source| !window.has_all_of(source.number));
        let (mut unasked, mut asked, mut slow) = (sources.into_iter(), FuturesUnordered::new(), 0);
        loop {
            let shortfall = window.shortfall(manifest.code.data());
            if shortfall == 0 {
                break;
            }
            while asked.len() < shortfall + slow
                && let Some(source) = unasked.next()
            {
                let (manifest, pages) = (manifest.clone(), window.pages.clone());
                asked
                    .push(async move { (source.number, chunkd.read_pages(&manifest, &source, pages).await) });
            }
            match timeout(SLOW_AFTER, asked.next()).await {
                Ok(Some((number, answer))) => self.note(&mut window, number, answer),
                Ok(None) => break,
                Err(_) => slow += 1,
            }
        }
        drop(asked);
        let recipes = chunkd.coding.recipes.clone();
        if window.has_all_of(window.wanted) {
            return window.complete(&manifest, &recipes);
        }
        compute(&chunkd.host, move || window.complete(&manifest, &recipes)).await
    }

    fn note(&mut self, window: &mut Window, number: usize, answer: Result<Pages, Fault>) {
        match answer {
            Ok(pages) => drop(window.known.insert(number, pages)),
            Err(fault) => {
                self.sources.retain(|source| source.number != number);
                if fault != Fault::Damaged {
                    self.trouble = Some(fault);
                }
            }
        }
    }
}
