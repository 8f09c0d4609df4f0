//! Hadoop Streaming. Where its manual shows an example's result, that is the expected one.

use crate::{Dir, assert_mentions};

const ADDRESSES: &str = "11.12.1.2\n11.14.2.3\n11.11.4.1\n11.12.1.1\n11.14.2.2\n";
const DOTTED: &str = "run -D stream.map.output.field.separator=. -D stream.num.map.output.key.fields=4 -input in -mapper /bin/cat -reducer /bin/cat";

#[test]
fn python_scripts_count_words_with_a_combiner_and_counters() {
    let dir = Dir::mounted();
    dir.write("lib/words.py", "def of(line):\n    return line.split()\n");
    dir.write(
        "map.py",
        "import sys, words\nfor line in sys.stdin:\n    print('reporter:counter:Text,lines,1', file=sys.stderr)\n    for word in words.of(line):\n        print(word, 1, sep='\\t')\nprint('reporter:status:all read', file=sys.stderr)\n",
    );
    // It is not executable, and it writes its keys in the wrong order.
    dir.write(
        "bin/sum.py",
        "#!/usr/bin/env python3\nimport sys, collections\nsums = collections.Counter()\nfor line in sys.stdin:\n    word, n = line.split('\\t')\n    sums[word] += int(n)\nfor word in reversed(sums):\n    print(word, sums[word], sep='\\t')\n",
    );
    dir.write("in", "a b a\nc a b\n".repeat(50));
    let summary = dir.summary(
        "run -input in -files lib/words.py -file bin/sum.py -mapper 'python3 map.py' -combiner sum.py -reducer bin/sum.py -numReduceTasks 2 --split-size 300",
    );
    // Hadoop's hash puts a and c in part 0.
    assert_eq!(dir.sh("ls out; cat out/part-*"), "_SUCCESS\npart-00000\npart-00001\nc\t50\na\t150\nb\t100\n");
    assert_eq!(summary["counters"]["Text"]["lines"], 100);
    assert_eq!(summary["counters"]["mr"]["reduce input records"], 6);
    assert_mentions(&dir.sh("mr status out"), &["succeeded", "lines=100", "all read"]);
}

#[test]
fn the_key_field_partitioner_works_under_old_and_new_names() {
    let dir = Dir::mounted();
    dir.write("in", ADDRESSES);
    for options in [
        "-D mapreduce.map.output.key.field.separator=. -D mapreduce.partition.keypartitioner.options=-k1,2 -D mapreduce.job.reduces=12",
        "-Dmap.output.key.field.separator=. -D mapred.text.key.partitioner.options=-k1,2 -D mapred.reduce.tasks=12",
        "-jobconf map.output.key.field.separator=. -jobconf num.key.fields.for.partition=2 -numReduceTasks 12",
    ] {
        dir.mr(&format!("{DOTTED} {options} -partitioner org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner -lazyOutput"));
        let parts = dir.sh("for part in out/part-*; do echo $(cat $part); done | sort");
        assert_eq!(parts, "11.11.4.1\n11.12.1.1 11.12.1.2\n11.14.2.2 11.14.2.3\n");
    }
}

#[test]
fn the_key_field_comparator_works_under_old_and_new_names() {
    let dir = Dir::mounted();
    dir.write("in", ADDRESSES);
    for options in [
        "-D mapreduce.job.output.key.comparator.class=org.apache.hadoop.mapreduce.lib.partition.KeyFieldBasedComparator -D mapreduce.partition.keycomparator.options=-k2,2nr",
        "-D mapred.output.key.comparator.class=org.apache.hadoop.mapred.lib.KeyFieldBasedComparator -D mapred.text.key.comparator.options=-k2,2nr --split-size 12",
    ] {
        let sorted = dir.mr(&format!("{DOTTED} -D map.output.key.field.separator=. {options}"));
        assert_eq!(sorted, "11.14.2.3\t\n11.14.2.2\t\n11.12.1.2\t\n11.12.1.1\t\n11.11.4.1\t\n");
    }
}

