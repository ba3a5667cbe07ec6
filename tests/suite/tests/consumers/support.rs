//! What the topics share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use pgevents::admin::{self, ConsumerStats};
use pgevents::{Consumer, ConsumerBuilder, Event, Listener, PgEvent, PgMessage};
use pgevents_testdb::Login;
use pgevents_tests::{Fixture, Item, eventually, run, sqlstate};
pub use pgevents_tests::{Received, consume};
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgPoolOptions;
use sqlx::{PgExecutor, PgPool};
use tokio::task::JoinHandle;
use uuid::Uuid;

/// Longer than any test.
pub const NEVER: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, PgMessage)]
#[pg_message(topic = "orders", kind = "shipped", key = "order")]
pub struct Shipped {
    pub order: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, PgMessage)]
#[pg_message(topic = "orders", kind = "note")]
pub struct Note {
    pub text: String,
}

/// The table of [`Item`]s, captured by statement.
#[derive(Clone, Debug, PartialEq, sqlx::FromRow, Serialize, PgEvent)]
#[pg_event(table = "items", packed)]
pub struct Packed {
    pub id: i64,
    pub value: i64,
}

pub async fn packed() -> Result<Fixture> {
    let f = Fixture::new().await?;
    f.watch::<Packed>(
        "CREATE TABLE items (id bigint PRIMARY KEY, value bigint NOT NULL DEFAULT 0)",
    )
    .await?;
    Ok(f)
}

/// The consumer `c`, whose retries are due at once and whose lease outlasts the test.
pub fn consumer(listener: &Listener) -> ConsumerBuilder<Event<Item>> {
    Item::consumer(listener, "c")
        .retry_delay(Duration::ZERO)
        .lease(NEVER)
}

pub async fn insert(f: &Fixture, first: i64, last: i64) -> Result<()> {
    f.sql(&format!(
        "INSERT INTO items SELECT generate_series({first}, {last})"
    ))
    .await
}

pub fn id(event: &Event<Item>) -> i64 {
    event.row().map_or(0, |row| row.id)
}

pub fn ids(events: &[Event<Item>]) -> Vec<i64> {
    events.iter().map(id).collect()
}

pub async fn stats(f: &Fixture, name: &str) -> Result<ConsumerStats> {
    let all = admin::consumers(&f.pool).await?;
    all.into_iter()
        .find(|stats| stats.name == name)
        .context("no such consumer")
}

/// Waits until the consumer has nothing pending.
pub async fn settled(f: &Fixture, name: &str) -> Result<()> {
    eventually(async || Ok(stats(f, name).await?.pending == 0)).await
}

/// Waits until a `run` loop has handled everything, and fails if the loop ends first.
pub async fn finish(
    f: &Fixture,
    running: impl Future<Output = pgevents::Result<()>>,
) -> Result<()> {
    tokio::select! {
        outcome = running => bail!("the loop ended with {outcome:?}"),
        outcome = settled(f, "c") => outcome,
    }
}

/// Runs a loop that applies each event to the ledger.
pub fn keep_ledger(mut consumer: Consumer<Event<Item>>) -> JoinHandle<pgevents::Result<()>> {
    tokio::spawn(async move {
        consumer
            .run(async move |event, tx| crate::ledger::apply(tx, &event).await)
            .await
    })
}

/// Receives for the consumer `c` through SQL.
pub async fn receive(executor: impl PgExecutor<'_>, max_events: i32) -> Result<Vec<Received>> {
    pgevents_tests::receive(executor, "c", max_events).await
}

pub async fn ack(executor: impl PgExecutor<'_>, batch: &[Received]) -> Result<()> {
    pgevents_tests::ack(executor, "c", batch).await
}

/// Returns the ids of the events that were taken out with this one.
pub async fn nack(
    executor: impl PgExecutor<'_>,
    event: &Received,
    retry: bool,
) -> Result<Vec<Uuid>> {
    pgevents_tests::nack(executor, "c", event, retry).await
}

/// The SQLSTATE with which a call to a function of the schema ends, or "ok".
pub async fn outcome(executor: impl PgExecutor<'_>, call: &str) -> Result<String> {
    sqlstate(run(executor, &format!("SELECT pgevents.{call}")).await)
}

/// A listener with a quick heartbeat, whose pool counts how often it is used.
pub struct Watched {
    pub listener: Listener,
    uses: Arc<AtomicUsize>,
    observer: PgPool,
}

impl Watched {
    pub async fn connect(login: &Login) -> Result<Self> {
        let uses = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&uses);
        let options = PgPoolOptions::new().after_release(move |_, _| {
            counter.fetch_add(1, Ordering::Relaxed);
            Box::pin(async { Ok(true) })
        });
        let pool = options
            .connect_with(login.options().application_name("watched"))
            .await?;
        let builder = Listener::builder()
            .without_cleanup()
            .poll_interval(Duration::from_millis(20));
        Ok(Self {
            listener: builder.connect(&pool).await?,
            uses,
            observer: login.pool().await?,
        })
    }

    /// Whether the pool stays unused through the next ten polls.
    pub async fn rests(&self) -> Result<bool> {
        let before = self.uses.load(Ordering::Relaxed);
        let mut polls = std::collections::HashSet::<Option<String>>::new();
        eventually(async || {
            let last = sqlx::query_scalar(
                "SELECT max(query_start)::text FROM pg_stat_activity
                 WHERE datname = current_database() AND application_name = 'watched' AND query LIKE '%pgevents.poll(%'",
            );
            polls.insert(last.fetch_one(&self.observer).await?);
            Ok(polls.len() > 10)
        })
        .await?;
        Ok(self.uses.load(Ordering::Relaxed) == before)
    }
}
