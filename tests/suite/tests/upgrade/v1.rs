//! A database of version 1, and its upgrade.

use anyhow::{Result, ensure};
use pgevents_testdb::{Database, Login, tool};
use pgevents_tests::releases::V1_INSTALL_SQL;
use pgevents_tests::{EACH_KIND, receive_all, run, scalar, soon, summaries};
use sqlx::PgPool;

/// The tables that [`EACH_KIND`] watches.
pub const TABLES: [&str; 5] = ["items", "packs", "picks", "picked_packs", "parts"];

/// Its pool stays open through the upgrade, as that of a program which uses SQL would.
pub struct V1 {
    pub pool: PgPool,
    pub db: Database,
}

impl V1 {
    /// Version 1, with the streams and the consumer of [`EACH_KIND`].
    pub async fn new() -> Result<Self> {
        let db = Database::fresh().await?.unprivileged().await?;
        db.execute(V1_INSTALL_SQL).await?;
        db.execute(EACH_KIND).await?;
        let pool = db.pool().await?;
        Ok(Self { pool, db })
    }

    pub async fn sql(&self, sql: &str) -> Result<()> {
        run(&self.pool, sql).await
    }

    pub async fn upgrade(&self) -> Result<()> {
        upgrade(&self.db).await
    }

    /// Acknowledges all that is ready for a consumer, and gives the summaries.
    pub async fn delivered(&self, consumer: &str) -> Result<Vec<String>> {
        Ok(summaries(&receive_all(&self.pool, consumer).await?))
    }
}

pub async fn upgrade(db: &Login) -> Result<()> {
    soon(db.execute(pgevents::INSTALL_SQL)).await??;
    ensure!(version(db).await? > 1, "the schema is still version 1");
    Ok(())
}

pub async fn version(db: &Login) -> Result<i32> {
    scalar(&mut db.connect().await?, "SELECT pgevents.version()").await
}

/// SQL that sends a message whose payload has this `id`.
pub fn send(id: i64) -> String {
    format!("SELECT pgevents.send('notes', 'note', jsonb_build_object('id', {id}));")
}

/// What `pg_dump --schema-only` prints, less the owner's name and the dump's random key.
pub fn schema_dump(db: &Login) -> Result<String> {
    let dump = tool("pg_dump")?
        .args(["--schema-only", db.url()])
        .output()?;
    ensure!(dump.status.success(), "pg_dump failed: {dump:?}");
    let text = String::from_utf8(dump.stdout)?.replace(db.user(), "the_owner");
    let is_key = |line: &str| line.starts_with("\\restrict") || line.starts_with("\\unrestrict");
    let lines = text.split_inclusive('\n');
    Ok(lines.filter(|line| !is_key(line)).collect())
}