#[test]
fn separators_apply_at_each_stage() {
    let dir = Dir::mounted();
    dir.write("in", "b::2::x\na::1::y\nbare\n");
    let options = "-D stream.map.output.field.separator=:: -D stream.reduce.input.field.separator=, \
        -D stream.reduce.output.field.separator=: -D mapreduce.output.textoutputformat.separator==";
    assert_eq!(dir.mr(&format!("run -input in -reducer cat {options}")), "a,1=:y\nb,2=:x\nbare,=\n");
    let selection = "-mapper org.apache.hadoop.mapred.lib.FieldSelectionMapReduce -D mapreduce.fieldsel.data.field.separator=:: \
        -D mapreduce.fieldsel.map.output.key.value.fields.spec=2,0:1-";
    assert_eq!(dir.mr(&format!("run -input in {selection}")), "::bare\t\nx::b\t2::x\ny::a\t1::y\n");
}

#[test]
fn aggregate_has_hadoops_aggregators() {
    let dir = Dir::mounted();
    let kinds = [
        "DoubleValueSum",
        "LongValueMax",
        "LongValueMin",
        "LongValueSum",
        "StringValueMax",
        "StringValueMin",
        "UniqValueCount",
        "ValueHistogram",
    ];
    let lines = ["9", "10", "9", "9"]
        .iter()
        .flat_map(|value| kinds.iter().enumerate().map(move |(id, kind)| format!("{kind}:{id}\t{value}\n")));
    dir.write("in", lines.collect::<String>());
    let expected = "0\t37.0\n1\t10\n2\t9\n3\t37\n4\t9\n5\t10\n6\t2\n7\t2\t1\t3\t3\t2.0\t1.0\n";
    assert_eq!(dir.mr("run -input in -mapper cat -reducer aggregate --split-size 200"), expected);
    dir.write("in", "Sum:x\t1\n");
    assert_mentions(&dir.refusal("run -input in -reducer aggregate"), &["`Sum:x`", "LongValueSum"]);
}

#[test]
fn a_task_has_its_settings_and_files_in_a_directory_of_its_own() {
    let dir = Dir::mounted();
    dir.sh("echo x > in; echo listed > list; tar czf pack.tgz list; touch stays");
    dir.write("show.sh", "echo $mapreduce_map_input_file $map_input_file $mapreduce_task_partition $mapred_task_is_map $my_own $GIVEN $(ls) $(cat alias p/list); touch made");
    let shown = dir.mr("run -input in -mapper show.sh -reducer NONE -D my.own=1 -cmdenv 'GIVEN=a b' -files 'list#alias' -archives 'pack.tgz#p'");
    assert_eq!(
        shown,
        format!("{0} {0} 0 true 1 a b alias p show.sh listed listed\t\n", dir.path("in").display())
    );
    assert!(!dir.path("made").exists());
    let directory = dir.mr("run -input in -mapper pwd");
    assert!(!std::path::Path::new(directory.trim()).exists());
}

#[test]
fn each_input_can_have_its_own_mapper() {
    let dir = Dir::mounted();
    dir.sh("echo a > a; echo b > b; echo c > c");
    let expected = "1a\t\n1b\t\n2c\t\n";
    assert_eq!(dir.mr("run -input a b -mapper 'sed s/^/1/' -input c -mapper 'sed s/^/2/'"), expected);
    assert_eq!(dir.mr("run -mapper 'sed s/^/1/' -input a -input b -mapper 'sed s/^/2/' -input c"), expected);
    assert_mentions(
        &dir.refusal("run -input a -input b -mapper cat -mapper tac"),
        &["give each after its inputs"],
    );
}

#[test]
fn a_command_may_stop_reading() {
    let dir = Dir::mounted();
    dir.sh("seq 200000 > in");
    assert_eq!(dir.mr("run -input in -mapper 'head -2'"), "1\t\n2\t\n");
    assert_eq!(dir.mr("run -input in -reducer 'head -1'"), "1\t\n");
    let batches = "-inputformat org.apache.hadoop.mapred.lib.NLineInputFormat -D mapreduce.input.lineinputformat.linespermap=90000";
    assert_eq!(
        dir.mr(&format!("run -input in {batches} -mapper 'head -1' -numReduceTasks 0")),
        "0\t1\n528894\t90001\n1148895\t180001\n"
    );
}

