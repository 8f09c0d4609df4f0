//! The built-in patterns.

use crate::{Dir, assert_mentions, source};

const LOG: &str = r#"10.0.0.1 - ann [05/Mar/2024:13:07:09 +0000] "POST /login?next=%2F HTTP/1.1" 200 512 "-" "curl \"8\""
10.0.0.2 - - [05/Mar/2024:14:59:59 +0100] "POST /login HTTP/1.1" 503 - "-" "curl"
10.0.0.2 - - [05/Mar/2024:14:00:00 +0000] "POST /login HTTP/1.1" 200 100
10.0.0.3 - - [05/Mar/2024:14:00:01 +0000] "\x16\x03" 400 0 "-" "-"
"#;

#[test]
fn text_patterns_agree_with_coreutils_on_the_kernel_headers() {
    let report = Dir::mounted().sh(&format!(
        "cp -r /usr/include/linux/netfilter .; python3 {} text netfilter 300K 64M 30K",
        source("tests/mr/compare.py")
    ));
    assert_eq!(report.lines().count(), 23);
}

#[test]
fn table_patterns_agree_with_duckdb_on_packaged_data_sets() {
    let report = Dir::mounted().sh(&format!("python3 {} tables", source("tests/mr/compare.py")));
    assert_eq!(report.lines().count(), 79);
}

#[test]
fn logins_per_hour_is_one_command() {
    let dir = Dir::mounted();
    dir.write("access.log", LOG);
    let logins = "count access.log --where 'path = /login' --by time:hour";
    assert_eq!(dir.mr(logins), "time\tcount\n2024-03-05 13:00\t2\n2024-03-05 14:00\t1\n");
    assert_eq!(
        dir.mr("count access.log --by time:day --time-zone Pacific/Auckland"),
        "time\tcount\n2024-03-06\t4\n"
    );
    assert_eq!(
        dir.mr("grep '' access.log --where 'status >= 500' --columns host,bytes --to jsonl"),
        "{\"host\":\"10.0.0.2\",\"bytes\":\"-\"}\n"
    );
    assert_eq!(
        dir.mr(r"count access.log --regex '^\S+\.(?<last>\d+) ' --by last"),
        "last\tcount\n1\t1\n2\t2\n3\t1\n"
    );
}

#[test]
fn one_table_gives_one_answer_however_it_was_saved() {
    let dir = Dir::mounted();
    for (name, content) in [
        ("plain.csv", "city,amount\n\"Paris, TX\",1.5\nOslo,2\nOslo,4\n"),
        (
            "excel.CSV",
            "\u{feff}sep=;\r\nSales report;\r\n;\r\nAmount ; CITY\r\n1.5;Paris, TX\r\n\r\n2;Oslo\r\n4;Oslo;",
        ),
        ("spaced.csv", "amount, city\n1.5, \"Paris, TX\"\n2, Oslo\namount, city\n4,Oslo\n"),
        ("sheet.tsv", "city\tamount\n\"Paris, TX\"\t1.5\nOslo\t2\nOslo\t4\n"),
        ("part-00000", "city|amount\nParis, TX|1.5\nOslo|2\nOslo|4\n"),
        (
            "rows.jsonl",
            "{\"city\":\"Paris, TX\",\"amount\":1.5}\n{\"amount\":\"2\",\"city\":\"\\u004fslo\"}\n\n{\"city\":\"Oslo\",\"amount\":4}\n{\"city\":\"Oslo\"}",
        ),
        (
            "rows.xml",
            "<?xml version=\"1.0\"?>\n<rows>\n <row city=\"Paris&#44; TX\" amount=\"1.5\" />\n <row city=\"Oslo\" amount=\"2\"/>\n<row><city>Oslo</city><amount>4</amount></row>\n</rows>",
        ),
    ] {
        dir.write(name, content);
        let expected = "Oslo\t2\t2\t4\t3\t3\t1.4142135623730951\nParis, TX\t1\t1.5\t1.5\t1.5\t1.5\t\n";
        for split in [1000, 25] {
            let arguments = format!(
                "stats {name} --of amount --by city --to tsv --no-output-header --split-size {split}"
            );
            assert_eq!(dir.mr(&arguments), expected, "{arguments}");
        }
    }
    assert_eq!(dir.mr("count rows.jsonl --no-output-header"), "4\n");
    assert_eq!(dir.mr("count rows.xml --no-output-header"), "3\n");
    assert_eq!(dir.mr("grep 'rows>' rows.xml"), "<rows>\n</rows>\n");
}

