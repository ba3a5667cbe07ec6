//! A long run with cleanup at work and, for part of it, an old snapshot in cleanup's way.
//!
//! The run is cut into windows. Each has a saturated burst for throughput, a stretch at a fixed rate
//! for latency, and a pause in which the cost of an idle poll is measured.

use std::time::Duration;

use anyhow::Result;
use pgevents_testdb::Login;
use serde_json::{Map, Value, json};
use sqlx::{Connection, Executor, PgConnection};
use tokio::time::sleep;

use crate::cluster::{Cluster, Tuning};
use crate::reader::Options;
use crate::report::{self, Figures, Output, number, progress};
use crate::rig::Rig;
use crate::statements;
use crate::systems::System;
use crate::writers::{Pace, Writers};

/// The megabytes of the schema's files, and of those that vacuum has not marked as free.
const SPACE: &str = "SELECT sum(size)::float8 / 1e6, sum(size - free)::float8 / 1e6
                     FROM pg_class c, pg_relation_size(oid) size,
                         LATERAL (SELECT coalesce(sum(avail), 0) AS free FROM pg_freespace(c.oid)) f
                     WHERE relnamespace = 'pgevents'::regnamespace AND relkind IN ('r', 'i')";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// How long to run, such as 90s or 20m [default: 20m]
    #[arg(value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// The capture and the reader
    #[arg(long, short, default_value = "pgevents", value_parser = ours)]
    system: System,
    /// Writes a second between the bursts
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    #[command(flatten)]
    output: Output,
}

fn ours(name: &str) -> Result<System, &'static str> {
    let system = clap::ValueEnum::from_str(name, true).ok();
    system
        .filter(|system: &System| system.is_ours())
        .ok_or("use pgevents, packed, consumer or packed-consumer")
}

#[tokio::main(flavor = "current_thread")]
pub async fn execute(args: Args) -> Result<()> {
    let mode = args.output.mode();
    let duration = args
        .duration
        .unwrap_or(Duration::from_secs(mode.pick(5, 100, 1200)));
    let cluster = Cluster::start(Tuning::Observed).await?;
    let count = mode.pick(5, 10, 20);
    let windows = cluster
        .in_new_database(async |database| run(database, &args, count, duration / count).await)
        .await?;

    let header: Vec<_> = windows
        .iter()
        .take(1)
        .flatten()
        .map(|figure| figure.0)
        .collect();
    let rows = windows
        .iter()
        .map(|window| window.iter().map(|figure| number(figure.1)).collect());
    println!("{}", report::table(&header, rows));
    let windows: Vec<Map<_, _>> = (windows.iter())
        .map(|window| {
            window
                .iter()
                .map(|&(name, value)| (name.to_owned(), Value::from(value)))
                .collect()
        })
        .collect();
    let figures = json!({ "system": args.system, "seconds": duration.as_secs_f64(), "rate": args.rate, "windows": windows });
    args.output.save_json("steady", figures)
}

/// Events are kept for one window. The snapshot is held from 20% to 60% of the run.
async fn run(login: &Login, args: &Args, count: u32, length: Duration) -> Result<Vec<Figures>> {
    let options = Options {
        timed: true,
        cleanup: Some((length, length / 6)),
        ..Options::default()
    };
    login.execute("CREATE EXTENSION pg_freespacemap").await?;
    let mut rig = Rig::new(login, args.system, options).await?;
    let mut writers = Writers::connect(login, 16).await?;
    let mut snapshot = None;
    let mut windows = Vec::new();
    for index in 0..count {
        if index == count / 5 {
            snapshot = Some(hold_snapshot(login).await?);
        } else if let Some(connection) = snapshot.take_if(|_| index == count * 3 / 5) {
            connection.close().await?;
        }
        let mut figures = vec![("snapshots held", f64::from(snapshot.is_some()))];
        figures.extend(window(&mut rig, &mut writers, args.rate, length).await?);
        progress(&format!("window {}/{count}", index + 1), &figures);
        windows.push(figures);
    }
    rig.finish().await?;
    Ok(windows)
}

async fn window(
    rig: &mut Rig,
    writers: &mut Writers,
    rate: u32,
    length: Duration,
) -> Result<Figures> {
    let burst = rig.load(writers, Pace::Saturated, length / 10).await?;
    let paced = rig
        .load(writers, Pace::PerSecond(rate.into()), length * 3 / 4)
        .await?;
    sleep(length / 20).await;
    statements::take(&mut rig.connection).await?;
    sleep(length / 10).await;
    let idle = statements::take(&mut rig.connection).await?;
    let (files, in_use) = sqlx::query_as(SPACE).fetch_one(&mut rig.connection).await?;
    Ok(vec![
        ("burst events/s", burst.delivered_per_second),
        ("p50 ms", paced.delivery.p50_millis),
        ("p99 ms", paced.delivery.p99_millis),
        ("idle poll ms", idle.poll_millis),
        ("idle poll blocks", idle.poll_blocks),
        ("files MB", files),
        ("in use MB", in_use),
        ("reader peak MB", paced.delivery.peak_megabytes),
    ])
}

async fn hold_snapshot(login: &Login) -> Result<PgConnection> {
    let mut connection = login.connect().await?;
    connection
        .execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()")
        .await?;
    Ok(connection)
}
