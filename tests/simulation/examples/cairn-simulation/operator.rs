//! After the faults: does what only a person can do, waits for the cluster to heal, and reads it all back.

use crate::{
    actors::{
        self, ROTATED, SHARED, Stage,
        garden::{self, GARDEN},
        trash,
    },
    history::{
        Call, History, Moment, NAMES, Operation, Reading,
        files::{Sighting, Tree, TreeState},
    },
    stock::{Disks, Stock},
};
use cairn_client::{Client, Options, Refusal};
use cairn_simulation::{disk::Chronicle, world::SimHost};
use cairn_wire::{
    cluster::Cluster,
    disk::Disk,
    ids::Inode,
    master_api::{Answer, Change, Reply, Request, Role},
    masters::Masters,
    rpc::{Credentials, Pool},
    status::Status,
};
use parking_lot::Mutex;
use std::{collections::BTreeMap, error::Error, sync::Arc, time::Duration};
use tokio::time::sleep;

const LOOK_EVERY: Duration = Duration::from_millis(500);
const LOOK_FOR_WASTE_EVERY: Duration = Duration::from_secs(20);

pub type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

pub struct Operator {
    pub host: SimHost,
    pub cluster: Arc<Cluster>,
    pub stage: Arc<Stage>,
    pub disks: Disks,
    pub chronicle: Chronicle,
    /// Whether it also waits until all space that no file needs has come back, which can take a quarter of an hour.
    pub awaits_tidiness: bool,
    /// What has not healed yet.
    pub awaiting: Arc<Mutex<String>>,
}

impl Operator {
    /// Returns the status of the healed cluster.
    pub async fn see_it_through(self) -> Result<Status> {
        let pool = Pool::new(Arc::new(self.host.clone()), Credentials::new(&self.cluster)?);
        let masters = Masters::new(pool.clone(), self.cluster.masters.clone());
        let client = Client::with_host(Arc::new(self.host.clone()), &self.cluster, Options::default())?;
        let mut sealed = false;
        let status = loop {
            let Reply::Status(status) = masters.call(&Request::Status).await? else {
                return Err("no status".into());
            };
            self.mend_membership(&status, &client, &pool, &masters).await?;
            let unfinished = Arc::strong_count(&self.stage.present) - 1;
            let trouble = match () {
                () if unfinished > 0 => Some(format!("{unfinished} actors have not finished")),
                () if !std::mem::replace(&mut sealed, true) => {
                    self.see_to_trash(&client).await?;
                    for (_, inode) in files(&client).await? {
                        self.seal(&client, inode).await?;
                    }
                    continue;
                }
                () if !self.masters_that_are_out(&status).is_empty() => Some("a master is out".into()),
                () if status.chunks.under_replicated + status.chunks.lost > 0 => {
                    Some(format!("{:?}", status.at_risk))
                }
                () if status.coding.waiting_chunks > 0 => Some(format!("{:?}", status.coding)),
                () => self.find_fault_on_disks(&client).await?,
            };
            let Some(trouble) = trouble else { break status };
            *self.awaiting.lock() = format!("{trouble}; problems: {:?}", status.problems);
            sleep(if sealed && self.awaits_tidiness { LOOK_FOR_WASTE_EVERY } else { LOOK_EVERY }).await;
        };
        *self.awaiting.lock() = "the last reads".into();
        self.read_back(&client).await.map(|()| *status)
    }

    /// Restores every other file that the authors left in the trash.
    async fn see_to_trash(&self, client: &Client) -> Result<()> {
        let binned = std::mem::take(&mut self.stage.history.lock().binned);
        for binned in binned.into_iter().step_by(2) {
            trash::restore(client, &self.stage.history, binned).await?;
        }
        if self.awaits_tidiness {
            trash::empty(client).await?;
        }
        Ok(())
    }

