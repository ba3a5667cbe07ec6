//! Measures pgevents beside its peers, on throwaway servers. A lost or doubled event fails the run.

mod cluster;
mod compare;
mod ledger;
mod order;
mod reader;
mod report;
mod rig;
mod statements;
mod steady;
mod systems;
mod tally;
mod width;
mod writers;

use std::sync::LazyLock;

use anyhow::Result;
use clap::Parser;

/// Measures pgevents. With no command, runs `compare`.
#[derive(Debug, Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    compare: compare::Args,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Compare pgevents with NOTIFY, a uuid outbox and PgQ, and judge the targets
    Compare(compare::Args),
    /// Time every other operation at a usual size and at ten times it
    Width(width::Args),
    /// Keep up a load while cleanup runs and an old snapshot is held
    Steady(steady::Args),
    #[command(hide = true)]
    Reader,
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    LazyLock::force(&report::STARTED);
    if cfg!(debug_assertions) && !matches!(cli.command, Some(Command::Reader)) {
        eprintln!("This build is not optimised; add --release for times that mean something.");
    }
    match cli.command.unwrap_or(Command::Compare(cli.compare)) {
        Command::Compare(args) => compare::execute(args),
        Command::Width(args) => width::execute(args),
        Command::Steady(args) => steady::execute(args),
        Command::Reader => reader::main(),
    }
}
