//! Three servers under load, while owners are paused and killed.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cairn_lockd::proto::etcd::*;
use cairn_lockd::{Client, ClientConfig, Mode, Token};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::runtime::Runtime;
use tokio::time::{sleep, timeout};

use crate::harness::{PATIENCE, Sandbox, Service, wait_until};
use crate::history::{self, Call, Op, Writes};
use crate::servers::owner;

const PACE: Duration = Duration::from_millis(10);
/// Longer than any fault here lasts, so no lease may end.
const TTL: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Load {
    stop: AtomicBool,
    last_value: AtomicU64,
    calls: Mutex<Vec<Call>>,
    writes: Mutex<Writes>,
    /// The token of each grant, in the order in which the holders ran.
    grants: Mutex<Vec<Token>>,
    held: AtomicBool,
}

pub fn client<'a>(servers: impl IntoIterator<Item = &'a Service>) -> Client {
    let mut config = ClientConfig::new(servers.into_iter().map(|server| &server.url));
    config.patience = PATIENCE;
    Client::new(config).unwrap()
}

pub fn put(key: u8, value: u64) -> PutRequest {
    PutRequest { key: vec![b'r', key].into(), value: value.to_string().into(), ..Default::default() }
}

pub fn get(key: u8) -> RangeRequest {
    RangeRequest { key: vec![b'r', key].into(), ..Default::default() }
}

pub fn value(kv: &KeyValue) -> u64 {
    str::from_utf8(&kv.value).unwrap().parse().unwrap()
}

/// Reads, writes and swaps. With `retries` every call must be answered. Without, it acts as etcd's clients do.
async fn use_registers(load: Arc<Load>, client: Client, seed: u64, retries: bool) {
    let mut random = StdRng::seed_from_u64(seed);
    let mut seen = [0; 2];
    while !load.stop.load(SeqCst) {
        let (key, kind) = (random.random_range(0..2), random.random_range(0..4));
        let (new, expected) =
            (load.last_value.fetch_add(1, SeqCst) + 1, (kind == 0).then_some(seen[key as usize]));
        let compare = expected.map(|old| put(key, old)).map(|old| Compare {
            target: target::VALUE,
            key: old.key,
            value: Some(old.value),
            ..Default::default()
        });
        let op = RequestOp {
            put: (kind < 2).then(|| put(key, new)),
            range: (kind >= 2).then(|| get(key)),
            ..Default::default()
        };
        let txn =
            TxnRequest { compare: compare.into_iter().collect(), success: vec![op], failure: Vec::new() };
        let began = Instant::now();
        let reply =
            if retries { Some(client.call(txn).await.unwrap()) } else { client.call_once(txn).await.ok() };
        let ended = reply.as_ref().map(|reply| (Instant::now(), reply.header.as_ref().unwrap().revision));
        let found =
            reply.as_ref().and_then(|reply| reply.responses.first()?.range.as_ref()?.kvs.first()).map(value);
        seen[key as usize] = found.unwrap_or(seen[key as usize]);
        let succeeded = reply.is_some_and(|reply| reply.succeeded);
        let op = if kind < 2 { Op::Write { value: new, expected, succeeded } } else { Op::Read { found } };
        load.calls.lock().unwrap().push(Call { key, op, began, ended });
        sleep(PACE).await;
    }
}

async fn use_lock(load: Arc<Load>, client: Client) {
    let session = client.session(TTL).await.unwrap();
    while !load.stop.load(SeqCst) {
        let lock = session.acquire("lock", Mode::Exclusive).await.unwrap();
        assert!(!load.held.swap(true, SeqCst), "two hold the lock");
        load.grants.lock().unwrap().push(lock.token());
        sleep(PACE).await;
        load.held.store(false, SeqCst);
        lock.release().await.unwrap();
    }
}

/// Records the writes until the one to the last register.
async fn watch_registers(load: Arc<Load>, client: Client) {
    let request = WatchCreateRequest {
        key: "r".into(),
        range_end: "s".into(),
        start_revision: 1,
        ..Default::default()
    };
    let mut watch = client.watch(request).await.unwrap();
    loop {
        for kv in watch.next().await.unwrap().into_iter().map(|event| event.kv.unwrap()) {
            if kv.key[1] == u8::MAX {
                return;
            }
            let mut writes = load.writes.lock().unwrap();
            assert!(writes.last_key_value().is_none_or(|(&last, _)| last < kv.mod_revision));
            writes.insert(kv.mod_revision, (kv.key[1], value(&kv)));
        }
    }
}

/// Each of `other_faults` is followed by the death of the owner.
pub fn withstand(sandbox: &Sandbox, dirs: [&str; 3], other_faults: &[&dyn Fn()]) {
    let mut servers = dirs.map(|dir| Service::start(sandbox, "lockd", dir, &[]));
    let runtime = Runtime::new().unwrap();
    let _context = runtime.enter();
    let load = Arc::new(Load::default());
    let mut tasks = Vec::new();
    for first in 0..3 {
        let all = || client(servers.iter().cycle().skip(first).take(3));
        tasks.push(runtime.spawn(use_registers(load.clone(), all(), first as u64, true)));
        tasks.push(runtime.spawn(use_registers(
            load.clone(),
            client([&servers[first]]),
            3 + first as u64,
            false,
        )));
        tasks.push(runtime.spawn(use_lock(load.clone(), all())));
    }
    let watcher = runtime.spawn(watch_registers(load.clone(), client(&servers)));
    let steady = client(&servers);
    let kept = runtime
        .block_on(async { steady.session(TTL).await?.acquire("kept", Mode::Exclusive).await })
        .unwrap();
    let progress = || {
        let counts = || (load.grants.lock().unwrap().len(), load.writes.lock().unwrap().len());
        let before = counts();
        wait_until("more grants and writes", || {
            assert!(!tasks.iter().chain([&watcher]).any(|task| task.is_finished()), "a client failed");
            counts().0 > before.0 + 5 && counts().1 > before.1 + 20
        });
    };

    progress();
    for fault in other_faults {
        let paused = &servers[owner(sandbox, &servers)];
        paused.pid.pause();
        progress();
        paused.pid.resume();
        progress();

        fault();
        progress();

        let killed = owner(sandbox, &servers);
        servers[killed].pid.kill();
        progress();
        servers[killed].restart(sandbox);
    }
    load.stop.store(true, SeqCst);
    runtime.block_on(async {
        for task in tasks {
            timeout(PATIENCE, task).await.unwrap().unwrap();
        }
        steady.call(put(u8::MAX, 0)).await.unwrap();
        timeout(PATIENCE, watcher).await.unwrap().unwrap();
        assert!(steady.check("kept", kept.token()).await.unwrap(), "a failover freed a lock");
    });
    let (calls, grants) = (load.calls.lock().unwrap(), load.grants.lock().unwrap());
    assert_eq!(history::check(&calls, &load.writes.lock().unwrap()), Ok(()));
    assert!(grants.is_sorted_by(|a, b| a < b), "{grants:?}");
    let unanswered = calls.iter().filter(|call| call.ended.is_none()).count();
    println!("{} calls, {unanswered} of them unanswered, and {} grants", calls.len(), grants.len());
}

#[test]
fn histories_are_linearizable_in_a_local_directory() {
    withstand(&Sandbox::new(), ["locks"; 3], &[&|| {}]);
}
