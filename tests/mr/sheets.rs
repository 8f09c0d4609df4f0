//! CSV, TSV and JSON Lines as people save them, and what the patterns make of their values.

use crate::{Dir, assert_mentions};

#[test]
fn a_sheet_gives_the_same_rows_however_it_was_saved() {
    let dir = Dir::local();
    dir.sh(r#"printf 'name,city\nann,Tromsø\nbob,Zürich\ncy,"""Blue"" Bay"\n' > clean.csv
        sed '2,$s/$/,/' clean.csv > rows-end-in-a-comma.csv
        sed 's/$/,/' clean.csv > all-end-in-a-comma.csv
        (echo '# exported, by ann'; cat clean.csv) > comment.csv
        (printf 'Staff,\nMade by ann,\n,\n'; cat clean.csv) > titles.csv
        (echo '```csv'; cat clean.csv; echo '```') > pasted.csv
        tr '\n' '\r' < clean.csv > mac.csv
        iconv -f utf-8 -t utf-16 clean.csv > wide.csv
        iconv -f utf-8 -t windows-1252 clean.csv > western.csv
        xz < western.csv > western.csv.xz
        printf 'name\tcity\nann\tTromsø\nbob\tZürich\ncy\t"Blue" Bay\n' > plain.tsv
        sed 's/,/\t/' clean.csv > quoted.tsv"#);
    let expected = r#"{"name":"ann","city":"Tromsø"}
{"name":"bob","city":"Zürich"}
{"name":"cy","city":"\"Blue\" Bay"}
"#;
    for name in dir.sh("ls *.?sv *.xz").lines() {
        assert_eq!(dir.mr(&format!("grep '' {name} --to jsonl --split-size 20")), expected, "{name}");
        assert_eq!(dir.mr(&format!("count {name} --no-output-header")), "3\n", "{name}");
    }
}

#[test]
fn quotes_in_tsv_stay_text_wherever_they_first_appear() {
    let dir = Dir::local();
    dir.sh(r#"printf 'id\ttitle\n1\t"Weird\n2\t"Heroes"\n' > early.tsv
        (printf 'id\ttitle\n'; seq 200 | sed 's/$/\tx/'; printf '0\t"Heroes"\n0\t"Blue" Live\n0\t"a\tb"\n') > late.tsv"#);
    let titles = |name| dir.mr(&format!("grep '' {name} --where 'title != x' --columns title --to csv"));
    assert_eq!(titles("early.tsv"), "title\n\"\"\"Weird\"\n\"\"\"Heroes\"\"\"\n");
    assert_eq!(titles("late.tsv"), "title\n\"\"\"Heroes\"\"\"\n\"\"\"Blue\"\" Live\"\na\tb\n");
}

#[test]
fn a_header_that_lacks_a_name_or_is_commented_out_is_not_taken_for_a_title() {
    let dir = Dir::local();
    dir.write("a.csv", "name,city\nann,oslo,\nbob,rome,x\ncy,bern,\n");
    assert_mentions(
        &dir.refusal("grep '' a.csv --to jsonl"),
        &["a.csv, line 3", "3 fields and the header has 2"],
    );
    dir.write("b.csv", "# x,y\n1,2\n3,4\n");
    assert_eq!(dir.mr("count b.csv --no-output-header"), "2\n");
}

#[test]
fn a_last_row_of_totals_is_asked_about() {
    let dir = Dir::local();
    dir.write("a.csv", "firm,sales\nTotal,1\nShell,2\nTotal,3\n");
    assert_mentions(&dir.refusal("count a.csv"), &["a.csv, line 4", "--totals"]);
    assert_eq!(dir.mr("count a.csv --totals keep"), "count\n3\n");
    assert_eq!(dir.mr("count a.csv --totals skip"), "count\n1\n");
    dir.write("a.csv", "firm,sales\nTotal,1\nShell,2\n");
    assert_eq!(dir.mr("count a.csv"), "count\n2\n");
}

#[test]
fn no_field_is_dropped_for_coming_late() {
    let dir = Dir::local();
    dir.write("late.jsonl", "{\"a\":1}\n".repeat(9000) + "{\"a\":2,\"b\":3}\n");
    assert_eq!(dir.mr("grep '' late.jsonl --where 'a = 2' --to csv"), "a,b\n2,3\n");
    dir.write("keys.csv", "a,name\n2,two\n");
    assert_eq!(dir.mr("join keys.csv late.jsonl --on a --to csv"), "a,name,b\n2,two,3\n");
    dir.write("twice.jsonl", "{\"a\":1,\"a\":2}\n");
    assert_mentions(&dir.refusal("grep '' twice.jsonl --to csv"), &["twice.jsonl, line 1", "`a`"]);
    dir.write("in/1.csv", "a,b\n1,2\n");
    dir.write("in/2.csv", "a,b,c\n3,4,5\n");
    for arguments in ["sort in --to tsv", "join in keys.csv --on a"] {
        assert_mentions(&dir.refusal(arguments), &["in/2.csv, line 2", "`c`"]);
    }
}

#[test]
fn the_next_job_knows_the_header_of_each_part() {
    let dir = Dir::local();
    dir.sh("(echo name,n; seq 6 | sed 's/.*/x&,&/') > a.csv; mr grep '' a.csv --split-size 12 -o rows -q
        mr count a.csv --by name --to tsv --reducers 2 --compress gzip -o groups -q
        mr sort a.csv --no-output-header -o bare -q");
    for input in ["rows", "'groups/part-*'", "bare"] {
        assert_eq!(dir.mr(&format!("count {input} --no-output-header")), "6\n", "{input}");
    }
    assert_eq!(dir.mr("sort rows"), dir.sh("cat a.csv"));
}

#[test]
fn json_without_a_record_on_each_line_is_not_counted_by_its_lines() {
    let dir = Dir::local();
    dir.write("array.json", "[{\"a\":1},{\"a\":2}]\n");
    assert_mentions(&dir.refusal("count array.json"), &["one JSON array", "jq -c"]);
    dir.write("broken.jsonl", "{\"a\":1}\n{\"a\":\n2}\n");
    assert_mentions(&dir.refusal("count broken.jsonl --slots 1"), &["broken.jsonl, line 2"]);
}

#[test]
fn a_value_is_compared_as_what_it_is_or_not_at_all() {
    let dir = Dir::local();
    dir.write("a.csv", "time,price,name,stamp\n2024-03-05T13:07:00Z,900,ann,20240305130700\n");
    for (condition, parts) in [
        ("time >= yesterday", ["line 2, column time", "`yesterday`"]),
        ("price < 10k", ["line 2, column price", "`10k`"]),
        ("time > 01/02/2024", ["column time", "`01/02/2024`"]),
        ("time = today", ["column time", "`today`"]),
        ("time:day = today", ["--where", "`today` is not a time"]),
    ] {
        assert_mentions(&dir.refusal(&format!("count a.csv --where '{condition}' --skip-bad")), &parts);
    }
    for condition in
        ["name < b", "price:text > 1000", "time:month = 2024-03", "time:day = 5.3.2024", "stamp < 2025-01-01"]
    {
        assert_eq!(dir.mr(&format!("count a.csv --where '{condition}'")), "count\n1\n", "{condition}");
    }
    assert_eq!(dir.mr("count a.csv --by stamp:minute"), "stamp,count\n2024-03-05 13:07,1\n");
}

#[test]
fn text_stays_text_in_a_spreadsheet_and_the_next_job_reads_it_as_it_was() {
    let dir = Dir::local();
    dir.write("a.csv", "k;@v\n=1+1;-1,5\nplain;-\n");
    assert_eq!(dir.mr("count a.csv --by k"), "k;count\n'=1+1;1\nplain;1\n");
    assert_eq!(dir.mr("sort a.csv"), "k;'@v\n'=1+1;-1,5\nplain;-\n");
    dir.sh("cp out/part-00000 b.csv");
    assert_eq!(
        dir.mr("grep '' b.csv --where \"k = '=1+1'\" --to jsonl"),
        "{\"k\":\"=1+1\",\"@v\":\"-1,5\"}\n"
    );
}

#[test]
fn no_row_is_taken_for_the_header_or_for_a_title() {
    let dir = Dir::local();
    dir.write("noted.csv", "name,qty,\nAnn,1,\nBob,2,\nCy,n/a,check\nDi,4,\n");
    dir.write("joined.csv", "name,age\nAnn,1\nname,age,city,land\nBob,2,Oslo,no\nCy,3,Rome,it\n");
    dir.write("names.csv", "name\nSmith, John\nDoe, Jane\n");
    for name in ["noted.csv", "joined.csv", "names.csv"] {
        assert_mentions(&dir.refusal(&format!("count {name}")), &["its header may be `name", "--header"]);
    }
    assert_eq!(dir.mr("count noted.csv --header --no-output-header"), "4\n");
    dir.write("grouped.csv", "Who,,,What\nid,name,city,qty\n1,Ann,Oslo,3\n");
    assert_eq!(dir.mr("count grouped.csv --by qty --no-output-header"), "3,1\n");
    dir.write("hashed.csv", "#sku,name\nA1,bolt\nA2,nut\n300,washer\n");
    assert_eq!(dir.mr("count hashed.csv --no-output-header"), "3\n");
    dir.write("pairs.csv", "key,value\nhost,a\nstatus,ok\nx,ok\n");
    dir.write("words.log", "went up now\nstatus is fine\nwent down now\n");
    for name in ["pairs.csv", "words.log"] {
        assert_mentions(&dir.refusal(&format!("count {name} --by status")), &["no column `status`"]);
    }
}

#[test]
fn what_stands_around_a_table_is_not_counted() {
    let dir = Dir::local();
    dir.write("psql.csv", "name,qty\nann,1\nbob,2\n(2 rows)\n");
    dir.write("sqlcmd.csv", "name|qty\n----|---\nann|1\nbob|2\n\n(2 rows affected)\n");
    dir.write("mac.csv", "a,b\r\"x\ny\",1\r\"p\nq\nr\ns\",2\r");
    for name in ["psql.csv", "sqlcmd.csv", "mac.csv"] {
        assert_eq!(dir.mr(&format!("count {name} --no-output-header")), "2\n", "{name}");
    }
    dir.write("noted.csv", "item,n\na,1\nb,2\nTotal,3\nSource: shop,\n");
    assert_mentions(&dir.refusal("stats --of n noted.csv"), &["line 4", "--totals"]);
}

#[test]
fn long_ids_are_compared_exactly() {
    let dir = Dir::local();
    dir.write("a.csv", "id,z\n4,12345678901234567890123\n5,12345678901234567890124\n");
    assert_eq!(dir.mr("count a.csv --where 'z = 12345678901234567890123' --no-output-header"), "1\n");
}
