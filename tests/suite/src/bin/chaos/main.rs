//! Writes to a table at random while killing its readers and its server, then checks that every
//! reader's events, replayed, give the table.
//!
//! The seed fixes the order of the faults and each writer's statements, but not how they interleave.

mod faults;
mod ledger;
mod mirror;
mod supervisor;
mod witness;
mod worker;
mod writers;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use pgevents::{Listener, ListenerBuilder};

/// Checks streams and consumers under random faults, on a PostgreSQL server of its own.
#[derive(Parser)]
struct Args {
    /// Chooses the faults and the writes
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How long to write; the last round of faults is finished first
    #[arg(long, default_value = "1m", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Reads with a `seq > last` cursor in place of a stream, to show that the run can fail
    #[arg(long)]
    naive_cursor: bool,
    #[command(flatten)]
    worker: Option<worker::Args>,
}

static COUNTS: Mutex<BTreeMap<&str, u64>> = Mutex::new(BTreeMap::new());

fn counts() -> MutexGuard<'static, BTreeMap<&'static str, u64>> {
    COUNTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Adds to one of the figures that a run prints.
fn count(what: &'static str, more: u64) {
    *counts().entry(what).or_default() += more;
}

/// Settings that recover faster than the faults come.
fn listener() -> ListenerBuilder {
    Listener::builder()
        .backoff(Duration::from_millis(20), Duration::from_millis(200))
        .poll_interval(Duration::from_millis(250))
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(worker) = args.worker {
        return worker::run(worker, args.seed).await;
    }
    let outcome = supervisor::run(&args).await;
    for (what, count) in &*counts() {
        println!("{what}: {count}");
    }
    outcome.with_context(|| format!("seed {} failed", args.seed))?;
    println!("Every reader's replay equals the table.");
    Ok(())
}
