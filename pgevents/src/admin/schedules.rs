//! Recurring messages.

use sqlx::PgPool;

use crate::error::Result;
use crate::model::Scheduled;
use crate::protocol::admin as calls;

/// The schedules of the topics that the role may send to.
pub async fn schedules(pool: &PgPool) -> Result<Vec<Scheduled>> {
    calls::list_schedules(pool).await
}

/// Removes a schedule, and returns whether there was one.
pub async fn remove_schedule(pool: &PgPool, name: &str) -> Result<bool> {
    calls::unschedule(pool, name).await
}
