//! Finds the server for a call, and tries again while tablets and masters move. Clients and servers both use it.

use std::collections::HashMap;
use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use cairn_edge::grpc::{ClientConfig, Credentials, transport};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tonic::{Code, Status};

use super::lane::Lane;
use super::links::{Home, Links};
use crate::access::User;
use crate::order::{Envelope, Order};
use crate::proto::{ASSIGN, Answer, Assignment, Location, ORDER, Op, OrderRequest, Outcome, Report, Result};
use crate::range::position;

/// Pauses between tries double from the first to the second.
const PAUSES: (Duration, Duration) = (Duration::from_millis(4), Duration::from_millis(200));
/// A call that takes longer may be with a server that hangs, so the master is asked this often whether its tablet has moved.
const SLOW: Duration = Duration::from_millis(500);
/// Locations that are this new are not asked for again.
const FRESH: Duration = Duration::from_millis(15);

/// Where a table's tablets were.
struct Map {
    table: u64,
    locations: Vec<Location>,
    fetched: Instant,
}

impl Map {
    fn url(&self, place: (&[u8], bool)) -> &str {
        position(&self.locations, |location| &location.start, place).map_or("", |at| &self.locations[at].url)
    }
}

#[derive(Default)]
struct Slot {
    map: Mutex<Option<Arc<Map>>>,
    fetching: tokio::sync::Mutex<()>,
}

pub struct Router {
    pub patience: Duration,
    starting_time: Duration,
    links: Arc<Links>,
    /// The server to ask comes first. Those that the master names are added.
    endpoints: Mutex<Vec<String>>,
    /// Until a server has answered, refused connections mean a wrong address and not a failover.
    reached: AtomicBool,
    /// In a server, the master's URL.
    master: Option<watch::Receiver<String>>,
    lanes: Mutex<HashMap<String, Arc<Lane>>>,
    tables: Mutex<HashMap<String, Arc<Slot>>>,
}

/// Whether the call may have been lost on its way there or back. A status with a source was made here.
fn is_lost(status: &Status) -> bool {
    matches!(status.code(), Code::Unavailable | Code::Cancelled | Code::Internal | Code::Unknown)
        || status.source().is_some()
}

fn describe(status: &Status) -> String {
    status.source().map_or_else(|| status.message().to_owned(), transport::root_cause)
}

struct Retries {
    until: Instant,
    pause: Duration,
}

impl Retries {
    async fn pause(&mut self, why: impl FnOnce() -> String) -> Result<()> {
        if Instant::now() + self.pause > self.until {
            return Err(Status::unavailable(why()));
        }
        sleep(self.pause.mul_f64(rand::random_range(0.5..1.0))).await;
        self.pause = (self.pause * 2).min(PAUSES.1);
        Ok(())
    }
}

impl Router {
    fn new(config: &ClientConfig, links: Links, master: Option<watch::Receiver<String>>) -> Arc<Router> {
        let urls = config.endpoints.iter().map(|address| transport::url(address.trim(), config.ca.is_some()));
        Arc::new(Router {
            patience: config.patience,
            starting_time: config.starting_time,
            links: Arc::new(links),
            endpoints: Mutex::new(urls.collect()),
            reached: AtomicBool::new(master.is_some()),
            master,
            lanes: Mutex::default(),
            tables: Mutex::default(),
        })
    }

    pub fn for_client(config: ClientConfig) -> Result<Arc<Router>> {
        let credentials = Credentials::of_user(config.login.clone());
        let router = Router::new(&config, Links::new(config.ca.clone(), credentials, None), None);
        let endpoints = router.endpoints.lock().clone();
        endpoints.iter().try_for_each(|url| router.links.channel(url).map(drop))?;
        if endpoints.is_empty() { Err(Status::invalid_argument("no endpoint was given")) } else { Ok(router) }
    }

    pub fn for_server(
        config: ClientConfig,
        credentials: Credentials,
        url: String,
        home: Box<dyn Home>,
        master: watch::Receiver<String>,
    ) -> Arc<Router> {
        Router::new(&config, Links::new(config.ca.clone(), credentials, Some((url, home))), Some(master))
    }

    pub fn acting_for(self: &Arc<Self>, user: User) -> super::Client {
        super::Client { router: self.clone(), user }
    }

    fn retries(&self) -> Retries {
        Retries { until: Instant::now() + self.patience, pause: PAUSES.0 }
    }

    /// The token that it shows, after logging in if need be.
    pub async fn token(&self) -> Result<Option<String>> {
        self.order(Envelope::new(User::Root, Order::List)).await?;
        let url = self.endpoints.lock()[0].clone();
        self.links.token(&url).await
    }

    /// One attempt at telling a server what to serve.
    pub async fn assign(&self, url: &str, assignment: Assignment) -> Result<Report> {
        self.links.call(url, ASSIGN, assignment).await
    }

