//! Sending and receiving through SQL alone, beside PgQue and pgmq.

mod queue;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pgevents::PgEvent;
use pgevents_testdb::Login;
use serde::Serialize;
use serde_json::{Value, json};
use sqlx::PgConnection;

use self::Workload::{Messages, RowChanges};
use self::queue::Queue::{self, Pgevents, Pgmq, Pgque};
use crate::cluster::{Cluster, Tuning};
use crate::fixture::{batches, timed};
use crate::ledger::Ledger;
use crate::order::{CREATE_ORDERS, INSERT_ORDERS, Order};
use crate::report::{Figures, Output, chosen};
use crate::results::Results;
use crate::script::{self, Install};
use crate::verdict::Goal::AtLeastTimes;
use crate::verdict::{self, Target};

const SENT: &str = "send_batch, events/s";
const RECEIVED: &str = "receive and ack, events/s";

const TARGETS: &[Target<Workload, Queue>] = &[
    (Messages, SENT, &[Pgevents], AtLeastTimes(2.7, &[Pgque])),
    (Messages, RECEIVED, &[Pgevents], AtLeastTimes(1.0, &[Pgque])),
    (Messages, RECEIVED, &[Pgevents], AtLeastTimes(2.0, &[Pgmq])),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
enum Workload {
    /// Sending messages, then receiving them
    Messages,
    /// Receiving the inserts of an eight-column table, which only pgevents can
    RowChanges,
}

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Measure PgQue too, installed by this script
    #[arg(long, value_name = "FILE")]
    pgque: Option<PathBuf>,
    /// Measure pgmq too, installed by this script
    #[arg(long, value_name = "FILE")]
    pgmq: Option<PathBuf>,
    #[command(flatten)]
    install: Install,
    /// Run only these workloads
    #[arg(long, short, value_delimiter = ',')]
    workload: Vec<Workload>,
    /// Rounds of each workload [default: 5]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// Events in each round [default: 100,000]
    #[arg(long, value_parser = clap::value_parser!(i64).range(1..))]
    rows: Option<i64>,
    #[command(flatten)]
    output: Output,
}

impl Args {
    /// The queues that take part, each with its install script.
    fn scripts(&self) -> Result<Vec<(Queue, String)>> {
        let mut scripts = vec![(Pgevents, self.install.script()?)];
        for (queue, path) in [(Pgque, &self.pgque), (Pgmq, &self.pgmq)] {
            if let Some(path) = path {
                scripts.push((queue, script::read(path)?));
            }
        }
        Ok(scripts)
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn execute(args: Args) -> Result<()> {
    let mode = args.output.mode();
    let events = args.rows.unwrap_or(mode.pick(2_500, 30_000, 100_000));
    let rounds = args.rounds.unwrap_or(mode.pick(1, 3, 5));
    let scripts = args.scripts()?;
    let cluster = Cluster::start(Tuning::Standard).await?;
    let mut results = Results::new();
    for workload in chosen(&args.workload) {
        let queues = match workload {
            Messages => scripts.iter().map(|(queue, _)| *queue).collect(),
            RowChanges => vec![Pgevents],
        };
        let sample = async |queue| {
            let found = scripts.iter().find(|(installs, _)| *installs == queue);
            let (_, script) = found.context("it has no script")?;
            let sample = cluster.in_new_database(async |database| {
                database.execute(script).await?;
                match workload {
                    Messages => messages(database, queue, events).await,
                    RowChanges => row_changes(database, events).await,
                }
            });
            sample.await
        };
        results.interleave(workload, queues, rounds, sample).await?;
    }
    println!("{}\n", results.table());
    let sizes = json!({ "events": events, "batch": queue::BATCH });
    verdict::conclude("sql", sizes, &results, TARGETS, &args.output)
}

async fn messages(login: &Login, queue: Queue, events: i64) -> Result<Figures> {
    login.execute(queue.create()).await?;
    let payloads = format!(
        "CREATE TABLE payloads AS
         SELECT id, jsonb_build_object('order_id', id, 'email', 'someone@example.com', 'total', 12.5) AS payload
         FROM generate_series(1::bigint, {events}) AS id;
         ALTER TABLE payloads ADD PRIMARY KEY (id);
         ANALYZE payloads"
    );
    login.execute(&payloads).await?;

    let mut connection = login.connect().await?;
    let mut sending = Duration::ZERO;
    for ids in batches(events, queue::BATCH.into()) {
        sending += timed(queue.send_batch(&mut connection, ids)).await?;
        queue.end_batch(&mut connection).await?;
    }
    let received = drain(&mut connection, queue, queue.message_id(), events).await?;
    Ok(vec![
        (SENT, events as f64 / sending.as_secs_f64()),
        (RECEIVED, received),
    ])
}

async fn row_changes(login: &Login, events: i64) -> Result<Figures> {
    let subscribe = format!("SELECT pgevents.subscribe('c', '{}')", Order::STREAM);
    for sql in [CREATE_ORDERS, Order::TRIGGER_SQL, &subscribe] {
        login.execute(sql).await?;
    }
    let mut connection = login.connect().await?;
    for ids in batches(events, queue::BATCH.into()) {
        let insert = sqlx::query(INSERT_ORDERS).bind(ids.start()).bind(ids.end());
        insert.execute(&mut connection).await?;
    }
    let received = drain(&mut connection, Pgevents, "/new/id", events).await?;
    Ok(vec![(RECEIVED, received)])
}

/// Empties the queue, and returns the events a second. Their ids, which the JSON pointer finds,
/// must be 1 to `events`. They are parsed after the clock has stopped.
async fn drain(
    connection: &mut PgConnection,
    queue: Queue,
    id_pointer: &str,
    events: i64,
) -> Result<f64> {
    let start = Instant::now();
    let mut received = Vec::new();
    while received.len() <= events.try_into()? {
        let batch = queue.receive_and_ack(connection).await?;
        if batch.is_empty() {
            break;
        }
        received.extend(batch);
    }
    let seconds = start.elapsed().as_secs_f64();

    let mut seen = Ledger::default();
    for text in received {
        let event: Value = serde_json::from_str(&text)?;
        let id = event.pointer(id_pointer).and_then(Value::as_i64);
        seen.add(id.with_context(|| format!("{text} has no {id_pointer}"))?);
    }
    ensure!(
        seen == Ledger::of(1..=events),
        "the {} events received are not the {events} written",
        seen.count
    );
    Ok(events as f64 / seconds)
}
