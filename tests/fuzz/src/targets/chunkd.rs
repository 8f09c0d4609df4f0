//! A chunkd's files, and the calls that it takes.

use super::{
    join, read_file, split,
    wire::{self, CHUNK},
    word, write_file,
};
use crate::{
    bench::{self, CHUNKD, SERVER},
    target::{ALLOWANCE, Target},
};
use bytes::Bytes;
use cairn_simulation::disk::SimDisk;
use cairn_wire::{
    chunk_api::{self, Encoding, Fault, Op, Part, Reply, Request, ShardCall},
    codec::{self, checksum},
    ids::{ChunkId, ServerId},
    location::{Location, Peer},
    redundancy::Code,
    rpc::Pool,
    stripe::{BODY_AT, Shard, Stripe},
};

/// The data in `wire::blocks`.
const LEN: u32 = 709;
/// The first parity that a process works out makes a multiplication table of this size, whatever the input.
const CODING_ALLOWANCE: usize = 8 << 20;

pub fn peer() -> Peer {
    Peer { server: ServerId(SERVER), address: CHUNKD.into() }
}

/// The first shard of `stripe`.
const SHARD: ChunkId = ChunkId(20);

/// Under 2+1, with every shard on the one chunkd.
fn stripe() -> Box<Stripe> {
    let Peer { server, address } = peer();
    let location = Location { server, address, host: String::new(), rack: String::new(), up: true };
    let (code, shards) =
        (Code::new(2, 1).expect("it is a code"), vec![Shard { location, is_damaged: false }; 3]);
    Box::new(Stripe { code, first: SHARD, ends: vec![9, LEN], shards })
}

fn rebuild() -> Op {
    Op::Shard { id: SHARD, call: ShardCall::Rebuild { stripe: stripe(), accepts_gaps: false } }
}

async fn call(pool: &Pool, chunk: ChunkId, op: Op) -> Result<(Reply, Bytes), Fault> {
    chunk_api::call(pool, &peer(), chunk, op, Bytes::new()).await
}

/// A replica's life, with every kind of call.
pub fn calls() -> Vec<(Request, Vec<u8>)> {
    let (other, Stripe { code, first, .. }) = (ChunkId(6), *stripe());
    let encoding =
        Encoding { len: LEN, sources: vec![peer()], stripe: None, code, first, holders: vec![peer(); 3] };
    let calls = [
        (CHUNK, Op::Create { overdraw: false }, vec![]),
        (CHUNK, Op::Append { chain: vec![], after: None, at: Some(0), sync: true }, wire::blocks()),
        (
            CHUNK,
            Op::Forward { chain: vec![peer()], at: LEN, sync: false, hop: 1, from_neighbour: true },
            vec![],
        ),
        (CHUNK, Op::Read { range: 3..LEN }, vec![]),
        (CHUNK, Op::Freeze { verify: false }, vec![]),
        (
            CHUNK,
            Op::Fill { len: LEN, sources: vec![peer()], verify: false, sealed: false, stripe: None },
            vec![],
        ),
        (CHUNK, Op::Verify, vec![]),
        (CHUNK, Op::Locate, vec![]),
        (
            other,
            Op::Repack {
                parts: vec![
                    Part {
                        chunk: CHUNK,
                        offset: 1,
                        len: LEN - 1,
                        starts_block: true,
                        sources: vec![peer()],
                        stripe: None,
                    };
                    2
                ],
            },
            vec![],
        ),
        (CHUNK, Op::Encode(Box::new(encoding)), vec![]),
        (CHUNK, Op::Shard { id: SHARD, call: ShardCall::Read { range: 0..LEN } }, vec![]),
        (CHUNK, Op::Shard { id: SHARD, call: ShardCall::Body { range: 0..9 } }, vec![]),
        (CHUNK, Op::Shard { id: SHARD, call: ShardCall::Verify }, vec![]),
        (CHUNK, Op::Recover { range: 1..LEN, stripe: stripe() }, vec![]),
        (CHUNK, rebuild(), vec![]),
        (ChunkId(8), Op::Create { overdraw: true }, vec![]),
        (ChunkId(8), Op::Pack { chain: vec![] }, wire::blocks()),
        (other, Op::FindMissing { chunks: vec![CHUNK, ChunkId(9)] }, vec![]),
    ];
    calls
        .map(|(chunk, op, payload)| {
            (Request { server: ServerId(SERVER), chunk, op, passes: Vec::new() }, payload)
        })
        .into()
}

/// Says whether the chunkd carried the call out.
async fn send(pool: &Pool, request: &Request, payload: &[u8]) -> bool {
    let answer = pool.call::<Result<Reply, Fault>, _>(CHUNKD, 9, request, Bytes::copy_from_slice(payload));
    answer.await.expect("every well-formed call is answered").0.is_ok()
}

/// A file, as the first so many of `calls` leave it.
fn file_after(name: &str, count: usize) -> Vec<u8> {
    bench::run(async |bench| {
        let (disk, pool) = (SimDisk::default(), bench.pool());
        bench.start_chunkd(&disk).await.expect("the disk is empty");
        for (request, payload) in &calls()[..count] {
            assert!(send(&pool, request, payload).await, "{request:?}");
        }
        read_file(&disk, name)
    })
}

fn replica_name() -> String {
    format!("{CHUNK}.chunk")
}

