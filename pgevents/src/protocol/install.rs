//! The schema as a whole: its version, installing it and removing it.

use pgevents_migrate::UNINSTALL_SQL;
use sqlx::{Connection, Executor, Row};

use crate::db::{BEGIN, TimedConnection};
use crate::error::Result;

/// The versions of the client that an installed schema serves.
#[derive(Clone, Copy)]
pub(crate) struct Versions {
    /// The schema's own version.
    pub newest: i32,
    pub oldest_client: i32,
}

/// `None` if pgevents is not installed.
pub(crate) async fn versions(connection: &mut TimedConnection) -> Result<Option<Versions>> {
    let query = sqlx::query(
        "SELECT bool_or(proname = 'version') IS TRUE AS installed,
                bool_or(proname = 'oldest_client') IS TRUE AS serves_older
         FROM pg_catalog.pg_proc
         WHERE proname IN ('version', 'oldest_client') AND pronargs = 0
           AND pronamespace = pg_catalog.to_regnamespace('pgevents')",
    );
    let found = connection.one(query).await?;
    let sql = match (found.try_get("installed")?, found.try_get("serves_older")?) {
        (false, _) => return Ok(None),
        (true, true) => "SELECT pgevents.version(), pgevents.oldest_client()",
        // Version 1 serves only its own client.
        (true, false) => "SELECT pgevents.version(), pgevents.version()",
    };
    let row = connection.one(sqlx::query(sql)).await?;
    Ok(Some(Versions {
        newest: row.try_get(0)?,
        oldest_client: row.try_get(1)?,
    }))
}

/// Whether there is a schema named `pgevents`, even a damaged one.
pub(crate) async fn has_schema(connection: &mut TimedConnection) -> Result<bool> {
    let query = sqlx::query("SELECT pg_catalog.to_regnamespace('pgevents') IS NOT NULL");
    Ok(connection.one(query).await?.try_get(0)?)
}

/// Reads no streams, which fails on a standby and on a subscriber.
pub(crate) async fn check_readable(connection: &mut TimedConnection) -> Result<()> {
    let query = sqlx::query("SELECT FROM pgevents.read_page('{}', NULL, NULL, NULL, 0, 1, 1)");
    connection.one(query).await.map(drop)
}

/// Runs a script that installs the schema or a table's triggers.
pub(crate) async fn run_ddl(connection: &mut TimedConnection, script: &'static str) -> Result<()> {
    run_script(connection, "SET LOCAL lock_timeout = '500ms'", script).await
}

pub(crate) async fn uninstall(connection: &mut TimedConnection) -> Result<()> {
    run_script(connection, "SET LOCAL lock_timeout = '2s'", UNINSTALL_SQL).await
}

/// Whatever uses a table queues behind DDL that waits for it, hence the limit.
async fn run_script(
    connection: &mut TimedConnection,
    limit_waits: &'static str,
    script: &'static str,
) -> Result<()> {
    let mut tx = connection.acquire().await?.begin_with(BEGIN).await?;
    tx.execute(limit_waits).await?;
    match tx.execute(script).await {
        Ok(_) => Ok(tx.commit().await?),
        Err(error) => {
            // A dropped transaction would stay open until the connection's next use. If this
            // fails the connection is gone, and the script's error says more.
            let _ = tx.rollback().await;
            Err(error.into())
        }
    }
}
