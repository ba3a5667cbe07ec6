//! pgevents beside its peers, in interleaved rounds.

mod chart;
mod measure;
mod results;
mod targets;
mod workload;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::json;

use self::results::Results;
use self::workload::{Sizes, Workload};
use crate::cluster::Cluster;
use crate::report::{Mode, Output, progress};
use crate::systems::System;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Run only these workloads [default: all but drain-10x]
    #[arg(long, short, value_delimiter = ',')]
    workload: Vec<Workload>,
    /// Run only these systems [default: those that each workload compares]
    #[arg(long, short, value_delimiter = ',')]
    system: Vec<System>,
    /// Rounds of each workload [default: up to 5]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// Rows in a bulk statement or a backlog [default: 50,000 and 1,000,000]
    #[arg(long, value_parser = clap::value_parser!(i64).range(1..))]
    rows: Option<i64>,
    /// Rows in each transaction that writes a backlog
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(i64).range(1..))]
    transaction_rows: i64,
    #[command(flatten)]
    output: Output,
}

impl Args {
    fn sizes(&self) -> Sizes {
        let usual = Sizes::of(self.output.mode(), self.transaction_rows);
        Sizes {
            bulk_rows: self.rows.unwrap_or(usual.bulk_rows),
            backlog_rows: self.rows.unwrap_or(usual.backlog_rows),
            ..usual
        }
    }

    fn workloads(&self) -> Vec<Workload> {
        let wanted = |workload: &Workload| match self.workload.as_slice() {
            [] => *workload != Workload::Drain10x || self.output.mode() == Mode::Tiny,
            chosen => chosen.contains(workload),
        };
        Workload::value_variants()
            .iter()
            .copied()
            .filter(wanted)
            .collect()
    }

    fn systems(&self, workload: Workload) -> Vec<System> {
        if self.system.is_empty() {
            return workload.usual_systems().to_vec();
        }
        let wanted = |system: &System| self.system.contains(system) && workload.suits(*system);
        System::value_variants()
            .iter()
            .copied()
            .filter(wanted)
            .collect()
    }
}

/// The writers share one thread, which leaves the most processor time to the server.
#[tokio::main(flavor = "current_thread")]
pub async fn execute(args: Args) -> Result<()> {
    let mut results = Results::default();
    for workload in args.workloads() {
        run(&args, workload, &mut results).await?;
    }
    ensure!(
        !results.series.is_empty(),
        "none of those systems takes part in those workloads"
    );

    let targets = targets::check(&results);
    println!("{}\n\n{}", results.table(), targets::table(&targets));
    let figures = json!({ "sizes": args.sizes(), "results": results.series, "targets": targets });
    args.output.save_json("compare", figures)?;
    args.output.save("compare.svg", &chart::draw(&results)?)
}

async fn run(args: &Args, workload: Workload, results: &mut Results) -> Result<()> {
    let mut systems = args.systems(workload);
    if systems.is_empty() {
        return Ok(());
    }
    let cluster = Cluster::start(workload.tuning()).await?;
    let rounds = args.rounds.unwrap_or(workload.rounds(args.output.mode()));
    for round in 1..=rounds {
        for &system in &systems {
            let figures = measure::sample(&cluster, workload, system, &args.sizes())
                .await
                .with_context(|| format!("{workload} failed on {system}"))?;
            progress(&format!("{workload} {round}/{rounds} {system}"), &figures);
            results.record(workload, system, &figures);
        }
        // A different system goes first in each round.
        systems.rotate_left(1);
    }
    results.subtract_baseline(workload);
    Ok(())
}
