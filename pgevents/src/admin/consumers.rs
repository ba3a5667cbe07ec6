//! Registering, moving and removing consumers.

use sqlx::PgPool;

use crate::error::Result;
use crate::model::{NewConsumer, Start};
use crate::protocol::admin as calls;

/// Registers a consumer, so that events are kept for it before its workers start. One that
/// exists keeps its place, and takes the settings that are given.
pub async fn add_consumer(pool: &PgPool, consumer: &NewConsumer) -> Result<()> {
    calls::subscribe(pool, consumer).await
}

/// Moves a consumer. Its pending retries are forgotten, and batches that are out cannot commit.
pub async fn seek(pool: &PgPool, consumer: &str, start: Start) -> Result<()> {
    calls::seek(pool, consumer, &start).await
}

/// Removes a consumer, with its retries and dead letters.
pub async fn remove_consumer(pool: &PgPool, consumer: &str) -> Result<()> {
    calls::unsubscribe(pool, consumer).await
}
