use std::process::ExitCode;

fn main() -> ExitCode {
    cairn_search::cli::main()
}
