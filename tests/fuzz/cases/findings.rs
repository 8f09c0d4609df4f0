//! Inputs that once broke a parser, or a target's check of it.

use cairn_fuzz::targets::{
    self, join,
    topic::{record, segment},
};
use cairn_records::{Decoder, DelimitedOptions, Dialect, Format, Hints};
use std::{sync::mpsc, thread, time::Duration};

fn accepts(target: &str, input: impl AsRef<[u8]>) -> bool {
    targets::named(target).unwrap().attempt(input.as_ref())
}

#[test]
fn show_create_table_spells_any_duration_so_that_it_is_read_back() {
    for duration in ["4294967295 MONTHS", "100000000 DAYS", "4294967295 MINUTES", "18446744073709551615"] {
        assert!(accepts("hql", format!("CREATE TABLE t (a TTL {duration}) RETENTION {duration}")));
    }
}

#[test]
fn show_create_table_spells_any_user_so_that_it_is_read_back() {
    assert!(accepts("hql", "CREATE TABLE t (a READERS ('Jose\u{301}', '\\x00\\x7f', '\"\\\\'))"));
}

#[test]
fn too_many_families_are_refused_before_each_gets_a_copy_of_the_users() {
    let table = |families: usize| format!("CREATE TABLE t ({}a) READERS (ann)", "a,".repeat(families - 1));
    assert!(accepts("hql", table(256)) && !accepts("hql", table(257)));
}

#[test]
fn the_fraction_of_a_count_of_seconds_has_no_exponent() {
    let clock = cairn_mr::parsers::Clock::new(None, None).unwrap();
    assert!(clock.parse(b"1709644029.5").is_ok());
    assert!(clock.parse(b"1709644029.5e3").is_err() && clock.parse(b"1709644029.5e308").is_err());
}

#[test]
fn a_topic_does_not_count_on_from_the_largest_number() {
    let topic = |number, message| {
        let begin = record(0, &[message, 0, 0, 0, 4096, 1000, u64::MAX, u64::MAX], &[]);
        join([segment(number, 7), begin, record(1, &[1], &["a", "b"]), record(5, &[2, 8], &[])])
    };
    assert!(accepts("topic", topic(1, 0)));
    assert!(!accepts("topic", topic(1, u64::MAX)) && !accepts("topic", topic(u64::MAX, 0)));
}

#[test]
fn a_long_integer_is_printed_as_exactly_as_it_is_compared() {
    for number in ["9223372036854775807753", "999999999999999999999", "-1000000000000000000001"] {
        assert!(accepts("mr-values", number));
    }
}

#[test]
fn two_very_wide_lines_that_may_be_the_header_are_compared_in_linear_time() {
    let names: Vec<_> = (0..200_000).map(|number| format!("c{number:06}")).collect();
    let head = format!("{0}\n{0},x,y\n{1}\n", names.join(","), vec!["1"; names.len() + 2].join(","));
    let (sender, answer) = mpsc::channel();
    thread::spawn(move || {
        let options = DelimitedOptions { delimiter: Some(b','), ..DelimitedOptions::default() };
        let hints =
            Hints { options: &options, format: Some(Format::Csv), named: &[], decoder: Decoder::default() };
        sender.send(Dialect::of(head.as_bytes(), &hints).map(drop))
    });
    let refusal = answer.recv_timeout(Duration::from_secs(60)).expect("it hangs").unwrap_err();
    assert!(refusal.to_string().contains("its header may be"), "{refusal}");
}

/// Compiling an expression for each of them made a pattern with thousands slow.
#[test]
fn a_unicode_class_in_a_pattern_has_its_members_among_the_first_256_characters() {
    for name in "Any C Cf Co L Ll Lo Lu M N No P Pi S Sc Sk Z Zl Zp Zs Latin Greek Common".split(' ') {
        let class = format!(r"\p{{{name}}}");
        let ours = cairn_tabled::parsers::compile(class.as_bytes()).unwrap();
        let theirs = regex::Regex::new(&class).unwrap();
        for byte in 0..=u8::MAX {
            assert_eq!(
                ours.is_match(&[byte]),
                theirs.is_match(&char::from(byte).to_string()),
                "{name} {byte}"
            );
        }
    }
}
