//! The `pgevents` binary.

fn main() -> std::process::ExitCode {
    pgevents_cli::run()
}
