//! Makes the directory of a master that is a group of its own, when the only master or most of them are lost.
//!
//! Its state is the newest that can be found: a copy on a chunkd, or what a surviving master has. A chunkd that is
//! silent may have a newer one, so the rebuild goes on without it only if `Search::may_go_without` allows that.

mod census;
mod replay;

use crate::{
    Config,
    directory::{self, Identity},
    state::steps::IDS_PER_GENERATION,
    storage::log::{Ballot, Log, Members, Point, Record},
};
use cairn_wire::{
    cluster::Cluster,
    disk::Disk,
    host::{Host, Listener, offload},
    ids::ServerId,
    kept::{Call, KeptCopy, Position},
    location::Peer,
    rpc::{self, Credentials, Pool},
    time::Time,
    version::Level,
};
use census::{Callers, Census};
use futures::future::{BoxFuture, join_all};
use replay::{Failed, Replay, Survivor, Target};
use std::{io, sync::Arc, time::Duration};
use tokio::time::{Instant, sleep};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Chunkds that are not needed are still waited for this long: one that is starting may have a later moment.
const STRAGGLER_TIME: Duration = Duration::from_secs(3);
/// How much a rebuild may lose.
const PROMISE: Duration = Duration::from_secs(2);
/// More changes than a master that was idle makes before the chunkds are next sent its state.
const MOMENT_STEPS: u64 = 2000;

pub struct Rebuild {
    /// The new master's.
    pub config: Config,
    /// The directory that the master had, whatever is left of it. It is only read.
    pub old: Arc<dyn Disk>,
    /// An empty directory. If the rebuild fails, what it holds is of no use.
    pub new: Arc<dyn Disk>,
    /// At the master's address, where the chunkds call.
    pub listener: Box<dyn Listener>,
    /// How long to wait for chunkds.
    pub patience: Duration,
    /// Go on even if the chunkds that stay silent may have a newer state.
    pub accept_older: bool,
}

/// What a rebuild has done.
#[derive(Debug)]
pub struct Rebuilt {
    /// The chunkd whose copy it used, or `None` if the old directory had as much.
    pub source: Option<String>,
    /// What is wrong with the old directory, if it is damaged.
    pub damage: Option<String>,
    pub nodes: u64,
    /// When the last change that it has was made, if that is known.
    pub last_change: Option<Time>,
    /// When the last change was made that the chunkds had heard of, if it lacks that.
    pub last_lost_change: Option<Time>,
    /// The chunkds that were down or had only a damaged copy.
    pub unheard: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Survivor,
    Copy(ServerId, KeptCopy),
}

struct Search<'a> {
    target: Target<'a>,
    census: Census,
    survivor: Option<Survivor>,
    damage: Option<String>,
}

/// The state that the new directory has so far.
struct Found {
    source: Source,
    replay: Replay,
    chunkds: Vec<Peer>,
}

impl Rebuild {
    /// If it is cut short, it can be run again. Boxed, so that callers need not compile it again.
    #[inline(never)]
    pub fn run(self, host: Arc<dyn Host>, cluster: &Cluster) -> BoxFuture<'_, io::Result<Rebuilt>> {
        Box::pin(async move {
            let Rebuild { config, old, new, listener, patience, accept_older } = self;
            let (credentials, callers) = (Credentials::of_server(cluster)?, Arc::new(Callers::default()));
            let pool = Pool::new(host.clone(), credentials.clone());
            let census = Census { pool, callers: callers.clone(), shelves: Default::default() };
            let work = async {
                let (survivor, damage) = match Survivor::open(&host, old, &cluster.id, &config).await {
                    Err(error) if directory::is_damage(&error) => (None, Some(error.to_string())),
                    opened => (opened?, None),
                };
                let target = Target { host: &host, disk: &new, config: &config };
                let mut search = Search { target, census, survivor, damage };
                let needed = cluster.min_replicas.into();
                let found = search.find(needed, patience).await?;
                let unheard = search.silent(&found.chunkds);
                if !accept_older && !search.may_go_without(unheard.len(), needed, &found).await {
                    return Err(too_old(&unheard));
                }
                search.finish(found, unheard, cluster).await
            };
            tokio::select! {
                biased;
                () = rpc::serve(listener, credentials, callers) => Err(io::Error::other("cannot listen any longer")),
                rebuilt = work => rebuilt,
            }
        })
    }
}

