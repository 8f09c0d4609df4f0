//! Makes a state out of a base and the entries after it, which come from a chunkd or from a master's own directory.

use super::census::Census;
use crate::{
    Config,
    directory::{self, Opened},
    raft::machine::Machine,
    room::{Gauge, Usage},
    state::rows::SERVERS,
    storage::{
        database::{self, Database},
        kept::Piece,
        log::{Payload, Point},
        pages::Pages,
        reserve::Reserve,
    },
};
use bytes::{Buf, BytesMut};
use cairn_wire::{
    codec::{self, invalid},
    disk::{self, Disk},
    host::{Host, offload},
    ids::ServerId,
    kept::{self, Call, Frame, HEAD_BYTES, KeptCopy},
    location::Peer,
    master_api::Role,
};
use std::{io, sync::Arc};

const PAGE_BYTES: usize = 2 << 20;
/// Rows are stored this many bytes at a time, since each store takes a few syncs.
const STORED_AT_ONCE: usize = 16 << 20;

/// Why a replay has failed.
pub enum Failed {
    /// Another source may do.
    Source(io::Error),
    Target(io::Error),
}

/// A state that is being made, or looked at.
pub struct Replay {
    pub machine: Machine,
    gauge: Gauge,
}

impl Replay {
    fn on(
        host: &Arc<dyn Host>,
        disk: &Arc<dyn Disk>,
        database: Database,
        config: &Config,
    ) -> io::Result<Replay> {
        let gauge = Gauge::new(Usage::new(config.reserve_bytes, config.log_entries));
        let machine = Machine::new(host.clone(), database, Reserve::open(disk.clone(), 0)?, gauge.clone())?;
        Ok(Replay { machine, gauge })
    }

    /// Passes over the entries that the state has already.
    async fn apply(&self, entries: &[(Point, Payload)]) -> io::Result<()> {
        for entry in entries {
            let next = self.machine.state.read().await.meta.applied.map_or(0, |point| point.index + 1);
            if entry.0.index > next {
                return Err(invalid(format!("the log lacks entry {next}")));
            }
            if entry.0.index == next {
                self.machine.replay(entry).await?;
            }
        }
        Ok(())
    }

    /// The chunkds that the state knows of, but for those that have been given up.
    pub async fn chunkds(&self) -> Vec<Peer> {
        let state = self.machine.state.read().await;
        let rows = state.kv.all(SERVERS, ServerId(0)).filter(|(_, row)| row.role != Role::GivenUp);
        rows.map(|(server, row)| Peer { server, address: row.address }).collect()
    }
}

/// The new directory.
pub struct Target<'a> {
    pub host: &'a Arc<dyn Host>,
    pub disk: &'a Arc<dyn Disk>,
    pub config: &'a Config,
}

impl Target<'_> {
    async fn begin(&self) -> io::Result<Base> {
        let (disk, cache_bytes) = (self.disk.clone(), self.config.cache_bytes);
        let create = move || {
            disk::if_found(disk.remove(database::FILE))?;
            Database::create(&*disk, cache_bytes)
        };
        Ok(Base { database: Arc::new(offload(self.host, create).await?), rows: Default::default(), bytes: 0 })
    }

    async fn finish(&self, mut base: Base) -> io::Result<Replay> {
        base.store(self.host).await?;
        let database =
            Arc::into_inner(base.database).ok_or_else(|| io::Error::other("the database is in use"))?;
        Replay::on(self.host, self.disk, database, self.config)
    }

    pub async fn replay_copy(
        &self,
        census: &Census,
        server: ServerId,
        copy: KeptCopy,
    ) -> Result<Replay, Failed> {
        let read_from = |at| Reader { host: self.host, census, server, copy, at, ahead: BytesMut::new() };
        let (mut reader, mut first_entries) = (read_from(HEAD_BYTES), None);
        let mut base = self.begin().await.map_err(Failed::Target)?;
        loop {
            let at = reader.at;
            let (is_whole, piece) = reader.next().await.map_err(Failed::Source)?;
            match piece {
                Piece::Rows(rows) => base.add(self.host, rows).await.map_err(Failed::Target)?,
                Piece::Entries(_) => first_entries = first_entries.or(Some(at)),
            }
            if is_whole {
                break;
            }
        }
        let replay = self.finish(base).await.map_err(blame)?;
        let mut reader = first_entries.map_or(reader, read_from);
        while reader.at < copy.len {
            if let (_, Piece::Entries(entries)) = reader.next().await.map_err(Failed::Source)? {
                replay.apply(&entries).await.map_err(blame)?;
            }
            if replay.gauge.read().needs_checkpoint() {
                replay.machine.store().await.map_err(Failed::Target)?;
            }
        }
        Ok(replay)
    }

    pub async fn replay_survivor(&self, survivor: &Survivor) -> Result<Replay, Failed> {
        let (loan, _) = survivor.replay.machine.lend_checkpoint().await.map_err(Failed::Source)?;
        let (mut base, mut pages) = (self.begin().await.map_err(Failed::Target)?, Pages::default());
        while !pages.is_finished() {
            let rows = loan.read_page(self.host, &mut pages, PAGE_BYTES).await.map_err(Failed::Source)?;
            base.add(self.host, rows).await.map_err(Failed::Target)?;
        }
        let replay = self.finish(base).await.map_err(blame)?;
        replay.apply(&survivor.entries).await.map_err(blame)?;
        Ok(replay)
    }
}

