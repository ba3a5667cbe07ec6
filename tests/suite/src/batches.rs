//! Reading a consumer's batches, through SQL and in Rust.

use anyhow::{Context, Result};
use pgevents::Consumer;
use serde_json::Value;
use sqlx::{PgExecutor, PgPool};
use uuid::Uuid;

use crate::soon;

/// A row of `pgevents.receive`.
#[derive(Debug, sqlx::FromRow)]
pub struct Received {
    /// The batch that it came in.
    pub batch: Uuid,
    /// The event's id.
    pub id: Uuid,
    /// Which attempt this is, from 1.
    pub attempt: i32,
    /// The event.
    pub event: Value,
}

impl Received {
    /// The operation and the `id` of the row or the payload, such as "insert 3" or "gap".
    pub fn summary(&self) -> String {
        let operation = self.event["operation"].as_str().unwrap_or_default();
        let ids = ["new", "old", "payload"].map(|part| &self.event[part]["id"]);
        match ids.into_iter().find(|id| !id.is_null()) {
            Some(id) => format!("{operation} {id}"),
            None => operation.to_owned(),
        }
    }
}

/// The [`Received::summary`] of each event.
pub fn summaries(events: &[Received]) -> Vec<String> {
    events.iter().map(Received::summary).collect()
}

/// Takes a batch through SQL, with a lease that outlasts the test.
pub async fn receive(
    executor: impl PgExecutor<'_>,
    consumer: &str,
    max_events: i32,
) -> Result<Vec<Received>> {
    let query = sqlx::query_as("SELECT * FROM pgevents.receive($1, $2, '1 hour')");
    let query = query.bind(consumer).bind(max_events);
    Ok(query.fetch_all(executor).await?)
}

/// Acknowledges the batch that these events came in.
pub async fn ack(executor: impl PgExecutor<'_>, consumer: &str, batch: &[Received]) -> Result<()> {
    let batch = batch.first().context("the batch is empty")?.batch;
    let query = sqlx::query("SELECT pgevents.ack($1, $2)");
    query.bind(consumer).bind(batch).execute(executor).await?;
    Ok(())
}

/// Fails an event with the error "no good". Returns the ids of those that were taken out with it.
pub async fn nack(
    executor: impl PgExecutor<'_>,
    consumer: &str,
    event: &Received,
    retry: bool,
) -> Result<Vec<Uuid>> {
    let query = sqlx::query_scalar("SELECT pgevents.nack($1, $2, $3, 'no good', $4)")
        .bind(consumer)
        .bind(event.batch)
        .bind(event.id)
        .bind(retry);
    Ok(query.fetch_all(executor).await?)
}

/// Receives and acknowledges through SQL until nothing is ready.
pub async fn receive_all(pool: &PgPool, consumer: &str) -> Result<Vec<Received>> {
    let mut all = Vec::new();
    loop {
        let batch = receive(pool, consumer, 1000).await?;
        if batch.is_empty() {
            return Ok(all);
        }
        ack(pool, consumer, &batch).await?;
        all.extend(batch);
    }
}

/// Receives and commits in Rust until there are `count` items or more.
pub async fn consume<I: Send + 'static>(
    consumer: &mut Consumer<I>,
    count: usize,
) -> Result<Vec<I>> {
    let mut all = Vec::new();
    while all.len() < count {
        let (items, tx) = soon(consumer.receive())
            .await
            .with_context(|| format!("after {} of {count}", all.len()))??;
        tx.commit().await?;
        all.extend(items);
    }
    Ok(all)
}
