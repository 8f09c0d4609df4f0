//! A grant's holder that calls the servers itself, with no mount to hold it back.

use crate::{harness::Cluster, run};
use bytes::Bytes;
use cairn_wire::{
    backup::BackupChange,
    block::{self, Origin},
    chunk_api::{self, Fault, Op, ShardCall},
    cluster,
    draft::{Piece, Right},
    grant::marked_id,
    ids::{ChunkId, ClientId, Inode, SessionId},
    location::Peer,
    master_api::{Change, Detail, Question, Reply, Request, RequestId},
    masters::{CallError, Masters},
    mount_record::Birth,
    node::{AttrChange, Extent, NewNode, Place, RenameMode, View},
    os::OsHost,
    quota::{Claim, Quota},
    redundancy::Redundancy,
    refusal::Refusal,
    rpc::{Credentials, Pool},
    status::MountStatus,
    stripe::Stripe,
    trash::{Asker, Listing},
    version::{Level, Version},
};
use std::{
    cell::Cell,
    os::unix::fs::MetadataExt,
    sync::Arc,
    time::{Duration, Instant},
};

struct Holder {
    id: ClientId,
    pool: Arc<Pool>,
    masters: Masters,
    last_seq: Cell<u64>,
}

impl Holder {
    fn new(cluster: &Cluster, file: &str) -> Holder {
        Holder::with(&cluster::Cluster::load(&cluster.path(file)).unwrap())
    }

    fn with(file: &cluster::Cluster) -> Holder {
        let pool = Pool::new(OsHost::shared(None).unwrap(), Credentials::new(file).unwrap());
        let id = ClientId(marked_id(file.grant_id().unwrap(), rand::random()));
        Holder { id, masters: Masters::new(pool.clone(), file.masters.clone()), pool, last_seq: Cell::new(0) }
    }

    fn next_seq(&self) -> u64 {
        self.last_seq.set(self.last_seq.get() + 1);
        self.last_seq.get()
    }

    async fn call(&self, request: Request) -> Result<Reply, Refusal> {
        self.masters.call(&request).await.map_err(|error| match error {
            CallError::Refused(refusal) => refusal,
            CallError::Denied(why) => Refusal::Invalid(why),
        })
    }

    async fn change(&self, change: Change) -> Result<Option<Inode>, Refusal> {
        let id = RequestId { client: self.id, slot: 0, seq: self.next_seq(), program: 0 };
        match self.call(Request::Change { id, guard: None, change, unsynced: Vec::new() }).await? {
            Reply::Changed { changed, .. } => Ok(changed.node.map(|node| node.inode)),
            other => panic!("{other:?}"),
        }
    }

    async fn view(&self, inode: Inode) -> Result<View, Refusal> {
        let question = Question::View { inode, offset: 0, lease: None, guard: None, level: Level::OWN };
        match self.call(Request::Ask(question)).await? {
            Reply::View(view) => Ok(*view),
            other => panic!("{other:?}"),
        }
    }

    async fn next_chunk(&self, inode: Inode, after: Option<ChunkId>) -> Result<Extent, Refusal> {
        match self
            .call(Request::NextChunk { inode, after, writer: self.id, host: String::new(), guard: None })
            .await?
        {
            Reply::Chunk { open, .. } => open,
            other => panic!("{other:?}"),
        }
    }

    async fn on_chunk(&self, extent: &Extent, op: Op, payload: Vec<u8>) -> Result<Bytes, Fault> {
        let (peer, chunk) = (Peer::from(&extent.replicas[0]), (extent.chunk, &extent.passes[..]));
        Ok(chunk_api::call_with_passes(&self.pool, &peer, chunk, op, payload.into()).await?.1)
    }

    /// All the data that a chunkd gives for the rest of the chunk.
    async fn read_from(&self, extent: &Extent, at: u32) -> Result<Vec<u8>, Fault> {
        let run = self.on_chunk(extent, Op::Read { range: at..u32::MAX }, Vec::new()).await?;
        let blocks = block::headers(&run).unwrap().into_iter();
        Ok(blocks.flat_map(|(at, header)| block::data_at(&header, &run, at).unwrap()).collect())
    }

