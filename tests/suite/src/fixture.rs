//! A database that is ready for a test.

use anyhow::Result;
use pgevents::{Listener, PgEvent};
use pgevents_testdb::{Database, Login};
use sqlx::{PgPool, Postgres};

use crate::releases::V1_INSTALL_SQL;
use crate::{run, scalar};

/// SQL that watches a table in each way, makes the topic `notes`, and subscribes `c` to them all.
pub const EACH_KIND: &str = include_str!("each_kind.sql");

/// Installs the pgevents schema. With `PGEVENTS_UPGRADED=1` it installs version 1 and upgrades it,
/// so that any test can run on an upgraded database.
pub async fn install(db: &Login) -> Result<()> {
    if std::env::var_os("PGEVENTS_UPGRADED").is_some_and(|value| value == "1") {
        db.execute(V1_INSTALL_SQL).await?;
    }
    db.execute(pgevents::INSTALL_SQL).await
}

/// A new database with the pgevents schema and no listener, owned by a role that is no superuser.
pub async fn installed() -> Result<(Database, PgPool)> {
    let db = Database::fresh().await?.unprivileged().await?;
    install(&db).await?;
    let pool = db.pool().await?;
    Ok((db, pool))
}

/// The row that most tests use.
#[derive(Clone, Debug, PartialEq, Eq, sqlx::FromRow, serde::Serialize, PgEvent)]
#[pg_event(table = "items")]
pub struct Item {
    /// The primary key.
    pub id: i64,
    /// Something to change.
    pub value: i64,
}

/// A database with the pgevents schema, a pool and a listener with the default settings.
pub struct Fixture {
    /// The listener.
    pub listener: Listener,
    /// A pool for the database's owner.
    pub pool: PgPool,
    /// The database, which is dropped with the fixture.
    pub db: Database,
}

impl Fixture {
    /// A new database, owned by a role that is no superuser.
    pub async fn new() -> Result<Self> {
        Self::on(Database::fresh().await?.unprivileged().await?).await
    }

    /// A new database with a watched, empty table of [`Item`]s.
    pub async fn items() -> Result<Self> {
        Self::new().await?.with_items().await
    }

    /// Installs pgevents in `db`.
    pub async fn on(db: Database) -> Result<Self> {
        install(&db).await?;
        let pool = db.pool().await?;
        Ok(Self {
            listener: Listener::connect(&pool).await?,
            pool,
            db,
        })
    }

    /// Adds a watched, empty table of [`Item`]s.
    pub async fn with_items(self) -> Result<Self> {
        self.watch::<Item>(
            "CREATE TABLE items (id bigint PRIMARY KEY, value bigint NOT NULL DEFAULT 0)",
        )
        .await?;
        Ok(self)
    }

    /// Runs `ddl`, then installs the triggers of `T`.
    pub async fn watch<T: PgEvent>(&self, ddl: &str) -> Result<()> {
        self.sql(&format!("{ddl}; {}", T::TRIGGER_SQL)).await
    }

    /// Runs statements, in one transaction unless they say otherwise.
    pub async fn sql(&self, sql: &str) -> Result<()> {
        run(&self.pool, sql).await
    }

    /// The one value that a query gives.
    pub async fn scalar<T>(&self, sql: &str) -> Result<T>
    where
        T: for<'r> sqlx::Decode<'r, Postgres> + sqlx::Type<Postgres> + Send + Unpin,
    {
        scalar(&self.pool, sql).await
    }
}
