//! Figures and problems.

use std::time::Duration;

use sqlx::PgPool;

use crate::error::Result;
use crate::model::{ConsumerStats, Problem, StreamStats};
use crate::protocol::admin as calls;

/// Figures for each stream. It counts every event that is kept.
pub async fn streams(pool: &PgPool) -> Result<Vec<StreamStats>> {
    calls::stream_stats(pool).await
}

/// Figures for each consumer. It counts every pending event.
pub async fn consumers(pool: &PgPool) -> Result<Vec<ConsumerStats>> {
    calls::consumer_stats(pool).await
}

/// What is wrong; nothing means healthy. A consumer five minutes behind counts as stuck.
pub async fn status(pool: &PgPool) -> Result<Vec<Problem>> {
    status_within(pool, Duration::from_secs(300)).await
}

/// [`status`], with another limit on how far consumers and schedules may be behind.
pub async fn status_within(pool: &PgPool, max_lag: Duration) -> Result<Vec<Problem>> {
    calls::status(pool, max_lag).await
}