    /// Seals a file as it is. Whether it may lack a write is for the checks to judge.
    async fn seal(&self, client: &Client, inode: Inode) -> Result<()> {
        loop {
            match client.nodes().change(Change::MakeImmutable { inode }).await {
                Ok(_) | Err(cairn_client::Error::Refused(Refusal::ReadOnly)) => return Ok(()),
                Err(cairn_client::Error::Refused(Refusal::LostWrite)) => {
                    client.nodes().change(Change::SetLostWrite { inode, lost: false }).await?;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Calls off drains, and replaces the servers whose disks were lost.
    async fn mend_membership(
        &self,
        status: &Status,
        client: &Client,
        pool: &Pool,
        masters: &Masters,
    ) -> Result<()> {
        for chunkd in &status.chunkds {
            let is_replaced = self.disks[&chunkd.address].list()?.is_empty()
                || status.chunkds.iter().any(|other| other.up && other.address == chunkd.address);
            let role = match chunkd.role {
                Role::Draining if chunkd.up => Role::Serving,
                Role::Serving | Role::Draining if !chunkd.up && is_replaced => Role::GivenUp,
                _ => continue,
            };
            match client.nodes().change(Change::SetRole { server: chunkd.id, role }).await {
                Err(cairn_client::Error::Refused(Refusal::NotFound)) => {}
                set => _ = set?,
            }
        }
        for address in self.masters_that_are_out(status) {
            let _tried_again_if_need_be = add_master(pool, masters, address).await;
        }
        Ok(())
    }

    fn masters_that_are_out(&self, status: &Status) -> Vec<String> {
        let is_out = |address: &&String| {
            let mut members = status.masters.iter().filter(|master| master.address == **address).peekable();
            members.peek().is_none() || members.any(|master| !master.up || !master.voter)
        };
        self.cluster.masters.iter().filter(is_out).cloned().collect()
    }

    /// Looks at the disks themselves.
    async fn find_fault_on_disks(&self, client: &Client) -> Result<Option<String>> {
        let stock = Stock::take(client, &files(client).await?, &self.disks).await?;
        let coded = stock.check_conversions(&self.chronicle.lock().clone())?;
        self.stage.history.lock().counts.insert("chunks that ended as shards", coded);
        if self.awaits_tidiness {
            return Ok(stock.find_waste()?.or_else(|| stock.find_unsound_replica(0)));
        }
        // A file that has been deleted, or a pack, keeps its count on the chunks that it shares until it is freed.
        let is_recounted = self.stage.history.lock().counts.contains_key(actors::RECOUNTS);
        Ok(stock.find_unsound_replica(if is_recounted { self.stage.most_replicas } else { 0 }))
    }

    async fn read_back(&self, client: &Client) -> Result<()> {
        let now = || self.stage.history.lock().moment(self.host.elapsed());
        let mut contents = BTreeMap::new();
        let mut rotated = Vec::new();
        for (name, inode) in files(client).await? {
            let bytes = client
                .nodes()
                .open(inode)
                .read(0, usize::MAX)
                .await
                .map_err(|error| format!("{name}: {error}"))?;
            if name.starts_with(&format!("{}.", actors::path(ROTATED))) {
                rotated.extend_from_slice(&bytes);
            }
            contents.insert(name, bytes.to_vec());
        }
        for name in 0..NAMES {
            let (call, begun) = (Call::Look { name }, now());
            let outcome = actors::make(client, call).await?;
            let ended = Some((now(), outcome));
            self.stage.history.lock().operations.push(Operation { call, begun, ended });
        }
        let (moment, history) = (now(), &mut *self.stage.history.lock());
        for (name, begun, ended) in history.snapshots.clone() {
            let bytes = contents.remove(&name).ok_or_else(|| format!("the snapshot {name} is lost"))?;
            history.readings.push(Reading { log: SHARED, begun, ended, bytes, synced: true });
        }
        for log in history.logs() {
            let present = contents.remove(&actors::path(log)).ok_or_else(|| format!("log {log} is lost"))?;
            let bytes = if log == ROTATED { [&rotated[..], &present].concat() } else { present };
            history.readings.push(Reading { log, begun: moment, ended: moment, bytes, synced: false });
        }
        note_files(history, &contents, moment)
    }
}

/// As `cairn add-master`.
pub async fn add_master(pool: &Pool, masters: &Masters, address: String) -> Result<()> {
    let (answer, _) = pool.call::<Answer, _>(&address, 0, &Request::Identify, Default::default()).await?;
    let Ok(Reply::Identity(identity)) = answer else { return Err("it is not a master".into()) };
    masters.call(&Request::AddMaster { id: identity.id, address }).await?;
    Ok(())
}

/// Adds the last read of each file that is not a log to the history.
fn note_files(history: &mut History, contents: &Tree, moment: Moment) -> Result<()> {
    let read = |name: &str| contents.get(name).cloned().ok_or_else(|| format!("{name} is lost"));
    for story in &mut history.stories {
        let is_gone = story.is_doomed && !contents.contains_key(&story.name);
        let last = (!is_gone).then(|| (story.name.clone(), moment, moment));
        for (name, begun, ended) in story.snapshots.iter().cloned().chain(last) {
            story.sightings.push(Sighting { begun, ended, bytes: read(&name)?, is_by_author: false });
        }
    }
    for restored in &history.restored {
        if read(&restored.name)? != restored.content {
            return Err(format!("{} is not what went to the trash", restored.name).into());
        }
    }
    for sieve in &mut history.sieves {
        sieve.last_read = read(&sieve.name)?;
    }
    let garden = &mut history.garden;
    let last = (!garden.states.is_empty()).then(|| (GARDEN.to_owned(), moment, moment));
    for (name, begun, ended) in garden.snapshots.iter().cloned().chain(last) {
        let below = |(path, bytes): (&String, &Vec<u8>)| {
            Some((path.strip_prefix(&name)?.strip_prefix('/')?.to_owned(), bytes.clone()))
        };
        let tree = contents.iter().filter_map(below).collect();
        garden.sightings.push(TreeState { tree, begun, ended: Some(ended) });
    }
    Ok(())
}

/// Every file but those with the contested names, in the order that they were made.
async fn files(client: &Client) -> Result<Vec<(String, Inode)>> {
    let mut files = garden::walk(client, "").await?;
    files.retain(|(path, _)| path.parse::<usize>().is_err());
    files.sort_by_key(|(_, inode)| *inode);
    Ok(files)
}
