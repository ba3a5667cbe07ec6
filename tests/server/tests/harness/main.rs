//! Tests of the throwaway server and what stands in front of it.

mod cleanup;
mod database;
mod middlemen;
mod server;

use anyhow::Result;
use pgevents_testdb::Login;

/// The one text value that `sql` selects.
async fn select(login: &Login, sql: &'static str) -> Result<String> {
    Ok(sqlx::query_scalar(sql)
        .persistent(false)
        .fetch_one(&mut login.connect().await?)
        .await?)
}
