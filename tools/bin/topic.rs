//! The `topic` command.

fn main() -> std::process::ExitCode {
    cairn_topic::cli::main()
}
