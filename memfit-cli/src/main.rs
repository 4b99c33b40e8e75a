//! The `memfit` command.

fn main() -> std::process::ExitCode {
    memfit_cli::main()
}
