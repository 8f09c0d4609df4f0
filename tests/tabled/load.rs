//! Writers and readers that check each other while servers fail. The benchmark uses them too.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use cairn_tabled::{Client, ClientConfig, Family, Mutation, Query};
use tokio::task::JoinSet;

use crate::harness::{Cluster, PATIENCE, Service, succeed};

pub const TABLET_BYTES: u64 = 200_000;
const WRITERS: usize = 12;
const REST: Duration = Duration::from_millis(20);

pub fn client(servers: &[Service]) -> Client {
    let mut config = ClientConfig::new(servers.iter().map(|server| &server.url));
    config.patience = PATIENCE;
    Client::new(config).unwrap()
}

pub fn three_servers() -> (Cluster, [Service; 3]) {
    let cluster = Cluster::start(&[]);
    cluster.mount("b", &[]);
    let size = (TABLET_BYTES as f64 / 1e6).to_string();
    let servers = ["a/tables", "b/tables", "b/tables"]
        .map(|dir| Service::start(&cluster, "tabled", dir, &["--tablet-mb", &size]));
    (cluster, servers)
}

pub fn master(cluster: &Cluster, servers: &[Service]) -> usize {
    let shown = succeed(cluster.command("tabled").args([
        "shell",
        "-e",
        "show servers",
        "--endpoints",
        &servers[0].url,
    ]));
    let line = shown.lines().find(|line| line.ends_with(" master")).unwrap();
    servers.iter().position(|server| line.split(' ').next() == Some(&server.url)).unwrap()
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < PATIENCE, "waited in vain for: {what}");
        tokio::time::sleep(Duration::from_millis(3)).await;
    }
}

/// Each writer counts up in a row of its own, and leaves a row for each number beside it.
pub struct Load {
    client: Client,
    /// Each writer's last number that was acknowledged.
    acknowledged: Arc<[AtomicU64; WRITERS]>,
    stopping: Arc<AtomicBool>,
    tasks: JoinSet<()>,
}

fn counter(writer: usize) -> String {
    format!("{writer:02}")
}

async fn read_fresh(client: &Client, writer: usize, acknowledged: &AtomicU64) {
    let least = acknowledged.load(SeqCst);
    let row = client.get("load", Query::row(counter(writer))).await.unwrap();
    let found = row.map_or(0, |row| str::from_utf8(&row.cells[0].value).unwrap().parse().unwrap());
    assert!(found >= least, "read {found} in row {writer} after {least} was acknowledged");
}

impl Load {
    pub async fn start(client: Client) -> Load {
        client.create_table("load", [Family::new("f").max_versions(1)]).await.unwrap();
        let mut load =
            Load { client, acknowledged: Arc::default(), stopping: Arc::default(), tasks: JoinSet::new() };
        for (writer, writes) in (0..WRITERS).flat_map(|writer| [(writer, true), (writer, false)]) {
            let (client, acknowledged, stopping) =
                (load.client.clone(), load.acknowledged.clone(), load.stopping.clone());
            load.tasks.spawn(async move {
                for number in (1..).take_while(|_| !stopping.load(SeqCst)) {
                    if writes {
                        let filler = Mutation::set("f", "", format!("{number:1500}"));
                        client
                            .mutate("load", format!("{}/{number:08}", counter(writer)), [filler])
                            .await
                            .unwrap();
                        client
                            .mutate(
                                "load",
                                counter(writer),
                                [Mutation::set("f", "", number.to_string()).at(number as i64)],
                            )
                            .await
                            .unwrap();
                        acknowledged[writer].store(number, SeqCst);
                    } else {
                        read_fresh(&client, writer, &acknowledged[writer]).await;
                    }
                    tokio::time::sleep(REST).await;
                }
            });
        }
        load
    }

    /// Returns once every writer has begun and finished a write.
    pub async fn progress(&mut self) {
        let before = self.acknowledged.each_ref().map(|count| count.load(SeqCst));
        until("every writer to go on", async || {
            self.tasks.try_join_next().into_iter().for_each(Result::unwrap);
            self.acknowledged.iter().zip(before).all(|(count, before)| count.load(SeqCst) > before + 1)
        })
        .await;
    }

    /// Reads every counter at once through another client.
    pub async fn read_through(&self, client: &Client) {
        let read = |writer| {
            let (client, acknowledged) = (client.clone(), self.acknowledged.clone());
            async move { read_fresh(&client, writer, &acknowledged[writer]).await }
        };
        (0..WRITERS).map(read).collect::<JoinSet<_>>().join_all().await;
    }

    pub async fn finish(self) {
        self.stopping.store(true, SeqCst);
        self.tasks.join_all().await;
        for (writer, last) in self.acknowledged.iter().enumerate() {
            let rows =
                self.client.scan("load", Query::prefix(format!("{}/", counter(writer)))).all().await.unwrap();
            let numbers = rows
                .iter()
                .map(|row| str::from_utf8(&row.cells[0].value).unwrap().trim().parse::<u64>().unwrap());
            assert!(numbers.eq(1..=last.load(SeqCst)), "writer {writer} has {} rows of {last:?}", rows.len());
        }
    }
}
