//! Real programs. Those that overwrite fail with an error, harm no stored byte, and have a way round.

use crate::mounts::Mounts;

/// Runs a script in the first mount. In it, `refused WORDS COMMAND…` demands that the command
/// fails by itself, not by a signal, and says WORDS.
#[track_caller]
fn run(script: &str) -> String {
    let prelude = r#"refused() {
        local status=0 said
        said=$("${@:2}" 2>&1) || status=$?
        [[ $status -gt 0 && $status -le 128 && $said == *"$1"* ]] || { echo "${*:2}: $status: $said" >&2; return 1; }
    }
    export HOME=$PWD GIT_CONFIG_NOSYSTEM=1 LOCAL=$PWD/local B=$PWD/b
    mkdir local; cd a"#;
    Mounts::start().sh(&format!("{prelude}\n{script}"))
}

#[test]
fn everyday_tools_work() {
    let script = "printf 'c\\nb\\na\\n' >f; echo d | tee -a $B/f >/dev/null; sort -o f f; sed -i s/a/A/ $B/f
        gzip f; gunzip $B/f.gz; tar czf t.tgz f; rm f; tar xzf $B/t.tgz; install -m 755 f g; cat $B/g";
    assert_eq!(run(script), "A\nb\nc\nd\n");
}

#[test]
fn sqlite_cannot_change_a_database_but_can_read_one() {
    let script = "refused 'disk I/O error' sqlite3 new.db 'create table t(x); insert into t values (1)'
        sqlite3 $LOCAL/t.db 'create table t(x); insert into t values (7)'; cp $LOCAL/t.db t.db
        sqlite3 $B/t.db 'select x from t'
        refused 'disk I/O error' sqlite3 t.db 'insert into t values (8)'
        cmp $LOCAL/t.db $B/t.db; sqlite3 $B/t.db 'select x from t'";
    assert_eq!(run(script), "7\n7\n");
}

#[test]
fn duckdb_cannot_change_a_database_or_spill_but_can_read_and_export() {
    let script = r#"duck() { python3 -c 'import duckdb, sys
rows = duckdb.connect(sys.argv[1], read_only=len(sys.argv) > 3).execute(sys.argv[2]).fetchall()
print(*[row[0] for row in rows])' "$@"; }
        refused 'not permitted' duck new.db 'create table t as select 1; checkpoint'
        duck $LOCAL/t.db 'create table t as select 7 x' >/dev/null; cp $LOCAL/t.db t.db
        duck $B/t.db "set async_threads = 0; copy t to 't.parquet'; from '$B/t.parquet'" read-only
        refused 'not permitted' duck t.db 'insert into t values (8); checkpoint'
        cmp -n $(stat -c %s $LOCAL/t.db) $LOCAL/t.db $B/t.db
        big="set enable_progress_bar = false; set memory_limit = '40MB'; set threads = 1;
            select count(distinct md5(range::text)) from range(1500000)"
        refused 'not permitted' duck :memory: "set temp_directory = 'spill'; $big"
        duck :memory: "set temp_directory = '$LOCAL/spill'; $big""#;
    assert_eq!(run(script), "7\n1500000\n");
}

#[test]
fn a_compiler_cannot_write_its_output_but_the_output_can_be_copied_in() {
    let script = r#"echo 'int puts(const char *); int main(void) { puts("ran"); }' >main.c
        refused 'not permitted' cc main.c -o main; test ! -e main
        refused 'not permitted' cc -c main.c; test ! -e main.o
        cc main.c -o $LOCAL/main; cp $LOCAL/main main; $B/main"#;
    assert_eq!(run(script), "ran\n");
}

#[test]
fn zip_needs_data_descriptors() {
    let script = "seq 50000 >f; refused 'not permitted' zip plain.zip f; test ! -e plain.zip
        zip -q -fd streamed.zip f; unzip -p $B/streamed.zip f | cmp - f";
    run(script);
}

#[test]
fn pythons_zipfile_needs_a_stream() {
    let script = "seq 50000 >f; refused 'PermissionError' python3 -m zipfile -c plain.zip f
        python3 -m zipfile -c /dev/stdout f | cat >streamed.zip; unzip -p $B/streamed.zip f | cmp - f";
    run(script);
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

#[test]
fn vim_saves_a_file_but_cannot_keep_a_swap_file() {
    let script = "echo one >f; edit() { vim -N -u NONE -i NONE -es \"$@\"; }
        refused 'swap file' edit -V1 -c 'set updatecount=1' -c 'e f' -c s/one/two/ -c preserve -c wq
        cat $B/f; edit -n -c s/two/three/ -c wq f; cat $B/f; ls -A";
    assert_eq!(run(script), "two\nthree\nf\n");
}

/// Git keeps a fetch of over 100 objects as a pack, which it completes in place. The test lowers that limit.
#[test]
fn git_works_but_must_unpack_a_large_fetch() {
    let script = "git config --global user.name test; git config --global user.email test@example.org
        commit() { git add .; git commit -qm $1; }
        mkdir $HOME/template; export GIT_TEMPLATE_DIR=$HOME/template
        git init -q -b main $LOCAL; (cd $LOCAL; seq 5000 >base; commit one)
        git clone -q file://$LOCAL repo; cd repo
        (cd $LOCAL; echo more >>base; for n in $(seq 12); do echo $n >f$n; done; commit two)
        refused 'not permitted' git -c transfer.unpackLimit=10 fetch -q; git fsck --no-progress
        git -c transfer.unpackLimit=1000000 pull -q; echo last >>base; commit three; git gc -q
        cd $B/repo; git fsck --no-progress; git status --short; git log --format=%s";
    assert_eq!(run(script), "three\ntwo\none\n");
}
