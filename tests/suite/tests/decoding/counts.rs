//! How often the database has done the things that these tests count.

use anyhow::Result;
use sqlx::PgPool;

/// The statement that loads a page of the outbox, whoever asks for it.
pub const LOAD_PAGE: &str = "SELECT string_agg(%FROM pgevents.outbox%";
/// A client's own read of a page.
pub const READ_PAGE: &str = "SELECT epoch,%FROM pgevents.read_page(%";
/// The query that casts stored values.
pub const CAST: &str = "SELECT pg_catalog.unnest(%";

/// How often the statements that are like this pattern have run.
pub async fn calls(pool: &PgPool, pattern: &str) -> Result<i64> {
    let query = sqlx::query_scalar(
        "SELECT coalesce(sum(calls), 0)::bigint
         FROM pg_stat_statements JOIN pg_database ON dbid = pg_database.oid
         WHERE datname = current_database() AND query LIKE $1",
    );
    Ok(query.bind(pattern).fetch_one(pool).await?)
}
