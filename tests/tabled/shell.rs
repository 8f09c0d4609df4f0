//! HQL, through `tabled shell`.

use crate::expect;

#[test]
fn a_delete_hides_cells_and_one_with_a_timestamp_removes_them() {
    let script = r#"
        $T shell <<'END'
            create table Pages (visited, "refer-url", "http-code");
            insert into Pages values ('2008-05-01 23:59:59', "example.org", "refer-url", "example.com");
END
        before=$(date '+%F %T.%N')
        hql 'delete * from Pages where ROW = "example.org";'
        hql 'select * from Pages where ROW = "example.org";                        -- nothing'
        hql 'select * from Pages where ROW = "example.org" DISPLAY_TIMESTAMPS;' | sed 's/deleted 2.*/deleted/'
        hql 'compact table Pages'
        hql "SELECT * FROM Pages AS OF '$before'"
        hql "select * from Pages as of $(($(date +%s%6N) - 86400000000))"
        status hql "select * from Pages as of '2009-01-01'" | sed -n 1p
        hql "delete * from Pages where ROW = \"example.org\" TIMESTAMP '2008-05-01 23:59:59';"
        hql "select * from Pages display_timestamps"
        status hql "select * from Pages as of '$before'" | grep -c 'cannot be read as of that time'
    "#;
    let output = "
        TIMESTAMP                   ROW          COLUMN     VALUE
        2008-05-01 23:59:59.000000  example.org  refer-url  example.com  deleted
        ROW          COLUMN     VALUE
        example.org  refer-url  example.com
        tabled: line 1, column 1: table Pages keeps its past for only 168h
        1
    ";
    expect(script, output);
}

#[test]
fn select_narrows_by_row_column_time_and_version() {
    let script = r#"
        hql "create table t (a, b) split at ('r2');
            insert into t values ('2020-01-01', r1, 'a:x', old), ('2021-01-01', r1, 'a:x', new), ('2021-01-01', r1, 'a:xy', 'it''s'),
                ('2022-01-01T01:00+01:00', r2, b, 'two\nlines'), ('2023-01-01', r3, 'a:z', '\xff'), ('2023-01-01', s, b, 世界)"
        ask() { hql "select $1" --json | python3 -X utf8 -c 'import json, sys; print(*(json.loads(line).get("value", line.strip()) for line in sys.stdin), end=".\n")' | tr '\n' ' '; echo; }
        ask "* from t where 'r1' < row <= 'r3'"
        ask "b from t where row =^ r"
        ask "a:x from t"
        ask "a:^x, b from t where (row = r1 or row = s) revs 1"
        ask "a:/y$/ from t"
        ask "* from t where '2021-01-01' <= timestamp < '2022-01-01 00:00:01' and row >= r1 reverse"
        ask "* from t where value regexp 'e.$' and row regexp '[0-9]'"
        ask "* from t keys_only limit 2 offset 1"
        ask "* from t cell_limit 1"
        ask "* from t where row < r1"
        hql "delete a:x from t where row = r1 timestamp '2020-06-01'; delete b from t where row = r2; select * from t"
    "#;
    let output = r#"
        two lines {'hex': 'ff'}.
        two lines.
        new old.
        new it's 世界.
        it's.
        two lines new it's.
        new two lines.
        {"row":"r2"} {"row":"r3"}.
        new.
        .
        ROW  COLUMN  VALUE
        r1   a:x     new
        r1   a:xy    it's
        r3   a:z     \xff
        s    b       世界
    "#;
    expect(script, output);
}

#[test]
fn if_not_exists_excuses_only_a_table_that_is_there() {
    let script = r#"
        status hql 'create table if not exists t (a, a)' | grep -o 'already has a column family'
        hql 'create table t (b); create table if not exists t (a, a); show tables'
    "#;
    let output = r#"
        already has a column family
        TABLE
        t
    "#;
    expect(script, output);
}

#[test]
fn tables_are_made_altered_shown_and_dropped() {
    let script = r#"
        hql "Create Table t (a max_versions = 2, b TTL 2 weeks compressor none, n counter) max_versions 5 retention 36 hours;
            create table if not exists t (other); insert into t values (r, a, kept), (r, n, '+5'), (r, n, '-2');
            alter table t add (c) drop (b) modify (a ttl 90) rename column family (a, z)"
        hql 'show create table t' | tee t.hql
        hql "select * from t; insert into t values (r, n, '=9'); select n from t; drop table t; drop table if exists t"
        $T shell <t.hql
        hql 'describe table t; show tables'
    "#;
    let output = r#"
        CREATE TABLE "t" (
          "c",
          "n" MAX_VERSIONS 5 COUNTER,
          "z" MAX_VERSIONS 2 TTL 90 SECONDS
        ) RETENTION 36 HOURS;
        ROW  COLUMN  VALUE
        r    n       3
        r    z       kept
        ROW  COLUMN  VALUE
        r    n       9
        FAMILY  OPTIONS
        c
        n       MAX_VERSIONS 5 COUNTER
        z       MAX_VERSIONS 2 TTL 90 SECONDS
        TABLE
        t
    "#;
    expect(script, output);
}

