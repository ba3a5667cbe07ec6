//! Holding a batch, and the queries that settle it.

use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, PgConnection, PgTransaction, Row};
use uuid::Uuid;

use super::Instance;
use crate::db::{BEGIN, PATIENCE, Query, seconds, within};
use crate::{Error, Result};

/// A batch's lease. Dropping it gives back whatever is not yet acknowledged.
pub(super) struct Lease {
    pub instance: Arc<Instance>,
    pub batch: Uuid,
    /// The last event that was handed out, when the batch holds later ones too.
    pub through: Option<i64>,
    pub settled: bool,
    runtime: tokio::runtime::Handle,
}

/// For [`Lease::settle`]: acknowledges no event.
pub(super) const NOTHING: Option<i64> = Some(0);

/// For queries that take the consumer's lock, which a worker frozen before its commit must not keep.
pub(super) const UNATTENDED: &str =
    "pg_catalog.set_config('idle_in_transaction_session_timeout', '3s', true)";

/// What a rejection did.
#[derive(sqlx::FromRow)]
pub(super) struct Rejection {
    pub dead: bool,
    /// The batch's later events that now wait for the retry.
    pub held: Vec<i64>,
}

impl Lease {
    pub fn new(instance: Arc<Instance>) -> Self {
        Self {
            instance,
            batch: Uuid::new_v4(),
            through: None,
            settled: false,
            runtime: tokio::runtime::Handle::current(),
        }
    }

    pub fn settle(&self, through: Option<i64>, keep: bool) -> Query<'static> {
        self.instance.settle(self.batch, through, keep)
    }

    pub fn reject(&self, seq: i64, error: &str, retry: bool) -> Query<'static> {
        sqlx::query(AssertSqlSafe(format!(
            "SELECT *, {UNATTENDED} FROM pgevents.reject($1, $2::uuid, $3, $4, $5)"
        )))
        .bind(self.instance.name.clone())
        .bind(self.batch.to_string())
        .bind(seq)
        .bind(error.replace('\0', "\u{fffd}"))
        .bind(retry)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.settled {
            return;
        }
        // A panic may be the events' doing, so it costs an attempt, as a death does.
        let query = match std::thread::panicking() {
            true => self
                .instance
                .settle_for(self.batch, NOTHING, Some(Duration::ZERO)),
            false => self.settle(NOTHING, false),
        };
        let instance = Arc::clone(&self.instance);
        let release = async move {
            match instance.shared.spare.link(PATIENCE).one(query).await {
                Ok(_) | Err(Error::LeaseLost) => {}
                Err(error) => {
                    tracing::warn!(consumer = ?instance.name, %error, "a batch could not be given back, so its lease will run out")
                }
            }
            instance
                .shared
                .registry
                .wake(|waiter| waiter.consumer == instance.waiter.consumer);
        };
        self.instance.shared.work.spawn_on(release, &self.runtime);
    }
}

/// A batch's transactions hold a lock on this number, by which others can find their backend.
fn marker(batch: Uuid) -> u32 {
    batch.as_fields().0 >> 1
}

const MARKED: &str = "FROM pg_catalog.pg_locks l WHERE (l.locktype, l.classid, l.objid, l.objsubid) = ('advisory', x'70670103'::int::oid, $1::oid, 2)";

impl Instance {
    /// Acknowledges the batch's events through the given one, or all of them.
    pub fn settle(&self, batch: Uuid, through: Option<i64>, keep: bool) -> Query<'static> {
        self.settle_for(batch, through, keep.then_some(self.lease))
    }

    fn settle_for(
        &self,
        batch: Uuid,
        through: Option<i64>,
        keep: Option<Duration>,
    ) -> Query<'static> {
        sqlx::query(AssertSqlSafe(format!(
            "SELECT pgevents.settle($1, $2::uuid, $3, make_interval(secs => $4)), {UNATTENDED}",
        )))
        .bind(self.name.clone())
        .bind(batch.to_string())
        .bind(through)
        .bind(keep.map(seconds))
    }

    pub async fn begin(&self, batch: Uuid) -> Result<PgTransaction<'static>> {
        let begin = format!(
            "{BEGIN}; SELECT pg_catalog.pg_try_advisory_xact_lock_shared(x'70670103'::int, {})",
            marker(batch)
        );
        within(
            PATIENCE * 2,
            self.shared.db.pool.begin_with(AssertSqlSafe(begin)),
        )
        .await
    }

    /// Runs one of the library's queries in a batch's transaction.
    pub async fn query(&self, tx: &mut PgConnection, query: Query<'_>) -> Result<PgRow> {
        within(
            PATIENCE * 12,
            query.persistent(!self.shared.db.proxied).fetch_one(tx),
        )
        .await
    }

    /// Cancels the statement that a batch's transaction is running.
    pub async fn cancel(&self, batch: Uuid) -> Result<()> {
        let cancel = sqlx::query(AssertSqlSafe(format!(
            "SELECT pg_catalog.pg_cancel_backend(l.pid) {MARKED}"
        )));
        self.shared
            .spare
            .link(PATIENCE)
            .all(cancel.bind(i64::from(marker(batch))))
            .await
            .map(drop)
    }

    /// Watches the transaction of a batch that was taken over, and ends it if others wait for
    /// its locks. It can no longer commit, and its worker may never wake to roll it back.
    pub async fn evict(&self, batch: Uuid) -> Result<()> {
        loop {
            let evict = sqlx::query(AssertSqlSafe(format!(
                "SELECT CASE WHEN EXISTS (SELECT FROM pg_catalog.pg_locks w WHERE NOT w.granted AND l.pid = ANY (pg_catalog.pg_blocking_pids(w.pid)))
                        THEN pg_catalog.pg_terminate_backend(l.pid) ELSE false END {MARKED}"
            )));
            let rows = self
                .shared
                .spare
                .link(PATIENCE)
                .all(evict.bind(i64::from(marker(batch))))
                .await?;
            if rows.iter().all(|row| row.try_get(0).unwrap_or(true)) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}
