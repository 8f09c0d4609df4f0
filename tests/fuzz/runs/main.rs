//! A short, seeded run of every target, and the program that `guided.sh` runs for longer.
//!
//! libFuzzer takes over its process, so each test starts this executable again.

mod libfuzzer;
mod planted;

use cairn_fuzz::{target::Target, targets};
use libtest_mimic::{Arguments, Trial};
use std::{
    env, fs, io,
    path::Path,
    process::{Command, ExitCode},
};

fn main() -> ExitCode {
    let outcome = match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [mode, name, directory, flags @ ..] if mode == "--fuzz" => {
            named(name).and_then(|target| libfuzzer::fuzz(target, Path::new(directory), flags))
        }
        [mode, name, file] if mode == "--replay" => replay(name, file),
        _ => return suite(),
    };
    if let Err(error) = outcome {
        eprintln!("fuzz: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn named(name: &str) -> io::Result<&'static Target> {
    let planted = || planted::ALL.iter().find(|target| target.name == name);
    targets::named(name).or_else(planted).ok_or_else(|| {
        let all: Vec<_> = targets::ALL.iter().map(|(target, _)| target.name).collect();
        io::Error::other(format!("there is no target {name}; there are {}", all.join(", ")))
    })
}

fn replay(name: &str, file: &str) -> io::Result<()> {
    let input = fs::read(file).map_err(|error| io::Error::other(format!("cannot read {file}: {error}")))?;
    println!("{name} {} it", if named(name)?.attempt(&input) { "accepts" } else { "refuses" });
    Ok(())
}

/// Says whether every input passed, and what was printed. The directory stays, with any input that failed.
fn short_run(target: &str, flags: &[&str]) -> (bool, String) {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fuzz").join(target);
    cairn_wire::disk::if_found(fs::remove_dir_all(&directory)).expect("an earlier run made it");
    let mut command = Command::new(env::current_exe().expect("this program is running"));
    // What the code compares has temporary names in it, so mutations that drew on that would not repeat.
    command.args(["--fuzz", target]).arg(directory).args([
        "-seed=1",
        "-use_cmp=0",
        "-use_memmem=0",
        "-reload=0",
    ]);
    // Without coverage, the default schedule never picks the first example.
    command.arg("-entropic=0");
    let output = command.args(flags).output().expect("this program can be run");
    (output.status.success(), String::from_utf8_lossy(&output.stderr).into_owned())
}

fn suite() -> ExitCode {
    let runs = targets::ALL.iter().map(|(target, changes)| {
        Trial::test(target.name, move || {
            let runs = format!("-runs={}", (target.examples)().len() + changes);
            match short_run(target.name, &[&runs]) {
                (true, log) if log.contains(libfuzzer::ACCEPTED) => Ok(()),
                // Its subject is that damage is noticed, so it has nothing behind the checksums to reach.
                (true, _) if target.name == targets::client::DAMAGED_READS.name => Ok(()),
                (true, _) => Err("every changed input was refused, which proves little".into()),
                (false, log) => Err(log.into()),
            }
        })
    });
    libtest_mimic::run(&Arguments::from_args(), runs.chain(planted::trials()).collect()).exit_code()
}
