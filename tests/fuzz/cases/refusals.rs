//! What a server does with callers that lack the token, and with calls that are too large or malformed.

use bytes::Bytes;
use cairn_fuzz::{
    bench::{self, Bench, CHUNKD, CLUSTER, MASTER},
    memory::take_largest,
    target::ALLOWANCE,
    targets::{
        chunkd::{calls, peer},
        wire::{CHUNK, WELCOME_BYTES, converse_as_member, converse_as_stranger, framed, hello},
    },
};
use cairn_simulation::disk::SimDisk;
use cairn_wire::{
    chunk_api::{self, Op, Part},
    cluster::Cluster,
    codec,
    disk::Disk,
    limits::CHUNK_BYTES,
    master_api::{Answer, Reply, Request},
    redundancy::Redundancy,
    rpc::{
        Credentials, Pool, RpcError,
        frame::{self, MAX_MESSAGE, MAX_PAYLOAD},
    },
};
use serde::de::IgnoredAny;
use std::sync::Arc;

const SERVERS: [&str; 2] = [CHUNKD, MASTER];

/// Also returns the largest allocation that the test caused.
fn with_servers<T>(test: impl AsyncFnOnce(Bench, SimDisk) -> T) -> (T, usize) {
    bench::run(async |bench| {
        let disk = SimDisk::default();
        bench.start_chunkd(&disk).await.unwrap();
        bench.start_master(&SimDisk::default()).await.unwrap();
        take_largest();
        (test(bench, disk).await, take_largest())
    })
}

fn head(message_len: usize, payload_len: usize) -> Vec<u8> {
    [&1u64.to_le_bytes()[..], &(message_len as u32).to_le_bytes(), &(payload_len as u32).to_le_bytes()]
        .concat()
}

/// Why the server closes the connection on which it gets these bytes.
fn farewell(address: &str, bytes: &[u8]) -> String {
    let ((heard, hung_up), largest) =
        with_servers(async |bench, _| converse_as_member(&bench, address, bytes).await);
    assert!(hung_up && largest <= ALLOWANCE, "hung up: {hung_up}; allocated {largest}");
    let incoming = futures::executor::block_on(frame::read(&mut &heard[..], || {})).unwrap();
    assert_eq!(incoming.call, frame::FAREWELL);
    codec::decode(&incoming.message).unwrap()
}

#[test]
fn an_oversized_frame_is_refused_by_its_head() {
    for address in SERVERS {
        for (message, payload) in
            [(MAX_MESSAGE + 1, 0), (0, MAX_PAYLOAD + 1), (u32::MAX as usize, u32::MAX as usize)]
        {
            assert!(farewell(address, &head(message, payload)).contains("over the limit"));
        }
    }
}

#[test]
fn a_frame_costs_what_has_come_of_it_not_what_it_claims() {
    for (message, payload) in [(MAX_MESSAGE, 0), (1, MAX_PAYLOAD)] {
        let bytes = [head(message, payload), vec![0; 1000]].concat();
        let ((heard, _), largest) =
            with_servers(async |bench, _| converse_as_member(&bench, CHUNKD, &bytes).await);
        assert_eq!(heard, b"");
        assert!(largest <= 256 << 10, "allocated {largest}");
    }
}

#[test]
fn the_largest_frame_arrives_whole() {
    let payload: Vec<u8> = (0..=250).collect::<Vec<u8>>().repeat(MAX_PAYLOAD / 251 + 1);
    let bytes = [framed(1, &"first", &payload[..MAX_PAYLOAD]), framed(2, &"second", b"")].concat();
    let mut rest = &bytes[..];
    let mut read = || futures::executor::block_on(frame::read(&mut rest, || {})).unwrap();
    assert!(read().payload == payload[..MAX_PAYLOAD]);
    assert_eq!(read().call, 2);
}

#[test]
fn a_malformed_message_is_refused() {
    let huge = b"\xff\xff\xff\xff";
    let messages = [
        b"\xc1".to_vec(),
        [&b"\x93\x07\x05\x81\xabFindMissing\x91\xdd"[..], huge].concat(),
        [&b"\x81\xa9KeepAlive\x92\xc0\xdd"[..], huge].concat(),
        [&b"\x81\xdb"[..], huge].concat(),
        [&b"\x81\xa1x"[..], &[0x91; 100_000]].concat(),
    ];
    for address in SERVERS {
        for message in &messages {
            let bytes = [&head(message.len(), 0), &message[..]].concat();
            let ((heard, hung_up), largest) =
                with_servers(async |bench, _| converse_as_member(&bench, address, &bytes).await);
            assert!(!hung_up && largest <= ALLOWANCE, "hung up: {hung_up}; allocated {largest}");
            let incoming = futures::executor::block_on(frame::read(&mut &heard[..], || {})).unwrap();
            assert!(codec::decode::<Result<IgnoredAny, IgnoredAny>>(&incoming.message).unwrap().is_err());
        }
    }
}

