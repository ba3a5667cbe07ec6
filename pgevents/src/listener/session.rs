//! Opening the listener's own connection.

use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgListener};
use sqlx::{AssertSqlSafe, Connection, PgConnection, PgExecutor, PgPool, Row};

use crate::Result;
use crate::db::{Link, PATIENCE, within};

const CHANNEL: &str = "pgevents";

/// A pool apart from the user's, whose connections are set up alike: the same role and
/// `search_path`, through which sqlx names custom types.
pub(super) fn side_pool(pool: &PgPool, options: Option<PgConnectOptions>, size: u32) -> PgPool {
    let options = options.unwrap_or_else(|| (*pool.connect_options()).clone());
    let settings = pool
        .options()
        .clone()
        .min_connections(0)
        .max_connections(size);
    settings
        .idle_timeout(Duration::from_secs(10))
        .connect_lazy_with(options)
}

/// An open connection.
pub(super) struct Session {
    pub link: Link,
    /// Its backend, or 0 behind a pooler.
    pub pid: i32,
    pool: PgPool,
}

impl Session {
    pub async fn close(mut self) {
        let close = async move {
            if self.pid != 0 {
                // Other listeners may sleep under this one's locks.
                let release = "SELECT pg_advisory_unlock_all(),
                    CASE WHEN pg_notification_queue_usage() < 0.5 THEN pg_notify('pgevents', '0') END";
                let _ = self.link.all(sqlx::query(release)).await;
            }
            drop(self.link);
            self.pool.close().await;
        };
        // The connection may be frozen.
        let _ = tokio::time::timeout(Duration::from_secs(1), close).await;
    }
}

/// Makes sessions.
pub(super) struct Dialer {
    pool: PgPool,
    direct: Option<PgConnectOptions>,
    pub hears_bell: bool,
}

impl Dialer {
    /// Opens the first session, and finds out whether notifications reach it.
    pub async fn connect(
        pool: &PgPool,
        direct: Option<PgConnectOptions>,
    ) -> Result<(Self, Session)> {
        let mut dialer = Self {
            pool: pool.clone(),
            direct,
            hears_bell: false,
        };
        let (pool, mut listener) = dialer.dial().await?;
        let mut other = pool.acquire().await?.detach();
        dialer.hears_bell = within(PATIENCE * 4, hears(&mut listener, &mut other)).await?;
        other.close().await?;
        if !dialer.hears_bell {
            tracing::warn!(
                "notifications do not reach this connection, as with PgBouncer or another pooler in transaction mode, \
                 so the listener polls; for lower latency give it ListenerBuilder::direct_connection"
            );
        }
        let session = dialer.start(pool, listener).await?;
        Ok((dialer, session))
    }

    pub async fn reconnect(&self) -> Result<Session> {
        let (pool, listener) = self.dial().await?;
        self.start(pool, listener).await
    }

    /// Each session has a pool to itself, because a frozen connection never gives its place back.
    async fn dial(&self) -> Result<(PgPool, PgListener)> {
        let pool = side_pool(&self.pool, self.direct.clone(), 2);
        let mut listener = within(PATIENCE * 2, PgListener::connect_with(&pool)).await?;
        listener.eager_reconnect(false);
        Ok((pool, listener))
    }

    async fn start(&self, pool: PgPool, mut listener: PgListener) -> Result<Session> {
        let mut pid = 0;
        if self.hears_bell {
            let setup = sqlx::raw_sql(
                "LISTEN pgevents; SET default_transaction_isolation = 'read committed';
                 SELECT pg_backend_pid(), pg_try_advisory_lock(x'70670102'::int, pg_backend_pid())",
            );
            let row = within(PATIENCE, setup.fetch_all(&mut listener))
                .await?
                .pop()
                .ok_or(sqlx::Error::RowNotFound)?;
            pid = if row.try_get(1)? { row.try_get(0)? } else { 0 };
        }
        Ok(Session {
            link: Link::listening(listener, !self.hears_bell),
            pid,
            pool,
        })
    }
}

async fn backend<'e>(executor: impl PgExecutor<'e>) -> sqlx::Result<i32> {
    let rows = sqlx::raw_sql("SELECT pg_backend_pid()")
        .fetch_all(executor)
        .await?;
    rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)
}

/// Whether a notification sent on `other` arrives while `listener` is idle.
async fn hears(listener: &mut PgListener, other: &mut PgConnection) -> sqlx::Result<bool> {
    if backend(&mut *listener).await? == backend(&mut *other).await? {
        return Ok(false);
    }
    listener.listen(CHANNEL).await?;
    let ring =
        format!("SELECT pg_notify('{CHANNEL}', 'probe') WHERE pg_notification_queue_usage() < 0.5");
    if sqlx::raw_sql(AssertSqlSafe(ring))
        .fetch_all(other)
        .await?
        .is_empty()
    {
        // The queue is too full to try. Writers will not ring either, which the first poll learns.
        return Ok(true);
    }
    let heard = tokio::time::timeout(Duration::from_secs(2), listener.recv())
        .await
        .ok()
        .transpose()?
        .is_some();
    if !heard {
        listener.unlisten_all().await?;
    }
    Ok(heard)
}
