fn main() -> std::process::ExitCode {
    plantpost::cli::main()
}
