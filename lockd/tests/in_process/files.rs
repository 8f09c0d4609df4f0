use cairn_lockd::{Create, Error, Mode};

use super::*;

#[tokio::test]
async fn files_form_a_tree() {
    let lockd = Fixture::new().await;
    let client = &lockd.client;
    for path in ["/a/x", "/a/y/deep", "/a/y-z", "/b"] {
        client.create(path, Create::file(path)).await.unwrap();
    }
    client.create("/a/empty", Create::directory()).await.unwrap();
    let _lock =
        client.open("/a/x").await.unwrap().acquire(&lockd.session().await, Mode::Shared).await.unwrap();
    let children = client.open("/a/").await.unwrap().read_dir().await.unwrap();
    let children: Vec<_> =
        children.iter().map(|stat| (&*stat.path, stat.directory, stat.lock_token > 0)).collect();
    let expected =
        [("/a/empty", true, false), ("/a/x", false, true), ("/a/y", true, false), ("/a/y-z", false, false)];
    assert_eq!(children, expected);

    assert_eq!(client.at("/a").delete().await.unwrap_err().to_string(), "/a is not empty");
    assert_eq!(
        client.at("/b/c").set_contents("", None).await.unwrap_err().to_string(),
        "/b is not a directory"
    );
    assert_eq!(client.at("/a").set_contents("", None).await.unwrap_err().to_string(), "/a is a directory");
    assert!(matches!(client.create("/b", Create::default().exclusive()).await, Err(Error::Exists(_))));
    assert!(matches!(client.open("/c").await, Err(Error::NotFound(_))));
    for bad in ["b", "/a/../b", "/a//x", ""] {
        assert!(matches!(client.open(bad).await, Err(Error::Invalid(_))), "{bad}");
    }
    let through_etcd = client.call(RangeRequest { key: "/b".into(), ..Default::default() }).await.unwrap();
    assert_eq!(through_etcd.kvs[0].value, "/b");
}

#[tokio::test]
async fn a_write_can_depend_on_the_generation_and_a_handle_dies_with_its_file() {
    let lockd = Fixture::new().await;
    let file = lockd.client.create("/f", Create::file("one")).await.unwrap();
    let first = file.stat().await.unwrap().generation;
    let second = file.set_contents("two", Some(first)).await.unwrap().generation;
    assert!(matches!(file.set_contents("three", Some(first)).await, Err(Error::Conflict(_))));
    let (contents, stat) = file.contents_and_stat().await.unwrap();
    assert_eq!((&contents[..], stat.generation, stat.length), (&b"two"[..], second, 3));

    file.delete().await.unwrap();
    lockd.client.at("/f").set_contents("new", Some(0)).await.unwrap();
    assert!(matches!(file.set_contents("four", None).await, Err(Error::NotFound(_))));
}

#[tokio::test]
async fn an_ephemeral_file_goes_when_it_is_closed_or_its_session_ends() {
    let lockd = Fixture::new().await;
    let mut watch = lockd.client.watch_prefix("/e/").await.unwrap();
    let session = lockd.session().await;
    let closed = lockd.client.create("/e/closed", Create::default().ephemeral(&session)).await.unwrap();
    lockd.client.create("/e/left", Create::default().ephemeral(&session)).await.unwrap();
    lockd.client.open("/e/left").await.unwrap().close().await.unwrap();
    closed.close().await.unwrap();
    drop(session);
    let mut events = Vec::new();
    while events.len() < 4 {
        events.extend(
            soon(watch.next()).await.unwrap().into_iter().map(|event| (event.kind, event.kv.unwrap().key)),
        );
    }
    let [closed, left] = ["/e/closed", "/e/left"].map(bytes::Bytes::from);
    assert_eq!(
        events,
        [
            (event::PUT, closed.clone()),
            (event::PUT, left.clone()),
            (event::DELETE, closed),
            (event::DELETE, left)
        ]
    );
}
