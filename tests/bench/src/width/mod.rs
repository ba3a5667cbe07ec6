//! Every other operation, at a usual size and at ten times it. None should take over ten times as long.

mod consuming;
mod operating;
mod rows;
mod sending;
mod shapes;
mod tables;
mod tooling;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use serde::Serialize;
use serde_json::json;
use tokio::time::timeout;

use self::shapes::{Large, Narrow, Wide};
use crate::cluster::{Cluster, Tuning};
use crate::fixture::{Fixture, Shape};
use crate::report::{self, Output, number, progress};

/// Ten times, and half as much again for the noise of single runs.
const SUSPECT_GROWTH: f64 = 15.0;
const PATIENCE: Duration = Duration::from_secs(180);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Run only the cases whose name contains one of these
    filter: Vec<String>,
    #[command(flatten)]
    output: Output,
}

/// An operation that sets itself up at the fixture's size, checks its result and returns its time.
struct Case {
    name: String,
    size: i64,
    run: Box<dyn Fn(Fixture) -> LocalBoxFuture<'static, Result<Duration>>>,
}

fn case<F: Future<Output = Result<Duration>> + 'static>(
    name: &str,
    size: i64,
    run: fn(Fixture) -> F,
) -> Case {
    Case {
        name: name.to_owned(),
        size,
        run: Box::new(move |fixture| run(fixture).boxed_local()),
    }
}

fn cases() -> Vec<Case> {
    let mut cases = vec![
        case("send: messages", 500, sending::one_by_one),
        case("send_batch: messages", 10_000, sending::batch),
        case("retries: events that fail once", 100, consuming::retries),
        case("dead-letter replay: letters", 100, consuming::replay),
        case("cleanup: events", 20_000, operating::cleanup),
        case("status: pending events", 20_000, operating::status),
        case("status: watched tables", 20, tables::status),
        case("watch and open streams: tables", 20, tables::open),
        case(
            "write and await, 1 table: rows",
            100,
            tables::round_trips::<1>,
        ),
        case(
            "write and await, 200 tables: rows",
            100,
            tables::round_trips::<200>,
        ),
        case(
            "100 quiet events, live: busy rows",
            20_000,
            tables::quiet_live,
        ),
        case(
            "100 quiet events, stored: busy rows",
            20_000,
            tables::quiet_stored,
        ),
    ];
    cases.extend(for_shape::<Narrow>("narrow", 10_000));
    cases.extend(for_shape::<Wide>("100-column", 1_000));
    cases.extend(for_shape::<Large>("1 MB", 10));
    cases.extend([
        case("generate: structs", 500, |fixture| async move {
            tooling::generate(fixture.size)
        }),
        case(
            "cargo check with PgEvent: structs",
            50,
            |fixture| async move { tooling::derive(fixture.size) },
        ),
        case(
            "cargo check with FromRow alone: structs",
            50,
            |fixture| async move { tooling::derive_baseline(fixture.size) },
        ),
    ]);
    cases
}

fn for_shape<T: Shape>(shape: &str, size: i64) -> [Case; 5] {
    // These two do work on the server for each event.
    let fewer = size.min(1000);
    [
        case(&format!("capture: {shape} rows"), size, rows::capture::<T>),
        case(&format!("stream: {shape} rows"), size, rows::stream::<T>),
        case(
            &format!("with_current_rows: {shape} rows"),
            size,
            rows::current::<T>,
        ),
        case(
            &format!("run(handler): {shape} rows"),
            fewer,
            consuming::handler::<T>,
        ),
        case(
            &format!("SQL receive: {shape} rows"),
            fewer,
            consuming::sql::<T>,
        ),
    ]
}

#[derive(Debug, Serialize)]
struct Outcome {
    case: String,
    size: i64,
    millis: f64,
    millis_at_10x: f64,
    growth: f64,
}

#[tokio::main]
pub async fn execute(args: Args) -> Result<()> {
    let mut cases = cases();
    cases.retain(|case| {
        args.filter.is_empty() || args.filter.iter().any(|part| case.name.contains(part))
    });
    ensure!(
        !cases.is_empty(),
        "no case's name contains {:?}",
        args.filter
    );

    let cluster = Cluster::start(Tuning::Standard).await?;
    let mut outcomes = Vec::new();
    for (index, case) in cases.iter().enumerate() {
        let size = (case.size / args.output.mode().pick(500, 5, 1)).max(1);
        let millis = time(&cluster, case, size).await?;
        let millis_at_10x = time(&cluster, case, 10 * size).await?;
        let step = format!("{}/{} {}", index + 1, cases.len(), case.name);
        progress(&step, &vec![("ms", millis), ("ms at 10x", millis_at_10x)]);
        outcomes.push(Outcome {
            case: case.name.clone(),
            size,
            millis,
            millis_at_10x,
            growth: millis_at_10x / millis,
        });
    }
    let header = ["Case", "Size", "ms", "ms at 10x", "Growth", "Verdict"];
    println!("{}", report::table(&header, outcomes.iter().map(row)));
    args.output.save_json("width", json!({ "cases": outcomes }))
}

async fn time(cluster: &Cluster, case: &Case, size: i64) -> Result<f64> {
    let elapsed = cluster.in_new_database(async |database| {
        let fixture = Fixture::new(database, size).await?;
        let elapsed = timeout(PATIENCE, (case.run)(fixture.clone())).await??;
        fixture.close().await;
        Ok(elapsed)
    });
    let elapsed = elapsed
        .await
        .with_context(|| format!("{:?} failed at size {size}", case.name))?;
    Ok(elapsed.as_secs_f64() * 1e3)
}

fn row(outcome: &Outcome) -> Vec<String> {
    let verdict = if outcome.growth > SUSPECT_GROWTH {
        "SUPERLINEAR"
    } else {
        "ok"
    };
    let figures = [outcome.millis, outcome.millis_at_10x, outcome.growth].map(number);
    [outcome.case.clone(), outcome.size.to_string()]
        .into_iter()
        .chain(figures)
        .chain([verdict.to_owned()])
        .collect()
}