    async fn append(&self, extent: &Extent, data: &[u8], times: usize) -> Result<(), Fault> {
        let mut blocks = Vec::new();
        for _ in 0..times {
            block::encode(
                &mut blocks,
                Origin { writer: self.id, seq: self.next_seq(), ..Origin::default() },
                data,
            );
        }
        let chain = extent.replicas[1..].iter().map(Peer::from).collect();
        self.on_chunk(extent, Op::Append { chain, after: None, at: None, sync: false }, blocks)
            .await
            .map(drop)
    }
}

fn inode(cluster: &Cluster, path: &str) -> Inode {
    Inode(cluster.mnt.join(path).symlink_metadata().unwrap().ino())
}

/// Files inside and outside `/lab` that share a pack, a block and an open chunk's chunkds.
fn two_teams() -> Cluster {
    let cluster = Cluster::start(&[]);
    run(
        &cluster,
        "mkdir a/lab a/other
        # In one write, so that a slow machine does not send a file in two parts.
        noise() { dd if=/dev/urandom of=a/$1 bs=$2 count=1 iflag=fullblock status=none; }
        for file in other/before lab/packed other/after; do noise $file 20000; done
        noise other/whole 2M; cairn seal a/other/whole; echo small > a/other/small
        python3 -c \"import os; os.copy_file_range(os.open('a/other/whole', 0), os.open('a/lab/part', os.O_CREAT | os.O_WRONLY), 100000, 1000)\"
        echo ours >> a/lab/log; echo theirs >> a/other/log; echo gone > a/other/deleted
        cairn grant lab lab.toml --path /lab --dir data; cairn grant reader reader.toml --path /lab --read-only --dir data",
    );
    cluster
}

/// Every question about a node.
fn questions(inode: Inode) -> Vec<Question> {
    let listing = Listing { path: Bytes::new(), is_deep: true, after: None };
    vec![
        Question::Lookup { place: Place::new(inode, "small"), lease: None, level: Level::OWN },
        Question::View { inode, offset: 0, lease: None, guard: None, level: Level::OWN },
        Question::List { inode, after: Bytes::new(), lease: None, detail: None },
        Question::Xattrs { inode },
        Question::Cuts { inode },
        Question::Rotation { inode, edition: 0 },
        Question::Path { inode },
        Question::Usage { inode },
        Question::Held { inode },
        Question::Limits { inode },
        Question::Trash { asker: Asker { top: inode, uid: 0, groups: Vec::new(), fence: None }, listing },
    ]
}

/// Every change that would use a file or a directory, with `own` as the other file where it takes two.
fn changes(file: Inode, directory: Inode, own: Inode) -> Vec<Change> {
    let (there, here) = (Place::new(directory, "small"), Place::new(Inode::ROOT, "new"));
    let (free, change) =
        (Place::new(directory, "new"), AttrChange { mode: Some(0o777), ..AttrChange::default() });
    let publish = |inode, source| {
        let pieces = [Piece { at: 1 << 30, len: 100, from: Some((source, 0)) }].into();
        Change::Publish { inode, pieces, right: Right::Vacancy, change: AttrChange::default() }
    };
    vec![
        Change::Create { place: free.clone(), node: NewNode::default() },
        Change::CreateUnnamed { like: directory, node: NewNode::default() },
        Change::Link { inode: file, place: here.clone() },
        Change::Link { inode: own, place: free.clone() },
        Change::GiveName { inode: file, place: here.clone() },
        Change::Unlink { place: there.clone() },
        Change::RemoveDirectory { place: there.clone() },
        Change::DeleteSnapshot { place: there.clone() },
        Change::Rename { from: there, to: here.clone(), mode: RenameMode::Replace },
        Change::Rename { from: Place::new(Inode::ROOT, "log"), to: free.clone(), mode: RenameMode::Replace },
        Change::SetAttr { inode: file, change, size: 0 },
        Change::WriteInline { inode: file, blocks: Bytes::new(), change: AttrChange::default() },
        Change::Truncate { inode: file, size: 0 },
        Change::Replace { inode: file, with: own, must_cover: false },
        Change::Replace { inode: own, with: file, must_cover: false },
        Change::SetXattr { inode: file, name: "user.a".into(), value: Some("b".into()), exists: None },
        Change::SetReplicas { inode: file, replicas: Redundancy::of_copies(1) },
        Change::MakeImmutable { inode: file },
        Change::SetLostWrite { inode: file, lost: true },
        Change::SetKeep { inode: directory, seconds: Some(0) },
        Change::Rotate { inode: file, to: here.clone() },
        Change::Rotate { inode: own, to: free.clone() },
        Change::Snapshot { inode: directory, to: here },
        Change::Snapshot { inode: own, to: free },
        Change::SetSchedule { directory, schedule: None },
        Change::ReleasePack { inode: file },
        publish(file, own),
        publish(own, file),
    ]
}

