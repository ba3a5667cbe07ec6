//! pgevents beside its peers, in interleaved rounds.

mod chart;
mod measure;
mod targets;
mod workload;

use anyhow::Result;
use clap::ValueEnum;
use serde_json::json;

use self::measure::BULK;
use self::targets::TARGETS;
use self::workload::{Sizes, Workload};
use crate::cluster::Cluster;
use crate::report::{Mode, Output, chosen};
use crate::results::Results;
use crate::systems::System;
use crate::verdict;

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
        let mut systems = chosen(&self.system);
        systems.retain(|system| workload.suits(*system));
        systems
    }
}

/// The writers share one thread, which leaves the most processor time to the server.
#[tokio::main(flavor = "current_thread")]
pub async fn execute(args: Args) -> Result<()> {
    let mut results = Results::new();
    for workload in args.workloads() {
        run(&args, workload, &mut results).await?;
    }
    let sizes = json!(args.sizes());
    println!("{}\n", results.table());
    verdict::conclude("compare", sizes, &results, TARGETS, &args.output)?;
    args.output.save("compare.svg", &chart::draw(&results)?)
}

async fn run(
    args: &Args,
    workload: Workload,
    results: &mut Results<Workload, System>,
) -> Result<()> {
    let systems = args.systems(workload);
    if systems.is_empty() {
        return Ok(());
    }
    let cluster = Cluster::start(workload.tuning()).await?;
    let rounds = args.rounds.unwrap_or(workload.rounds(args.output.mode()));
    let sample = async |system| measure::sample(&cluster, workload, system, &args.sizes()).await;
    results
        .interleave(workload, systems, rounds, sample)
        .await?;
    for (total, added) in BULK {
        results.subtract(workload, System::NoTrigger, total, added);
    }
    Ok(())
}
