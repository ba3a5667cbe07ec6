//! Events that a consumer gave up on.

use std::time::{Duration, SystemTime};

use sqlx::{PgPool, Row};

use super::{count, list};
use crate::Result;
use crate::db::{Timestamp, seconds};

/// An event that used up its attempts or could not be decoded, or a gap. Cleanup leaves it whole.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeadLetter {
    /// Identifies it, for [`replay`].
    pub id: i64,
    /// When the consumer gave up.
    pub failed_at: SystemTime,
    /// How often it was tried.
    pub attempts: u32,
    /// The last error.
    pub error: String,
    /// The event as JSON text, in the form that `pgevents.receive` gives. It is text so that
    /// numbers keep every digit.
    pub event: String,
}

/// Up to `limit` of a consumer's dead letters whose ids are over `after`, oldest first.
pub async fn dead_letters(
    pool: &PgPool,
    consumer: &str,
    after: i64,
    limit: u32,
) -> Result<Vec<DeadLetter>> {
    let query = sqlx::query(
        "SELECT id, failed_at, attempts, error, event::text FROM pgevents.dead_letters($1, $2, $3)",
    );
    list(
        pool,
        query
            .bind(consumer)
            .bind(after)
            .bind(i32::try_from(limit).unwrap_or(i32::MAX)),
        |row| {
            Ok(DeadLetter {
                id: row.try_get("id")?,
                failed_at: row.try_get::<Timestamp, _>("failed_at")?.into(),
                attempts: row.try_get::<i32, _>("attempts")?.unsigned_abs(),
                error: row.try_get("error")?,
                event: row.try_get("event")?,
            })
        },
    )
    .await
}

/// One of a consumer's dead letters.
pub async fn dead_letter(pool: &PgPool, consumer: &str, id: i64) -> Result<Option<DeadLetter>> {
    Ok(dead_letters(pool, consumer, id.saturating_sub(1), 1)
        .await?
        .pop()
        .filter(|letter| letter.id == id))
}

/// Delivers a dead letter again, to its consumer only and with a new budget. Returns whether
/// there was one. Its row's later events may have been handled in the meantime.
pub async fn replay(pool: &PgPool, consumer: &str, id: i64) -> Result<bool> {
    Ok(changed(
        pool,
        sqlx::query("SELECT pgevents.replay($1, $2) AS count")
            .bind(consumer)
            .bind(id),
    )
    .await?
        > 0)
}

/// [`replay`]s all of a consumer's dead letters, in order, and returns how many.
pub async fn replay_all(pool: &PgPool, consumer: &str) -> Result<u64> {
    changed(
        pool,
        sqlx::query("SELECT pgevents.replay($1) AS count").bind(consumer),
    )
    .await
}

/// Deletes a consumer's dead letters of at least this age, and returns how many.
pub async fn purge(pool: &PgPool, consumer: &str, older_than: Duration) -> Result<u64> {
    let query = sqlx::query("SELECT pgevents.purge($1, make_interval(secs => $2)) AS count");
    changed(pool, query.bind(consumer).bind(seconds(older_than))).await
}

async fn changed(pool: &PgPool, query: crate::db::Query<'_>) -> Result<u64> {
    Ok(list(pool, query, |row| count(row, "count"))
        .await?
        .into_iter()
        .sum())
}
