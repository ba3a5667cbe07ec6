//! Figures and problems.

use std::time::{Duration, SystemTime};

use sqlx::{FromRow, PgPool, Row};

use super::{count, list, time};
use crate::Result;
use crate::db::seconds;

/// A table's stream or a topic.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StreamStats {
    /// The stream's name.
    pub name: String,
    /// Whether it carries messages.
    pub is_topic: bool,
    /// The events that are kept.
    pub events: u64,
    /// The size of their stored text.
    pub bytes: u64,
    /// Events a second, over the last minute.
    pub per_second: f64,
    /// The time of the oldest event that is kept.
    pub oldest: Option<SystemTime>,
    /// Messages whose delay has not passed.
    pub delayed: u64,
}

/// A durable consumer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConsumerStats {
    /// The consumer's name.
    pub name: String,
    /// The streams that it reads.
    pub streams: Vec<String>,
    /// How many instances can work at once.
    pub partitions: u32,
    /// Events that it has not acknowledged.
    pub pending: u64,
    /// The age of the oldest of them.
    pub lag: Duration,
    /// When it last took or settled a batch.
    pub last_seen: Option<SystemTime>,
    /// Pending events that have failed before.
    pub retrying: u64,
    /// Events that it gave up on.
    pub dead_letters: u64,
}

/// Something that needs attention.
#[derive(Clone, Debug, PartialEq, Eq, FromRow, serde::Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// The stream, consumer or schedule, or the database.
    pub subject: String,
    /// What is wrong with it.
    pub problem: String,
    /// What to do.
    pub fix: String,
}

/// Figures for each stream. It counts every event that is kept.
pub async fn streams(pool: &PgPool) -> Result<Vec<StreamStats>> {
    list(
        pool,
        sqlx::query("SELECT * FROM pgevents.stream_stats()"),
        |row| {
            Ok(StreamStats {
                name: row.try_get("stream")?,
                is_topic: row.try_get("is_topic")?,
                events: count(row, "events")?,
                bytes: count(row, "bytes")?,
                per_second: row.try_get("per_second")?,
                oldest: time(row, "oldest")?,
                delayed: count(row, "delayed")?,
            })
        },
    )
    .await
}

/// Figures for each consumer. It counts every pending event.
pub async fn consumers(pool: &PgPool) -> Result<Vec<ConsumerStats>> {
    let query = sqlx::query(
        "SELECT *, extract(epoch FROM lag)::float8 AS seconds FROM pgevents.consumer_stats()",
    );
    list(pool, query, |row| {
        Ok(ConsumerStats {
            name: row.try_get("consumer")?,
            streams: row.try_get("streams")?,
            partitions: row.try_get::<i32, _>("partitions")?.unsigned_abs(),
            pending: count(row, "pending")?,
            lag: Duration::try_from_secs_f64(row.try_get("seconds")?).unwrap_or_default(),
            last_seen: time(row, "last_seen")?,
            retrying: count(row, "retrying")?,
            dead_letters: count(row, "dead_letters")?,
        })
    })
    .await
}

/// What is wrong; nothing means healthy. A consumer five minutes behind counts as stuck.
pub async fn status(pool: &PgPool) -> Result<Vec<Problem>> {
    status_within(pool, Duration::from_secs(300)).await
}

/// [`status`], with another limit on how far consumers and schedules may be behind.
pub async fn status_within(pool: &PgPool, max_lag: Duration) -> Result<Vec<Problem>> {
    let query = sqlx::query("SELECT * FROM pgevents.status(make_interval(secs => $1))")
        .bind(seconds(max_lag));
    list(pool, query, |row| Problem::from_row(row)).await
}