#[tokio::test]
async fn no_name_or_inode_outside_the_grant_is_found() {
    let cluster = two_teams();
    let [own, other, deleted] = ["lab/packed", "other", "other/deleted"].map(|path| inode(&cluster, path));
    let inside = ["lab", "lab/packed", "lab/part", "lab/log"].map(|path| inode(&cluster, path));
    let tree = || run(&cluster, "find a -printf '%p %s %m %n\\n' | sort");
    run(&cluster, "rm a/other/deleted");
    let (before, holder) = (tree(), Holder::new(&cluster, "lab.toml"));
    assert_eq!(holder.view(own).await.unwrap().attr.size, 20_000);
    // The operator's pack is among them.
    for outside in (2..=deleted.0).map(Inode).filter(|inode| !inside.contains(inode)) {
        for question in questions(outside) {
            assert_eq!(
                holder.call(Request::Ask(question.clone())).await.err(),
                Some(Refusal::NotFound),
                "{question:?}"
            );
        }
        for change in changes(outside, other, own) {
            let refusal = holder.change(change.clone()).await.err();
            assert!(
                matches!(refusal, Some(Refusal::NotFound | Refusal::SourceGone)),
                "{change:?}: {refusal:?}"
            );
        }
        assert_eq!(holder.next_chunk(outside, None).await, Err(Refusal::NotFound));
    }
    let places =
        vec![Place::new(other, "small"), Place::new(Inode::ROOT, ".."), Place::new(Inode::ROOT, "other")];
    let described = holder
        .call(Request::Ask(Question::Describe { places, lease: holder.id, detail: Detail::Content }))
        .await;
    assert!(matches!(described, Ok(Reply::Described(found)) if found.is_empty()));
    let list = Question::List { inode: Inode::ROOT, after: Bytes::new(), lease: None, detail: None };
    let listed = holder.call(Request::Ask(list)).await;
    assert!(matches!(listed, Ok(Reply::Page { parent: Inode::ROOT, entries, .. }) if entries.len() == 3));
    let path = holder.call(Request::Ask(Question::Path { inode: own })).await;
    assert!(matches!(path, Ok(Reply::Path(path)) if path == "/packed"));
    assert_eq!(tree(), before);
}