fn blame(error: io::Error) -> Failed {
    if directory::is_damage(&error) { Failed::Source(error) } else { Failed::Target(error) }
}

struct Base {
    database: Arc<Database>,
    rows: database::Layer,
    bytes: usize,
}

impl Base {
    async fn add(&mut self, host: &Arc<dyn Host>, rows: Vec<(bytes::Bytes, bytes::Bytes)>) -> io::Result<()> {
        for (key, value) in rows {
            self.bytes += key.len() + value.len();
            self.rows.insert(key.into(), Some(value));
        }
        if self.bytes >= STORED_AT_ONCE { self.store(host).await } else { Ok(()) }
    }

    async fn store(&mut self, host: &Arc<dyn Host>) -> io::Result<()> {
        let (database, rows) = (self.database.clone(), std::mem::take(&mut self.rows));
        self.bytes = 0;
        offload(host, move || database.store(&rows).map(drop)).await
    }
}

/// Reads a copy's frames in order.
struct Reader<'a> {
    host: &'a Arc<dyn Host>,
    census: &'a Census,
    server: ServerId,
    copy: KeptCopy,
    at: u64,
    /// What has been fetched from `at` on.
    ahead: BytesMut,
}

impl Reader<'_> {
    /// Also says whether the base is whole with it.
    async fn next(&mut self) -> io::Result<(bool, Piece)> {
        self.fetch(4).await?;
        let len = kept::enclosed_len(&self.ahead).ok_or_else(|| invalid("a frame has no sound length"))?;
        self.fetch(len).await?;
        let (bytes, copy, at) = (self.ahead.copy_to_bytes(len), self.copy.id, self.at);
        self.at += len as u64;
        let unpack = move || {
            let frame = Frame::decode(copy, at, &bytes)?;
            Ok((frame.label.is_whole, codec::decode(&frame.unpack()?)?))
        };
        offload(self.host, unpack).await
    }

    async fn fetch(&mut self, len: usize) -> io::Result<()> {
        while self.ahead.len() < len {
            let read = Call::Read { copy: self.copy.id, at: self.at + self.ahead.len() as u64 };
            let (_, bytes) = self.census.call(self.server, read).await.map_err(io::Error::other)?;
            if bytes.is_empty() {
                return Err(invalid("the copy is cut short"));
            }
            self.ahead.extend_from_slice(&bytes);
        }
        Ok(())
    }
}

/// A master's own directory, with all of its log applied in memory. Entries that were never committed count too.
pub struct Survivor {
    pub replay: Replay,
    entries: Vec<(Point, Payload)>,
}

impl Survivor {
    /// `None` if the directory holds no master that has been a member.
    pub async fn open(
        host: &Arc<dyn Host>,
        disk: Arc<dyn Disk>,
        cluster: &str,
        config: &Config,
    ) -> io::Result<Option<Survivor>> {
        let (shared, cluster, cache_bytes) = (disk.clone(), cluster.to_owned(), config.cache_bytes);
        let opened = offload(host, move || directory::open(&shared, &cluster, cache_bytes)).await?;
        let Some(Opened { database, content, .. }) = opened else { return Ok(None) };
        let replay = Replay::on(host, &disk, database, config)?;
        replay.machine.check_reaches(content.purged).await?;
        let entries: Vec<_> = content.entries.into_values().collect();
        replay.apply(&entries).await?;
        let has_namespace = replay.machine.state.read().await.meta.last_inode > 0;
        Ok(has_namespace.then_some(Survivor { replay, entries }))
    }
}
