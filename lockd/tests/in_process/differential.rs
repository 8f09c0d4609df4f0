//! The same random requests go to lockd and to etcd, and must get the same replies and events.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::net::{Ipv4Addr, TcpListener};
use std::process::Stdio;

use cairn_lockd::proto::{Call, Reply};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::requests::Requests;
use super::*;

const SEEDS: std::ops::Range<u64> = 0..3;
const STEPS: usize = 1500;

/// One watch stream, and what each of its watchers has had.
struct Watches {
    requests: mpsc::UnboundedSender<WatchRequest>,
    replies: Streaming<WatchResponse>,
    events: BTreeMap<i64, Vec<Event>>,
}

impl Watches {
    async fn open(server: &Raw) -> Watches {
        let first = WatchRequest { progress: Some(WatchProgressRequest {}), ..Default::default() };
        let (requests, mut replies) = server.stream(WATCH, first).await;
        let _: Option<WatchResponse> = replies.message().await.unwrap();
        Watches { requests, replies, events: BTreeMap::new() }
    }

    /// Reads one reply, and returns it unless it brings events.
    async fn read(&mut self) -> Option<WatchResponse> {
        let reply = soon(self.replies.message()).await.unwrap().unwrap();
        if reply.events.is_empty() {
            return Some(plain(reply));
        }
        self.events.entry(reply.watch_id).or_default().extend(reply.events);
        None
    }

    async fn notice(&mut self) -> WatchResponse {
        loop {
            if let Some(reply) = self.read().await {
                return reply;
            }
        }
    }

    async fn ask(&mut self, request: WatchRequest) -> WatchResponse {
        self.requests.unbounded_send(request).unwrap();
        self.notice().await
    }
}

/// Without the ids and the term, which are each server's own.
fn plain<R: Reply>(mut reply: R) -> R {
    *reply.header_mut() = ResponseHeader { revision: reply.header_mut().revision, ..Default::default() };
    reply
}

struct Pair {
    servers: [Raw; 2],
    watches: [Watches; 2],
    watching: Vec<i64>,
    requests: Requests,
    compacted: i64,
    /// How many calls succeeded, how many failed, and how many events were compared.
    counts: [usize; 3],
}

impl Pair {
    async fn both<C: Call + Debug>(&mut self, call: C) -> bool
    where
        C::Reply: PartialEq + Debug,
    {
        self.both_after(call, |_| {}).await
    }

    async fn both_after<C: Call + Debug>(&mut self, call: C, tidy: fn(&mut C::Reply)) -> bool
    where
        C::Reply: PartialEq + Debug,
    {
        let (ours, theirs) =
            tokio::join!(self.servers[0].call(call.clone()), self.servers[1].call(call.clone()));
        let [mut ours, theirs] = [ours, theirs].map(|result| {
            let mut reply = plain(result.map_err(|status| (status.code(), status.message().to_owned()))?);
            tidy(&mut reply);
            Ok::<_, (tonic::Code, String)>(reply)
        });
        assert_eq!(ours, theirs, "lockd is on the left; the request was {call:?}");
        self.counts[usize::from(ours.is_err())] += 1;
        if let Ok(reply) = &mut ours {
            self.requests.revision = self.requests.revision.max(reply.header_mut().revision);
        }
        ours.is_ok()
    }

    async fn step(&mut self) {
        let requests = &mut self.requests;
        let (range, put, delete, txn) =
            (requests.range(), requests.put(), requests.delete(), requests.txn(2));
        let id = requests.lease();
        match requests.random.random_range(0..100) {
            0..20 => self.both(range).await,
            20..48 => self.both(put).await,
            48..54 => self.both(delete).await,
            54..84 => self.both(txn).await,
            84..89 => self.both(LeaseGrantRequest { id, ttl: 1000 + id }).await,
            89..91 => self.both(LeaseRevokeRequest { id }).await,
            91..93 => self.both(LeaseKeepAliveRequest { id }).await,
            93..95 => {
                let tidy = |reply: &mut LeaseTimeToLiveResponse| {
                    reply.keys.sort();
                    reply.ttl = reply.ttl.signum();
                };
                self.both_after(LeaseTimeToLiveRequest { id, keys: true }, tidy).await
            }
            95 => {
                self.both_after(LeaseLeasesRequest {}, |reply| reply.leases.sort_by_key(|lease| lease.id))
                    .await
            }
            _ => return self.watch().await,
        };
    }

