//! The command line, and how a subcommand's outcome becomes an exit status.

mod check;
mod completions;
mod consumers;
mod dlq;
mod generate;
mod repair;
mod schedule;
mod status;
mod tail;
mod uninstall;

use std::io;
use std::process::ExitCode;

use clap::Parser;

use crate::terminal;

const MISUSE: u8 = 2;
/// The status that a shell reports for a process ended by SIGPIPE.
const CLOSED_PIPE: u8 = 141;

const EXAMPLES: &str = "Examples:
  pgevents generate && sqlx migrate run
  pgevents tail public.orders
  pgevents status

Commands find the database as sqlx does: DATABASE_URL, from the environment or .env.";

/// Typed change streams and durable consumers for PostgreSQL and sqlx.
#[derive(Parser)]
#[command(name = "pgevents", version, after_help = EXAMPLES)]
enum Cli {
    Generate(generate::Generate),
    Check(check::Check),
    Status(status::Status),
    Tail(tail::Tail),
    Consumers(consumers::Consumers),
    Dlq(dlq::Dlq),
    Schedule(schedule::Schedules),
    Repair(repair::Repair),
    Uninstall(uninstall::Uninstall),
    Completions(completions::Completions),
}

impl Cli {
    fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Generate(command) => command.run(),
            Self::Check(command) => command.run(),
            Self::Status(command) => command.run(),
            Self::Tail(command) => command.run(),
            Self::Consumers(command) => command.run(),
            Self::Dlq(command) => command.run(),
            Self::Schedule(command) => command.run(),
            Self::Repair(command) => command.run(),
            Self::Uninstall(command) => command.run(),
            Self::Completions(command) => command.run(),
        }
    }
}

/// Runs the subcommand that the process's arguments name, and prints its error, if any.
pub fn run() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(misuse) if misuse.use_stderr() => {
            terminal::note(misuse.to_string().trim_end());
            return ExitCode::from(MISUSE);
        }
        Err(help) => help.exit(),
    };
    match cli.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::from(CLOSED_PIPE),
        Err(error) => {
            terminal::note(format_args!("error: {}", terminal::explained(&error)));
            ExitCode::FAILURE
        }
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(io::Error::kind);
    kind == Some(io::ErrorKind::BrokenPipe)
}
