//! Tables as the input and output of `mr`.

use crate::harness::{Cluster, Service, assert_lines};
use crate::sh;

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
