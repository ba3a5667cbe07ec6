//! The database work that a reader causes, from `pg_stat_statements`.

use anyhow::Result;
use sqlx::PgConnection;

#[derive(Debug, sqlx::FromRow)]
pub struct Work {
    pub queries: f64,
    /// Shared buffers touched.
    pub blocks: f64,
    pub millis: f64,
    /// The mean cost of the most frequent statement but cleanup: the poll, when nothing is written.
    pub poll_blocks: f64,
    pub poll_millis: f64,
}

/// The reader's work since the last call.
pub async fn take(connection: &mut PgConnection) -> Result<Work> {
    let work = sqlx::query_as(include_str!("../sql/reader_statements.sql"))
        .fetch_one(&mut *connection)
        .await?;
    sqlx::query("SELECT pg_stat_statements_reset()")
        .execute(connection)
        .await?;
    Ok(work)
}
