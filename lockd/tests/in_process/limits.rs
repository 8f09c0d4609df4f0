use cairn_lockd::{Error, MAX_VALUE};

use super::*;

#[tokio::test]
async fn a_value_over_the_limit_and_a_write_over_the_quota_are_refused() {
    let lockd = Fixture::with(|config| config.quota = 2 << 20).await;
    let raw = Raw::new(lockd.server.url());
    raw.call(put("a", vec![0; MAX_VALUE])).await.unwrap();
    let refusal = async |call| raw.call(call).await.unwrap_err().message().to_owned();
    assert_eq!(refusal(put("b", vec![0; MAX_VALUE + 1])).await, "etcdserver: request is too large");
    assert_eq!(refusal(put("b", vec![0; 3 * MAX_VALUE])).await, "etcdserver: request is too large");
    assert_eq!(refusal(put("b", vec![0; MAX_VALUE])).await, "etcdserver: mvcc: database space exceeded");
    raw.call(DeleteRangeRequest { key: "a".into(), ..Default::default() }).await.unwrap();
    raw.call(put("b", vec![0; MAX_VALUE])).await.unwrap();
}

#[tokio::test]
async fn an_empty_store_has_a_size_and_a_full_one_an_alarm() {
    let lockd = Fixture::with(|config| config.quota = 1 << 20).await;
    let raw = Raw::new(lockd.server.url());
    let alarms = async || raw.call(AlarmRequest::default()).await.unwrap().alarms.len();
    assert!(raw.call(StatusRequest {}).await.unwrap().db_size > 0);
    assert_eq!(alarms().await, 0);
    raw.call(put("a", vec![0; (1 << 20) - 1000])).await.unwrap();
    assert_eq!(alarms().await, 1);
    raw.call(DeleteRangeRequest { key: "a".into(), ..Default::default() }).await.unwrap();
    assert_eq!(alarms().await, 0);
}

#[tokio::test]
async fn only_a_stream_that_asked_for_a_leader_is_told_that_there_is_none() {
    // The standby cannot reach the owner at a port that is bound and does not listen.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let lockd =
        Fixture::with(|config| config.advertise = Some(closed.local_addr().unwrap().to_string())).await;
    let mut config = lockd.config.clone();
    config.advertise = None;
    let standby = Server::start(config).await.unwrap();
    let end = async |asks: &str| {
        let mut call = tonic::Request::new(StatusRequest {});
        call.metadata_mut().insert("hasleader", asks.parse().unwrap());
        Raw::new(standby.url()).send(WATCH, call).await.unwrap_err().message().to_owned()
    };
    let (asked, patient) = tokio::join!(end("true"), end("false"));
    assert_eq!([asked, patient], ["etcdserver: no leader", "etcdserver: leader changed"]);
}

#[tokio::test]
async fn a_call_outside_the_subset_is_unimplemented_on_a_standby_too() {
    let lockd = Fixture::new().await;
    let standby = Server::start(lockd.config.clone()).await.unwrap();
    for server in [&lockd.server, &standby] {
        let call = tonic::Request::new(StatusRequest {});
        let status =
            Raw::new(server.url()).send("/etcdserverpb.Maintenance/Defragment", call).await.unwrap_err();
        assert_eq!(status.code(), tonic::Code::Unimplemented);
    }
}

#[tokio::test]
async fn history_and_journal_stay_bounded_and_only_the_slow_watcher_is_cancelled() {
    let lockd = Fixture::with(|config| config.history = 2 << 20).await;
    let mut slow = lockd.client.watch_key("k").await.unwrap();
    let mut quick = lockd.client.watch_key("k").await.unwrap();
    let revisions = |events: Vec<Event>| events.into_iter().map(|event| event.kv.unwrap().mod_revision);
    for revision in 2..300 {
        lockd.client.call(put("k", vec![0; 200_000])).await.unwrap();
        assert!(revisions(soon(quick.next()).await.unwrap()).eq([revision]));
    }
    assert!(lockd.client.call(StatusRequest {}).await.unwrap().db_size < 3 << 20);
    let sizes = || {
        lockd.config.dir.read_dir().unwrap().flatten().flat_map(|file| file.metadata()).map(|file| file.len())
    };
    until(async || sizes().sum::<u64>() < 20 << 20).await;

    // Compacted changes linger for a second of the server's running. A lease shows when that has passed.
    let id = lockd.client.call(LeaseGrantRequest { id: 0, ttl: 2 }).await.unwrap().id;
    until(async || lockd.client.call(LeaseTimeToLiveRequest { id, keys: false }).await.unwrap().ttl < 0)
        .await;
    let mut seen = Vec::new();
    let error = loop {
        match soon(slow.next()).await {
            Ok(events) => seen.extend(revisions(events)),
            Err(error) => break error,
        }
    };
    assert_eq!(error, Error::Compacted);
    assert!(seen.iter().copied().eq(2..2 + seen.len() as i64), "{seen:?}");
}

#[tokio::test]
async fn a_large_revision_comes_in_fragments_to_a_watcher_that_asks() {
    let lockd = Fixture::new().await;
    for key in ["a", "b", "c"] {
        lockd.client.call(put(key, vec![0; MAX_VALUE])).await.unwrap();
    }
    let (key, range_end) = (bytes::Bytes::from("a"), bytes::Bytes::from("z"));
    let create = WatchCreateRequest {
        key: key.clone(),
        range_end: range_end.clone(),
        prev_kv: true,
        fragment: true,
        ..Default::default()
    };
    let request = WatchRequest { create: Some(create), ..Default::default() };
    let (_requests, mut replies) =
        Raw::new(lockd.server.url()).stream::<_, WatchResponse>(WATCH, request).await;
    assert!(replies.message().await.unwrap().unwrap().created);
    lockd.client.call(DeleteRangeRequest { key, range_end, prev_kv: false }).await.unwrap();
    for more in [true, true, false] {
        let reply = soon(replies.message()).await.unwrap().unwrap();
        assert_eq!((reply.events.len(), reply.fragment), (1, more));
    }
}

#[tokio::test]
async fn of_many_sessions_on_one_client_each_is_renewed_or_told_that_it_has_ended() {
    let lockd = Fixture::new().await;
    let opening = (0..40).map(|_| lockd.client.session(Duration::from_secs(20)));
    let sessions = futures::future::try_join_all(opening).await.unwrap();
    for session in sessions.iter().step_by(10) {
        lockd.client.call(LeaseRevokeRequest { id: session.id() }).await.unwrap();
    }
    let revoked = std::time::Instant::now();
    for (at, session) in sessions.iter().enumerate() {
        until(async || session.valid_until().is_none_or(|until| until > revoked + session.ttl())).await;
        assert_eq!(session.valid_until().is_none(), at % 10 == 0);
    }
}