#[tokio::test]
async fn what_is_the_operators_or_a_servers_is_refused() {
    let cluster = two_teams();
    let (mut holder, operator) =
        (Holder::new(&cluster, "lab.toml"), Holder::new(&cluster, "data/cluster.toml"));
    for request in [
        Request::Status,
        Request::Raft { to: 1 },
        Request::Heartbeat(Box::default()),
        Request::AddMaster { id: 7, address: "127.0.0.1:1".into() },
        Request::RemoveMaster { address: "127.0.0.1:1".into() },
        Request::Ask(Question::Grants),
        Request::AwaitRecall { client: operator.id, done: Default::default() },
        Request::KeepAlive {
            client: operator.id,
            session: None,
            open: Vec::new(),
            as_of: Default::default(),
        },
        Request::Suspect { shard: None, chunk: ChunkId(1), server: Default::default(), passes: Vec::new() },
    ] {
        assert_eq!(holder.call(request.clone()).await.err(), Some(Refusal::NotGranted), "{request:?}");
    }
    for change in [
        Change::Revoke { name: "reader".into() },
        Change::SetQuota { inode: Inode::ROOT, quota: Quota::default() },
        Change::Backup(BackupChange::HideCopy { inode: Inode::ROOT }),
        Change::OpenSession { session: SessionId(operator.id.0) },
    ] {
        assert_eq!(holder.change(change.clone()).await, Err(Refusal::NotGranted), "{change:?}");
    }
    holder.id = operator.id;
    assert_eq!(
        holder.change(Change::CreatePack { replicas: Redundancy::of_copies(1) }).await,
        Err(Refusal::NotGranted)
    );

    // A key that the masters have no record of, and one that another cluster has signed.
    let file = cluster::Cluster::load(&cluster.file).unwrap();
    let unrecorded = file.with_grant("lab", false, None).unwrap();
    assert_eq!(Holder::with(&unrecorded).view(Inode::ROOT).await.err(), Some(Refusal::Revoked));
    let mut forged = file.with_new_keys().unwrap().with_grant("lab", false, None).unwrap();
    forged.certificate = file.certificate;
    let answer = tokio::time::timeout(Duration::from_secs(5), Holder::with(&forged).view(Inode::ROOT)).await;
    assert!(!matches!(answer, Ok(Ok(_) | Err(Refusal::Revoked))), "{answer:?}");
}

#[tokio::test]
async fn a_chunkd_gives_no_byte_of_another_file() {
    let cluster = two_teams();
    let (holder, operator) = (Holder::new(&cluster, "lab.toml"), Holder::new(&cluster, "data/cluster.toml"));
    for (own, other) in [("lab/packed", "other/after"), ("lab/part", "other/whole")] {
        let extent = holder.view(inode(&cluster, own)).await.unwrap().extents.remove(0);
        let theirs = operator.view(inode(&cluster, other)).await.unwrap().extents.remove(0);
        assert_eq!(extent.chunk, theirs.chunk);
        assert!(
            holder.read_from(&extent, extent.offset).await.unwrap()
                == std::fs::read(cluster.mnt.join(own)).unwrap()
        );
        for at in [extent.offset - 1, extent.in_chunk().end] {
            assert!(holder.read_from(&extent, at).await.is_err());
        }
        let mut widened = extent.clone();
        widened.passes[0].readable = 0..u32::MAX;
        assert!(holder.read_from(&widened, 0).await.is_err());
        assert!(holder.read_from(&theirs, theirs.offset).await.is_err());
        assert!(Holder::new(&cluster, "reader.toml").read_from(&extent, extent.offset).await.is_err());
        assert!(holder.append(&extent, b"more", 1).await.is_err());
        let fill = Op::Fill { stripe: None, len: 1, sources: Vec::new(), verify: false, sealed: true };
        for op in [Op::Locate, Op::Verify, Op::Freeze { verify: false }, Op::Create { overdraw: true }, fill]
        {
            assert!(holder.on_chunk(&extent, op.clone(), Vec::new()).await.is_err(), "{op:?}");
        }
    }
    let own = holder.next_chunk(inode(&cluster, "lab/log"), None).await.unwrap();
    let theirs = operator.next_chunk(inode(&cluster, "other/log"), None).await.unwrap();
    assert!(holder.append(&Extent { passes: own.passes.clone(), ..theirs }, b"x\n", 1).await.is_err());
    for replicas in [&own.replicas[..1], &own.replicas[1..]] {
        assert!(
            holder.append(&Extent { replicas: replicas.to_vec(), ..own.clone() }, b"x\n", 1).await.is_err()
        );
    }
    let impostor = Holder { id: operator.id, ..Holder::new(&cluster, "lab.toml") };
    assert!(impostor.append(&own, b"x\n", 1).await.is_err());
    holder.append(&own, b"direct\n", 1).await.unwrap();
    assert_eq!(run(&cluster, "cat a/lab/log a/other/log"), "ours\ndirect\ntheirs\n");
}

