//! The command line, and how a subcommand's outcome becomes an exit status.

mod generate;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::terminal;

/// The status that a shell reports for a process ended by SIGPIPE.
const CLOSED_PIPE: u8 = 141;

/// Typed change streams and durable consumers for PostgreSQL and sqlx.
#[derive(Debug, Parser)]
#[command(name = "pgevents", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Generate(generate::Generate),
}

impl Cli {
    /// Runs the subcommand and prints its error, if any.
    pub fn run(self) -> ExitCode {
        let outcome = match self.command {
            Command::Generate(command) => command.run(),
        };
        match outcome {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) if is_closed_pipe(&error) => ExitCode::from(CLOSED_PIPE),
            Err(error) => {
                terminal::error(format_args!("{error:#}"));
                ExitCode::FAILURE
            }
        }
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(io::Error::kind);
    kind == Some(io::ErrorKind::BrokenPipe)
}
