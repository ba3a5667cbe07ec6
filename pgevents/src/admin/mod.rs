//! Watching and operating streams, consumers, dead letters and schedules.
//!
//! Each call is one of the `pgevents` schema's SQL functions, and needs no [`Listener`](crate::Listener).
//! A role sees the streams that it may read, and changes those that it may operate.
//!
//! ```no_run
//! # async fn example(pool: sqlx::PgPool) -> Result<(), pgevents::Error> {
//! for problem in pgevents::admin::status(&pool).await? {
//!     println!("{}: {}. {}", problem.subject, problem.problem, problem.fix);
//! }
//! # Ok(()) }
//! ```

mod dead_letters;
mod monitoring;

use std::time::SystemTime;

use sqlx::postgres::PgRow;
use sqlx::{FromRow, PgPool, Row};

pub use dead_letters::{DeadLetter, dead_letter, dead_letters, purge, replay, replay_all};
pub use monitoring::{
    ConsumerStats, Problem, StreamStats, consumers, status, status_within, streams,
};

use crate::db::{Db, Query, Timestamp, UNHURRIED};
pub use crate::schedule::Scheduled;
use crate::{Result, Start};

async fn rows(pool: &PgPool, query: Query<'_>) -> Result<Vec<PgRow>> {
    Db::unknown(pool).link(UNHURRIED).all(query).await
}

async fn list<T>(
    pool: &PgPool,
    query: Query<'_>,
    read: impl Fn(&PgRow) -> sqlx::Result<T>,
) -> Result<Vec<T>> {
    Ok(rows(pool, query)
        .await?
        .iter()
        .map(read)
        .collect::<Result<_, _>>()?)
}

fn time(row: &PgRow, column: &str) -> sqlx::Result<Option<SystemTime>> {
    Ok(row.try_get::<Option<Timestamp>, _>(column)?.map(Into::into))
}

fn count(row: &PgRow, column: &str) -> sqlx::Result<u64> {
    row.try_get(column).map(i64::unsigned_abs)
}

/// Moves a consumer. Its pending retries are forgotten, and batches that are out cannot commit.
pub async fn seek(pool: &PgPool, consumer: &str, start: Start) -> Result<()> {
    rows(
        pool,
        sqlx::query("SELECT pgevents.seek($1, $2)")
            .bind(consumer)
            .bind(start.to_string()),
    )
    .await
    .map(drop)
}

/// Removes a consumer, with its retries and dead letters.
pub async fn remove_consumer(pool: &PgPool, consumer: &str) -> Result<()> {
    rows(
        pool,
        sqlx::query("SELECT pgevents.unsubscribe($1)").bind(consumer),
    )
    .await
    .map(drop)
}

/// The schedules of the topics that the role may send to.
pub async fn schedules(pool: &PgPool) -> Result<Vec<Scheduled>> {
    let read = |row: &PgRow| {
        Ok(Scheduled {
            schedule: FromRow::from_row(row)?,
            next: time(row, "next_at")?,
        })
    };
    list(
        pool,
        sqlx::query("SELECT * FROM pgevents.list_schedules()"),
        read,
    )
    .await
}

/// Removes a schedule, and returns whether there was one.
pub async fn remove_schedule(pool: &PgPool, name: &str) -> Result<bool> {
    let removed: Vec<bool> = list(
        pool,
        sqlx::query("SELECT pgevents.unschedule($1)").bind(name),
        |row| row.try_get(0),
    )
    .await?;
    Ok(removed == [true])
}

/// Makes a database that was restored from a dump usable, and installs damaged triggers again.
/// Returns a line for each thing that it did, or could not do. It needs the schema's owner.
pub async fn repair(pool: &PgPool) -> Result<Vec<String>> {
    list(pool, sqlx::query("SELECT pgevents.repair()"), |row| {
        row.try_get(0)
    })
    .await
}
