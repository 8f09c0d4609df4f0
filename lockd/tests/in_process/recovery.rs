use cairn_lockd::proto::lockd::{AGE, AddRequest, REQUEST_ID, SetContentsRequest};
use cairn_lockd::proto::{Call, Reply};
use cairn_lockd::{Error, Mode};
use rand::{SeedableRng, rngs::StdRng};

use super::requests::Requests;
use super::*;

async fn attempt<C: Call>(lockd: &Fixture, id: u8, age: u64, call: C) -> Result<C::Reply, Status> {
    let mut request = tonic::Request::new(call);
    request.metadata_mut().insert(REQUEST_ID, format!("{id:032x}").parse().unwrap());
    request.metadata_mut().insert(AGE, age.into());
    Raw::new(lockd.server.url()).send(C::PATH, request).await
}

/// The keys at every revision that can be read, and the leases.
async fn snapshot(lockd: &Fixture) -> (Vec<Result<Vec<KeyValue>, Error>>, Vec<LeaseStatus>) {
    let mut leases = lockd.client.call(LeaseLeasesRequest {}).await.unwrap();
    let mut past = Vec::new();
    for revision in 1..=leases.header_mut().revision {
        let request = RangeRequest { revision, range_end: "~".into(), ..everything() };
        past.push(lockd.client.call(request).await.map(|reply| reply.kvs));
    }
    (past, leases.leases)
}

#[tokio::test]
async fn the_log_and_a_checkpoint_both_bring_back_keys_history_leases_and_receipts() {
    let mut lockd = Fixture::new().await;
    let mut requests = Requests { random: StdRng::seed_from_u64(7), revision: 1 };
    for id in 1..4 {
        lockd.client.call(LeaseGrantRequest { id, ttl: 1000 }).await.unwrap();
    }
    for _ in 0..200 {
        let _ = lockd.client.call(requests.txn(1)).await;
    }
    lockd.client.call(CompactionRequest { revision: 20, physical: false }).await.unwrap();
    let add = AddRequest { path: "/n".into(), amount: 1 };
    attempt(&lockd, 1, 0, add.clone()).await.unwrap();
    let before = snapshot(&lockd).await;
    lockd = lockd.restart().await;
    assert_eq!(snapshot(&lockd).await, before);

    // Large values that are compacted away leave a log much larger than the state, which rolls it over.
    for _ in 0..15 {
        lockd.client.call(put("~big", vec![1; 1 << 20])).await.unwrap();
    }
    let revision = lockd.client.call(put("~big", "")).await.unwrap().header.unwrap().revision;
    lockd.client.call(put("~big", "")).await.unwrap();
    for _ in 0..100 {
        let _ = lockd.client.call(requests.txn(1)).await;
    }
    lockd.client.call(CompactionRequest { revision: revision + 10, physical: false }).await.unwrap();
    let first_log = lockd.config.dir.join("0000000001-1.log");
    assert!(first_log.exists());
    for _ in 0..2 {
        lockd.client.call(put("~big", vec![1; 1 << 20])).await.unwrap();
    }
    until(async || !first_log.exists()).await;
    let before = snapshot(&lockd).await;
    assert!(before.0.iter().filter(|keys| keys.is_ok()).count() > 20);
    lockd = lockd.restart().await;
    assert_eq!(snapshot(&lockd).await, before);
    assert_eq!(attempt(&lockd, 1, 5, add).await.unwrap().value, 1);
}

#[tokio::test]
async fn a_delayed_attempt_does_nothing_after_a_later_one_was_refused() {
    let lockd = Fixture::new().await;
    lockd.client.at("/f").set_contents("", None).await.unwrap();
    let create = SetContentsRequest { path: "/f".into(), generation: Some(0), ..Default::default() };
    assert_eq!(attempt(&lockd, 1, 3000, create.clone()).await.unwrap_err().code(), tonic::Code::Aborted);
    lockd.client.at("/f").delete().await.unwrap();
    assert!(attempt(&lockd, 1, 0, create).await.is_err());
    assert!(matches!(lockd.client.open("/f").await, Err(Error::NotFound(_))));
}

#[tokio::test]
async fn locks_waits_and_watches_through_a_standby_outlive_the_owner() {
    let lockd = Fixture::new().await;
    let standby = Server::start(lockd.config.clone()).await.unwrap();
    assert!(lockd.server.is_owner() && !standby.is_owner());
    let client = client(standby.url());
    until(async || client.call(MemberListRequest {}).await.unwrap().members.len() == 2).await;
    let mut watch = client.watch_key("k").await.unwrap();
    let outer = client.session(PATIENCE).await.unwrap();
    let inner = client.session_within(PATIENCE, outer.id()).await.unwrap();
    let held = outer.acquire("l", Mode::Exclusive).await.unwrap();
    let session = client.session(PATIENCE).await.unwrap();
    let waiter = tokio::spawn(async move { session.acquire("l", Mode::Exclusive).await });
    lockd.await_claims("l", 2).await;

    lockd.server.stop().await.unwrap();
    client.call(put("k", "after")).await.unwrap();
    assert!(standby.is_owner() && client.check("l", held.token()).await.unwrap());
    assert_eq!(soon(watch.next()).await.unwrap()[0].kv.as_ref().unwrap().value, "after");
    assert!(matches!(inner.acquire("l", Mode::Exclusive).await, Err(Error::Deadlock(_))));
    held.release().await.unwrap();
    drop(soon(waiter).await.unwrap().unwrap());
}

#[tokio::test]
async fn a_journal_of_another_version_or_program_is_refused_by_name() {
    for (record, why) in
        [(&b"LKD\x09\x03"[..], "lockd format version 9"), (b"something", "not a journal of lockd")]
    {
        let dir = tempfile::tempdir().unwrap();
        cairn_journal::Owner::open(&dir, b"", &mut Vec::new()).unwrap().commit(&[record]).unwrap();
        let error =
            Server::start(ServerConfig::new(dir.path(), "127.0.0.1:0".parse().unwrap())).await.err().unwrap();
        assert!(error.to_string().contains(why), "{error}");
    }
}

#[tokio::test]
async fn an_embedded_server_that_panics_stops_and_tells_its_host() {
    let lockd = Fixture::new().await;
    let mut config = lockd.config.clone();
    config.log = |line| assert!(!line.contains("owns the journal"));
    let mut standby = Server::start(config).await.unwrap();
    lockd.server.stop().await.unwrap();
    assert!(matches!(soon(standby.failed()).await, cairn_lockd::ServerError::Panicked));
    assert!(!standby.is_owner());
    assert!(soon(Raw::new(standby.url()).call(everything())).await.is_err());
}
