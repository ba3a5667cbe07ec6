//! What can be done with a leased batch. Each call takes the consumer's lock, and fails with
//! [`Error::LeaseLost`](crate::Error::LeaseLost) once the batch is settled or taken over.

use std::time::Duration;

use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Row};
use uuid::Uuid;

use super::seconds;
use crate::db::{Query, TimedConnection};
use crate::error::Result;

/// For queries that take the consumer's lock, which a worker frozen before its commit must not keep.
pub(super) const UNATTENDED: &str =
    "pg_catalog.set_config('idle_in_transaction_session_timeout', '3s', true)";

/// Names a batch.
#[derive(Clone, Copy)]
pub(crate) struct Leased<'a> {
    pub consumer: &'a str,
    pub id: Uuid,
}

/// Where these calls run: by themselves, or in the transaction that holds the handler's writes.
pub(crate) trait Settles: Send {
    fn call(&mut self, query: Query<'_>) -> impl Future<Output = Result<PgRow>> + Send;
}

impl Settles for TimedConnection {
    async fn call(&mut self, query: Query<'_>) -> Result<PgRow> {
        self.fast_one(query).await
    }
}

/// A query of a function whose first two arguments are the consumer and the batch.
fn on_batch<'q>(function_call: &str, batch: Leased<'q>) -> Query<'q> {
    let sql = format!("SELECT *, {UNATTENDED} FROM pgevents.{function_call}");
    sqlx::query(AssertSqlSafe(sql))
        .bind(batch.consumer)
        .bind(batch.id.to_string())
}

/// Acknowledges all that is left of the batch, and ends the lease.
pub(crate) async fn ack(on: &mut impl Settles, batch: Leased<'_>) -> Result<()> {
    let query = on_batch("ack($1, $2::uuid)", batch);
    on.call(query).await.map(drop)
}

/// Acknowledges the batch's events through the one numbered `seq`, and keeps the lease.
pub(crate) async fn ack_through(on: &mut impl Settles, batch: Leased<'_>, seq: i64) -> Result<()> {
    let query = on_batch("ack_through($1, $2::uuid, $3)", batch);
    on.call(query.bind(seq)).await.map(drop)
}

/// Makes the lease end `duration` from now. With zero, the batch counts as its worker's death.
pub(crate) async fn extend_lease(
    on: &mut impl Settles,
    batch: Leased<'_>,
    duration: Duration,
) -> Result<()> {
    let query = on_batch(
        "extend_lease($1, $2::uuid, make_interval(secs => $3))",
        batch,
    );
    on.call(query.bind(seconds(duration))).await.map(drop)
}

/// Ends the lease, and gives back what is left of the batch at no cost in attempts.
pub(crate) async fn release(on: &mut impl Settles, batch: Leased<'_>) -> Result<()> {
    let query = on_batch("release($1, $2::uuid)", batch);
    on.call(query).await.map(drop)
}

/// Whether a rejected event gets its remaining attempts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Retrying {
    Allowed,
    Pointless,
}

/// What a rejection did.
pub(crate) struct Rejection {
    /// Whether the event became a dead letter.
    pub dead: bool,
    /// The batch's later events that left it too, to wait for the retry.
    pub waiting: Vec<i64>,
}

/// Takes a failed event out of the batch, and counts the attempt.
pub(crate) async fn reject(
    on: &mut impl Settles,
    batch: Leased<'_>,
    seq: i64,
    error: &str,
    retrying: Retrying,
) -> Result<Rejection> {
    let query = on_batch("fail_event($1, $2::uuid, $3, $4, $5)", batch)
        .bind(seq)
        .bind(error.replace('\0', "\u{fffd}"))
        .bind(retrying == Retrying::Allowed);
    let row = on.call(query).await?;
    Ok(Rejection {
        dead: row.try_get("dead")?,
        waiting: row.try_get("held")?,
    })
}

/// Takes an event out of the batch until `delay` has passed, at no cost in attempts. Returns the
/// batch's later events that left it too, to wait for this one.
pub(crate) async fn postpone(
    on: &mut impl Settles,
    batch: Leased<'_>,
    seq: i64,
    delay: Duration,
) -> Result<Vec<i64>> {
    let query = on_batch(
        "postpone($1, $2::uuid, $3, make_interval(secs => $4))",
        batch,
    );
    let row = on.call(query.bind(seq).bind(seconds(delay))).await?;
    Ok(row.try_get("held")?)
}
