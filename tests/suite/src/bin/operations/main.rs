//! Administers a database at random between writes and partial reads, and checks that each reader
//! then gets exactly its events, or a gap where some were missed.
//!
//! The seed fixes the operations and the writes.

mod operation;
mod run;
mod shop;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use clap::Parser;

use operation::Operation;
use shop::Release;

/// Checks readers under random administration, on PostgreSQL servers of its own.
#[derive(Parser)]
struct Args {
    /// Chooses the operations and the writes
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many operations to draw; the writes and reads between them do not count
    #[arg(long, default_value_t = 100)]
    operations: u32,
    /// The version of the schema to install
    #[arg(long, value_enum, default_value_t = Release::Current)]
    release: Release,
    /// Operations to leave out, separated by commas
    #[arg(long, value_enum, value_delimiter = ',')]
    without: Vec<Operation>,
    /// Prints each step before it is taken
    #[arg(long)]
    verbose: bool,
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let args = Args::parse();
    let mut counts = BTreeMap::new();
    let outcome = run::run(&args, &mut counts).await;
    for (what, count) in counts {
        println!("{what}: {count}");
    }
    outcome.with_context(|| format!("seed {} failed", args.seed))?;
    println!("Every ledger is exact, but for the gaps that were given.");
    Ok(())
}
