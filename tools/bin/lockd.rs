#[path = "shared/ending.rs"]
mod ending;

fn main() -> std::process::ExitCode {
    // 1 is kept for "no": a lock that is taken, a token that no longer holds.
    ending::end(2, cairn_lockd::main())
}
