//! The calls that a master takes.

use super::{join, split, wire};
use crate::{
    bench::{self, Bench, CHUNKD, MASTER, SERVER},
    target::{ALLOWANCE, Target},
};
use bytes::Bytes;
use cairn_simulation::disk::SimDisk;
use cairn_wire::{
    block::{self, Origin},
    codec,
    draft::{Piece, Right},
    ids::{ChunkId, ClientId, Era, Inode, ServerId, SessionId},
    master_api::{Answer, Change, Detail, Heartbeat, Load, Question, Reply, Request, RequestId, Role, Wish},
    masters::Masters,
    mount_record::Birth,
    node::{AttrChange, INLINE_CHUNK, Kind, Lock, LockFamily, LockMode, NewNode, Place, RenameMode},
    redundancy::Redundancy,
    status::{MountStatus, Schedule},
    trash::{Action, Asker, ItemId, Listing, Restoring},
    version::Level,
};
use std::time::Duration;
use tokio::time::{sleep, timeout};

const CLIENT: ClientId = ClientId(3);
const SESSION: SessionId = SessionId(4);
const DIRECTORY: Inode = Inode(2);
const FILE: Inode = Inode(3);
const KEEP_SECONDS: u64 = 60;

fn place(name: &str) -> Place {
    Place::new(DIRECTORY, name)
}

fn lock() -> Lock {
    Lock {
        session: SESSION,
        owner: 1,
        family: LockFamily::Fcntl,
        mode: LockMode::Exclusive,
        first: 2,
        last: 9,
        pid: 1,
    }
}

/// Short stories that between them have every kind of call. Each starts by making `DIRECTORY` and `FILE`.
pub fn stories() -> Vec<Vec<Request>> {
    let mut seq = 0;
    let mut change = |change| {
        seq += 1;
        Request::Change {
            id: RequestId { client: CLIENT, slot: 0, seq, program: 0 },
            guard: None,
            change,
            unsynced: Vec::new(),
        }
    };
    let (inode, lease, chunk, server) = (FILE, Some(CLIENT), ChunkId(1_800_000_000 << 30), ServerId(SERVER));
    let directory = NewNode { kind: Kind::Directory, ..NewNode::default() };
    let start = [
        change(Change::Create { place: Place::new(Inode::ROOT, "d"), node: directory }),
        change(Change::Create { place: place("f"), node: NewNode::default() }),
    ];
    let small = || block::encode_placed(INLINE_CHUNK, Origin::default(), b"small").into();
    let asker = || Asker { top: Inode::ROOT, uid: 0, groups: vec![7], fence: None };
    let trash = |action| Change::Trash { asker: asker(), action };
    let item = |number| ItemId { keep_seconds: KEEP_SECONDS, number };
    let link = NewNode { kind: Kind::Symlink, target: "f".into(), ..NewNode::default() };
    let load = Load { free_bytes: 1 << 30, used_bytes: 1 << 20, ..Load::default() };
    let beat = Heartbeat { server: ServerId(8), address: CHUNKD.into(), load, ..Heartbeat::default() };
    let schedule = Some(Schedule { source: inode, every_seconds: 1, keep: 1 });
    let birth = || Birth { machine: Some(1), boot: 2, namespaces: 3, ticks: 4 };
    let pack = Inode(4);
    let publish = |right, at, from| Change::Publish {
        inode,
        pieces: [Piece { at, len: 20, from }].into(),
        right,
        change: AttrChange::default(),
    };
    let stories = [
        vec![
            change(Change::Link { inode, place: place("g") }),
            change(Change::Create { place: place("l"), node: link }),
            change(Change::Rename { from: place("g"), to: place("l"), mode: RenameMode::Exchange }),
            Request::Ask(Question::Lookup { place: place("g"), lease, level: Level::FIRST }),
            Request::Ask(Question::List { inode: DIRECTORY, after: "f".into(), lease: None, detail: None }),
            Request::Ask(Question::List {
                inode: DIRECTORY,
                after: "".into(),
                lease: Some(CLIENT),
                detail: Some(Detail::Content),
            }),
            Request::Ask(Question::Describe {
                places: vec![Place::new(DIRECTORY, "f")],
                lease: CLIENT,
                detail: Detail::Attributes,
            }),
            Request::Ask(Question::Path { inode }),
            change(Change::Unlink { place: place("f") }),
            change(Change::RemoveDirectory { place: Place::new(Inode::ROOT, "d") }),
        ],
        vec![
            change(Change::WriteInline { inode, blocks: small(), change: AttrChange::default() }),
            change(Change::Truncate { inode, size: 100 }),
            change(Change::SetAttr {
                inode,
                change: AttrChange { mtime: Some(Default::default()), ..Default::default() },
                size: 100,
            }),
            Request::Ask(Question::View { inode, offset: 7, lease, guard: None, level: Level::OWN }),
            change(Change::CreateUnnamed { like: inode, node: NewNode::default() }),
            change(Change::GiveName { inode, place: cairn_wire::node::Place::new(Inode::ROOT, "named") }),
            change(Change::Replace { inode: Inode(4), with: inode, must_cover: true }),
            change(Change::Rotate { inode: Inode(4), to: place("old") }),
            change(Change::MakeImmutable { inode }),
        ],
        vec![
            change(Change::SetXattr {
                inode,
                name: "user.a".into(),
                value: Some("b".into()),
                exists: Some(false),
            }),
            Request::Ask(Question::Xattrs { inode }),
            change(Change::SetReplicas { inode, replicas: Redundancy::of_copies(2) }),
            change(Change::Snapshot { inode: DIRECTORY, to: place("s") }),
            change(Change::DeleteSnapshot { place: place("s") }),
            change(Change::SetSchedule { directory: DIRECTORY, schedule }),
        ],
        vec![
            change(Change::ClaimDraft {
                inode,
                author: CLIENT,
                size: Some(0),
                is_mappable: true,
                is_writing: true,
            }),
            change(Change::CreatePack { replicas: Redundancy::of_copies(1) }),
            Request::NextChunk {
                inode: pack,
                after: None,
                writer: CLIENT,
                host: "bench".into(),
                guard: None,
            },
            change(publish(Right::Vacancy, 10, Some((pack, 3)))),
            change(publish(Right::Revision { old_size: 30, size: 40 }, 15, None)),
            change(Change::EndDraft { inode, holder: CLIENT, keeps_mapping: true }),
            change(publish(Right::Mapping, 0, Some((inode, 5)))),
            Request::DraftAnswer { number: (Era(1), 1), is_mapped: false },
            change(Change::ReleasePack { inode: pack }),
        ],
        vec![
            change(Change::OpenSession { session: SESSION }),
            change(Change::Lock { inode, lock: lock() }),
            Request::Ask(Question::Conflict { inode, lock: Lock { owner: 2, ..lock() }, wait: false }),
            Request::KeepAlive {
                client: CLIENT,
                session: Some(SESSION),
                open: vec![inode],
                as_of: Default::default(),
            },
            Request::Promise(Wish {
                client: CLIENT,
                replicas: Redundancy::of_copies(3),
                taken: 9,
                settled: 4,
                need: 1,
                want: 99,
            }),
            Request::AwaitRecall { client: CLIENT, done: (Era(1), 1) },
        ],
        vec![
            Request::NextChunk { inode, after: None, writer: CLIENT, host: "bench".into(), guard: None },
            Request::Suspect { shard: None, chunk, server, passes: Vec::new() },
            Request::Closing { inode },
            Request::Heartbeat(Box::new(Heartbeat {
                damaged: vec![chunk],
                unused: vec![chunk],
                hot: vec![chunk],
                ..beat
            })),
            Request::Seal { inode, chunk, writer: CLIENT },
            change(Change::SetRole { server, role: Role::Draining }),
            Request::Ask(Question::Cuts { inode }),
            Request::Ask(Question::Space),
        ],
        vec![
            change(Change::SetKeep { inode: DIRECTORY, seconds: Some(KEEP_SECONDS) }),
            change(Change::WriteInline { inode, blocks: small(), change: AttrChange::default() }),
            change(Change::Truncate { inode, size: 0 }),
            change(trash(Action::Refill { id: item(1), inode })),
            change(Change::Unlink { place: place("f") }),
            Request::Ask(Question::Trash {
                asker: asker(),
                listing: Listing { path: "d".into(), is_deep: true, after: Some(("d/a".into(), 1)) },
            }),
            change(trash(Action::Restore(vec![Restoring {
                id: item(2),
                to: "d/g".into(),
                rewinds_parent: true,
            }]))),
            change(Change::Unlink { place: place("g") }),
            change(trash(Action::Discard(vec![item(3)]))),
        ],
        vec![
            Request::Mounted { client: CLIENT, mount: MountStatus::default(), birth: Some(birth()) },
            Request::Mounted {
                client: ClientId(CLIENT.0 + 1),
                mount: MountStatus::default(),
                birth: Some(birth()),
            },
            Request::MountsDied { clients: vec![CLIENT] },
        ],
        vec![
            Request::Identify,
            Request::Raft { to: 1 },
            Request::AddMaster { id: 1, address: "other:1".into() },
            Request::RemoveMaster { address: MASTER.into() },
        ],
    ];
    stories.map(|story| [&start[..], &story].concat()).into()
}

