//! `tabled import` and `export`.

use crate::harness::{Sandbox, Service, assert_lines};
use crate::{expect, sh};

#[test]
fn a_file_gives_the_same_table_however_it_was_saved() {
    let script = r#"
        printf 'name,size,geo:note\nOslo,"1,5",é\nBern,2,\n' >clean.csv
        printf '\xef\xbb\xbfCities, 2024;;\r\n;;\r\n Name ;size;geo:note\r\nOslo;1,5;é\r\n;;\r\n\r\nBern;2;\r\n' >excel.CSV
        printf 'sep=|\nname|size|geo:note|\nOslo|1,5|é|\nBern|2' >declared.csv
        printf 'name\tsize\tgeo:note\r\nOslo\t1,5\té\r\nBern\t2\t\r\n' | iconv -f utf-8 -t utf-16 >unicode.txt
        printf '{"row":"Oslo","size":"1,5","geo:note":"\\u00e9"}\r\n\r\n{"Row":"Bern","size":2,"geo:note":null}' >lines.txt
        printf 'name; size; geo:note\nOslo; 1,5; é\nBern; 2; \n' >typed.csv
        printf '# cities, sizes, notes\nname,size,geo:note\nOslo,"1,5",é,\nBern,2,,\n' >comment.csv
        printf 'name, size, geo:note\rOslo, "1,5", \xe9\rBern, 2,\r' | xz >old.csv.xz
        for file in clean.csv excel.CSV declared.csv unicode.txt lines.txt typed.csv comment.csv old.csv.xz; do
            $T import $file $file; $T export $file >$file.out; cmp clean.csv.out $file.out
        done
        cat clean.csv.out
        printf 'id\ttitle\n1\t"Blue" Live\n2\t"Weird\n' >titles.tsv
        $T import titles titles.tsv; $T export titles --format tsv | $T import again -; $T export again --format jsonl
    "#;
    let output = r#"
        Imported 2 records into clean.csv.
        Imported 2 records into excel.CSV. Left out lines above the header: 1.
        Imported 2 records into declared.csv.
        Imported 2 records into unicode.txt.
        Imported 2 records into lines.txt.
        Imported 2 records into typed.csv.
        Imported 2 records into comment.csv. Left out lines above the header: 1.
        Imported 2 records into old.csv.xz.
        row,geo:note,size
        Bern,,2
        Oslo,é,"1,5"
        Imported 2 records into titles.
        Imported 2 records into again.
        {"row":"1","title":"\"Blue\" Live"}
        {"row":"2","title":"\"Weird"}
    "#;
    expect(script, output);
}

