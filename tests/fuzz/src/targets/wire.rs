//! Blocks, frames, messages, the handshake and the files of a cluster and of a grant.

use super::{chunkd, master, positions, scratch, word};
use crate::{
    bench::{self, CHUNKD, CLUSTER, CREDENTIALS},
    target::{ALLOWANCE, Target},
};
use bytes::Bytes;
use cairn_simulation::disk::SimDisk;
use cairn_wire::{
    block::{self, HEADER_BYTES, Header, Origin},
    chunk_api::{self, Fault, Holding, Summary},
    cluster::Cluster,
    codec,
    grant::User,
    host::{Host, Socket},
    ids::{ChunkId, ClientId, Inode, ServerId},
    location::Location,
    master_api::{self, Answer, Failure, Reply},
    node::{Attr, Entry, Extent, Kind, View},
    refusal::Refusal,
    rpc::frame::{self, Outgoing},
    status::Status,
};
use futures::executor::block_on;
use serde::{Serialize, de::DeserializeOwned};
use std::time::{Duration, SystemTime};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub const CHUNK: ChunkId = ChunkId(5);

/// A run of blocks from offset 0 of `CHUNK`, one of them compressed.
pub fn blocks() -> Vec<u8> {
    let (mut run, mut offset) = (Vec::new(), 0);
    for (seq, data) in (1..).zip([b"one line\n".to_vec(), b"many lines\n".repeat(60), vec![0xb1; 40]]) {
        let start = run.len();
        block::encode(&mut run, Origin { writer: ClientId(3), seq, ..Origin::default() }, &data);
        block::place(&mut run[start..], CHUNK, offset);
        offset += data.len() as u32;
    }
    run
}

/// Gives everything that looks like a block the right hash, and a place in `chunk`.
pub fn mend_blocks(bytes: &mut [u8], chunk: ChunkId) {
    for at in positions(bytes, b"\xb1Blk").into_iter().rev() {
        let (Some(offset), Some(len)) = (word(bytes, at + 8), word(bytes, at + 72)) else { continue };
        if let Some(block) = bytes.get_mut(at..at + HEADER_BYTES + len) {
            let hash = blake3::hash(&block[44..]);
            block[12..44].copy_from_slice(hash.as_bytes());
            block::place(block, chunk, offset as u32);
        }
    }
}

/// Unpacks every sound block, and says how many there are.
pub fn unpack(run: &Bytes) -> usize {
    let unpacks = |(at, header): &(usize, Header)| {
        assert_eq!(Header::verify(CHUNK, &run[*at..]), Ok(*header));
        let _shown_by_stat = SystemTime::from(header.origin.time);
        let data = block::data(header, &run.slice(at..));
        data.inspect(|data| assert_eq!(data.len(), header.raw_len as usize)).is_ok()
    };
    block::salvage(CHUNK, run).into_iter().filter(unpacks).count()
}

pub const BLOCKS: Target = Target {
    name: "blocks",
    examples: || vec![blocks()],
    mend: |input| mend_blocks(input, CHUNK),
    run: |input| {
        if let Ok(headers) = block::headers(input) {
            assert_eq!(headers.iter().map(|(_, header)| header.size()).sum::<usize>(), input.len());
        }
        unpack(&Bytes::copy_from_slice(input)) > 0
    },
    allowance: ALLOWANCE,
};

pub fn framed(call: u64, message: &impl Serialize, payload: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    block_on(Outgoing::new(call, message, Bytes::copy_from_slice(payload)).write(&mut out))
        .expect("it is memory");
    out
}

fn some_frames() -> Vec<u8> {
    chunkd::calls()
        .iter()
        .zip(1..)
        .flat_map(|((request, payload), call)| framed(call, request, payload))
        .collect()
}

