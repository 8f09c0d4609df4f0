use std::num::NonZeroU32;

use cairn_lockd::proto::lockd::{AwaitGrantRequest, EnqueueRequest};
use cairn_lockd::{Error, Lock, Mode};
use tokio::task::JoinHandle;

use super::*;

const TWO: Mode = Mode::Permits(NonZeroU32::new(2).unwrap());

/// Returns once `session` is number `place` in the queue.
async fn line_up(
    lockd: &Fixture,
    session: Session,
    name: &'static str,
    mode: Mode,
    place: usize,
) -> JoinHandle<Lock> {
    let waiter = tokio::spawn(async move { session.acquire(name, mode).await.unwrap() });
    lockd.await_claims(name, place).await;
    waiter
}

#[tokio::test]
async fn waiters_are_served_in_order_and_readers_do_not_overtake_a_writer() {
    let lockd = Fixture::new().await;
    let mut waiters = Vec::new();
    for mode in [Mode::Shared, Mode::Shared, Mode::Exclusive, Mode::Shared, Mode::Exclusive] {
        waiters.push(line_up(&lockd, lockd.session().await, "l", mode, waiters.len() + 1).await);
    }
    assert!(lockd.session().await.try_acquire("l", Mode::Shared).await.unwrap().is_none());
    let mut last = None;
    for (waiter, holders) in waiters.into_iter().zip([2, 1, 1, 1, 1]) {
        let lock = soon(waiter).await.unwrap();
        let token = lock.token();
        assert_eq!(lockd.client.holders("l").await.unwrap().len(), holders);
        assert!(last.replace(token) < Some(token) && lockd.client.check("l", token).await.unwrap());
        lock.release().await.unwrap();
        assert!(!lockd.client.check("l", token).await.unwrap());
    }
}

#[tokio::test]
async fn a_waiter_whose_lease_ran_out_is_never_granted_the_lock() {
    let lockd = Fixture::new().await;
    let held = lockd.session().await.acquire("l", Mode::Exclusive).await.unwrap();
    let lease = lockd.client.call(LeaseGrantRequest { ttl: 4, id: 0 }).await.unwrap().id;
    let token = lockd
        .client
        .call(EnqueueRequest { name: "l".into(), lease, ..Default::default() })
        .await
        .unwrap()
        .token;
    let wait = || lockd.client.call_once(AwaitGrantRequest { name: "l".into(), lease, token });
    until(async || !wait().await.is_ok_and(|ticket| !ticket.held)).await;
    held.release().await.unwrap();
    assert_eq!(wait().await, Err(Error::SessionEnded));
    assert_eq!(lockd.client.holders("l").await.unwrap(), []);
}

#[tokio::test]
async fn giving_up_or_dropping_frees_the_place() {
    let lockd = Fixture::new().await;
    let session = lockd.session().await;
    let held = lockd.session().await.acquire("l", Mode::Exclusive).await.unwrap();
    line_up(&lockd, session.clone(), "l", Mode::Exclusive, 2).await.abort();
    lockd.await_claims("l", 1).await;

    let (raw, lease) = (Raw::new(lockd.server.url()), session.id());
    let etcd_waiter = tokio::spawn(async move { raw.call(LockRequest { name: "l".into(), lease }).await });
    lockd.await_claims("l", 2).await;
    etcd_waiter.abort();
    lockd.await_claims("l", 1).await;

    drop(held);
    for _ in 0..20 {
        drop(soon(session.acquire("l", Mode::Exclusive)).await.unwrap());
    }
}

#[tokio::test]
async fn a_semaphore_admits_as_many_as_it_has_permits() {
    let lockd = Fixture::new().await;
    let first = lockd.session().await.acquire("s", TWO).await.unwrap();
    let second = lockd.session().await.acquire("s", TWO).await.unwrap();
    assert!(lockd.session().await.try_acquire("s", TWO).await.unwrap().is_none());
    let other = lockd.session().await.acquire("s", Mode::Permits(NonZeroU32::MAX)).await;
    assert!(other.err().unwrap().to_string().contains("in use with 2 permits"));
    let third = line_up(&lockd, lockd.session().await, "s", TWO, 3).await;
    second.release().await.unwrap();
    assert!(soon(third).await.unwrap().token() > first.token());
}