    /// Has the master carry out an order, once.
    pub fn order(&self, envelope: Envelope) -> BoxFuture<'_, Result<Answer>> {
        let order = OrderRequest::from(Envelope { forwarded: self.master.is_some(), ..envelope });
        Box::pin(async move {
            let (began, mut retries, mut refusals) = (Instant::now(), None, 0);
            loop {
                let (url, status) = match self.ask_once(order.clone()).await {
                    (url, Err(status)) if is_lost(&status) => (url, status),
                    (_, answer) => {
                        self.reached.store(true, Relaxed);
                        let mut endpoints = self.endpoints.lock();
                        let new = answer
                            .iter()
                            .flat_map(|answer| &answer.servers)
                            .filter(|url| !endpoints.contains(url));
                        let new: Vec<String> = new.cloned().collect();
                        endpoints.extend(new);
                        return answer;
                    }
                };
                let why = || format!("cannot reach tabled at {url}: {}", describe(&status));
                refusals += usize::from(transport::never_connected(&status));
                {
                    let mut endpoints = self.endpoints.lock();
                    if refusals >= 2 * endpoints.len()
                        && !self.reached.load(Relaxed)
                        && began.elapsed() >= self.starting_time
                    {
                        return Err(Status::unavailable(why()));
                    }
                    let failed = usize::from(endpoints[0] == url);
                    endpoints.rotate_left(failed);
                }
                retries.get_or_insert_with(|| self.retries()).pause(why).await?;
            }
        })
    }

    async fn ask_once(&self, order: OrderRequest) -> (String, Result<Answer>) {
        let Some(master) = &self.master else {
            let url = self.endpoints.lock()[0].clone();
            return (url.clone(), self.links.call(&url, ORDER, order).await);
        };
        let mut master = master.clone();
        let url = master.borrow_and_update().clone();
        let answer = tokio::select! {
            answer = self.links.call(&url, ORDER, order), if !url.is_empty() => answer,
            () = sleep(SLOW), if url.is_empty() => Err(Status::unavailable("no server is the master yet")),
            _ = master.changed() => Err(Status::unavailable("the master has changed")),
        };
        (url, answer)
    }

    /// The table's locations, newer than `stale` unless that is very new itself.
    async fn map(&self, table: &str, stale: Option<&Arc<Map>>) -> Result<Arc<Map>> {
        let slot = {
            let mut tables = self.tables.lock();
            tables.get(table).cloned().unwrap_or_else(|| tables.entry(table.to_owned()).or_default().clone())
        };
        let is_stale = |map: &Arc<Map>| {
            stale.is_some_and(|stale| Arc::ptr_eq(stale, map)) && map.fetched.elapsed() > FRESH
        };
        let known = || slot.map.lock().clone().filter(|map| !is_stale(map));
        if let Some(map) = known() {
            return Ok(map);
        }
        let _alone = slot.fetching.lock().await;
        if let Some(map) = known() {
            return Ok(map);
        }
        let located = self.order(Envelope::new(User::Root, Order::Locate { table: table.to_owned() })).await;
        let Answer { tables, locations, .. } =
            located.inspect_err(|_| drop(self.tables.lock().remove(table)))?;
        let map = Arc::new(Map {
            table: tables.first().map_or(0, |table| table.id),
            locations,
            fetched: Instant::now(),
        });
        Ok(slot.map.lock().insert(map).clone())
    }

    /// Returns once the master no longer has the call's tablet on the server that it had in `map`.
    async fn moved_from(&self, table: &str, map: &Arc<Map>, op: &Op) {
        let mut latest = map.clone();
        while (latest.table, latest.url(op.place())) == (map.table, map.url(op.place())) {
            sleep(SLOW).await;
            latest = Box::pin(self.map(table, Some(&latest))).await.unwrap_or(latest);
        }
    }

    /// Has a tablet's server carry out a call. If the answer is lost, it is made again only if it is `repeatable`.
    pub async fn run(self: &Arc<Self>, table: &str, op: &Op, repeatable: bool) -> Result<Outcome> {
        let (mut retries, mut map) = (None, self.map(table, None).await?);
        loop {
            let url = map.url(op.place());
            let sent = if url.is_empty() {
                Ok(Outcome::moved())
            } else {
                let lane = {
                    let mut lanes = self.lanes.lock();
                    lanes
                        .get(url)
                        .cloned()
                        .unwrap_or_else(|| lanes.entry(url.to_owned()).or_insert(Lane::new(url)).clone())
                };
                tokio::select! {
                    biased;
                    sent = lane.send(&self.links, Op { table: map.table, ..op.clone() }) => sent,
                    () = self.moved_from(table, &map, op) => Err(Status::unavailable("its tablet has moved")),
                }
            };
            let (why, has_moved) = match sent {
                Ok(outcome) if outcome.moved || outcome.busy => (outcome.message, outcome.moved),
                Ok(outcome) if outcome.code == 0 => return Ok(outcome),
                Ok(outcome) => return Err(Status::new(outcome.code.into(), outcome.message)),
                Err(status) if !is_lost(&status) => return Err(status),
                Err(status) if repeatable || transport::never_connected(&status) => (describe(&status), true),
                Err(status) => {
                    return Err(Status::unavailable(format!(
                        "{url} may or may not have made the change: {}",
                        describe(&status)
                    )));
                }
            };
            retries
                .get_or_insert_with(|| self.retries())
                .pause(|| format!("table {table} does not answer: {why}"))
                .await?;
            if has_moved {
                map = self.map(table, Some(&map)).await?;
            }
        }
    }
}
