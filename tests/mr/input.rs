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
fn patterns_decode_what_is_not_utf8_and_programs_get_the_bytes() {
    let dir = Dir::local();
    dir.write("in", b"caf\xe9 \0\ncaf\xc3\xa9\n");
    for (arguments, expected) in [
        ("wordcount in", "\0\t1\ncafé\t2\n".as_bytes()),
        ("grep é in", "café \0\ncafé\n".as_bytes()),
        ("grep 'caf. ' in --encoding utf-8", b"caf\xe9 \0\n"),
        ("run -input in -mapper 'head -1'", b"caf\xe9 \0\t\n"),
        ("run -input in -mapper 'head -1' --encoding latin1", "café \0\t\n".as_bytes()),
    ] {
        dir.sh(&format!("mr {arguments} -o out --overwrite -q"));
        assert_eq!(std::fs::read(dir.path("out/part-00000")).unwrap(), expected, "{arguments}");
    }
    dir.sh(r"(seq 30000; printf 'Troms\xf8\n') > late
        echo 'Привет, как дела у всех вас' | iconv -f utf-8 -t cp1251 > russian");
    assert_eq!(dir.mr("grep T late --split-size 40K"), "Tromsø\n");
    assert_eq!(dir.mr("grep '' russian"), "Привет, как дела у всех вас\n");
    dir.sh(r"printf 'b\ra\r' | iconv -t utf-16 | gzip > wide.gz");
    assert_eq!(dir.mr("run -input wide.gz -mapper cat"), "a\t\nb\t\n");
}

#[test]
fn every_compression_is_read_to_its_end_or_refused() {
    let dir = Dir::local();
    dir.sh(r#"seq 2500 > half; (xz < half; xz < half) > a.xz; (gzip < half; gzip < half) > unnamed
        python3 -c "import zlib; half = open('half', 'rb').read()
open('a.deflate', 'wb').write(zlib.compress(half) * 2)
open('bare.deflate', 'wb').write(zlib.compress(half * 2)[2:-4])""#);
    for name in ["a.xz", "unnamed", "a.deflate", "bare.deflate"] {
        assert_eq!(dir.mr(&format!("count {name} --split-size 1K")), "5000\n", "{name}");
        dir.sh(&format!("head -c -300 {name} > cut-{name}"));
        assert_mentions(&dir.refusal(&format!("count cut-{name}")), &[name, "cannot decompress"]);
    }
}

#[test]
fn packed_and_binary_files_are_refused_by_their_format() {
    let dir = Dir::local();
    dir.sh(r#"seq 5000 > rows; python3 -m zipfile -c zip rows; cp zip book.xlsx; tar czf rows.tar.gz rows
        python3 -c "import duckdb; duckdb.sql('from range(5000)').write_parquet('table')"
        printf '\x04\x22\x4d\x18rows' > frame; printf '\0\0\0\x05\0\0\0\x07\x05\x10rows\n' > part.snappy
        gzip < rows | tail -c +100 > noise; gzip < rows | xz > twice.xz"#);
    for (name, format) in [
        ("zip", "a zip archive"),
        ("book.xlsx", "an xlsx workbook"),
        ("rows.tar.gz", "a tar archive"),
        ("table", "a Parquet file"),
        ("frame", "lz4"),
        ("part.snappy", "with snappy"),
        ("noise", "binary data"),
        ("twice.xz", "compressed twice"),
    ] {
        assert_mentions(&dir.refusal(&format!("count {name}")), &[name, format]);
    }
    assert_mentions(&dir.refusal("run -input zip -mapper cat"), &["a zip archive"]);
    assert_eq!(dir.sh("cp rows example.com.br; mr count example.com.br -o n -q; cat n/part-*"), "5000\n");
}

#[test]
fn an_input_that_is_replaced_during_a_job_fails_it() {
    for dir in [Dir::mounted(), Dir::local()] {
        let b = dir.path("b");
        for change in ["seq 11 19 > $0", "seq 10 > $0.new; mv $0.new $0", "seq 3 > $0"] {
            dir.sh("echo first > a; seq 9 > b");
            dir.write("change.sh", change.replace("$0", b.to_str().unwrap()));
            let error = dir.refusal("run -input a -mapper 'sh change.sh' -input b -mapper cat --slots 1");
            assert_mentions(&error, &["b has ", "since the job began"]);
        }
        // This one changes while its own map reads it.
        dir.sh("seq 1000000 1200000 > b");
        dir.write("change.sh", format!("read first; seq 2000000 2200000 > {}; wc -l", b.display()));
        assert_mentions(&dir.refusal("run -input b -mapper 'sh change.sh'"), &["since the job began"]);
    }
}

#[test]
fn a_line_whose_writer_has_paused_is_left_out_and_counted() {
    for dir in [Dir::mounted(), Dir::local()] {
        let script = r"exec 3> log; printf 'whole\nhal' >&3; touch -d 2020-01-01 log
            mr grep '' log -o open 2>&1 | grep -o 'unfinished lines=1'; cat open/part-*
            exec 3>&-; mr grep '' log -o closed -q; cat closed/part-*";
        assert_eq!(dir.sh(script), "unfinished lines=1\nwhole\nwhole\nhal\n");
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
        echo hello | iconv -t utf-16le > wide; printf 'a,b\n1,2\n3,\x22open\n4,5\n' > open.csv
        printf 'a,b\n1,\x22open\n2,\x22closed\x22\n' > swallows.csv
        (echo short; head -c 67108900 /dev/zero | tr '\0' x) > long");
    for (arguments, parts) in [
        ("wordcount missing", ["missing", "matches no file"]),
        ("wordcount open.csv 'none/*.log'", ["none/*.log", "matches no file"]),
        ("wordcount none", ["none", "matches no file"]),
        ("wordcount loop", ["loop/again", "link"]),
        ("wordcount cut.gz", ["cut.gz", "cannot decompress"]),
        ("wordcount wide", ["wide", "UTF-16"]),
        ("count open.csv", ["open.csv, line 3", "no closing quote"]),
        ("count swallows.csv", ["swallows.csv, line 2", "no closing quote"]),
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
