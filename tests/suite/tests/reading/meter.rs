//! Counting the database's work with pg_stat_statements.

use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use pgevents_testdb::{Database, Server, ServerBuilder};

use crate::support::{prepare, scalar};

/// The query in which a listener asks for news.
pub const POLL: &str = "FROM pgevents.poll(";

pub fn settings() -> ServerBuilder {
    Server::builder()
        .setting("shared_preload_libraries", "pg_stat_statements")
        .setting("pg_stat_statements.track", "all")
        .setting("pg_stat_statements.max", 20_000)
        .setting("autovacuum", "off")
}

/// A prepared database whose statements are counted.
pub async fn database() -> Result<Database> {
    static SERVER: LazyLock<Result<Server>> = LazyLock::new(|| settings().start());
    database_on(SERVER.as_ref().map_err(|error| anyhow!("{error:#}"))?).await
}

pub async fn database_on(server: &Server) -> Result<Database> {
    let db = server.database().await?;
    db.execute("CREATE EXTENSION pg_stat_statements").await?;
    prepare(db).await
}

/// The sum of `measure` over the database's statements that pass `condition`, but for this one.
async fn total(db: &Database, measure: &str, condition: &str) -> Result<i64> {
    let sql = format!(
        "SELECT coalesce(sum({measure}), 0)::bigint FROM pg_stat_statements
         WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
           AND strpos(query, 'pg_stat_statements') = 0 AND {condition}"
    );
    scalar(db, &sql).await
}

/// How many statements clients have sent.
pub async fn queries(db: &Database) -> Result<i64> {
    total(db, "calls", "toplevel").await
}

/// How often statements with this text have run, also within functions.
pub async fn calls(db: &Database, text: &str) -> Result<i64> {
    total(db, "calls", &format!("strpos(query, '{text}') > 0")).await
}

/// How many buffers clients' statements with this text have touched.
pub async fn buffers(db: &Database, text: &str) -> Result<i64> {
    let condition = format!("toplevel AND strpos(query, '{text}') > 0");
    total(db, "shared_blks_hit + shared_blks_read", &condition).await
}

/// The buffers that each poll touches while `work` runs.
pub async fn buffers_a_poll(db: &Database, work: impl Future<Output = Result<()>>) -> Result<i64> {
    let before = (buffers(db, POLL).await?, calls(db, POLL).await?);
    work.await?;
    Ok((buffers(db, POLL).await? - before.0) / (calls(db, POLL).await? - before.1))
}