#[test]
fn every_cell_survives_an_export_and_no_text_becomes_a_formula() {
    let script = r#"
        hql "create table t (a, data, n counter); insert into t values (1, '=k', 'a:\xff', '\xfe\n\"'), (2, '=k', 'a:\xff', ''),
            (3, k, a, '=1+1'), (3, k, 'data:a', '''@x'), (3, k, 'data:plain', '-5'), (3, k, n, '+7')"
        hql 'select * from t display_timestamps' >expected
        for format in csv tsv jsonl; do
            hql "create table $format (n counter)"
            $T export t --cells cells.$format; $T import $format cells.$format --json
            hql "select * from $format display_timestamps" | cmp expected -
        done
        $T export t --prefix k
        $T export t --prefix k --format jsonl
    "#;
    let output = r#"
        {"empty":0,"records":6,"repeated":0,"titles":0}
        {"empty":0,"records":6,"repeated":0,"titles":0}
        {"empty":0,"records":6,"repeated":0,"titles":0}
        row,a:,data:a,n:,plain
        k,'=1+1,''@x,7,-5
        {"row":"k","a:":"=1+1","data:a":"'@x","plain":"-5","n:":"7"}
    "#;
    expect(script, output);
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_makes_no_table() {
    let script = r#"
        try() { printf "$1" | status $T import t - "${@:2}" | sed -n 1p; }
        try 'k,v\na,1\nb,2\nc,3,4\n'
        try 'k,v\n,1\n'
        try 'k,v\na,"x\nb,2\nc,3\n'
        try 'k,v\na,"x\nb,"2"\n'
        try '{"row":"x","v":1,"data:v":2}\n'
        try 'a,1\nb,2\n'
        try 'k,v\na,1\nTotal,1\n'
        try 'PK\x03\x04'
        try 'k,v\na,1\n' --key id
        try '{"row":"x","v":1}\n{"v":2}\n'
        try '[{"row":"x"}]' --format jsonl
        try 'one column\na\n'
        hql 'show tables'
        echo kept >out.csv; status $T export missing out.csv; cat out.csv*
    "#;
    let output = r#"
        tabled: cannot import -: line 4: the row has 3 fields and the header has 2
        tabled: cannot import -: line 2: the row's key is empty; leave such records out, or name other fields with --key
        tabled: cannot import -: line 2: a quoted field has no closing quote; if quotes are plain text here, say --no-quotes
        tabled: cannot import -: line 2: a quoted field has no closing quote; if quotes are plain text here, say --no-quotes
        tabled: cannot import -: line 1: two fields are for the column data:v
        tabled: cannot import -: its first row holds the number 1, so it may be data; say --header or --no-header
        tabled: cannot import -: line 3: the last row looks like totals; say --totals skip or --totals keep
        tabled: cannot import -: it is a zip archive; unpack it first
        tabled: cannot import -: there is no column `id`; the columns are k, v
        tabled: cannot import -: line 2: there is no field "row" to be the row's key; name one with --key
        tabled: cannot import -: it is one JSON array; give an object on each line, as `jq -c '.[]'` does
        tabled: cannot import -: it has only one column; if it has more, name the --delimiter
        tabled: cannot export to out.csv: there is no table "missing"
        1
        kept
    "#;
    expect(script, output);
}

#[test]
fn a_guessed_key_must_not_repeat_and_versions_are_never_left_out_in_silence() {
    let script = r#"
        printf 'land,city\nno,oslo\nno,bergen\nit,rome\n' >d.csv
        status $T import t d.csv | cut -d';' -f1
        $T import both d.csv --key land,city; $T export both
        $T import t d.csv --key land; $T export t 2>note; cat note
    "#;
    let output = r#"
        tabled: cannot import d.csv: the first column, land, cannot be the rows' key, because it repeats, as "no" on lines 2 and 3
        1
        Imported 3 records into both.
        row,city,land
        it#rome,rome,it
        no#bergen,bergen,no
        no#oslo,oslo,no
        Imported 3 records into t. Records that repeat a key, and are later versions of its row: 1.
        row,city
        it,rome
        no,bergen
        tabled: left out the older versions of cells, which --cells exports: 1
    "#;
    expect(script, output);
}

#[test]
fn an_import_shows_whole_at_its_end_or_never() {
    let script = r#"
        rows() { seq -w 5000 | awk 'BEGIN { print "id,v,more:w" } { printf "%s,new,%0200d\n", $1, 0 }'; }
        hql "create table t (data) split at ('1'); insert into t values ('0001', 'data:v', old), (kept, 'data:v', old)"
        hql 'describe t; select * from t' >before
        unchanged() { hql 'describe t; select * from t' | cmp before -; hql 'show tables' | tail -n +2; }
        (rows; echo 'bad,1,2,3') | status $T import t -; unchanged

        # A pipe holds far less than these rows, so many are with the server once all are written.
        mkfifo pipe; $T import t pipe & exec 3>pipe; rows >&3; unchanged
        kill -9 $!; wait $! 2>/dev/null || true; exec 3>&-; unchanged

        $T import t pipe & exec 3>pipe; rows >&3; meanwhile=$(date +%s%6N)
        hql "insert into t values (other, 'data:v', old)"; exec 3>&-; wait $!
        $T export t 2>/dev/null | cut -d, -f3 | sort | uniq -c
        hql "select * from t as of $meanwhile"
    "#;
    let output = r#"
        tabled: cannot import -: line 5002: the row has 4 fields and the header has 3
        1
        t
        t
        t
        Imported 5000 records into t.
        5000 new
        2 old
        1 v
        ROW   COLUMN  VALUE
        0001  data:v  old
        kept  data:v  old
    "#;
    expect(script, output);
}

#[test]
fn an_import_of_many_tablets_joins_a_table_of_many_and_outlives_the_server() {
    let sandbox = Sandbox::new();
    let mut server = Service::start(&sandbox, "tabled", "tables", &["--tablet-mb", "0.1"]);
    let script = r#"
        rows() { seq -w $1 2 6000 | awk '{ printf "%s,%0200d\n", $1, $1 }'; }
        hql "create table t (data) split at ('3')"
        (echo row,v; rows 1) | $T import t -; (echo row,v; rows 2) | $T import t -
        (rows 1; rows 2) | sort >expected
    "#;
    assert_lines(
        &sh(&sandbox, &server, script),
        "Imported 3000 records into t.\nImported 3000 records into t.",
    );
    server.pid.kill();
    server.restart(&sandbox);
    let compare = "$T export t | tail -n +2 | cmp expected -";
    sh(&sandbox, &server, &format!("{compare}; hql 'compact table t'; {compare}"));
}

#[test]
fn bytes_that_are_not_text_are_spelled_out_in_csv_and_come_back() {
    let script = r#"
        hql "create table t (data); insert into t values (a, 'data:v', '\xe9'), (b, 'data:v', '\x00\x01'), (c, 'data:v', '{\"hex\":\"e9\"}')"
        $T export t t.tsv; cut -f2 t.tsv
        $T import u t.tsv; cmp <(hql 'select * from t') <(hql 'select * from u')
    "#;
    let output = r#"
        v
        {"hex":"e9"}
        {"hex":"0001"}
        {"hex":"7b22686578223a226539227d"}
        Imported 3 records into u.
    "#;
    expect(script, output);
}

#[test]
fn a_transaction_neither_sees_nor_overwrites_an_import_that_ends_after_its_start() {
    let script = r#"
        hql "create table t (data, n counter); insert into t values (r, 'data:v', old), (r, n, '+5')"
        mkfifo statements; $T shell <statements >said 2>&1 & exec 3>statements
        echo "begin; select 'data:v' from t;" >&3; until grep -q old said; do sleep 0.05; done
        printf 'row,v,n:\nr,new,\nr,newer,9\n' | $T import t - >/dev/null
        echo "select 'data:v' from t; insert into t values (r, 'data:v', stale); commit;" >&3; exec 3>&-
        wait $! || echo refused; grep -c old said
        $T export t 2>/dev/null
    "#;
    expect(script, "refused\n2\nrow,n:,v\nr,9,newer");
}
