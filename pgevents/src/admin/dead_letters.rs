//! Events that a consumer gave up on.

use std::time::Duration;

use sqlx::PgPool;

use crate::error::Result;
use crate::model::DeadLetter;
use crate::protocol::admin as calls;

/// Up to `limit` of a consumer's dead letters whose ids are over `after`, oldest first.
pub async fn dead_letters(
    pool: &PgPool,
    consumer: &str,
    after: i64,
    limit: u32,
) -> Result<Vec<DeadLetter>> {
    calls::dead_letters(pool, consumer, after, limit).await
}

/// One of a consumer's dead letters.
pub async fn dead_letter(pool: &PgPool, consumer: &str, id: i64) -> Result<Option<DeadLetter>> {
    let mut letters = dead_letters(pool, consumer, id.saturating_sub(1), 1).await?;
    Ok(letters.pop().filter(|letter| letter.id == id))
}

/// Delivers a dead letter again, to its consumer only and with a new budget. Returns whether
/// there was one. Its row's later events may have been handled in the meantime.
pub async fn replay(pool: &PgPool, consumer: &str, id: i64) -> Result<bool> {
    Ok(calls::replay(pool, consumer, id).await? > 0)
}

/// [`replay`]s all of a consumer's dead letters, in order, and returns how many.
pub async fn replay_all(pool: &PgPool, consumer: &str) -> Result<u64> {
    calls::replay_all(pool, consumer).await
}

/// Deletes a consumer's dead letters of at least this age, and returns how many.
pub async fn purge(pool: &PgPool, consumer: &str, older_than: Duration) -> Result<u64> {
    calls::purge(pool, consumer, older_than).await
}