pub async fn status(bench: &Bench) -> Option<Reply> {
    let masters = Masters::new(bench.pool(), vec![MASTER.into()]);
    timeout(Duration::from_secs(5), masters.call(&Request::Status)).await.ok()?.ok()
}

/// Starts a master and a chunkd, sends the calls, and says whether any was carried out.
pub async fn tell(bench: &Bench, disk: &SimDisk, story: impl IntoIterator<Item = Request>) -> bool {
    bench.start_master(disk).await.expect("the disk is empty");
    bench.start_chunkd(&SimDisk::default()).await.expect("the disk is empty");
    status(bench).await.expect("a lone master leads");
    let (pool, mut any) = (bench.pool(), false);
    sleep(Duration::from_millis(100)).await;
    for request in story {
        let answer = pool.call::<Answer, _>(MASTER, 0, &request, Bytes::new());
        // A wait for a recall is long, and ends only itself.
        if let Ok(answer) = timeout(Duration::from_secs(2), answer).await {
            any |= answer.expect("every well-formed call is answered").0.is_ok();
        }
    }
    any
}

pub const CALLS: Target = Target {
    name: "master-calls",
    examples: || stories().iter().map(|story| join(story.iter().map(codec::encode))).collect(),
    mend: |input| wire::mend_blocks(input, INLINE_CHUNK),
    run: |input| {
        bench::run(async |bench| {
            let story = split(input).into_iter().filter_map(|part| codec::decode(part).ok());
            let any = tell(&bench, &SimDisk::default(), story).await;
            // Background work meets whatever the calls left behind.
            sleep(Duration::from_millis(2100)).await;
            status(&bench).await.expect("the master still serves");
            any
        })
    },
    allowance: ALLOWANCE,
};
