fn main() -> std::process::ExitCode {
    cairn_mr::main()
}
