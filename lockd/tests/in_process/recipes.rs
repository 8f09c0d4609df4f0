use cairn_lockd::Error;
use futures::future::join_all;

use super::*;

#[tokio::test]
async fn the_next_candidate_leads_when_the_leader_ends() {
    let lockd = Fixture::new().await;
    let first = lockd.session().await.campaign("e", "one").await.unwrap();
    let session = lockd.session().await;
    let second = tokio::spawn(async move { session.campaign("e", "two").await.unwrap() });
    first.proclaim("still one").await.unwrap();
    let leader = lockd.client.next_leader("e", None).await.unwrap();
    assert_eq!((&leader.value[..], leader.token), (&b"still one"[..], first.token()));
    let (next, _) = soon(async {
        tokio::join!(lockd.client.next_leader("e", Some(&leader)), first.session().clone().close())
    })
    .await;
    assert_eq!(next.unwrap().value, "two");
    assert_eq!(first.release().await, Err(Error::SessionEnded));
    drop(second.await.unwrap());
}

#[tokio::test]
async fn a_lookup_waits_for_the_name() {
    let lockd = Fixture::new().await;
    let session = lockd.session().await;
    let (found, _) =
        soon(async { tokio::join!(lockd.client.lookup("/db"), session.register("/db", "host:1")) }).await;
    assert_eq!(found.unwrap(), "host:1");
    assert!(matches!(lockd.session().await.register("/db", "host:2").await, Err(Error::Exists(_))));
}

#[tokio::test]
async fn every_view_is_seen_with_its_number() {
    let lockd = Fixture::new().await;
    let mut views = lockd.client.views("g").await.unwrap();
    let [a, b] = [lockd.session().await, lockd.session().await];
    a.join("g", "a", "").await.unwrap();
    b.join("g/inner", "x", "").await.unwrap();
    b.join("g", "b", "").await.unwrap();
    assert!(matches!(b.join("g", "a", "").await, Err(Error::Exists(_))));
    b.leave("g", "a").await.unwrap();
    a.close().await.unwrap();
    b.leave("g", "b").await.unwrap();
    for (number, members) in (0..).zip(["", "a", "ab", "b", ""]) {
        let view = soon(views.next()).await.unwrap();
        assert_eq!((view.number, &*view.members.into_keys().collect::<String>()), (number, members));
    }
}

#[tokio::test]
async fn nobody_passes_a_barrier_before_all_have_come_round_after_round() {
    let lockd = Fixture::new().await;
    let party = async |_| {
        let session = lockd.session().await;
        for round in 1..=5 {
            lockd.client.advance("/arrived", 1).await.unwrap();
            session.barrier("b", 4).await.unwrap();
            assert!(lockd.client.await_count("/arrived", 0).await.unwrap() >= 4 * round);
        }
    };
    soon(join_all((0..4).map(party))).await;

    let session = lockd.session().await;
    let end = async {
        lockd.await_claims("barrier:b", 1).await;
        session.clone().close().await
    };
    assert_eq!(tokio::join!(session.barrier("b", 2), end).0, Err(Error::SessionEnded));
}

#[tokio::test]
async fn a_sequencer_gives_each_number_once_and_an_event_counter_wakes_its_waiter() {
    let lockd = Fixture::new().await;
    let tickets = join_all((0..50).map(async |_| lockd.client.advance("/n", 1).await.unwrap()));
    let (reached, mut tickets) =
        soon(async { tokio::join!(lockd.client.await_count("/n", 50), tickets) }).await;
    tickets.sort();
    assert_eq!((reached, tickets), (Ok(50), (1..=50).collect()));
    assert!(lockd.client.advance("/n", u64::MAX).await.is_err());
    lockd.client.at("/n").set_contents("many", None).await.unwrap();
    assert_eq!(
        lockd.client.advance("/n", 1).await.unwrap_err().to_string(),
        "/n does not hold a whole number"
    );
}
