//! Snapshot isolation, with clients and servers that die.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Poll;
use std::time::Duration;

use cairn_tabled::{Client, Error, Mutation, Query, Result, Row, Transaction};
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use tokio::task::JoinSet;

use crate::harness::{Sandbox, Service};
use crate::load::{client, master, three_servers};

const ACCOUNTS: usize = 24;

/// Accounts alternate between two tables.
fn place(account: usize) -> (&'static str, String) {
    (["even", "odd"][account % 2], format!("{account:02}"))
}

fn balance(row: &Row) -> i64 {
    str::from_utf8(row.value("f", "").unwrap()).unwrap().parse().unwrap()
}

async fn open_accounts(client: &Client) {
    client
        .execute("create table even (f) split at ('08', '16'); create table odd (f) split at ('12')")
        .await
        .unwrap();
    let mut transaction = client.begin().await.unwrap();
    (0..ACCOUNTS)
        .map(place)
        .for_each(|(table, row)| transaction.mutate(table, row, [Mutation::set("f", "", "100")]));
    transaction.commit().await.unwrap();
}

async fn transfer(client: &Client, from: usize, to: usize) -> Result<Transaction> {
    let mut transaction = client.begin().await?;
    for ((table, row), amount) in [(place(from), -7), (place(to), 7)] {
        let before = balance(&transaction.get(table, Query::row(&row)).await?.unwrap());
        transaction.mutate(table, row, [Mutation::set("f", "", (before + amount).to_string())]);
    }
    Ok(transaction)
}

/// The even accounts' balances, then the odd ones'.
async fn audit(client: &Client) -> Vec<i64> {
    let (transaction, mut balances) = (client.begin().await.unwrap(), Vec::new());
    for table in ["even", "odd"] {
        balances.extend(
            transaction
                .scan(table, Query::prefix("").versions(1))
                .unwrap()
                .all()
                .await
                .unwrap()
                .iter()
                .map(balance),
        );
    }
    assert_eq!(
        (balances.len(), balances.iter().sum::<i64>()),
        (ACCOUNTS, 100 * ACCOUNTS as i64),
        "{balances:?}"
    );
    balances
}