#[test]
fn a_bad_value_is_named_by_file_line_and_column_or_counted() {
    let dir = Dir::mounted();
    dir.write("a.csv", "note,price\n\"two\nlines\",1\nx,2\ny,cheap\nz,3,4\nw\n");
    let error = dir.refusal("stats a.csv --of price --where 'note !~ ^[zw]' --split-size 28 --slots 1");
    assert_mentions(&error, &["a.csv, line 5, column price", "\"cheap\" is not a number", "--skip-bad"]);
    let summary = dir.summary("stats a.csv --of price --skip-bad --split-size 9");
    assert_eq!(summary["counters"]["mr"]["bad records"], 3);
    assert_mentions(&dir.sh("cat out/part-*"), &["\n2,1,2,1.5,1.5,"]);
    assert_mentions(&dir.refusal("count a.csv --by prize"), &["no column `prize`", "note, price"]);
    assert_mentions(&dir.refusal("count a.csv --where 'price >'"), &["--where", "expected a value"]);
    assert_mentions(
        &dir.refusal(&format!("count a.csv --where '{}'", "(".repeat(9000))),
        &["nested over 64"],
    );
}

#[test]
fn what_is_ambiguous_is_asked_about() {
    let dir = Dir::mounted();
    dir.write("bare.csv", "a,1\nb,2\n");
    assert_mentions(&dir.refusal("count bare.csv"), &["--header or --no-header"]);
    assert_eq!(dir.mr("count bare.csv --no-header"), "2\n");
    dir.write("local.csv", "day;sum\n01/02/2024;1,5\n");
    assert_mentions(&dir.refusal("stats local.csv --of sum"), &["line 2", "--decimal comma"]);
    assert_mentions(&dir.refusal("count local.csv --by day:month"), &["line 2", "--time-format"]);
    let told = "stats local.csv --of sum --decimal comma --by day:month --time-format %d/%m/%Y";
    assert_mentions(&dir.mr(told), &["\n2024-02;1;1.5;"]);
}

#[test]
fn files_with_their_columns_in_another_order_are_written_in_the_first_one() {
    let dir = Dir::mounted();
    dir.write("in/1.csv", "a,b\nz,1\n");
    dir.write("in/2.csv", "B;A\n2;\"x,y\"\n");
    assert_eq!(dir.mr("sort in --by a"), "a,b\n\"x,y\",2\nz,1\n");
    dir.write("in/3.csv", "a,c\nq,3\n");
    assert_mentions(&dir.refusal("sort in --by a"), &["in/3.csv differs"]);
}

#[test]
fn samples_are_even_and_do_not_depend_on_the_splits() {
    let dir = Dir::mounted();
    dir.sh("seq 20000 > numbers");
    for (how, sizes) in [("-n 2000", 2000..=2000), ("--fraction 0.1", 1800..=2200)] {
        let sample = dir.mr(&format!("sample numbers {how}"));
        assert_eq!(sample, dir.mr(&format!("sample numbers {how} --split-size 20K")));
        assert_ne!(sample, dir.mr(&format!("sample numbers {how} --seed 1")));
        let numbers: std::collections::BTreeSet<usize> =
            sample.lines().map(|line| line.parse().unwrap()).collect();
        assert!(sizes.contains(&numbers.len()));
        assert!((0..4).all(|quarter| {
            (410..590).contains(&numbers.range(quarter * 5000..(quarter + 1) * 5000).count())
        }));
    }
}

#[test]
fn joins_keep_json_types_and_pair_no_empty_keys() {
    let dir = Dir::mounted();
    dir.write("left.jsonl", "{\"id\":1,\"tags\":[1,2]}\n{\"id\":null,\"tags\":\"none\"}\n");
    dir.write("right.csv", "key,tags\n1,<b>\n,lost\n");
    assert_eq!(
        dir.mr("join left.jsonl right.csv --on id=key"),
        "{\"id\":1,\"tags\":[1,2],\"right_tags\":\"<b>\"}\n"
    );
    let nested = "<row id=\"\" tags=\"none\"></row>\n<row id=\"1\" tags=\"[1,2]\"><child tags=\"&#60;b&#62;\"/></row>\n";
    assert_eq!(dir.mr("nest left.jsonl right.csv --on id=key --to xml"), nested);
    assert_eq!(dir.mr("index right.csv --id key --column tags --where 'key = 1'"), "b\t1\n");
}