#[test]
fn a_malformed_raft_message_is_refused_cheaply() {
    let ((), largest) = with_servers(async |bench, _| {
        let pool = bench.pool();
        let call = async |request, payload: &'static [u8]| {
            pool.call::<Answer, _>(MASTER, 0, &request, payload.into()).await.unwrap().0
        };
        let Ok(Reply::Identity(master)) = call(Request::Identify, b"").await else { panic!("no identity") };
        for payload in
            [&b""[..], b"\x92\x01\x81\xa4Vote\xc1", b"\x92\x01\x81\xa4Page\x93\x01\xc3\xdd\xff\xff\xff\xff"]
        {
            assert!(call(Request::Raft { to: master.id }, payload).await.is_err());
        }
        assert!(call(Request::Identify, b"").await.is_ok());
    });
    assert!(largest <= ALLOWANCE, "allocated {largest}");
}

#[test]
fn a_call_that_claims_much_is_refused_cheaply() {
    let part = Part {
        stripe: None,
        offset: 0,
        starts_block: false,
        chunk: CHUNK,
        len: CHUNK_BYTES,
        sources: vec![],
    };
    for op in [
        Op::Repack { parts: vec![part.clone()] },
        Op::Repack { parts: vec![part; 2] },
        Op::Fill { stripe: None, len: u32::MAX, sources: vec![], verify: true, sealed: true },
        Op::Append { chain: vec![peer(); 100], after: None, at: None, sync: false },
    ] {
        let (answer, largest) = with_servers(async |bench, _| {
            let pool = bench.pool();
            chunk_api::call(&pool, &peer(), CHUNK, Op::Create { overdraw: false }, Bytes::new())
                .await
                .unwrap();
            chunk_api::call(&pool, &peer(), CHUNK, op.clone(), Bytes::new()).await
        });
        assert!(answer.is_err() && largest <= ALLOWANCE, "{op:?}: {answer:?}; allocated {largest}");
    }
}

#[test]
fn a_caller_without_the_token_is_refused_and_changes_nothing() {
    let mut wrong_token = CLUSTER.clone();
    wrong_token.token = "0".repeat(64);
    let other = Cluster::generate(CLUSTER.masters.clone(), Redundancy::of_copies(1), 1).unwrap();
    with_servers(async |mut bench, disk| {
        // A new chunkd writes its identity once a master has let it in.
        while disk.list().unwrap().is_empty() {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
        let (create, before) = (calls().remove(0).0, disk.list().unwrap());
        for (address, loopback) in SERVERS.into_iter().flat_map(|address| [(address, true), (address, false)])
        {
            bench.loopback = loopback;
            for (cluster, why) in [(&wrong_token, "token"), (&other, "another cluster")] {
                let pool = Pool::new(Arc::new(bench.clone()), Credentials::new(cluster).unwrap());
                let answer = pool.call::<(), _>(address, 0, &create, Bytes::new()).await;
                assert!(matches!(&answer, Err(RpcError::Denied(said)) if said.contains(why)), "{answer:?}");
            }
            // Nor does it help to go on regardless, to skip the handshake, or to say nothing.
            let call = framed(1, &create, &[0; 100]);
            for bytes in [[hello(), call.clone()].concat(), call, Vec::new()] {
                let (heard, hung_up) = converse_as_stranger(&bench, address, &bytes).await;
                assert!(hung_up && heard.len() <= WELCOME_BYTES, "{heard:?}");
            }
        }
        assert!(disk.list().unwrap().iter().map(|file| &file.0).eq(before.iter().map(|file| &file.0)));
    });
}

#[test]
fn off_loopback_the_token_counts_only_inside_tls() {
    with_servers(async |mut bench, _| {
        bench.loopback = false;
        assert_eq!(converse_as_stranger(&bench, CHUNKD, &hello()).await, (vec![4], true));
        chunk_api::call(&bench.pool(), &peer(), CHUNK, Op::Create { overdraw: false }, Bytes::new())
            .await
            .unwrap();
    });
}
