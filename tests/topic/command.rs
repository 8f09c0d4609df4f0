//! The command, in a local directory.

use crate::harness::Sandbox;

/// `soon COMMAND` repeats a command until it succeeds.
#[track_caller]
fn expect(script: &str, output: &str) {
    let soon =
        r#"soon() { for _ in $(seq 900); do eval "$*" >/dev/null 2>&1 && return; sleep 0.1; done; exit 1; }"#;
    let found = Sandbox::new().sh(&format!("{soon}\n{script}"));
    assert_eq!(found.lines().collect::<Vec<_>>(), output.lines().map(str::trim).collect::<Vec<_>>());
}

#[test]
fn lines_are_messages_however_the_file_was_saved() {
    expect(
        r#"
        printf '\xef\xbb\xbfone\r\n\r\ntwo' | topic publish t --json
        printf 'a\r\n\xff' | topic publish t --whole
        topic publish t --json </dev/null
        topic subscribe t --no-follow --json | sed 's/.*"data"://'
        topic subscribe t --no-follow --match '^t.o$'
        topic subscribe t --from 2 --count 1
        topic subscribe t --from 1h -n 1
        topic subscribe t --from END --no-follow
        "#,
        r#"{"published":3}
        {"published":0}
        "one"}
        ""}
        "two"}
        [97,13,10,255]}
        two
        two
        one"#,
    );
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    expect(
        r#"
        (echo kept; head -c 17M /dev/zero) 2>/dev/null | topic publish t 2>&1 || true
        topic subscribe t --no-follow
        topic subscribe missing --no-follow 2>&1 || echo $?
        topic subscribe t --from yesterday 2>&1 | grep -o 'expected.*' || true
        topic configure t --keep-age 1M 2>&1 | grep -o 'expected.*' || true
        "#,
        "topic: stopped after 1 lines were published: line 2 is over the 16 MiB that a message may have
        kept
        topic: there is no topic in missing
        1
        expected start, end, a message's number, or an age such as 15m
        expected an age such as 90s, 15m, 12h or 7d",
    );
}

#[test]
fn a_group_resumes_and_a_second_subscriber_takes_over_from_a_dead_one() {
    expect(
        r#"
        seq 5 | topic publish t
        topic subscribe t -g g -n 2
        topic subscribe t -g g >first & holder=$!
        soon 'topic status t | grep "g: 0 behind"'
        topic subscribe t -g g >second 2>notice & heir=$!
        soon grep waiting notice
        kill -9 $holder; echo 6 | topic publish t
        soon grep 6 second
        kill $heir; wait $heir
        cat first second; topic subscribe t -g g --no-follow
        seq 100000 | topic publish t
        topic subscribe t -g g | head -1 || echo "cut short: $?"
        topic subscribe t -g g --no-follow | tail -1
        "#,
        "1\n2\n3\n4\n5\n6\n1\ncut short: 141\n100000",
    );
}

#[test]
fn joins_leaves_and_deaths_are_in_the_order() {
    expect(
        r#"
        topic subscribe t --member a --views >seen 2>&1 &
        soon grep joined seen
        topic subscribe t --member b >/dev/null 2>&1 & b=$!
        soon grep "'b joined'" seen
        echo hello | topic publish t
        kill -9 $b
        soon grep left seen
        topic subscribe t --member c -n 1
        soon grep "'c left'" seen
        cat seen
        "#,
        "hello
        # view 1: a joined [a]
        # view 2: b joined [a b]
        hello
        # view 3: b left [a]
        # view 4: c joined [a c]
        # view 5: c left [a]",
    );
}

#[test]
fn a_group_that_fell_behind_is_told_what_it_missed() {
    expect(
        r#"
        topic configure t --segment-size 4k --keep-size 8KiB
        topic subscribe t -g g --no-follow
        seq 0 9999 | topic publish t
        topic subscribe t -g g -n 1 >first 2>notice
        n=$(cat first); test $n -gt 5000
        grep -c "missed $n messages, numbers 0 to $((n - 1)), which expired" notice
        topic status t | tail -2
        "#,
        "1\nsegments: 4.0 KiB or 1day\nkeep: size 8.0 KiB, age unlimited",
    );
}

#[test]
fn a_message_counts_once_its_command_has_succeeded() {
    expect(
        r#"
        seq 11 15 | topic publish t
        topic subscribe t -g g --no-follow -- sh -c 'read m; echo $TOPIC_NUMBER $m; test $m != 13 || exit 7' 2>said || echo $?
        grep -c 'failed on message 2' said
        topic subscribe t -g g --no-follow -- ./missing 2>/dev/null || echo $?
        topic subscribe t -g g --no-follow -- sh -c 'kill -9 $PPID' || true
        topic subscribe t -g g --no-follow --match '[34]' -- cat
        topic subscribe t -g g --no-follow
        "#,
        "0 11\n1 12\n2 13\n7\n1\n1\n13\n14",
    );
}

#[test]
fn what_lies_unread_in_a_pipe_does_not_count() {
    expect(
        r#"
        seq 10 | topic publish t
        topic subscribe t -g g --no-follow | head -3 || echo $?
        mkfifo pipe; topic subscribe t -g g >pipe & subscriber=$!
        exec 3<pipe; read -u 3 one; read -u 3 two; echo $one $two
        soon 'topic status t | grep "g: 5 behind"'
        kill $subscriber; wait $subscriber; exec 3<&-
        topic subscribe t -g g --no-follow | xargs
        topic subscribe t -g g --no-follow
        "#,
        "1\n2\n3\n141\n4 5\n6 7 8 9 10",
    );
}

#[test]
fn nor_does_what_lies_unread_in_a_socket() {
    expect(
        r#"
        seq 5 | topic publish t
        python3 -c 'if True:
            import socket, subprocess
            ours, theirs = socket.socketpair()
            topic = subprocess.Popen("topic subscribe t -g g --no-follow".split(), stdout=theirs)
            ours.recv(100), ours.recv(100), ours.recv(1, socket.MSG_PEEK), ours.close()
            print(topic.wait())'
        topic subscribe t -g g --no-follow | xargs
        "#,
        "141\n3 4 5",
    );
}