#[tokio::test]
async fn a_read_only_grant_changes_nothing() {
    let cluster = two_teams();
    let (reader, log) = (Holder::new(&cluster, "reader.toml"), inode(&cluster, "lab/log"));
    for change in changes(log, Inode::ROOT, inode(&cluster, "lab/packed"))
        .into_iter()
        .chain([Change::CreatePack { replicas: Redundancy::of_copies(1) }])
    {
        assert_eq!(reader.change(change.clone()).await, Err(Refusal::ReadOnlyGrant), "{change:?}");
    }
    assert_eq!(reader.next_chunk(log, None).await, Err(Refusal::ReadOnlyGrant));
    let mut open = reader.view(log).await.unwrap().open.unwrap();
    assert_eq!(reader.read_from(&open, 0).await.unwrap(), b"ours\n");
    assert!(reader.append(&open, b"x\n", 1).await.is_err());
    open.passes[0].may_write = true;
    assert!(reader.append(&open, b"x\n", 1).await.is_err());
    assert_eq!(run(&cluster, "cat a/lab/log"), "ours\n");
}

#[tokio::test]
async fn a_file_that_has_left_the_grant_takes_no_append_and_gives_no_later_byte() {
    let cluster = two_teams();
    let holder = Holder::new(&cluster, "lab.toml");
    for (leave, name) in [
        ("mv a/lab/inner/log a/moved", "moved"),
        ("ln a/lab/inner/log a/linked; rm a/lab/inner/log", "linked"),
        ("mv a/lab/inner a/", "inner/log"),
    ] {
        run(&cluster, "mkdir -p a/lab/inner; echo ours >> a/lab/inner/log");
        let log = inode(&cluster, "lab/inner/log");
        let to_write = holder.next_chunk(log, None).await.unwrap();
        let to_read = holder.view(log).await.unwrap().open.unwrap();
        holder.append(&to_write, b"inside\n", 1).await.unwrap();

        run(&cluster, &format!("{leave}; echo later >> a/{name}"));
        assert!(holder.append(&to_write, b"outside\n", 1).await.is_err(), "{leave}");
        assert_eq!(holder.read_from(&to_read, 0).await.unwrap(), b"ours\ninside\n", "{leave}");
        assert_eq!(run(&cluster, &format!("cat a/{name}")), "ours\ninside\nlater\n");
    }
}

#[tokio::test]
async fn no_file_leaves_a_grant_while_it_has_a_mount_that_is_too_old_to_report_its_writes() {
    let cluster = two_teams();
    let holder = Holder::new(&cluster, "lab.toml");
    let client = holder.id;
    let version = Version { release: "0.6.0".into(), level: Level::SHARING };
    let mount = MountStatus { host: "old".into(), point: "/lab".into(), version, ..MountStatus::default() };
    let keep_alive =
        Request::KeepAlive { client, session: None, open: Vec::new(), as_of: Default::default() };
    holder.call(Request::Mounted { client, mount: mount.clone(), birth: None }).await.unwrap();
    holder.call(keep_alive).await.unwrap();
    run(
        &cluster,
        "fails 'resource busy' 'mv a/lab/log a/'; grep '/lab on old .* is older than 0.7.0' data/logs/mount.log",
    );
    let mount = MountStatus { has_ended: true, ..mount };
    holder.call(Request::Mounted { client, mount, birth: None }).await.unwrap();
    run(&cluster, "mv a/lab/log a/");
}

