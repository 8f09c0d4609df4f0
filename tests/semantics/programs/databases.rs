//! A new database is a draft for as long as the connection that made it is open.

use super::run;

#[test]
fn sqlite_makes_a_database_with_a_journal_or_a_write_ahead_log() {
    let script = "for mode in delete wal; do
            sqlite3 -bail $mode.db \"pragma journal_mode = $mode;
                create table t(n integer primary key, word text); create index words on t(word);
                insert into t select value, hex(value * 7919) from generate_series(1, 20000);
                update t set word = 'changed' where n % 100 = 0;
                begin; delete from t; rollback;
                delete from t where n > 5000; vacuum\"
            sqlite3 $B/$mode.db \"pragma integrity_check; select count(*), sum(word = 'changed') from t\"
        done; ls $B/";
    assert_eq!(run(script), "delete\nok\n5000|50\nwal\nok\n5000|50\ndelete.db\nwal.db\n");
}

/// With so small a cache, the transaction has reached the database when the process is killed.
#[test]
fn sqlite_rolls_back_after_it_was_killed_while_making_a_database() {
    let script = r#"make() {
            ! sqlite3 $1 "pragma journal_mode = $2; pragma cache_size = 5; create table t(n, word);
                insert into t select value, hex(value * 7919) from generate_series(1, $3)" \
                "begin; update t set word = 'changed'; insert into t select * from t;
                insert into t select value, 'changed' from generate_series(1, 20000)" \
                '.system kill -9 $PPID' >/dev/null
        }
        check() { sqlite3 $1 "pragma integrity_check; select count(*), sum(word = 'changed') from t"; }
        for rows in 50 100000; do
            make here.db delete $rows; test -s here.db-journal; check here.db; check $B/here.db
            make there.db delete $rows; test -s there.db-journal; check $B/there.db; check there.db
            make wal.db wal $rows; test -s wal.db-wal; check wal.db; check $B/wal.db
            refused 'disk I/O error' sqlite3 here.db 'delete from t'
            test ! -e here.db-journal -a ! -e there.db-journal; rm *.db*
        done"#;
    assert_eq!(run(script), "ok\n50|0\n".repeat(6) + &"ok\n100000|0\n".repeat(6));
}

#[test]
fn duckdb_makes_a_database_and_exports_it() {
    let script = r#"duck t.db "create table t as select range n, md5(range::text) word from range(300000);
            checkpoint; update t set word = 'changed' where n % 100 = 0; checkpoint;
            delete from t where n >= 250000; copy t to 't.csv'; copy t to 't.parquet'" >/dev/null
        for source in t "'$B/t.csv'" "'$B/t.parquet'"; do
            duck $B/t.db "select count(*) filter (word = md5(n::text)) || ' of ' || count(*)
                from $source" read-only
        done"#;
    assert_eq!(run(script), "247500 of 250000\n".repeat(3));
}

#[test]
fn duckdb_spills_a_query_that_does_not_fit_in_memory() {
    let script = r#"query="set memory_limit = '40MB'; set threads = 1;
            copy (select count(distinct md5(range::text)) as n from range(1500000)) to 'count.csv'"
        refused 'Out of Memory' duck :memory: "set temp_directory = ''; $query"
        duck :memory: "$query" >/dev/null; cat $B/count.csv"#;
    assert_eq!(run(script), "n\n1500000\n");
}