/// The client does nothing more after so many steps, as if it had been killed. Returns whether it finished first.
async fn commit_until_killed(transaction: Transaction, mut steps: usize) -> bool {
    let mut commit = std::pin::pin!(transaction.commit());
    std::future::poll_fn(|context| match steps.checked_sub(1) {
        Some(left) => {
            steps = left;
            commit.as_mut().poll(context).map(|_| true)
        }
        None => Poll::Ready(false),
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn others_finish_or_undo_the_commit_of_a_client_that_dies_at_any_step() {
    let sandbox = Sandbox::new();
    let client = client(&[Service::start(&sandbox, "tabled", "tables", &[])]);
    open_accounts(&client).await;
    let mut finished = Vec::new();
    for steps in 0..ACCOUNTS / 2 {
        finished.push(
            commit_until_killed(transfer(&client, 2 * steps, 2 * steps + 1).await.unwrap(), steps).await,
        );
    }
    let balances = audit(&client).await;
    let fates: Vec<_> =
        finished.iter().zip(&balances).map(|(finished, balance)| (*finished, *balance != 100)).collect();
    assert!(
        fates[3..].contains(&(false, false))
            && fates.contains(&(false, true))
            && fates.contains(&(true, true)),
        "{fates:?}"
    );
    assert!(!fates.contains(&(true, false)), "{fates:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn transfers_keep_their_sum_while_clients_and_the_master_are_killed() {
    let (cluster, mut servers) = three_servers();
    let (client, stopping) = (client(&servers), Arc::new(AtomicBool::new(false)));
    open_accounts(&client).await;
    let work = |seed| {
        let (client, stopping, mut random, mut commits) =
            (client.clone(), stopping.clone(), SmallRng::seed_from_u64(seed), 0);
        async move {
            while !stopping.load(SeqCst) || commits < 10 {
                let from = random.random_range(0..ACCOUNTS);
                let transaction =
                    transfer(&client, from, (from + random.random_range(1..ACCOUNTS)) % ACCOUNTS)
                        .await
                        .unwrap();
                if random.random_ratio(1, 12) {
                    commit_until_killed(transaction, random.random_range(1..7)).await;
                } else if let Err(error) = transaction.commit().await.map(|()| commits += 1) {
                    assert!(matches!(error, Error::Conflict(_)), "{error}");
                }
            }
        }
    };
    let workers: JoinSet<_> = (0..6).map(work).collect();
    for round in 0..6 {
        tokio::time::sleep(Duration::from_millis(200)).await;
        audit(&client).await;
        if round == 2 {
            let victim = master(&cluster, &servers);
            servers[victim].pid.kill();
            audit(&client).await;
            servers[victim].restart(&cluster);
        }
    }
    stopping.store(true, SeqCst);
    workers.join_all().await;
    assert!(audit(&client).await.iter().any(|balance| *balance != 100));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_keeps_its_snapshot_and_the_first_to_commit_wins() {
    let sandbox = Sandbox::new();
    let client = client(&[Service::start(&sandbox, "tabled", "tables", &[])]);
    open_accounts(&client).await;
    client.execute("create table latest (f max_versions 1); begin; insert into latest values ('k', 'f', '1'); commit").await.unwrap();
    let late = transfer(&client, 0, 1).await.unwrap();
    transfer(&client, 1, 2).await.unwrap().commit().await.unwrap();
    client
        .execute(
            "begin; delete * from even where row = '04'; insert into latest values ('k', 'f', '2'); commit",
        )
        .await
        .unwrap();
    let rows = late.scan("even", Query::range("", "05").versions(1)).unwrap().all().await.unwrap();
    assert_eq!(rows.iter().map(balance).collect::<Vec<_>>(), [93, 100, 100]);
    assert!(
        matches!(late.get("latest", Query::row("k")).await, Err(Error::Conflict(_))),
        "its version is gone"
    );
    assert!(matches!(late.commit().await, Err(Error::Conflict(_))));
    assert_eq!(balance(&client.get("even", Query::row("00")).await.unwrap().unwrap()), 100);
    transfer(&client, 0, 1).await.unwrap().commit().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_write_since_its_start_fails_a_transaction_that_changes_the_row() {
    let sandbox = Sandbox::new();
    let client = client(&[Service::start(&sandbox, "tabled", "tables", &[])]);
    open_accounts(&client).await;
    let meanwhile = [
        "insert into even values ('00', f, 1)",
        "insert into even values ('02', f, 1); compact table even",
        "delete * from even where row = '04'",
        "alter table even retention 0; delete * from even where row = '06'; compact table even",
    ];
    for (statements, account) in meanwhile.into_iter().zip([0, 2, 4, 6]) {
        let transaction = transfer(&client, account, 1).await.unwrap();
        client.execute(statements).await.unwrap();
        assert!(matches!(transaction.commit().await, Err(Error::Conflict(_))), "{statements}");
    }
    let transaction = transfer(&client, 1, 3).await.unwrap();
    client.execute("insert into odd values ('05', f, 1); compact table odd").await.unwrap();
    transaction.commit().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_reads_its_snapshot_or_fails_after_a_plain_write() {
    let sandbox = Sandbox::new();
    let client = client(&[Service::start(&sandbox, "tabled", "tables", &[])]);
    let fill = "insert into t values (r, one, 1), (r, two, 1), (r, all, 1), (7, r, same, 1)";
    client
        .execute("create table t (one max_versions 1, two max_versions 2, all, same) retention 0")
        .await
        .unwrap();
    client.execute(fill).await.unwrap();
    let transaction = client.begin().await.unwrap();
    client.execute(&fill.replace('1', "2")).await.unwrap();
    client.execute("delete all from t where row = r").await.unwrap();
    let read = async |family| {
        let found = transaction.get("t", Query::row("r").family(family)).await;
        found.map(|row| row.unwrap().cells.into_iter().map(|cell| cell.value).collect::<Vec<_>>())
    };
    assert_eq!(read("all").await.unwrap(), ["1"]);
    for _ in 0..2 {
        assert_eq!(read("two").await.unwrap(), ["1"]);
        assert!(matches!(read("one").await, Err(Error::Conflict(_))));
        assert!(matches!(read("same").await, Err(Error::Conflict(_))));
        client.execute("compact table t").await.unwrap();
    }
    assert!(matches!(read("all").await, Err(Error::Conflict(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn increments_inside_and_outside_transactions_all_count() {
    const EACH: i64 = 60;
    let sandbox = Sandbox::new();
    let client = client(&[Service::start(&sandbox, "tabled", "tables", &[])]);
    client.execute("create table t (f)").await.unwrap();
    let count = |row: Option<Row>| {
        row.map_or(0, |row| i64::from_be_bytes(row.cells[0].value[..].try_into().unwrap()))
    };
    let plainly = async || {
        for turn in 0..EACH {
            client.mutate("t", "r", [Mutation::increment("f", "", 1)]).await.unwrap();
            tokio::time::sleep(Duration::from_millis(turn as u64 % 40)).await;
        }
    };
    let in_transactions = async {
        let mut commits = 0;
        while commits < EACH {
            let mut transaction = client.begin().await.unwrap();
            let next = count(transaction.get("t", Query::row("r").versions(1)).await.unwrap()) + 1;
            transaction.mutate("t", "r", [Mutation::set("f", "", next.to_be_bytes().to_vec())]);
            match transaction.commit().await {
                Ok(()) => commits += 1,
                Err(error) => assert!(matches!(error, Error::Conflict(_)), "{error}"),
            }
        }
    };
    tokio::join!(plainly(), plainly(), in_transactions);
    assert_eq!(count(client.get("t", Query::row("r")).await.unwrap()), 3 * EACH);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_write_comes_after_a_commit_that_was_left_half_done_before_a_restart() {
    let sandbox = Sandbox::new();
    let mut server = Service::start(&sandbox, "tabled", "tables", &[]);
    let client = client(std::slice::from_ref(&server));
    client.execute("create table t (f)").await.unwrap();
    let rows = |steps: usize| [format!("{steps} primary"), format!("{steps} secondary")];
    for steps in 0..12 {
        let mut transaction = client.begin().await.unwrap();
        for row in rows(steps) {
            transaction.mutate("t", row, [Mutation::set("f", "", 10i64.to_be_bytes().to_vec())]);
        }
        commit_until_killed(transaction, steps).await;
    }
    assert!(server.terminate());
    server.restart(&sandbox);
    // An increment is not sent again, so a read finds the new server first.
    client.get("t", Query::row("none")).await.unwrap();
    for steps in 0..12 {
        let mut sums = Vec::new();
        for row in rows(steps) {
            let row = client.mutate("t", row, [Mutation::increment("f", "", 1)]).await.unwrap();
            sums.push(row.unwrap().cells.remove(0).value);
        }
        assert_eq!(sums[0], sums[1], "after {steps} steps");
    }
}
