#[path = "shared/ending.rs"]
mod ending;

fn main() -> std::process::ExitCode {
    ending::end(1, cairn_tabled::main())
}