/// Makes the last four bytes the checksum of the rest.
pub fn mend_sum(context: &[u8], bytes: Option<&mut [u8]>) {
    if let Some((body, sum)) = bytes.and_then(<[u8]>::split_last_chunk_mut) {
        *sum = checksum(context, body).to_le_bytes();
    }
}

fn shard_name() -> String {
    format!("{SHARD}.shard")
}

pub const SHARD_FILE: Target = Target {
    name: "shard",
    examples: || vec![file_after(&shard_name(), calls().len())],
    mend: |input| {
        mend_sum(b"CAIRNSHD", input.get_mut(..BODY_AT as usize));
        let manifest = word(input, 20).and_then(|body| input.get_mut(BODY_AT as usize + body..));
        if let Some((sum, fields)) = manifest.and_then(<[u8]>::split_first_chunk_mut) {
            *sum = checksum(b"manifest", fields).to_le_bytes();
        }
    },
    run: |input| {
        bench::run(async |bench| {
            let (disk, pool) = (SimDisk::default(), bench.pool());
            bench.start_chunkd(&disk).await.expect("the disk is empty");
            write_file(&disk, &shard_name(), input);
            for range in [0..u32::MAX, 9..10, 700..LEN] {
                let read = Op::Shard { id: SHARD, call: ShardCall::Read { range: range.clone() } };
                for op in [read, Op::Recover { range, stripe: stripe() }] {
                    if let Ok((_, run)) = call(&pool, CHUNK, op).await {
                        wire::unpack(&run);
                    }
                }
            }
            let verified = call(&pool, CHUNK, Op::Shard { id: SHARD, call: ShardCall::Verify }).await;
            let rebuilt = call(&pool, CHUNK, rebuild()).await;
            assert!(
                rebuilt.is_ok() || read_file(&disk, &shard_name()) == input,
                "a failed rebuild changes nothing"
            );
            verified.is_ok()
        })
    },
    allowance: CODING_ALLOWANCE,
};

pub const REPLICA: Target = Target {
    name: "replica",
    examples: || [2, 6].map(|count| file_after(&replica_name(), count)).into(),
    mend: |input| {
        mend_sum(b"CAIRNREP", input.get_mut(..32));
        mend_sum(b"CAIRNREP", input.get_mut(32..44));
        wire::mend_blocks(input, CHUNK);
        let index_at = word(input, 36).filter(|at| *at >= 44);
        mend_sum(&CHUNK.0.to_le_bytes(), index_at.and_then(|at| input.get_mut(at..)));
    },
    run: |input| {
        bench::run(async |bench| {
            let (disk, pool) = (SimDisk::default(), bench.pool());
            bench.start_chunkd(&disk).await.expect("the disk is empty");
            write_file(&disk, &replica_name(), input);
            for range in [0..u32::MAX, 9..10, 700..LEN] {
                if let Ok((_, run)) = call(&pool, CHUNK, Op::Read { range }).await {
                    wire::unpack(&run);
                }
            }
            let Ok((Reply::Holding(found), _)) = call(&pool, CHUNK, Op::Verify).await else { return false };
            assert!(found.ranges.iter().flat_map(|range| [range.start, range.end]).is_sorted());
            let len = found.ranges.last().map_or(0, |last| last.end);
            call(&pool, CHUNK, Op::Fill { len, sources: vec![], verify: true, sealed: false, stripe: None })
                .await
                .expect("it can be rewritten");
            let Ok((Reply::Holding(kept), _)) = call(&pool, CHUNK, Op::Freeze { verify: true }).await else {
                panic!("the rewritten replica cannot be read")
            };
            assert_eq!(kept.ranges, found.ranges, "a rewrite keeps every sound block");
            len > 0
        })
    },
    allowance: ALLOWANCE,
};

/// Mends the checksum of a file that `disk::save` wrote.
pub fn mend_saved(file: &mut [u8]) {
    if file.len() >= 16 {
        let sum = checksum(&file[..8], &file[16..]);
        file[12..16].copy_from_slice(&sum.to_le_bytes());
    }
}

/// A chunkd writes it once a master has admitted it.
fn identity() -> Vec<u8> {
    bench::run(async |bench| {
        let disk = SimDisk::default();
        bench.start_master(&SimDisk::default()).await.expect("the disk is empty");
        bench.start_chunkd(&disk).await.expect("the disk is empty");
        while disk.stable("chunkd").is_none() {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        read_file(&disk, "chunkd")
    })
}

pub const IDENTITY: Target = Target {
    name: "chunkd-identity",
    examples: || vec![identity()],
    mend: |input| mend_saved(input),
    run: |input| {
        let disk = SimDisk::default();
        write_file(&disk, "chunkd", input);
        bench::run(async |bench| bench.start_chunkd(&disk).await.is_ok())
    },
    allowance: ALLOWANCE,
};

pub const CALLS: Target = Target {
    name: "chunkd-calls",
    examples: || {
        vec![join(calls().into_iter().flat_map(|(request, payload)| [codec::encode(&request), payload]))]
    },
    mend: |input| wire::mend_blocks(input, CHUNK),
    run: |input| {
        bench::run(async |bench| {
            let (pool, parts, mut any) = (bench.pool(), split(input), false);
            bench.start_chunkd(&SimDisk::default()).await.expect("the disk is empty");
            for (number, part) in parts.iter().enumerate() {
                if let Ok(request) = codec::decode(part) {
                    any |= send(&pool, &request, parts.get(number + 1).unwrap_or(&&[][..])).await;
                }
            }
            any
        })
    },
    allowance: CODING_ALLOWANCE,
};
