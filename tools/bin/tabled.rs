use std::process::ExitCode;

fn main() -> ExitCode {
    cairn_tabled::cli::main()
}
