//! The listener's own session, and its notifications.

use sqlx::postgres::{PgListener, PgNotification};
use sqlx::{AssertSqlSafe, PgConnection, PgExecutor, Row};

use super::locks::LEASE_HOLDER;
use crate::db::TimedConnection;
use crate::error::Result;

const CHANNEL: &str = "pgevents";

/// `NOTIFY` fails once its queue is full, so nobody rings while that is near.
const QUEUE_HAS_ROOM: &str = "pg_catalog.pg_notification_queue_usage() < 0.5";

/// What a notification says. Anyone can send one, so it is only a hint.
#[derive(Clone, Copy)]
pub(crate) enum Ring {
    /// A schedule changed, or a listener let go of locks that others may sleep under.
    Everyone,
    /// The stream with this id has a new event.
    Stream(i32),
}

impl Ring {
    pub fn parse(notification: &PgNotification) -> Option<Self> {
        Some(match notification.payload().parse().ok()? {
            0 => Self::Everyone,
            stream => Self::Stream(stream),
        })
    }
}

/// The pid of the backend that answers.
pub(crate) async fn backend(executor: impl PgExecutor<'_>) -> sqlx::Result<i32> {
    let rows = executor
        .fetch_all("SELECT pg_catalog.pg_backend_pid()")
        .await?;
    rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)
}

pub(crate) async fn listen(listener: &mut PgListener) -> sqlx::Result<()> {
    listener.listen(CHANNEL).await
}

/// Sends a notification that is no [`Ring`]. Returns its payload, or `None` if there is no room.
pub(crate) async fn send_probe(connection: &mut PgConnection) -> sqlx::Result<Option<String>> {
    let payload = format!("probe {}", uuid::Uuid::new_v4());
    let sql =
        format!("SELECT pg_catalog.pg_notify('{CHANNEL}', '{payload}') WHERE {QUEUE_HAS_ROOM}");
    let sent = sqlx::raw_sql(AssertSqlSafe(sql))
        .fetch_all(connection)
        .await?;
    Ok((!sent.is_empty()).then_some(payload))
}

/// Sets up a session that no pooler shares. Returns its pid if it can stand as a lease's holder.
pub(crate) async fn start_session(listener: &mut PgListener) -> sqlx::Result<Option<i32>> {
    let sql = format!(
        "LISTEN {CHANNEL}; SET default_transaction_isolation = 'read committed';
         SELECT pid FROM pg_catalog.pg_backend_pid() pid
         WHERE pg_catalog.pg_try_advisory_lock({LEASE_HOLDER}, pid)"
    );
    let rows = sqlx::raw_sql(AssertSqlSafe(sql))
        .fetch_all(listener)
        .await?;
    rows.first().map(|row| row.try_get(0)).transpose()
}

/// Lets go of the session's locks, and tells the listeners that may sleep under them.
pub(crate) async fn end_session(connection: &mut TimedConnection) -> Result<()> {
    let sql = format!(
        "SELECT pg_catalog.pg_advisory_unlock_all(),
                CASE WHEN {QUEUE_HAS_ROOM} THEN pg_catalog.pg_notify('{CHANNEL}', '0') END"
    );
    connection
        .fast_one(sqlx::query(AssertSqlSafe(sql)))
        .await
        .map(drop)
}
