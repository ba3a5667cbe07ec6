//! Backlogs of structs other than the usual order, beside `query_as` over the same rows.

mod backlog;
mod shapes;

use anyhow::Result;
use pgevents_testdb::Login;
use serde::Serialize;
use serde_json::json;

use self::backlog::{Backlog, Reader};
use self::shapes::{Account, Arrays, Documents, FortyColumns, Newtypes};
use crate::cluster::{Cluster, Tuning};
use crate::fixture::{Fixture, Shape};
use crate::report::{Output, chosen};
use crate::results::Results;
use crate::verdict::{self, Goal, Target};

const READ: &str = "events/s";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
enum Workload {
    /// Ids in newtypes
    Newtypes,
    /// Arrays of text, numbers and uuids
    Arrays,
    /// JSON, as a struct and as a value
    Json,
    /// Forty columns of ten types
    Wide,
    /// Nine updates to each insert
    Updates,
}

impl Workload {
    fn updates_a_row(self) -> i64 {
        if self == Self::Updates { 9 } else { 0 }
    }

    fn target(self) -> Target<Self, Reader> {
        let goal = Goal::AtLeastTimes(0.7, &[Reader::QueryAs]);
        (self, READ, &[Reader::Stream, Reader::Consumer], goal)
    }
}

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Run only these workloads
    #[arg(long, short, value_delimiter = ',')]
    workload: Vec<Workload>,
    /// Run only these readers
    #[arg(long, short, value_delimiter = ',')]
    system: Vec<Reader>,
    /// Rounds of each workload [default: 5]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// Events in each backlog [default: 200,000]
    #[arg(long, value_parser = clap::value_parser!(i64).range(10..))]
    rows: Option<i64>,
    #[command(flatten)]
    output: Output,
}

impl Args {
    fn events(&self) -> i64 {
        let usual = self.output.mode().pick(1_200, 50_000, 200_000);
        self.rows.unwrap_or(usual)
    }
}

#[tokio::main]
pub async fn execute(args: Args) -> Result<()> {
    let cluster = Cluster::start(Tuning::Standard).await?;
    let mut results = Results::new();
    let mut targets = Vec::new();
    for workload in chosen(&args.workload) {
        let results = &mut results;
        let run = cluster.in_new_database(async |database| match workload {
            Workload::Newtypes => run::<Newtypes>(&args, workload, database, results).await,
            Workload::Arrays => run::<Arrays>(&args, workload, database, results).await,
            Workload::Json => run::<Documents>(&args, workload, database, results).await,
            Workload::Wide => run::<FortyColumns>(&args, workload, database, results).await,
            Workload::Updates => run::<Account>(&args, workload, database, results).await,
        });
        run.await?;
        targets.push(workload.target());
    }
    println!("{}\n", results.table());
    let sizes = json!({ "events": args.events() });
    verdict::conclude("structs", sizes, &results, &targets, &args.output)
}

async fn run<T: Shape>(
    args: &Args,
    workload: Workload,
    login: &Login,
    results: &mut Results<Workload, Reader>,
) -> Result<()> {
    let updates = workload.updates_a_row();
    let fixture = Fixture::new(login, args.events() / (1 + updates)).await?;
    let backlog = Backlog::write::<T>(fixture, updates).await?;
    let rounds = args.rounds.unwrap_or(args.output.mode().pick(2, 3, 5));
    let sample = async |reader| Ok(vec![(READ, backlog.read::<T>(reader).await?)]);
    let readers = chosen(&args.system);
    results
        .interleave(workload, readers, rounds, sample)
        .await?;
    backlog.fixture.close().await;
    Ok(())
}
