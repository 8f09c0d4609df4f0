//! Hands one target to libFuzzer, with its sound inputs and its way to mend checksums.

use cairn_fuzz::target::Target;
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use std::{
    ffi::{CString, c_char, c_int},
    fs, io,
    path::Path,
    sync::{
        Once, OnceLock,
        atomic::{AtomicU8, Ordering::Relaxed},
    },
};

/// Printed once, when the target first accepts an input that is not one of its examples.
pub const ACCEPTED: &str = "A changed input was accepted.";
const MOST_EXAMPLES: usize = 1024;
/// Inputs may grow to this length, or to twice that of the longest example.
const LONGEST: usize = 4096;

/// With its examples.
static TARGET: OnceLock<(&Target, Vec<Vec<u8>>)> = OnceLock::new();

/// libFuzzer drops an input that covers nothing new, which in the suite's build is every input. It reads this section
/// as more coverage, so with a counter of its own each example is kept.
#[unsafe(link_section = "__libfuzzer_extra_counters")]
static EXAMPLES_RUN: Counters = Counters([const { AtomicU8::new(0) }; MOST_EXAMPLES]);

/// libFuzzer clears them a word at a time.
#[repr(align(8))]
struct Counters([AtomicU8; MOST_EXAMPLES]);

// Any panic aborts the process, even one that Tokio would have caught in a task.
fuzz_target!(|input: &[u8]| {
    static ANNOUNCEMENT: Once = Once::new();
    let (target, examples) = TARGET.wait();
    let accepted = target.attempt(input);
    if let Some(number) = examples.iter().position(|example| example == input) {
        assert!(accepted, "example {number} is refused, so mutating it proves little");
        EXAMPLES_RUN.0[number].store(1, Relaxed);
    } else if accepted && !input.is_empty() {
        ANNOUNCEMENT.call_once(|| eprintln!("{ACCEPTED}"));
    }
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let size = fuzzer_mutate(data, size, max_size);
    // One in four is left as it is, for the checks themselves.
    if seed.is_multiple_of(4) {
        return size;
    }
    let mut input = data[..size].to_vec();
    (TARGET.wait().0.mend)(&mut input);
    input.truncate(max_size);
    data[..input.len()].copy_from_slice(&input);
    input.len()
});

type TestOneInput = unsafe extern "C" fn(*const u8, usize) -> c_int;

unsafe extern "C" {
    /// What `fuzz_target!` leads to.
    fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> c_int;
    fn LLVMFuzzerRunDriver(count: *mut c_int, arguments: *mut *mut *mut c_char, test: TestOneInput) -> c_int;
}

/// Keeps the examples, the corpus and any input that fails in `directory`. libFuzzer ends the process.
pub fn fuzz(target: &'static Target, directory: &Path, flags: &[String]) -> io::Result<()> {
    let (_, examples) = TARGET.get_or_init(|| (target, (target.examples)()));
    let (sound, corpus) = (directory.join("examples"), directory.join("corpus"));
    fs::create_dir_all(&sound)?;
    fs::create_dir_all(&corpus)?;
    // They are listed, since the order of a directory's entries would change what a seed means.
    let mut paths = Vec::new();
    for (number, example) in examples.iter().enumerate() {
        let path = sound.join(number.to_string());
        fs::write(&path, example)?;
        paths.push(path.display().to_string());
    }
    let ours = [
        "fuzz".to_owned(),
        corpus.display().to_string(),
        format!("-seed_inputs={}", paths.join(",")),
        format!("-artifact_prefix={}/", directory.display()),
        format!("-dict={}/words.dict", env!("CARGO_MANIFEST_DIR")),
        format!("-max_len={}", examples.iter().map(|example| 2 * example.len()).fold(LONGEST, usize::max)),
        "-timeout=60".to_owned(),
    ];
    let mut arguments = Vec::new();
    for argument in ours.iter().chain(flags) {
        arguments.push(CString::new(argument.as_str())?.into_raw());
    }
    let mut count = arguments.len() as c_int;
    arguments.push(std::ptr::null_mut());
    // SAFETY: these are `count` strings and a null, as `main` gets them, and they outlive the call.
    let status =
        unsafe { LLVMFuzzerRunDriver(&mut count, &mut arguments.as_mut_ptr(), LLVMFuzzerTestOneInput) };
    std::process::exit(status)
}
