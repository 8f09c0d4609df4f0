//! `tabled import` and `export`.

use crate::expect;

#[test]
fn a_file_gives_the_same_table_however_it_was_saved() {
    let script = r#"
        printf 'name,size,geo:note\nOslo,"1,5",é\nBern,2,\n' >clean.csv
        printf '\xef\xbb\xbfCities, 2024;;\r\n;;\r\n Name ;size;geo:note\r\nOslo;1,5;é\r\n;;\r\n\r\nBern;2;\r\n' >excel.CSV
        printf 'sep=|\nname|size|geo:note|\nOslo|1,5|é|\nBern|2' >declared.csv
        printf 'name\tsize\tgeo:note\r\nOslo\t1,5\té\r\nBern\t2\t\r\n' | iconv -f utf-8 -t utf-16 >unicode.txt
        printf '{"row":"Oslo","size":"1,5","geo:note":"\\u00e9"}\r\n\r\n{"Row":"Bern","size":2,"geo:note":null}' >lines.txt
        printf 'name; size; geo:note\nOslo; 1,5; é\nBern; 2; \n' >typed.csv
        for file in clean.csv excel.CSV declared.csv unicode.txt lines.txt typed.csv; do $T import $file $file; $T export $file >$file.out; cmp clean.csv.out $file.out; done
        cat clean.csv.out
        printf 'name, size\nOslo, "15"\n' >quoted.csv
        { $T import quoted quoted.csv 2>&1 || true; } | grep -o 'line 2: a space comes before a quote'
    "#;
    let output = r#"
        Imported 2 records into clean.csv.
        Imported 2 records into excel.CSV. Left out lines above the header: 1.
        Imported 2 records into declared.csv.
        Imported 2 records into unicode.txt.
        Imported 2 records into lines.txt.
        Imported 2 records into typed.csv.
        row,geo:note,size
        Bern,,2
        Oslo,é,"1,5"
        line 2: a space comes before a quote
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
        {"empty":0,"records":6,"titles":0}
        {"empty":0,"records":6,"titles":0}
        {"empty":0,"records":6,"titles":0}
        row,a:,data:a,n:,plain
        k,'=1+1,''@x,7,-5
        {"row":"k","a:":"=1+1","data:a":"'@x","plain":"-5","n:":"7"}
    "#;
    expect(script, output);
}

#[test]
fn a_bad_file_is_refused_with_its_line() {
    let script = r#"
        try() { printf "$1" | status $T import t - "${@:2}" | sed -n 1p; }
        try 'k,v\na,1\nb,2\nc,3,4\n'
        try 'k,v\n,1\n'
        try 'k,v,v\na,1,2\n'
        try 'k,v\na,1\n' --key id
        try '{"row":"x","v":1}\n{"v":2}\n'
        try '[{"row":"x"}]' --format jsonl
        try 'one column\na\n'
        echo kept >out.csv; status $T export missing out.csv; cat out.csv*
    "#;
    let output = r#"
        tabled: cannot import - after record 2: line 4 has more fields than the header's 2
        tabled: cannot import -: line 2: a row key cannot be empty
        tabled: cannot import -: the header has two columns named "v"
        tabled: cannot import -: line 2: there is no field "id" to be the row's key; name one with --key
        tabled: cannot import - after record 1: line 2: there is no field "row" to be the row's key; name one with --key
        tabled: cannot import -: it is one JSON array; give an object on each line, as `jq -c '.[]'` does
        tabled: cannot import -: it has no header of two or more columns, between commas, semicolons, tabs or bars
        tabled: cannot export to out.csv: there is no table "missing"
        1
        kept
    "#;
    expect(script, output);
}
