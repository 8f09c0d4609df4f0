//! Input as people have it.

use crate::{Dir, assert_mentions};

#[test]
fn reads_directories_globs_and_compressed_files_and_skips_hidden_names() {
    let dir = Dir::mounted();
    dir.sh(r"mkdir -p in/deep in/_tmp; cd in
        (echo gz | gzip; echo gz | gzip) > a.gz; (echo bz | bzip2; echo bz | bzip2) > b.bz2; (echo zs | zstd; echo zs | zstd) > deep/c.ZST
        printf '\xef\xbb\xbfword\r\nword' > d; : > empty; : > empty.gz; echo odd > $'\xff name'
        echo no | tee _SUCCESS .hidden _tmp/x");
    assert_eq!(dir.mr("wordcount in"), "bz\t2\ngz\t2\nodd\t1\nword\t2\nzs\t2\n");
    assert_eq!(dir.mr("wordcount 'in/*/*' 'in/{a,b}.*' --split-size 5"), "bz\t2\ngz\t2\nzs\t2\n");
    assert_eq!(
        dir.mr("run -input in/d,in/a.gz -mapper 'cat -A' -reducer NONE"),
        "word$\t\nword$\t\ngz$\t\ngz$\t\n"
    );
    assert_eq!(dir.mr("count in/empty"), "0\n");
}

#[test]
fn bytes_that_are_not_utf8_pass_through() {
    let dir = Dir::mounted();
    dir.write("in", b"caf\xe9 \0 caf\xe9\n");
    for (arguments, expected) in [
        ("wordcount in", &b"\0\t1\ncaf\xe9\t2\n"[..]),
        ("run -input in -mapper cat -reducer cat", b"caf\xe9 \0 caf\xe9\t\n"),
        ("grep 'caf. ' in", b"caf\xe9 \0 caf\xe9\n"),
    ] {
        dir.mr(arguments);
        assert_eq!(std::fs::read(dir.path("out/part-00000")).unwrap(), expected);
    }
}

#[test]
fn a_growing_file_is_read_to_its_last_whole_line_at_the_start() {
    let dir = Dir::mounted();
    dir.sh("echo first > a; printf 'whole\\nhal' > b");
    // The first map finishes the line, and adds one, before the second map starts.
    let mapper = format!("'echo f >> {0}; echo late >> {0}; cat'", dir.path("b").display());
    assert_eq!(
        dir.mr(&format!("run -input a -mapper {mapper} -input b -mapper cat --slots 1")),
        "first\t\nwhole\t\n"
    );
}

#[test]
fn input_that_cannot_be_read_is_refused_by_name() {
    let dir = Dir::mounted();
    dir.sh(r"mkdir none loop; ln -s . loop/again; seq 9999 | gzip | head -c 999 > cut.gz || true
        echo hi | iconv -t utf-16 > wide; printf 'a,b\n1,2\n3,\x22open\n4,5\n' > open.csv
        (echo short; head -c 67108900 /dev/zero) > long");
    for (arguments, parts) in [
        ("wordcount missing", ["missing", "matches no file"]),
        ("wordcount wide 'none/*.log'", ["none/*.log", "matches no file"]),
        ("wordcount none", ["none", "matches no file"]),
        ("wordcount loop", ["loop/again", "link"]),
        ("wordcount cut.gz", ["cut.gz", "cannot decompress"]),
        ("wordcount wide", ["wide", "UTF-16"]),
        ("count open.csv", ["open.csv, line 3", "no closing quote"]),
        ("wordcount long", ["long, line 2", "64 MiB"]),
    ] {
        assert_mentions(&dir.refusal(arguments), &parts);
    }
}

#[test]
fn compressed_output_is_the_next_jobs_input() {
    let dir = Dir::mounted();
    dir.write("in", "b\na\n");
    for (codec, read) in [("gzip", "zcat %.gz"), ("bzip2", "bzcat %.bz2"), ("zstd", "zstdcat %.zst")] {
        let read = read.replace('%', &format!("{codec}/part-00000"));
        assert_eq!(dir.sh(&format!("mr sort in -o {codec} --compress {codec}; {read}")), "a\nb\n");
        assert_eq!(dir.mr(&format!("count {codec}")), "2\n");
    }
}

#[test]
fn a_log_that_another_mount_writes_in_fragments_gives_whole_lines() {
    let dir = Dir::mounted();
    dir.cluster().mount("b", &[]);
    // No write ends a line without beginning the next.
    let writer = "import os, time
with open('../b/log', 'ab', buffering=0) as log:
    log.write(b'be')
    while not os.path.exists('../stop'):
        log.write(b'gin\\nbe')
        time.sleep(0.002)";
    let mut writer = dir.command("python3").args(["-c", writer]).spawn().unwrap();
    crate::harness::wait_until("some lines", || dir.path("log").metadata().is_ok_and(|it| it.len() > 500));
    assert_eq!(dir.mr("distinct log --split-size 2K"), "begin\n");
    dir.sh("touch ../stop");
    assert!(writer.wait().unwrap().success());
}