#[tokio::test]
async fn a_holder_hears_of_no_mount_outside_its_grant_and_cannot_report_one_dead() {
    let cluster = two_teams();
    run(&cluster, "cairn grant other other.toml --dir data");
    let [first, second, other] =
        ["lab.toml", "lab.toml", "other.toml"].map(|file| Holder::new(&cluster, file));
    let announce = async |holder: &Holder| {
        let mount = MountStatus { host: "shared".into(), version: Version::own(), ..MountStatus::default() };
        match holder.call(Request::Mounted { client: holder.id, mount, birth: Birth::own() }).await {
            Ok(Reply::Suspects(suspects)) => Vec::from_iter(suspects.into_iter().map(|(client, _)| client)),
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(announce(&other).await, []);
    assert_eq!(announce(&first).await, []);
    assert_eq!(announce(&second).await, [first.id]);
    let refused = second.call(Request::MountsDied { clients: vec![first.id, other.id] }).await;
    assert_eq!(refused.err(), Some(Refusal::NotGranted));
}

#[tokio::test]
async fn a_user_gets_nothing_by_number_that_is_closed_to_it_by_name() {
    let cluster = Cluster::start(&[]);
    run(
        &cluster,
        "install -d -m 700 a/closed; echo 1 > a/closed/file; echo 2 > a/closed/deleted; echo 3 > a/small; echo 4 >> a/log
        head -c 20000 /dev/urandom > a/packed; chmod 600 a/small a/log a/packed; install -o 66 /dev/null a/own
        cairn grant ann ann.toml --as 66:77 --dir data",
    );
    let closed = ["closed/file", "closed/deleted"].map(|path| inode(&cluster, path));
    run(&cluster, "rm a/closed/deleted");
    let holder = Holder::new(&cluster, "ann.toml");
    for file in closed {
        assert_eq!(holder.view(file).await.err(), Some(Refusal::Denied));
    }
    for file in ["small", "log", "packed"].map(|path| inode(&cluster, path)) {
        let view = holder.view(file).await.unwrap();
        assert!(view.is_unreadable && view.inline.is_empty() && view.extents.is_empty());
        if let Some(open) = view.open {
            assert!(holder.read_from(&open, 0).await.is_err());
        }
        for change in changes(file, inode(&cluster, "closed"), inode(&cluster, "own")) {
            assert!(holder.change(change.clone()).await.is_err(), "{change:?}");
        }
    }
}

#[tokio::test]
async fn passes_end_with_their_grant_even_on_a_chunkd_that_hears_from_no_master() {
    let cluster = two_teams();
    let log = inode(&cluster, "lab/log");
    let is_shut_out = async |holder: &Holder, open: &Extent| {
        let began = Instant::now();
        while holder.read_from(open, 0).await.is_ok() && began.elapsed() < crate::harness::PATIENCE {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        holder.read_from(open, 0).await.is_err()
    };
    let [holder, reader] = ["lab.toml", "reader.toml"].map(|file| Holder::new(&cluster, file));
    let (own, readers) =
        (holder.view(log).await.unwrap().open.unwrap(), reader.view(log).await.unwrap().open.unwrap());
    holder.read_from(&own, 0).await.unwrap();
    cluster.admin(&["revoke", "lab"]);
    assert_eq!(holder.view(log).await.err(), Some(Refusal::Revoked));
    assert!(is_shut_out(&holder, &own).await);
    reader.read_from(&readers, 0).await.unwrap();
    let leader = cluster.leader();
    leader.signal(libc::SIGSTOP);
    assert!(is_shut_out(&reader, &readers).await);
    leader.signal(libc::SIGCONT);
}

#[tokio::test]
async fn a_writer_that_asks_for_no_allowance_is_stopped_at_the_ceiling() {
    let cluster = two_teams();
    run(&cluster, "cairn rotate a/lab/log a/old; cairn quota a/lab --bytes 10M");
    let (holder, log) = (Holder::new(&cluster, "lab.toml"), inode(&cluster, "lab/log"));
    let pack =
        holder.change(Change::CreatePack { replicas: Redundancy::of_copies(3) }).await.unwrap().unwrap();
    let (mut chunks, mut last) = (0, [None, None]);
    let refusal = loop {
        let open = match holder.next_chunk([log, pack][chunks % 2], last[chunks % 2]).await {
            Ok(open) => open,
            Err(refusal) => break refusal,
        };
        drop(holder.append(&open, &[0; 512 << 10], 120).await);
        (last[chunks % 2], chunks) = (Some(open.chunk), chunks + 1);
        assert!(chunks <= 5, "it has written 300 MiB");
    };
    assert_eq!((refusal, chunks), (Refusal::NoSpace, 5));
}

#[tokio::test]
async fn a_change_that_no_follower_could_take_is_refused() {
    let cluster = Cluster::start(&["--masters", "3"]);
    run(&cluster, "cairn grant all all.toml --dir data");
    let value = Some(vec![7; 9 << 20].into());
    let change = Change::SetXattr { inode: Inode::ROOT, name: "user.a".into(), value, exists: None };
    assert!(matches!(Holder::new(&cluster, "all.toml").change(change).await, Err(Refusal::Invalid(_))));
    cluster.admin(&["revoke", "all"]);
}

#[tokio::test]
async fn a_holder_neither_revives_its_trash_past_its_quota_nor_holds_its_neighbours_room() {
    let cluster = two_teams();
    run(&cluster, "cairn quota a --bytes 100M; cairn quota a/lab --bytes 10M; fill a/lab/first 6");
    let (holder, first, log) =
        (Holder::new(&cluster, "lab.toml"), inode(&cluster, "lab/first"), inode(&cluster, "lab/log"));
    run(&cluster, "rm a/lab/first; fill a/lab/second 6");
    let place = Place::new(Inode::ROOT, "again");
    for change in
        [Change::Rotate { inode: first, to: place.clone() }, Change::GiveName { inode: first, place }]
    {
        assert_eq!(holder.change(change).await, Err(Refusal::OverQuota));
    }
    let key = holder.view(log).await.unwrap().scope.key;
    let claim = Claim { client: holder.id, key, outstanding: u64::MAX, file: Some(log), need: 0 };
    for _ in 0..2 {
        holder.call(Request::Allow(claim)).await.unwrap();
    }
    run(&cluster, "fill a/other/large 60");
}

#[tokio::test]
async fn a_holder_gets_only_its_own_bytes_from_shards_whether_they_are_read_or_rebuilt() {
    let cluster = Cluster::start(&["--replicas", "2+1"]);
    run(
        &cluster,
        "mkdir a/lab a/other; head -c 1M /dev/urandom > noise
        # In one write, since a slow writer would put the start of the file into a pack.
        dd if=noise of=a/other/all bs=1M status=none; cairn seal a/other/all
        python3 -c 'import os; os.copy_file_range(os.open(\"a/other/all\", 0), os.open(\"a/lab/own\", 65), 300000, 1000)'
        cairn grant lab lab.toml --path /lab --dir data",
    );
    cluster.wait_for_status("the chunk to be encoded", |status| status["coding"]["chunks"] == 1);
    let holder = Holder::new(&cluster, "lab.toml");
    let own = holder.view(inode(&cluster, "lab/own")).await.unwrap().extents.remove(0);
    let stripe = own.stripe.as_deref().unwrap().clone();
    let data_from = async |number: usize, op: Op| {
        let at = Extent { replicas: vec![stripe.shards[number].location.clone()], ..own.clone() };
        let run = holder.on_chunk(&at, op, Vec::new()).await?;
        let blocks = block::headers(&run).unwrap().into_iter();
        Ok::<Vec<u8>, Fault>(
            blocks.flat_map(|(at, header)| block::data_at(&header, &run, at).unwrap()).collect(),
        )
    };
    let about = |number: usize, call| Op::Shard { id: stripe.id(number), call };
    let recover = |range, stripe: &Stripe| Op::Recover { range, stripe: Box::new(stripe.clone()) };
    let noise = std::fs::read(cluster.path("noise")).unwrap();
    assert!(
        data_from(0, about(0, ShardCall::Read { range: 1000..u32::MAX })).await.unwrap()
            == noise[1000..301_000]
    );
    assert!(data_from(2, recover(1000..u32::MAX, &stripe)).await.unwrap() == noise[1000..301_000]);

    let mut elsewhere = stripe.clone();
    elsewhere.shards.swap(0, 1);
    let refused = [
        (0, about(0, ShardCall::Read { range: 0..1000 })),
        (0, about(0, ShardCall::Locate)),
        (0, about(0, ShardCall::Manifest)),
        (2, about(2, ShardCall::Body { range: 1000..2000 })),
        (2, recover(301_000..302_000, &stripe)),
        (2, recover(1000..2000, &elsewhere)),
    ];
    for (number, op) in refused {
        let answer = data_from(number, op.clone()).await.map(drop);
        assert_eq!(answer, Err(Fault::Failed("the grant does not allow this call".into())), "{op:?}");
    }
}
