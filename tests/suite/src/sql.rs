//! Running SQL that a test has put together.

use anyhow::Result;
use pgevents_testdb::Login;
use sqlx::{AssertSqlSafe, PgConnection, PgExecutor, Postgres};

/// Runs statements, in one transaction unless they say otherwise.
pub async fn run(executor: impl PgExecutor<'_>, sql: &str) -> Result<()> {
    executor.execute(AssertSqlSafe(sql)).await?;
    Ok(())
}

/// A connection that has run `sql` in a transaction that is still open.
pub async fn begin(login: &Login, sql: &str) -> Result<PgConnection> {
    let mut connection = login.connect().await?;
    run(&mut connection, &format!("BEGIN; {sql}")).await?;
    Ok(connection)
}

/// The one value that a query gives.
pub async fn scalar<T>(executor: impl PgExecutor<'_>, sql: &str) -> Result<T>
where
    T: for<'r> sqlx::Decode<'r, Postgres> + sqlx::Type<Postgres> + Send + Unpin,
{
    let query = sqlx::query_scalar(AssertSqlSafe(sql));
    Ok(query.fetch_one(executor).await?)
}

/// The rows of a query that has one column of text.
pub async fn texts(executor: impl PgExecutor<'_>, sql: &str) -> Result<Vec<String>> {
    let query = sqlx::query_scalar(AssertSqlSafe(sql));
    Ok(query.fetch_all(executor).await?)
}

/// The SQLSTATE of the server's error, or "ok". Any other error is passed on.
pub fn sqlstate<T>(result: Result<T>) -> Result<String> {
    let Err(error) = result else {
        return Ok("ok".to_owned());
    };
    let from_server = error
        .downcast_ref()
        .and_then(sqlx::Error::as_database_error);
    let code = from_server.and_then(|server| server.code()).map(Into::into);
    code.ok_or(error)
}

/// The server's major version.
pub async fn major_version(executor: impl PgExecutor<'_>) -> Result<i32> {
    let sql = "SELECT current_setting('server_version_num')::int / 10000";
    scalar(executor, sql).await
}