    async fn watch(&mut self) {
        let create = self.requests.watch();
        // At the compacted revision itself etcd has lost the deletions and the previous values.
        if create.start_revision == self.compacted {
            return;
        }
        let is_compacted = (1..self.compacted).contains(&create.start_revision);
        let request = WatchRequest { create: Some(create), ..Default::default() };
        let [ours, theirs] = &mut self.watches;
        let created = ours.ask(request.clone()).await;
        assert_eq!(created, theirs.ask(request.clone()).await, "{request:?}");
        if is_compacted && !created.canceled {
            // etcd's header has no revision here.
            let headless = |reply| WatchResponse { header: None, ..reply };
            assert_eq!(headless(ours.notice().await), headless(theirs.notice().await));
        } else if !created.canceled {
            self.watching.push(created.watch_id);
        }
    }

    /// Compares all events so far, cancels some watchers, and compacts.
    async fn settle(&mut self) {
        let [ours, theirs] = &mut self.watches;
        // lockd answers this only after all events. etcd does not wait, so it is read until it has as many.
        ours.ask(WatchRequest { progress: Some(WatchProgressRequest {}), ..Default::default() }).await;
        let count = |watches: &Watches| watches.events.values().map(Vec::len).sum::<usize>();
        while count(theirs) < count(ours) {
            assert_eq!(theirs.read().await, None);
        }
        // Its watchers that start in the past catch up every 100 ms.
        while let Ok(reply) = tokio::time::timeout(Duration::from_millis(250), theirs.read()).await {
            assert_eq!(reply, None);
        }
        self.counts[2] += count(ours);
        for id in &self.watching {
            let [ours, theirs] =
                [&mut *ours, &mut *theirs].map(|it| it.events.remove(id).unwrap_or_default());
            for at in 0..ours.len().max(theirs.len()) {
                assert_eq!(ours.get(at), theirs.get(at), "event {at} of watcher {id}; lockd is on the left");
            }
        }
        assert_eq!(count(ours) + count(theirs), 0);
        for watch_id in std::mem::take(&mut self.watching) {
            let cancel = WatchRequest { cancel: Some(WatchCancelRequest { watch_id }), ..Default::default() };
            assert_eq!(ours.ask(cancel.clone()).await, theirs.ask(cancel).await);
        }
        for _ in 0..3 {
            let revision = self.requests.revision(100);
            if self.both(CompactionRequest { revision, physical: true }).await {
                self.compacted = revision;
            }
        }
    }
}

async fn compare(seed: u64) {
    let lockd = Fixture::new().await;
    let dir = tempfile::tempdir().unwrap();
    // A loopback address of this test's own, so that nobody takes the ports before etcd does.
    let [_, _, high, low] = std::process::id().to_be_bytes();
    let listeners =
        [(); 2].map(|()| TcpListener::bind((Ipv4Addr::new(127, 100 + seed as u8, high, low), 0)).unwrap());
    let [url, peer] = listeners.map(|listener| format!("http://{}", listener.local_addr().unwrap()));
    let _etcd = tokio::process::Command::new("etcd")
        .args(["--listen-client-urls", &url, "--advertise-client-urls", &url, "--listen-peer-urls", &peer])
        .args([
            "--initial-advertise-peer-urls",
            &peer,
            "--initial-cluster",
            &format!("default={peer}"),
            "--data-dir",
        ])
        .arg(dir.path().join("etcd"))
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .expect("cannot start etcd; install the etcd-server package");
    until(async || Raw::new(&url).call(everything()).await.is_ok()).await;

    let servers = [Raw::new(lockd.server.url()), Raw::new(&url)];
    let watches = [Watches::open(&servers[0]).await, Watches::open(&servers[1]).await];
    let requests = Requests { random: StdRng::seed_from_u64(seed), revision: 1 };
    let mut pair = Pair { servers, watches, watching: Vec::new(), requests, compacted: -1, counts: [0; 3] };
    for step in 1..=STEPS {
        pair.step().await;
        if step % 300 == 0 {
            pair.settle().await;
        }
    }
    pair.both(everything()).await;
    println!("seed {seed}: {:?} replies, refusals and events were the same", pair.counts);
    assert!(pair.counts.iter().all(|&count| count > 100));
}

#[tokio::test]
async fn lockd_answers_as_etcd_does() {
    for seed in SEEDS {
        println!("seed {seed}");
        compare(seed).await;
    }
}
