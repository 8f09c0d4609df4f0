//! The `lockd` command.

fn main() -> std::process::ExitCode {
    cairn_lockd::cli::main()
}