pub const FRAMES: Target = Target {
    name: "frames",
    examples: || vec![framed(1, &"message", b"payload"), framed(frame::BEAT, &(), b""), some_frames()],
    mend: |_| {},
    run: |input| {
        let (mut rest, mut taken) = (input, 0);
        while let Ok(incoming) = block_on(frame::read(&mut rest, || {})) {
            taken += 16 + incoming.message.len() + incoming.payload.len();
            assert_eq!(taken + rest.len(), input.len());
        }
        taken > 0
    },
    allowance: ALLOWANCE,
};

fn replies() -> Vec<Vec<u8>> {
    let location = Location {
        server: ServerId(1),
        address: CHUNKD.into(),
        host: "h".into(),
        rack: "r".into(),
        up: true,
    };
    let extent = Extent {
        start: 9,
        len: 70,
        chunk: CHUNK,
        replicas: vec![location; 2],
        stripe: None,
        offset: 3,
        passes: Vec::new(),
    };
    let view = View {
        scope: Default::default(),
        is_unreadable: false,
        attr: Attr::default(),
        stamped: Some(4),
        inline: blocks().into(),
        extents: vec![extent.clone()],
        covers: 0..79,
        open: Some(extent.clone()),
        leased: true,
        sole_writer: false,
        draft: None,
        level: Default::default(),
    };
    let status = Status {
        masters: vec![Default::default()],
        chunkds: vec![Default::default()],
        jobs: vec![Default::default()],
        notes: vec!["a note".into()],
        ..Status::default()
    };
    let entries = vec![Entry { name: "name".into(), inode: Inode(2), kind: Kind::Symlink }];
    let from_master: [Answer; _] = [
        Ok(Reply::View(Box::new(view))),
        Ok(Reply::Page { entries, more: true, parent: Inode::ROOT, leased: true, described: Vec::new() }),
        Ok(Reply::Xattrs(vec![("user.a".into(), "b".into())])),
        Ok(Reply::Changed {
            changed: Box::default(),
            stale: vec![Inode(2)],
            view: None,
            listings: vec![Inode(1)],
        }),
        Ok(Reply::Chunk { mark: Default::default(), open: Ok(extent) }),
        Ok(Reply::Recall(Default::default())),
        Ok(Reply::Orders {
            grants: None,
            namespace: 1,
            delete: vec![CHUNK],
            masters: CLUSTER.masters.clone(),
            position: Default::default(),
        }),
        Ok(Reply::Status(Box::new(status))),
        Err(Failure::NotLeader(Some("elsewhere:1".into()))),
        Err(Refusal::Later("busy".into()).into()),
    ];
    let summary = Summary { writers: [(ClientId(3), Default::default())].into(), ..Summary::default() };
    let from_chunkd = [
        Ok(chunk_api::Reply::Holding(Holding { ranges: vec![0..4, 8..9], synced: 4, ..Holding::default() })),
        Ok(chunk_api::Reply::Filled { summary, whole: true }),
        Err(Fault::WrongOffset { len: 3 }),
    ];
    from_master
        .iter()
        .map(codec::encode_message)
        .chain(from_chunkd.iter().map(codec::encode_message))
        .collect()
}

/// Whatever decodes must encode to something that decodes the same.
fn round_trip<T: Serialize + DeserializeOwned>(input: &[u8]) -> bool {
    let Ok(encoded) = codec::decode::<T>(input).map(|value| codec::encode_message(&value)) else {
        return false;
    };
    assert_eq!(codec::encode_message(&codec::decode::<T>(&encoded).expect("we encoded it")), encoded);
    true
}

pub const MESSAGES: Target = Target {
    name: "messages",
    examples: || {
        let to_chunkd = chunkd::calls().into_iter().map(|(request, _)| codec::encode_message(&request));
        let to_master =
            master::stories().into_iter().flatten().map(|request| codec::encode_message(&request));
        to_chunkd.chain(to_master).chain(replies()).collect()
    },
    mend: |_| {},
    run: |input| {
        round_trip::<master_api::Request>(input)
            | round_trip::<Answer>(input)
            | round_trip::<chunk_api::Request>(input)
            | round_trip::<Result<chunk_api::Reply, Fault>>(input)
    },
    allowance: ALLOWANCE,
};