#[test]
fn a_failed_stage_of_a_pipeline_fails_the_task_unless_it_met_a_closed_pipe() {
    let dir = Dir::local();
    dir.sh("echo x > in");
    dir.write("endless.py", "while True:\n    print('y')\n");
    for (command, stage) in [
        ("false | cat", 1),
        ("sh -c \"false | cat\"", 1),
        ("/bin/bash -c \"cat | false | cat\"", 2),
        ("python3 endless.py | false | cat", 2),
        ("(cat | false | cat); echo done", 2),
        ("case a in a|b) false | cat;; esac", 1),
    ] {
        let error = dir.refusal(&format!("run -input in -mapper '{command}' --attempts 1"));
        assert_mentions(&error, &[&format!("stage {stage} of a pipeline"), "exit status: 1"]);
    }
    for command in [
        "yes | head -1",
        r"python3 endless.py '\''<<'\'' | head -1",
        "python3 endless.py | cat | head -1",
        "yes n | head -1 >/dev/null && echo y",
        "{ grep z || true; } | cat; echo \"y|n\" | cut -d\\| -f1",
    ] {
        assert_eq!(dir.mr(&format!("run -input in -mapper '{command}' --attempts 1")), "y\t\n", "{command}");
    }
}

#[test]
fn a_shipped_script_comes_before_the_systems_program_and_can_call_it() {
    let dir = Dir::local();
    dir.sh("seq 2 > in; echo notes > cat");
    dir.write("sort", "#!/bin/sh\nsort -r | sed s/^/mine/\n");
    dir.write("test", "echo my test\n");
    for command in ["sort", "cat | sort", "env sort"] {
        assert_eq!(dir.mr(&format!("run -input in -mapper '{command}' -reducer NONE")), "mine2\t\nmine1\t\n");
    }
    assert_eq!(dir.mr("run -input in -file test -reducer test"), "my test\t\n");
}

#[test]
fn a_failing_script_is_tried_four_times_and_its_stderr_is_shown() {
    let dir = Dir::mounted();
    dir.sh("echo x > in");
    let tries = dir.path("tries");
    dir.write(
        "fail.sh",
        format!("echo >> {}; cat; seq 100 >&2; echo out of cheese >&2; exit 3", tries.display()),
    );
    let error = dir.refusal("run -input in -reducer 'sh fail.sh'");
    assert_mentions(&error, &["reduce-00000 failed 4 times", "exit status: 3", "100\n  out of cheese"]);
    assert_eq!(std::fs::read(tries).unwrap().len(), 4);
    assert_eq!(dir.sh("mr logs | grep -c cheese"), "4\n");
    assert_eq!(
        dir.mr("run -input in -reducer 'sh fail.sh' -D stream.non.zero.exit.is.failure=false"),
        "x\t\n"
    );
    assert_mentions(&dir.refusal("run -input in -mapper nonesuch"), &["nonesuch: not found"]);
    assert_mentions(&dir.refusal("run -input in -mapper org.apache.hadoop.Other"), &["Java class"]);
}

#[test]
fn only_one_attempt_counts_after_a_failure_a_silence_or_a_straggler() {
    let dir = Dir::mounted();
    dir.sh("seq 3 > in");
    for (trouble, options) in
        [("exit 1", ""), ("sleep 999", "--no-backups -D mapreduce.task.timeout=3000"), ("sleep 999", "")]
    {
        let first = "case $mapreduce_task_attempt_id in *_m_000001_0)";
        dir.write(
            "map.sh",
            format!("cat; echo reporter:counter:g,maps,1 >&2; {first} echo wrong; {trouble};; esac"),
        );
        let summary =
            dir.summary(&format!("run -input in -mapper 'sh map.sh' --split-size 2 --slots 2 {options}"));
        assert_eq!(dir.sh("cat out/part-*"), "1\t\n2\t\n3\t\n");
        assert_eq!(summary["counters"]["g"]["maps"], 3);
        assert!(summary["phases"][0]["attempts"].as_u64() >= Some(4));
        crate::harness::wait_until("the stuck script to be ended", || dir.is_idle());
    }
}
