//! What servers and clients do with the calls, answers, blocks and replicas of a later release.

use bytes::{Bytes, BytesMut};
use cairn_fuzz::{
    bench::{self, Bench, CHUNKD, CLUSTER, MASTER},
    targets::{
        chunkd::{mend_sum, peer},
        client::{CHUNK, write},
        master::status,
        read_file,
        wire::mend_blocks,
    },
};
use cairn_simulation::disk::SimDisk;
use cairn_wire::{
    chunk_api::{self, Fault, Op},
    disk::Disk,
    master_api::{Answer, Failure, Reply, Request},
    masters::{CallError, Masters},
    refusal::Refusal,
    rpc::{self, Credentials, RpcError, Service},
};
use futures::{FutureExt, future::BoxFuture};
use serde::{Serialize, de::IgnoredAny};
use std::{sync::Arc, time::Duration};
use tokio::time::sleep;

/// Variants that this release lacks, and some that it has.
#[derive(Clone, Serialize)]
enum Later {
    Teleport { to: String },
    Refused(Box<Later>),
    Closing { urgently: bool, inode: u64 },
}

fn teleport() -> Later {
    Later::Teleport { to: "the moon".into() }
}

#[test]
fn an_unknown_call_is_answered_and_the_calls_behind_it_are_served() {
    bench::run(async |bench| {
        write(&bench).await;
        let pool = bench.pool();
        let [unknown, longer] = [teleport(), Later::Closing { urgently: true, inode: 1 }]
            .map(|call| pool.call::<Answer, _>(MASTER, 0, &call, Bytes::new()));
        let unknown = unknown.await.unwrap().0;
        assert!(
            matches!(&unknown, Err(Failure::Refused(Refusal::NeedsNewer(why))) if why.contains("Teleport")),
            "{unknown:?}"
        );
        assert!(matches!(longer.await.unwrap().0, Ok(Reply::Done)));

        let call = (peer().server, CHUNK, teleport());
        let unknown = pool.call::<Result<chunk_api::Reply, Fault>, _>(CHUNKD, 1, &call, Bytes::new());
        let behind = chunk_api::call(&pool, &peer(), CHUNK, Op::Verify, Bytes::new());
        assert!(matches!(unknown.await.unwrap().0, Err(Fault::NeedsNewer(why)) if why.contains("Teleport")));
        behind.await.unwrap();
    });
}

/// Gives every call the same answer.
struct Newer(Result<Later, Later>);

impl Service for Newer {
    type Request = IgnoredAny;
    type Reply = Result<Later, Later>;

    fn start(self: Arc<Self>, _: IgnoredAny, _: BytesMut) -> BoxFuture<'static, (Self::Reply, Bytes)> {
        async move { (self.0.clone(), Bytes::new()) }.boxed()
    }

    fn unknown_call(&self, _: String) -> Self::Reply {
        self.0.clone()
    }
}

#[test]
fn an_unknown_answer_is_an_error_that_is_not_tried_again() {
    for answer in [Ok(teleport()), Err(teleport()), Err(Later::Refused(teleport().into()))] {
        bench::run(async |bench| {
            let credentials = Credentials::new(&CLUSTER).unwrap();
            tokio::spawn(rpc::serve(bench.listen(MASTER), credentials, Arc::new(Newer(answer))));
            let outcome = Masters::new(bench.pool(), vec![MASTER.into()]).call(&Request::Status).await;
            assert!(matches!(outcome, Err(CallError::Refused(Refusal::NeedsNewer(_)))), "{outcome:?}");
            let outcome =
                bench.pool().call::<Result<chunk_api::Reply, Fault>, _>(MASTER, 0, &(), Bytes::new()).await;
            assert!(matches!(outcome, Err(RpcError::UnknownAnswer(_))), "{outcome:?}");
        });
    }
}

/// Seals a file's one replica, edits it, and starts its chunkd afresh. The replica must then be left
/// alone and count as sound, though a reader is told that it needs a newer Cairn.
fn assert_no_damage(edit: impl FnOnce(&mut [u8])) {
    bench::run(async |bench: Bench| {
        let (file, disk) = write(&bench).await;
        let name = format!("{CHUNK}.chunk");
        // An idle chunk is sealed within a minute.
        sleep(Duration::from_secs(60)).await;
        let mut replica = read_file(&disk, &name);
        edit(&mut replica);
        bench.stop(CHUNKD);
        let disk: SimDisk = disk.hand_over();
        disk.open(&name).unwrap().write_at(0, &replica).unwrap();
        bench.start_chunkd(&disk).await.unwrap();

        let error = file.read(0, usize::MAX).await.unwrap_err();
        assert!(error.to_string().contains("newer Cairn"), "{error}");
        // The scrubber and repair have had their turns by now.
        sleep(Duration::from_secs(60)).await;
        let Some(Reply::Status(status)) = status(&bench).await else { panic!("no status") };
        assert_eq!((status.chunks.total, status.chunks.lost, status.chunks.under_replicated), (1, 0, 0));
        assert!(status.problems.is_empty(), "{:?}", status.problems);
        assert_eq!(status.chunkds[0].load.disk_errors, 0);
        assert_eq!(read_file(&disk, &name), replica);
    });
}

#[test]
fn a_block_of_a_later_codec_is_no_damage() {
    assert_no_damage(|replica| {
        // The last byte of the first block's header.
        replica[44 + 76] = 200;
        mend_blocks(replica, CHUNK);
    });
}

#[test]
fn a_replica_of_a_later_version_is_no_damage() {
    assert_no_damage(|replica| {
        replica[8] = 200;
        mend_sum(b"CAIRNREP", replica.get_mut(..32));
    });
}