/// What a caller sends first. It holds no secret.
pub fn hello() -> Vec<u8> {
    [&b"CAIRNRPC\x02\0\0\0"[..], blake3::hash(CLUSTER.id.as_bytes()).as_bytes(), &[7; 32]].concat()
}

/// The most that a server says to a caller that has not proved itself: a verdict, a challenge and a proof.
pub const WELCOME_BYTES: usize = 65;

/// Sends bytes to a server, and returns all that it says in the next ten seconds, and whether it hung up.
async fn converse(socket: impl Socket, bytes: &[u8]) -> (Vec<u8>, bool) {
    let (mut reader, mut writer) = tokio::io::split(socket);
    let mut heard = Vec::new();
    let both = async { tokio::join!(writer.write_all(bytes), reader.read_to_end(&mut heard)) };
    let hung_up = tokio::time::timeout(Duration::from_secs(10), both).await.is_ok();
    (heard, hung_up)
}

/// The bytes are the first on the connection.
pub async fn converse_as_stranger(host: &dyn Host, address: &str, bytes: &[u8]) -> (Vec<u8>, bool) {
    converse(host.connect(address).await.expect("it listens").socket, bytes).await
}

/// The bytes follow a sound handshake.
pub async fn converse_as_member(host: &dyn Host, address: &str, bytes: &[u8]) -> (Vec<u8>, bool) {
    converse(CREDENTIALS.dial(host, address).await.expect("it lets a member in"), bytes).await
}

pub const CONNECTION: Target = Target {
    name: "connection",
    examples: || vec![some_frames(), [hello(), vec![0; 32], some_frames()].concat()],
    // Now and then, the start of a TLS handshake.
    mend: |input| {
        if crc32fast::hash(input).is_multiple_of(8) {
            input.splice(..0, [0x16, 3, 1, 0, 64, 1, 0, 0, 60, 3, 3]);
        }
    },
    run: |input| {
        bench::run(async |bench| {
            bench.start_chunkd(&SimDisk::default()).await.expect("the disk is empty");
            let (heard, hung_up) = converse_as_stranger(&bench, CHUNKD, input).await;
            assert!(heard.first() != Some(&0) || heard.len() == WELCOME_BYTES, "a stranger is answered");
            assert!(hung_up, "a stranger keeps its connection");
            let (_, hung_up) = converse_as_member(&bench, CHUNKD, input).await;
            heard.len() == WELCOME_BYTES || !hung_up
        })
    },
    allowance: ALLOWANCE,
};

fn saved(cluster: &Cluster) -> Vec<u8> {
    let directory = scratch();
    let path = directory.path().join("cluster.toml");
    cluster.save(&path).and_then(|()| std::fs::read(&path)).expect("it can be written")
}

/// A file that is accepted must be saved as one that is accepted too, and that says the same.
fn load_cluster(input: &[u8]) -> bool {
    let Ok(cluster) = Cluster::parse(&String::from_utf8_lossy(input)) else { return false };
    assert!((1..=cluster.replicas.copies()).contains(&cluster.min_replicas));
    assert_eq!(cluster.grant_id().expect("it was checked").is_some(), cluster.check_is_operators().is_err());
    let file = saved(&cluster);
    assert_eq!(saved(&Cluster::parse(&String::from_utf8_lossy(&file)).expect("we saved it")), file);
    true
}

pub const CLUSTER_FILE: Target = Target {
    name: "cluster-file",
    examples: || vec![saved(&CLUSTER)],
    mend: |_| {},
    run: load_cluster,
    allowance: ALLOWANCE,
};

pub const GRANT_FILE: Target = Target {
    name: "grant-file",
    examples: || {
        let granted = |user| saved(&CLUSTER.with_grant("team", true, user).expect("it is the operator's"));
        vec![granted(None), granted(Some(User { uid: 1000, gid: 100 }))]
    },
    ..CLUSTER_FILE
};
