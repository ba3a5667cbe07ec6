//! Running the library's own queries: with a time limit, and in a way that poolers pass.

use std::time::{Duration, SystemTime};

use futures::TryStreamExt;
use sqlx::error::BoxDynError;
use sqlx::pool::PoolConnection;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgArguments, PgListener, PgRow, PgTypeInfo, PgValueRef};
use sqlx::{Acquire, Connection, Decode, FromRow, PgConnection, PgPool, Postgres, Type};

use crate::Result;

pub(crate) type Query<'q> = sqlx::query::Query<'q, Postgres, PgArguments>;

/// How long a connection may be silent before it counts as lost, on a first try.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);

/// For work that rightly grows with a table, or waits for a lock.
pub(crate) const UNHURRIED: Duration = Duration::from_secs(24 * 3600);

/// A pool, and whether a pooler in transaction mode may stand behind it.
#[derive(Clone, Debug)]
pub(crate) struct Db {
    pub pool: PgPool,
    pub proxied: bool,
}

impl Db {
    /// For single calls, where finding out about a pooler would cost more than assuming one.
    pub fn unknown(pool: &PgPool) -> Self {
        Self {
            pool: pool.clone(),
            proxied: true,
        }
    }

    pub fn link(&self, limit: Duration) -> Link {
        Link {
            conn: Conn::Lazy(self.pool.clone()),
            proxied: self.proxied,
            limit,
        }
    }
}

enum Conn {
    Lazy(PgPool),
    Pooled(PoolConnection<Postgres>),
    Listening(PgListener),
}

/// One connection, taken from its pool on first use. After a transient error, drop it.
pub(crate) struct Link {
    conn: Conn,
    proxied: bool,
    pub limit: Duration,
}

impl Link {
    pub fn listening(listener: PgListener, proxied: bool) -> Self {
        Self {
            conn: Conn::Listening(listener),
            proxied,
            limit: PATIENCE,
        }
    }

    pub fn listener(&mut self) -> Option<&mut PgListener> {
        match &mut self.conn {
            Conn::Listening(listener) => Some(listener),
            _ => None,
        }
    }

    pub async fn connection(&mut self) -> Result<&mut PgConnection> {
        if let Conn::Lazy(pool) = &self.conn {
            self.conn = Conn::Pooled(within(self.limit, pool.acquire()).await?);
        }
        match &mut self.conn {
            Conn::Pooled(conn) => Ok(conn),
            Conn::Listening(listener) => Ok(listener.acquire().await?),
            Conn::Lazy(_) => Err(crate::Error::Closed),
        }
    }

    /// Keeps the connection from going back to its pool, and frees its place there.
    pub fn into_detached(self) -> Option<PgConnection> {
        match self.conn {
            Conn::Pooled(conn) => Some(conn.detach()),
            _ => None,
        }
    }

    pub async fn all(&mut self, query: Query<'_>) -> Result<Vec<PgRow>> {
        self.map(query, std::convert::identity).await
    }

    /// Converts each row as it arrives, while the server works on the next ones.
    pub async fn map<T>(
        &mut self,
        query: Query<'_>,
        convert: impl Fn(PgRow) -> T,
    ) -> Result<Vec<T>> {
        let (limit, proxied) = (self.limit, self.proxied);
        let conn = self.connection().await?;
        let rows = within(limit, async {
            if !proxied {
                return query.fetch(conn).map_ok(convert).try_collect().await;
            }
            // Outside a transaction, a pooler may parse on one server and execute on another.
            let mut tx = conn.begin_with(BEGIN).await?;
            let rows = query.persistent(false).fetch(&mut *tx);
            let rows = rows.map_ok(convert).try_collect().await?;
            tx.commit().await.map(|()| rows)
        })
        .await;
        if let (Err(error), Conn::Pooled(conn)) = (&rows, &mut self.conn)
            && error.is_transient()
        {
            // The pool would wait without end for a frozen socket to answer its ping.
            conn.close_on_drop();
        }
        rows
    }

    pub async fn one(&mut self, query: Query<'_>) -> Result<PgRow> {
        Ok(self
            .all(query)
            .await?
            .pop()
            .ok_or(sqlx::Error::RowNotFound)?)
    }

    pub async fn one_as<T: for<'r> FromRow<'r, PgRow>>(&mut self, query: Query<'_>) -> Result<T> {
        Ok(T::from_row(&self.one(query).await?)?)
    }
}

/// The schema's functions take locks and then look again, which needs a fresh snapshot.
pub(crate) const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

/// sqlx has no keepalive, so a frozen socket shows only as a call that never returns.
pub(crate) async fn within<T>(
    limit: Duration,
    call: impl Future<Output = sqlx::Result<T>>,
) -> Result<T> {
    let answer = tokio::time::timeout(limit, call).await.unwrap_or_else(|_| {
        let cause = format!("the database did not answer within {limit:?}");
        Err(std::io::Error::new(std::io::ErrorKind::TimedOut, cause).into())
    });
    Ok(answer?)
}

/// A duration for `make_interval(secs => ...)`, within the range of an interval.
pub(crate) fn seconds(duration: Duration) -> f64 {
    duration.as_secs_f64().min(1e11)
}

/// A `timestamptz` as PostgreSQL sends it: microseconds since 2000.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Timestamp(pub i64);

impl Timestamp {
    /// The microseconds from 1970 to 2000.
    pub const UNIX_OFFSET: i64 = 946_684_800_000_000;

    pub fn unix_micros(self) -> u64 {
        self.0
            .saturating_add(Self::UNIX_OFFSET)
            .try_into()
            .unwrap_or(0)
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        Self::UNIX_EPOCH + Duration::from_micros(time.unix_micros())
    }
}

impl Type<Postgres> for Timestamp {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(1184))
    }
}

impl Decode<'_, Postgres> for Timestamp {
    fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        <i64 as Decode<Postgres>>::decode(value).map(Self)
    }
}