fn too_old(unheard: &[String]) -> io::Error {
    if unheard.is_empty() {
        return io::Error::other(
            "the newest state that is left lacks thousands of changes; bring the master's directory back or, if it is \
             gone for good, run `cairn recover-master` with --accept-older",
        );
    }
    io::Error::other(format!(
        "chunkds that may have a newer state are down or damaged: {}; start them or, if they are gone for good, run \
         `cairn recover-master` with --accept-older",
        unheard.join(", ")
    ))
}

impl Search<'_> {
    /// A change lets replicas be deleted only once `needed` chunkds have it, so while fewer are silent, one that answers
    /// has it. But the cluster may have gone on with too few chunkds. So more must vouch for the state than are silent:
    /// they have not restarted since they last heard from a master, and none has heard of a much later change.
    ///
    /// After an idle spell, even the last moment's change is much later. So with none silent, only many such changes count.
    async fn may_go_without(&self, silent: usize, needed: usize, found: &Found) -> bool {
        let had = found.replay.machine.position();
        let is_much_later =
            |known: &Position| known.rank() > had.rank() && known.time.since(had.time) > PROMISE;
        let mut much_later = self.positions().filter(is_much_later);
        if silent == 0 {
            return much_later.all(|known| known.step < had.step + MOMENT_STEPS);
        }
        let lacks_much = much_later.count() > 0;
        let vouching = self.census.shelves.values().filter(|shelf| shelf.is_in_touch).count();
        !lacks_much && (silent < needed.min(vouching) || self.has_survivor_of_several().await)
    }

    /// Such a master is a full copy that was being kept up, and its machines' chunkds are likely lost with the others.
    async fn has_survivor_of_several(&self) -> bool {
        let Some(survivor) = &self.survivor else { return false };
        let state = survivor.replay.machine.state.read().await;
        let is_superseded = |position: Position| position.generation > state.meta.history.position.generation;
        state.meta.members.1.voters().len() > 1 && !self.positions().any(is_superseded)
    }

    fn positions(&self) -> impl Iterator<Item = Position> {
        self.census.shelves.values().flat_map(|shelf| shelf.positions())
    }

    async fn find(&mut self, needed: usize, patience: Duration) -> io::Result<Found> {
        if let Some(survivor) = &self.survivor {
            self.census.learn(&survivor.replay.chunkds().await);
        }
        let (began, mut found) = (Instant::now(), None::<Found>);
        loop {
            self.census.ask().await;
            let best = self.best_source().await;
            if let Some(source) = best
                && found.as_ref().is_none_or(|found| !found.is_as_new_as(source))
            {
                // The last one lets go of the database first.
                drop(found.take());
                found = self.load(source).await?;
                continue;
            }
            let wait = match found.as_ref().map(|found| (found, self.silent(&found.chunkds).len())) {
                Some((_, 0)) => Duration::ZERO,
                Some((found, silent)) if self.may_go_without(silent, needed, found).await => STRAGGLER_TIME,
                _ => patience,
            };
            if began.elapsed() >= wait {
                return found.ok_or_else(|| self.nothing_found());
            }
            sleep(LOOK_EVERY).await;
        }
    }

    fn nothing_found(&self) -> io::Error {
        let old = match &self.damage {
            Some(damage) => format!("it is damaged ({damage})"),
            None => "it holds no master that has been a member".into(),
        };
        let chunkds = match self.census.shelves.len() {
            0 => "no chunkd has called; start the chunkds".into(),
            count => format!(
                "none of the chunkds that called ({count}) has a sound copy of the state; start the others"
            ),
        };
        io::Error::other(format!("{old}, and {chunkds}, or restore a backup"))
    }

    async fn best_source(&self) -> Option<Source> {
        let shelves = self.census.shelves.iter();
        let copies = shelves.flat_map(|(server, shelf)| shelf.copies.iter().map(|copy| (*server, *copy)));
        let newest =
            copies.filter(|(_, copy)| copy.is_usable()).max_by_key(|(_, copy)| copy.label.position.rank());
        if let Some(survivor) = &self.survivor {
            let history = &survivor.replay.machine.state.read().await.meta.history;
            if newest.is_none_or(|(_, copy)| history.covers(copy.label.position)) {
                return Some(Source::Survivor);
            }
        }
        newest.map(|(server, copy)| Source::Copy(server, copy))
    }

    /// `None` if the source turns out to be damaged, and it is then not chosen again.
    async fn load(&mut self, source: Source) -> io::Result<Option<Found>> {
        let replayed = match (source, &self.survivor) {
            (Source::Copy(server, copy), _) => self.target.replay_copy(&self.census, server, copy).await,
            (Source::Survivor, Some(survivor)) => self.target.replay_survivor(survivor).await,
            (Source::Survivor, None) => return Ok(None),
        };
        match (replayed, source) {
            (Ok(replay), _) => {
                let chunkds = replay.chunkds().await;
                self.census.learn(&chunkds);
                return Ok(Some(Found { source, replay, chunkds }));
            }
            (Err(Failed::Target(error)), _) => return Err(error),
            (Err(Failed::Source(error)), Source::Survivor) => {
                (self.survivor, self.damage) = (None, Some(error.to_string()))
            }
            (Err(Failed::Source(error)), Source::Copy(server, copy)) => {
                tracing::warn!("cannot use the copy on chunkd {}: {error}", self.census.peer(server).address);
                let copies =
                    self.census.shelves.get_mut(&server).into_iter().flat_map(|shelf| &mut shelf.copies);
                copies.filter(|other| **other == copy).for_each(|copy| copy.is_damaged = true);
            }
        }
        Ok(None)
    }

    /// The addresses of those that have not answered, or whose newest copy may be a damaged one.
    fn silent(&self, chunkds: &[Peer]) -> Vec<String> {
        let has_told_all = |peer: &&Peer| {
            let Some(shelf) = self.census.shelves.get(&peer.server) else { return false };
            let newest = shelf
                .copies
                .iter()
                .filter(|copy| copy.is_usable())
                .map(|copy| copy.label.position.rank())
                .max();
            shelf.copies.iter().all(|copy| !copy.is_damaged || Some(copy.label.position.rank()) <= newest)
        };
        chunkds
            .iter()
            .filter(|peer| !has_told_all(peer))
            .map(|peer| self.census.peer(peer.server).address)
            .collect()
    }

    async fn finish(self, found: Found, unheard: Vec<String>, cluster: &Cluster) -> io::Result<Rebuilt> {
        let (Target { host, disk, config }, machine) = (&self.target, &found.replay.machine);
        let identity = Identity { cluster: cluster.id.clone(), id: host.random() };
        let mut state = machine.state.write().await;
        let (had, id) = (state.meta.history.position, identity.id);
        let furthest = self.positions().chain([had]).max_by_key(Position::rank).unwrap_or(had);
        if furthest != Position::default() {
            // The chunkds have seen that level, even if this state is from before it.
            state.meta.level = state.meta.level.max(Level::RECOVERY);
        }
        state.begin_generation(furthest.generation + 1, host.now());
        let last = state.meta.applied.unwrap_or(Point { term: 0, leader: 0, index: 0 });
        let term = (last.term + 1).max(state.meta.last_inode / IDS_PER_GENERATION * IDS_PER_GENERATION);
        let point = Point { term, leader: id, index: last.index + 1 };
        let members = Members { voters: vec![vec![id]], addresses: [(id, config.address.clone())].into() };
        (state.meta.applied, state.meta.members) = (Some(point), (Some(point), members));
        let (position, nodes) = (state.meta.history.position, state.meta.nodes);
        drop(state);
        machine.store().await?;

        // First, so that the old directory is refused before the new one can run.
        let tell = |server: &ServerId| self.census.call(*server, Call::Rebuilt { position });
        join_all(self.census.shelves.keys().map(tell)).await;
        let disk = Arc::clone(disk);
        let complete = move || {
            let (mut log, _) = Log::open(disk.clone())?;
            log.write(&Record::Vote(Ballot { term, candidate: id, won: false }))?;
            log.write(&Record::Purge(point))?;
            log.mark_end()?;
            identity.save(&*disk)
        };
        offload(host, complete).await?;
        Ok(Rebuilt {
            source: match found.source {
                Source::Survivor => None,
                Source::Copy(server, _) => Some(self.census.peer(server).address),
            },
            damage: self.damage,
            nodes,
            last_change: (had.step > 0).then_some(had.time),
            last_lost_change: (furthest.rank() > had.rank()).then_some(furthest.time),
            unheard,
        })
    }
}

impl Found {
    /// Copies that are equally new are not read in turn.
    fn is_as_new_as(&self, source: Source) -> bool {
        match (self.source, source) {
            (Source::Copy(_, own), Source::Copy(_, other)) => own.label.position == other.label.position,
            (own, other) => own == other,
        }
    }
}