#[tokio::test]
async fn a_wait_that_closes_a_cycle_fails_and_names_it() {
    let lockd = Fixture::new().await;
    let [x, y, z] = [lockd.session().await, lockd.session().await, lockd.session().await];
    let _a = x.acquire("a", Mode::Exclusive).await.unwrap();
    let _b = y.acquire("b", Mode::Shared).await.unwrap();
    let c = z.acquire("c", Mode::Exclusive).await.unwrap();
    line_up(&lockd, x.clone(), "b", Mode::Exclusive, 2).await;
    let second = line_up(&lockd, y.clone(), "c", Mode::Exclusive, 2).await;
    let (x, y, id) = (x.id(), y.id(), z.id());
    let cycle = format!(
        "deadlock: lease {id:x} waits for a, held by lease {x:x}, which waits for b, held by lease {y:x}, \
         which waits for c, held by lease {id:x}"
    );
    assert_eq!(z.acquire("a", Mode::Exclusive).await.err(), Some(Error::Deadlock(cycle)));
    assert!(matches!(z.acquire("c", Mode::Exclusive).await, Err(Error::Deadlock(_))));
    c.release().await.unwrap();
    drop(soon(second).await.unwrap());
}

#[tokio::test]
async fn a_cycle_through_a_semaphore_with_a_free_holder_is_no_deadlock() {
    let lockd = Fixture::new().await;
    let [x, y] = [lockd.session().await, lockd.session().await];
    let free = lockd.session().await.acquire("s", TWO).await.unwrap();
    let _permit = x.acquire("s", TWO).await.unwrap();
    let _a = y.acquire("a", Mode::Exclusive).await.unwrap();
    line_up(&lockd, x, "a", Mode::Exclusive, 2).await;
    let waiter = line_up(&lockd, y, "s", TWO, 3).await;
    free.release().await.unwrap();
    drop(soon(waiter).await.unwrap());
}

#[tokio::test]
async fn etcds_lock_and_election_services_share_the_queue() {
    let lockd = Fixture::new().await;
    let raw = Raw::new(lockd.server.url());
    let (session, name) = (lockd.session().await, bytes::Bytes::from("e"));
    let no_leader = raw.call(LeaderRequest { name: name.clone() }).await.unwrap_err();
    assert_eq!(no_leader.message(), "election: no leader");
    let mut grpc = Grpc::new(raw.0.clone());
    grpc.ready().await.unwrap();
    let observe = tonic::Request::new(LeaderRequest { name: name.clone() });
    let leaders = grpc.server_streaming(observe, OBSERVE.parse().unwrap(), ProstCodec::default()).await;
    let mut leaders: Streaming<LeaderResponse> = leaders.unwrap().into_inner();
    let mut observed = async || soon(leaders.message()).await.unwrap().unwrap().kv.unwrap().value;

    let campaign = CampaignRequest { name: name.clone(), lease: session.id(), value: "one".into() };
    let leader = raw.call(campaign).await.unwrap().leader;
    assert_eq!(observed().await, "one");
    raw.call(ProclaimRequest { leader: leader.clone(), value: "two".into() }).await.unwrap();
    assert_eq!(observed().await, "two");
    assert!(lockd.session().await.try_acquire("e", Mode::Shared).await.unwrap().is_none());
    raw.call(ResignRequest { leader: leader.clone() }).await.unwrap();
    let deposed = raw.call(ProclaimRequest { leader, value: "three".into() }).await.unwrap_err();
    assert_eq!(deposed.message(), "election: not leader");

    let key = raw.call(LockRequest { name, lease: 0 }).await.unwrap().key;
    assert_eq!(lockd.client.holders("e").await.unwrap().len(), 1);
    raw.call(UnlockRequest { key }).await.unwrap();
    assert_eq!(lockd.client.holders("e").await.unwrap(), []);
}
