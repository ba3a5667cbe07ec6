//! The `pgevents` binary.

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    pgevents_cli::Cli::parse().run()
}
