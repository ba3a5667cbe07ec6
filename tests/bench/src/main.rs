//! Measures pgevents beside its peers, on throwaway servers. A lost or doubled event fails the run.

mod cluster;
mod compare;
mod fixture;
mod instructions;
mod ledger;
mod order;
mod preload;
mod reader;
mod report;
mod results;
mod rig;
mod script;
mod sql_queues;
mod statements;
mod steady;
mod structs;
mod systems;
mod tally;
mod verdict;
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
    /// Count the instructions that capture adds to a write, with valgrind
    Instructions(instructions::Args),
    /// Compare sending and receiving in SQL with PgQue and pgmq
    Sql(sql_queues::Args),
    /// Compare reading backlogs of other structs with `query_as`
    Structs(structs::Args),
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
    let timed = !matches!(
        cli.command,
        Some(Command::Reader | Command::Instructions(_))
    );
    if cfg!(debug_assertions) && timed {
        eprintln!("This build is not optimised; add --release for times that mean something.");
    }
    match cli.command.unwrap_or(Command::Compare(cli.compare)) {
        Command::Compare(args) => compare::execute(args),
        Command::Instructions(args) => instructions::execute(args),
        Command::Sql(args) => sql_queues::execute(args),
        Command::Structs(args) => structs::execute(args),
        Command::Width(args) => width::execute(args),
        Command::Steady(args) => steady::execute(args),
        Command::Reader => reader::main(),
    }
}