#[test]
fn changing_one_option_of_a_family_keeps_the_others() {
    let script = r#"
        hql "create table t (f max_versions 2 ttl 1 day compressor none readers (ann, *) writers (bob), n counter)"
        for option in 'ttl 9 days' 'writers ()' 'max_versions all' 'compressor zstd' 'ttl none'; do
            hql "alter table t modify (f $option); describe t" | sed -n 's/^f  *//p'
        done
        status hql 'alter table t modify (n counter max)' | sed -n 's/.*column 1: //p'
        hql 'alter table t modify (n max_versions 1); describe t' | sed -n 's/^n  *//p'
    "#;
    let output = r#"
        MAX_VERSIONS 2 TTL 9 DAYS COMPRESSOR none READERS ("ann", "*") WRITERS ("bob")
        MAX_VERSIONS 2 TTL 9 DAYS COMPRESSOR none READERS ("ann", "*") WRITERS ()
        TTL 9 DAYS COMPRESSOR none READERS ("ann", "*") WRITERS ()
        TTL 9 DAYS READERS ("ann", "*") WRITERS ()
        READERS ("ann", "*") WRITERS ()
        whether the family "n" is a counter, and of which kind, cannot be changed
        MAX_VERSIONS 1 COUNTER
    "#;
    expect(script, output);
}

#[test]
fn a_piped_statement_may_have_very_many_lines_with_semicolons_in_their_text() {
    let script = r#"
        { echo "create table t (f); insert into t values (r, f, 'it''s"; seq -f 'line %g;' 200000; echo "'), -- not yet;"
          echo "(s, f, last)"; echo ';'; echo 'select * from t keys_only;'; } | $T shell --json | wc -l
        hql 'select * from t' --json | grep -o 'line [0-9]*;' | wc -l
    "#;
    expect(script, "2\n200000");
}

#[test]
fn errors_point_at_the_place_and_stop_a_script() {
    let script = r#"
        printf 'create table t (f);\r\n\r\nselect *\r\n form t;\r\ndrop table t;' | status $T shell
        status hql "insert into t values (r, f, v), (s, g, v)"
        status hql "select * from t where timestamp > '01/02/2024'"
        status hql "select * from t where row = 'open"
        hql 'select * from t'
        status tabled shell --endpoints ${ADDRESS%:*}:1 -e 'show tables' | grep -c 'cannot reach tabled at'
    "#;
    let output = r#"
        tabled: line 4, column 2: expected FROM, but found "form"
           form t;
           ^
        1
        tabled: line 1, column 1: table t has no column family "g"
          insert into t values (r, f, v), (s, g, v)
          ^
        1
        tabled: line 1, column 35: expected a time such as '2024-05-01 23:59:59', from 1970 on, but found this text
          select * from t where timestamp > '01/02/2024'
                                            ^
        1
        tabled: line 1, column 29: expected a row key, but found a quote that is not closed
          select * from t where row = 'open
                                      ^
        1
        1
    "#;
    expect(script, output);
}

#[test]
fn a_transaction_sees_its_own_changes_and_others_see_them_once_it_commits() {
    let script = r#"
        hql "create table t (f); create table u (f); insert into t values (a, f, 1), (b, f, 2)"
        change="begin; delete * from t where row = a; insert into t values (b, f, 3), (c, f, 4); insert into u values (x, f, 5)"
        hql "$change; select * from t revs 1 limit 2; rollback; select * from u"
        status hql "$change"
        hql "select * from u; $change; commit; select * from t keys_only; select * from u"
    "#;
    let output = "
        ROW  COLUMN  VALUE
        b    f       3
        c    f       4
        tabled: the transaction was not committed, so none of it has taken effect
        1
        ROW
        b
        c
        ROW  COLUMN  VALUE
        x    f       5
    ";
    expect(script, output);
}

#[test]
fn a_terminal_gets_a_prompt_and_history() {
    let script = r#"
        export XDG_STATE_HOME=$PWD/state TERM=xterm
        type_in() { : >seen; for keys; do until [[ $(grep -ac 'tabled> ' seen) -gt ${lines:=0} ]]; do sleep 0.05; done
            lines=$(grep -ac 'tabled> ' seen); printf "$keys"; done | script -qfec "$T shell" seen >/dev/null; }
        type_in 'create table t (f);\r' 'quit\r'
        type_in '\033[A\033[A\r' 'quit\r'
        grep -ac 'there is already a table' seen
    "#;
    expect(script, "1");
}
