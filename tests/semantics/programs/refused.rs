//! Programs that change a finished file. They fail with an error, and its bytes stay as they were.

use super::run;

/// The journal is a new file. If it is left behind, every later reader first tries to roll it back.
#[test]
fn sqlite_cannot_change_a_finished_database_which_stays_readable() {
    let script = "sqlite3 $LOCAL/t.db 'create table t(x); insert into t values (7)'; cp $LOCAL/t.db t.db
        refused 'disk I/O error' sqlite3 t.db 'insert into t values (8)'
        cmp $LOCAL/t.db $B/t.db
        for place in $B . $B; do sqlite3 $place/t.db 'pragma integrity_check; select x from t'; done";
    assert_eq!(run(script), "ok\n7\n".repeat(3));
}

/// The commit goes to the log, which is a new file. Only the checkpoint would change the database.
#[test]
fn a_commit_to_a_finished_sqlite_database_in_wal_mode_fails_or_can_be_read() {
    let script =
        "sqlite3 $LOCAL/t.db 'pragma journal_mode = wal; create table t(x); insert into t values (7)' >&2
        cp $LOCAL/t.db t.db
        if sqlite3 t.db 'insert into t values (8)'; then echo committed; else echo refused; fi
        for place in $B . $B; do sqlite3 $place/t.db 'pragma integrity_check; select x from t'; done
        cmp $LOCAL/t.db $B/t.db";
    let output = run(script);
    let (outcome, found) = output.split_once('\n').unwrap();
    let rows = if outcome == "committed" { "ok\n7\n8\n" } else { "ok\n7\n" };
    assert_eq!(found, rows.repeat(3), "the insert was {outcome}");
}

/// DuckDB may add blocks at the end before it comes to the header, and the new row may stay in its log.
#[test]
fn duckdb_cannot_change_a_finished_database_which_stays_readable() {
    let script = "duck $LOCAL/t.db 'create table t as select 7 x' >/dev/null; cp $LOCAL/t.db t.db
        refused 'not permitted' duck t.db 'insert into t values (8); checkpoint'
        cmp -n $(stat -c %s $LOCAL/t.db) $LOCAL/t.db $B/t.db
        for place in $B .; do duck $place/t.db 'select min(x) from t' read-only; done";
    assert_eq!(run(script), "7\n7\n");
}

/// Even for a new array, `open_memmap` writes the header and closes the file before it maps it.
#[test]
fn numpy_cannot_map_a_finished_file_for_writing_but_can_for_reading() {
    let script = r#"numpy() { python3 -c "import numpy; from numpy.lib.format import open_memmap; $1"; }
        numpy 'numpy.save("f.npy", numpy.arange(5000))'; cp f.npy $LOCAL
        refused 'No such device' numpy 'numpy.load("f.npy", mmap_mode="r+")'
        refused 'No such device' numpy "open_memmap('$B/f.npy')"
        refused 'No such device' numpy 'open_memmap("new.npy", "w+", "i8", (5000,))'
        numpy 'private = numpy.load("f.npy", mmap_mode="c"); private[:] = 1; print(private.sum())'
        numpy "print(numpy.load('$B/f.npy', mmap_mode='r').sum())"
        cmp $LOCAL/f.npy f.npy; cmp $LOCAL/f.npy $B/f.npy"#;
    assert_eq!(run(script), "5000\n12497500\n");
}

#[test]
fn tar_cannot_add_to_an_archive_but_archives_can_be_joined() {
    let script = "echo 1 >one; echo 2 >two; tar cf t.tar one; cp t.tar $LOCAL
        refused 'not permitted' tar rf t.tar two; cmp $LOCAL/t.tar $B/t.tar
        tar c two >>t.tar; tar tif $B/t.tar";
    assert_eq!(run(script), "one\ntwo\n");
}

#[test]
fn rsync_cannot_patch_in_place_but_can_replace_and_append() {
    let script = "seq 100000 >f; cp f $LOCAL/old; sed s/^50000$/fifty/ f >$LOCAL/new
        refused 'not permitted' rsync -I --inplace --no-whole-file $LOCAL/new f; cmp $LOCAL/old $B/f
        rsync -I --no-whole-file $LOCAL/new f; cmp $LOCAL/new $B/f
        seq 9 >>$LOCAL/new; rsync --append $LOCAL/new f; cmp $LOCAL/new $B/f";
    run(script);
}

/// A pass of `shred` over the whole file would be a replacement, as `scp` makes one.
#[test]
fn dd_and_shred_cannot_overwrite_part_of_a_file() {
    let script = "seq 100000 >$LOCAL/f; cp $LOCAL/f f
        for place in . $B; do
            refused 'not permitted' dd if=/dev/zero of=$place/f bs=4096 count=1 seek=3 conv=notrunc
            refused 'not permitted' dd if=/dev/zero of=$place/f bs=4096 count=1 conv=notrunc
            refused 'not permitted' shred --size 64K $place/f
        done
        cmp $LOCAL/f f; cmp $LOCAL/f $B/f";
    run(script);
}
