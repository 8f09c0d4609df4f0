//! Targets with faults of their own, which show that a run finds each kind and that a seed repeats.

use crate::short_run;
use cairn_fuzz::{
    bench,
    target::{ALLOWANCE, Target},
};
use libtest_mimic::Trial;
use std::{hint::black_box, thread};

const SOUND: [u8; 8] = [0; 8];

const fn planted(name: &'static str, run: fn(&[u8]) -> bool) -> Target {
    Target { name, examples: || vec![SOUND.to_vec()], mend: |_| {}, run, allowance: ALLOWANCE }
}

fn claimed(input: &[u8]) -> usize {
    input.first_chunk().map_or(0, |len| u32::from_le_bytes(*len) as usize >> 4)
}

pub static ALL: [Target; 5] = [
    planted("panic-in-a-task", |input| {
        let claimed = claimed(input);
        bench::run(async |_| tokio::spawn(async move { assert_eq!(claimed, 0, "planted") }).await.is_ok())
    }),
    planted("allocation", |input| black_box(Vec::<u8>::with_capacity(claimed(input))).is_empty()),
    planted("hang", |input| {
        while claimed(input) > 0 {
            thread::park();
        }
        true
    }),
    Target {
        mend: |input| input.extend(crc32fast::hash(input).to_le_bytes()),
        ..planted("behind-a-checksum", |input| {
            let Some((body, sum)) = input.split_last_chunk() else { return false };
            assert!(body.len() < 6 || crc32fast::hash(body).to_le_bytes() != *sum, "planted");
            true
        })
    },
    Target {
        examples: || vec![b"the first example".to_vec(), b"ANOTHER ONE AFTER".to_vec()],
        ..planted("echo", |input| {
            eprintln!("input {}", input.escape_ascii());
            true
        })
    },
];

fn is_found(target: &str, flag: &str, message: &str) {
    let (passed, log) = short_run(target, &["-runs=2000", flag]);
    assert!(!passed && log.contains(message) && log.contains("Test unit written to"), "{log}");
}

fn a_seed_decides_the_changes_to_every_example() {
    let inputs = |seed| {
        let (_, log) = short_run("echo", &["-runs=300", seed]);
        log.lines().filter(|line| line.starts_with("input ")).map(str::to_owned).collect::<Vec<_>>()
    };
    let first = inputs("-seed=1");
    assert_eq!(first, inputs("-seed=1"));
    assert_ne!(first, inputs("-seed=2"));
    for word in ["first", "AFTER"] {
        assert!(first.iter().filter(|input| input.contains(word)).count() > 10, "{first:#?}");
    }
}

pub fn trials() -> impl Iterator<Item = Trial> {
    let tests: [(&str, fn()); _] = [
        ("a_panic_that_tokio_catches_is_found", || is_found("panic-in-a-task", "-seed=1", "planted")),
        ("an_allocation_by_claimed_length_is_found", || {
            is_found("allocation", "-seed=1", "made it allocate")
        }),
        ("a_hang_is_found", || is_found("hang", "-timeout=1", "libFuzzer: timeout")),
        ("a_fault_behind_a_checksum_is_found", || is_found("behind-a-checksum", "-seed=1", "planted")),
        ("a_seed_decides_the_changes_to_every_example", a_seed_decides_the_changes_to_every_example),
    ];
    tests.into_iter().map(|(name, test)| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    })
}
