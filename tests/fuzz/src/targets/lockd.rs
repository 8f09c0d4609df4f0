//! lockd's calls and its journal, as its store takes them.

use super::{join, split};
use crate::target::{ALLOWANCE, Target};
use cairn_journal::Replay;
use cairn_lockd::{
    parsers::{Caller, Store, encode},
    proto::{Call, etcd::*, lockd::*},
};

const QUOTA: usize = 1 << 20;
const LEASES: [i64; 2] = [7, 8];

/// Says whether the store took the call, unless the bytes are no such call.
type Attempt = Box<dyn Fn(&mut Store, &Caller, &[u8]) -> Option<bool>>;

fn route<C: Call, E: 'static>(
    operation: fn(&mut Store, &Caller, C) -> Result<C::Reply, E>,
) -> (&'static str, Attempt) {
    (
        C::PATH,
        Box::new(move |store, caller, body| Some(operation(store, caller, C::decode(body).ok()?).is_ok())),
    )
}

fn routes() -> Vec<(&'static str, Attempt)> {
    vec![
        route(Store::range),
        route(Store::put),
        route(Store::delete_range),
        route(Store::txn),
        route(Store::compact),
        route(Store::grant),
        route(Store::revoke),
        route(Store::keep_alive),
        route(Store::time_to_live),
        route(Store::list_leases),
        route(Store::unlock),
        route(Store::proclaim),
        route(Store::leader),
        route(Store::resign),
        route(Store::open),
        route(Store::get),
        route(Store::read_dir),
        route(Store::set_contents),
        route(Store::delete),
        route(Store::set_acl),
        route(Store::add),
        route(Store::open_session),
        route(Store::enqueue),
        route(Store::release),
        route(Store::queue),
        route(Store::arrive),
    ]
}

/// The number of its route, 0 for root as the caller, and the message.
fn call<C: Call>(request: C) -> Vec<u8> {
    let number = routes().iter().position(|(path, _)| *path == C::PATH).expect("it has a route");
    [vec![number as u8, 0], request.encode_to_vec()].concat()
}

fn stories() -> Vec<Vec<u8>> {
    let [first, second] = LEASES;
    let leases = LEASES.map(|id| call(LeaseGrantRequest { ttl: 9, id }));
    let put = |key: &'static str| PutRequest {
        key: key.into(),
        value: "v".into(),
        lease: first,
        ..Default::default()
    };
    let range =
        RangeRequest { key: "a".into(), range_end: "z".into(), limit: 5, revision: 2, ..Default::default() };
    let txn = TxnRequest {
        compare: vec![Compare { key: "a".into(), version: Some(1), ..Default::default() }],
        success: vec![RequestOp { put: Some(put("c")), ..Default::default() }],
        failure: vec![RequestOp { range: Some(range.clone()), ..Default::default() }],
    };
    let open = |path: &str, directory| OpenRequest {
        path: path.into(),
        create: true,
        directory,
        ..Default::default()
    };
    let acl = Acl { read: vec!["ann".into()], write: vec!["*".into()], admin: Vec::new() };
    let enqueue = |lease| EnqueueRequest { name: "/d/f".into(), lease, ..Default::default() };
    let stories = [
        vec![
            call(put("a")),
            call(put("b")),
            call(txn),
            call(range),
            call(CompactionRequest { revision: 2, physical: false }),
            call(DeleteRangeRequest { key: "b".into(), range_end: "d".into(), prev_kv: true }),
            call(LeaseTimeToLiveRequest { id: first, keys: true }),
            call(LeaseRevokeRequest { id: first }),
        ],
        vec![
            call(open("/d", true)),
            call(open("/d/f", false)),
            call(SetContentsRequest { path: "/d/f".into(), contents: "x".into(), ..Default::default() }),
            call(SetAclRequest { path: "/d".into(), acl: Some(acl) }),
            call(AddRequest { path: "/d/n".into(), amount: 3 }),
            call(ReadDirRequest { path: "/d".into(), instance: 0 }),
            call(DeleteRequest { path: "/d/f".into(), instance: 0 }),
        ],
        vec![
            call(enqueue(first)),
            call(EnqueueRequest { shared: true, ..enqueue(second) }),
            call(QueueRequest { name: "/d/f".into(), holders_only: false }),
            call(ReleaseRequest { name: "/d/f".into(), lease: first, token: 2 }),
            call(ArriveRequest { name: "/b".into(), lease: second, parties: 2 }),
            call(LeaseRevokeRequest { id: second }),
        ],
    ];
    stories.map(|story| join(leases.iter().cloned().chain(story))).into()
}

/// Makes the calls on a new store. Returns it with its journal, and how many of the calls it took.
fn play(input: &[u8]) -> (Store, Vec<Vec<u8>>, usize) {
    let (routes, mut store, mut taken) = (routes(), Store::default(), 0);
    store.begin_term(1, true, QUOTA);
    let mut journal = encode(&store.seal().expect("a new store gets its id"));
    for part in split(input) {
        let [number, caller, body @ ..] = part else { continue };
        let (path, attempt) = &routes[usize::from(*number) % routes.len()];
        let caller = Caller::named(["root", "ann", "bo"][usize::from(*caller) % 3]);
        let is_taken = attempt(&mut store, &caller, body) == Some(true);
        taken += usize::from(is_taken);
        if let Some(entry) = store.seal() {
            assert!(is_taken, "{path} was refused, and had an effect");
            journal.extend(encode(&entry));
        }
    }
    (store, journal, taken)
}

fn replayed(records: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Option<Store> {
    let mut store = Store::default();
    records.into_iter().all(|record| store.apply(record.as_ref()).is_ok()).then_some(store)
}

fn contents(store: &Store) -> (i64, Vec<&KeyValue>) {
    (store.history.revision, store.history.all().map(|kv| &**kv).collect())
}

pub const CALLS: Target = Target {
    name: "lockd-calls",
    examples: stories,
    mend: |_| {},
    run: |input| {
        let (store, journal, taken) = play(input);
        for records in [journal, store.checkpoint().collect()] {
            let again = replayed(records).expect("the store wrote them");
            assert_eq!((contents(&again), again.size()), (contents(&store), store.size()));
        }
        taken > 0
    },
    allowance: ALLOWANCE,
};

pub const JOURNAL: Target = Target {
    name: "lockd-journal",
    examples: || {
        let played = stories().into_iter().map(|story| play(&story));
        played.flat_map(|(store, journal, _)| [join(journal), join(store.checkpoint())]).collect()
    },
    mend: |_| {},
    run: |input| {
        let Some(store) = replayed(split(input)) else { return false };
        assert!(replayed(store.checkpoint()).is_some(), "its checkpoint cannot be read");
        true
    },
    allowance: ALLOWANCE,
};