#[test]
fn jobs_larger_than_memory_spill_and_stay_within_it() {
    let dir = Dir::mounted();
    // 60 MB of distinct lines, as one split and with one join key.
    dir.sh("seq 120000 | rev | awk '{ printf \"k %s%0490d\\n\", $0, 0 }' > big; echo 'k left' > one");
    let measure = |arguments: &str| -> (serde_json::Value, u64) {
        let options = "--memory 32M --split-size 1G --reducers 1 -o out --overwrite --json";
        let summary = dir.sh(&format!("/usr/bin/time -f %M -o peak mr {arguments} {options}"));
        (serde_json::from_str(&summary).unwrap(), dir.sh("cat peak").trim().parse().unwrap())
    };
    let (_, idle) = measure("join one one --on 1");
    for (arguments, check) in [
        ("sort big", "sort big | cmp - out/part-00000"),
        ("wordcount big", "test $(wc -l < out/part-00000) = 120001"),
        ("join one big --on 1", "sed 's/ /\tleft\t/' big | cmp - out/part-00000"),
    ] {
        let (summary, kibibytes) = measure(arguments);
        dir.sh(check);
        assert!(summary["counters"]["mr"]["sorted runs"].as_u64() > Some(5));
        // A release build's code takes 8 MiB of the 32. Code that is not optimised takes more, so it is left out.
        assert!(kibibytes < idle + (24 << 10), "{arguments} took {kibibytes} KiB, and an idle job {idle}");
    }
    assert_mentions(
        &dir.refusal("join one big --on 1 --replicated --memory 32M"),
        &["do not fit in --memory"],
    );
}

#[test]
fn a_reducer_merges_more_maps_than_it_has_buffers_for() {
    let dir = Dir::mounted();
    dir.sh("seq 3000 | awk '{ print $1 % 7, $1 }' > pairs");
    assert_eq!(dir.mr("sort pairs --by 1 --memory 32M --split-size 200"), dir.sh("sort -s -k1,1 pairs"));
}

#[test]
fn lines_for_a_few_parts_are_sorted_without_a_shuffle_into_the_same_parts() {
    let dir = Dir::mounted();
    dir.sh(
        "mkdir in; seq 9000 | rev > in/a; seq -f 'a long start that all share %g' 9000 > in/b; touch in/c",
    );
    dir.write("in/d", b"\xef\xbb\xbfmarked\r\n\r\n\n \ncaf\xc3\xa9\r\n");
    dir.sh("printf 'marked\\n\\n\\n \\ncafé\\n' > plain");
    let run = |options: &str| {
        let counters = dir.summary(&format!("sort in --reducers 3 {options}"))["counters"]["mr"].take();
        (counters, dir.sh("cat out/part-* | cmp - <(sort in/[abc] plain); cksum out/part-*"))
    };
    let ((reread, parts), (shuffled, shuffled_parts)) = (run(""), run("--split-size 100K"));
    assert_eq!(parts, shuffled_parts);
    assert!(reread["shuffled bytes"].is_null() && shuffled["shuffled bytes"].is_u64());
    for counter in ["input records", "input bytes", "output records"] {
        assert_eq!(reread[counter].as_u64().unwrap(), shuffled[counter].as_u64().unwrap(), "{counter}");
    }
    // Only one task may decide whether a last line is finished.
    dir.sh("printf open > in/c; touch -d yesterday in/c");
    assert!(run("").0["shuffled bytes"].is_u64());
}

#[test]
fn a_sort_without_a_shuffle_spills_what_outgrows_its_memory() {
    let dir = Dir::mounted();
    // Short lines take several times their size in memory.
    dir.sh("seq 500000 | cut -c2- > in");
    let summary = dir.summary("sort in --memory 32M");
    let counters = &summary["counters"]["mr"];
    assert!(counters["shuffled bytes"].is_null() && counters["sorted runs"].as_u64() > Some(1), "{counters}");
    dir.sh("sort in | cmp - out/part-00000");
}

#[test]
fn words_are_counted_exactly_whatever_their_length_and_however_far_apart() {
    let dir = Dir::local();
    let (mut text, mut counts) = (String::new(), std::collections::BTreeMap::<String, u64>::new());
    // More short words than the table of recent ones holds, and words that differ only in NULs at their end.
    for n in 0..100_000 {
        let rare = format!("{:0width$}", n % 40_000, width = 1 + n % 20);
        for word in [rare, format!("a{}", "\0".repeat(n % 18)), "the".into()] {
            text += &word;
            text.push(if n % 9 == 0 { '\n' } else { ' ' });
            *counts.entry(word).or_default() += 1;
        }
    }
    // A file that starts with NULs is taken to be binary.
    let blank = "\n".repeat(100_000);
    dir.write("in", format!("{blank}{text}\n"));
    let expected: String = counts.iter().map(|(word, count)| format!("{word}\t{count}\n")).collect();
    assert!(dir.mr("wordcount in --split-size 1M") == expected);
}
