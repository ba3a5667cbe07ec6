//! The transaction in which a batch is handled, and how others can stop it.

use std::ops::{Deref, DerefMut};

use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Executor, PgConnection, PgTransaction, Row};
use uuid::Uuid;

use super::batch::Settles;
use super::locks::BATCH_TRANSACTION;
use crate::db::{BEGIN, Db, Query, TimedConnection, limits, within};
use crate::error::Result;

/// A transaction at `READ COMMITTED` that can be found by its batch's id.
pub(crate) struct BatchTransaction {
    tx: PgTransaction<'static>,
    proxied: bool,
}

/// The second key of the batch's [`BATCH_TRANSACTION`] lock: a positive `integer`.
fn marker(batch: Uuid) -> u32 {
    batch.as_fields().0 >> 1
}

impl BatchTransaction {
    pub async fn begin(db: &Db, batch: Uuid) -> Result<Self> {
        let sql = format!(
            "{BEGIN}; SELECT pg_catalog.pg_try_advisory_xact_lock_shared({BATCH_TRANSACTION}, {})",
            marker(batch)
        );
        let begin = db.pool.begin_with(AssertSqlSafe(sql));
        Ok(Self {
            tx: within(limits::TRANSACTION_CONTROL, begin).await?,
            proxied: db.proxied,
        })
    }

    /// Marks where the first event's writes begin.
    pub async fn start_events(&mut self) -> Result<()> {
        self.control("SAVEPOINT pgevents_event").await
    }

    /// Keeps an event's writes, and marks where the next one's begin. It fails if one of them did.
    pub async fn keep_event(&mut self) -> Result<()> {
        self.control("RELEASE pgevents_event; SAVEPOINT pgevents_event")
            .await
    }

    /// Rolls back the writes since the last mark.
    pub async fn undo_event(&mut self) -> Result<()> {
        self.control("ROLLBACK TO pgevents_event").await
    }

    async fn control(&mut self, sql: &'static str) -> Result<()> {
        within(limits::TRANSACTION_CONTROL, self.tx.execute(sql))
            .await
            .map(drop)
    }

    /// Has no time limit of its own, since the user's deferred triggers run in it.
    pub async fn commit(self) -> sqlx::Result<()> {
        self.tx.commit().await
    }

    pub async fn rollback(self) -> sqlx::Result<()> {
        self.tx.rollback().await
    }
}

impl Settles for BatchTransaction {
    async fn call(&mut self, query: Query<'_>) -> Result<PgRow> {
        let row = query.persistent(!self.proxied).fetch_one(&mut *self.tx);
        within(limits::SETTLE, row).await
    }
}

impl Deref for BatchTransaction {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        &self.tx
    }
}

impl DerefMut for BatchTransaction {
    fn deref_mut(&mut self) -> &mut PgConnection {
        &mut self.tx
    }
}

/// Selects `expression` for each transaction of the batch, whose backend is `l.pid`.
fn for_transactions(expression: &str, batch: Uuid) -> Query<'static> {
    let sql = format!(
        "SELECT {expression} FROM pg_catalog.pg_locks l
         WHERE (l.locktype, l.classid, l.objid, l.objsubid)
             = ('advisory', {BATCH_TRANSACTION}::oid, $1::oid, 2)"
    );
    sqlx::query(AssertSqlSafe(sql)).bind(i64::from(marker(batch)))
}

/// Cancels the statement that a batch's transaction is running.
pub(crate) async fn cancel_statement(connection: &mut TimedConnection, batch: Uuid) -> Result<()> {
    let query = for_transactions("pg_catalog.pg_cancel_backend(l.pid)", batch);
    connection.all(query).await.map(drop)
}

/// Ends a batch's transaction if others wait for its locks. Returns whether it is gone.
pub(crate) async fn end_if_blocking(connection: &mut TimedConnection, batch: Uuid) -> Result<bool> {
    let end = "CASE WHEN EXISTS (
                   SELECT FROM pg_catalog.pg_locks w
                   WHERE NOT w.granted AND l.pid = ANY (pg_catalog.pg_blocking_pids(w.pid)))
               THEN pg_catalog.pg_terminate_backend(l.pid) ELSE false END";
    let rows = connection.all(for_transactions(end, batch)).await?;
    Ok(rows.iter().all(|row| row.try_get(0).unwrap_or(true)))
}
