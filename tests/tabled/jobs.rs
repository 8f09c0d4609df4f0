//! Tables as the input and output of `mr`.

use crate::harness::{Cluster, Service, assert_lines};
use crate::{expect, sh};

#[test]
fn a_job_reads_a_split_for_each_tablet_and_writes_a_table() {
    let cluster = Cluster::start(&[]);
    let server = Service::start(&cluster, "tabled", "a/tables", &[]);
    let script = r#"
        cd a
        hql "create table people (data) split at ('2', '5')"
        seq 3000 | awk 'BEGIN { print "id,city" } { print $1 "," ($1 % 3 ? "Oslo" : "Bern") }' | $T import people -
        mr count --by city table://$ADDRESS/people -o counts -q; cat counts/part-* | tr '\t' ,
        mr run -input table://$ADDRESS/people -output lines -mapper 'wc -l' -reducer NONE -q; cat lines/part-* | cut -f1
        mr run -input table://$ADDRESS/people -output table://$ADDRESS/moved -mapper 'sed s/Oslo/Rome/' -reducer NONE -q
        $T export moved | cut -d, -f2 | sort | uniq -c
        echo 'to be or not to be' >text
        mr wordcount text -o "table://$ADDRESS/words?column=seen:times" -q
        hql 'select * from words'
        status mr wordcount table://$ADDRESS/missing -o none
        ls
    "#;
    let output = r#"
        Imported 3000 records into people.
        city,count
        Bern,1000
        Oslo,2000
        1111
        1334
        555
        1000 Bern
        2000 Rome
        1 city
        ROW  COLUMN      VALUE
        be   seen:times  2
        not  seen:times  1
        or   seen:times  1
        to   seen:times  2
        mr: there is no table "missing"
        1
        counts
        lines
        tables
        text
    "#;
    assert_lines(&sh(&cluster, &server, script), output);
}

#[test]
fn a_patterns_columns_become_the_tables() {
    let script = r#"
        printf 'id,city,year\n1,Oslo,2023\n2,Oslo,2024\n3,=Bern,2024\n' >p.csv
        into() { mr "${@:2}" p.csv -o "table://$ADDRESS/$1" -q; $T export "${1%\?*}" --format jsonl; }
        into a count --by city
        into b count --by city,year --where 'id < 3'
        into c count
        into d distinct --by year
        into e top -n 1 --of id
        into 'f?column=seen:times' count --by year
        into g script -e 'best = top(2) function map(_, row) best:emit(row.city) end'
    "#;
    let output = r#"
        {"row":"=Bern","count":"1"}
        {"row":"Oslo","count":"2"}
        {"row":"Oslo#2023","city":"Oslo","count":"1","year":"2023"}
        {"row":"Oslo#2024","city":"Oslo","count":"1","year":"2024"}
        {"row":"all","count":"3"}
        {"row":"2023","value":""}
        {"row":"2024","value":""}
        {"row":"3","city":"=Bern","year":"2024"}
        {"row":"2023","seen:times":"1"}
        {"row":"2024","seen:times":"2"}
        {"row":"best#1","value":"Oslo\t2"}
        {"row":"best#2","value":"=Bern\t1"}
    "#;
    expect(script, output);
}

#[test]
fn a_job_that_cannot_store_all_its_output_or_loses_its_input_stores_nothing() {
    let script = r#"
        (seq 5000; printf '\tno key\n') >lines; printf 'city,id\nOslo,1\nOslo,2\n' >p.csv
        status mr run -input lines -output table://$ADDRESS/t -reducer NONE | grep -o 'line 5001: the row.s key is empty'
        status mr sort p.csv -o table://$ADDRESS/t | grep -o 'city, cannot be the rows. key'
        $T import source p.csv --key id
        status mr run -input p.csv -mapper "$T shell -e 'drop table source; create table source (f)'" \
            -input table://$ADDRESS/source -mapper cat -output table://$ADDRESS/t --slots 1 | grep -o 'table has been replaced'
        hql 'show tables' | tail -n +2
    "#;
    let output = r#"
        line 5001: the row's key is empty
        city, cannot be the rows' key
        Imported 2 records into source.
        table has been replaced
        source
    "#;
    expect(script, output);
}

#[test]
fn no_two_records_become_one_row_unless_that_was_asked_for() {
    let script = r#"
        printf 'a,b\nx#y,z\nx,y#z\n' >groups.csv
        mr count groups.csv --by a,b -o table://$ADDRESS/groups -q; $T export groups | cut -d, -f1
        printf 'id,row\nt1,A\nt2,A\n' >seats.csv
        status mr sort seats.csv -o table://$ADDRESS/seats -q | grep -o 'the column row cannot'
        hql 'create table hits (n counter)'; printf 'k,n\na,1\na,2\n' >hits.csv
        status $T import hits hits.csv --key k | grep -o 'a counter takes one value'
        status $T export groups groups.csv.gz | grep -o 'an export is text'
    "#;
    expect(
        script,
        "row\nx#y\\#z\nx\\#y#z\nthe column row cannot\na counter takes one value\nan export is text",
    );
}
