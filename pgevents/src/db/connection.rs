//! One connection, with a time limit on each call.

use std::convert::identity;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgArguments, PgListener, PgRow};
use sqlx::{Acquire, Connection, Execute, PgConnection, PgPool, Postgres};

use super::limits;
use crate::error::{Error, Result, code};

pub(crate) type Query<'q> = sqlx::query::Query<'q, Postgres, PgArguments>;

/// The schema's functions take locks and then look again, which needs a fresh snapshot. A
/// serializable reader would also make writers fail.
pub(crate) const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

enum Held {
    NotYet(PgPool),
    Pooled(PoolConnection<Postgres>),
    Listening(PgListener),
}

/// What a query runs in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Transaction {
    /// Its own, at the session's default level: one round trip.
    Implicit,
    /// [`BEGIN`] and a commit: three.
    Explicit,
}

/// One connection, taken from its pool on first use. After a transient error, drop it.
pub(crate) struct TimedConnection {
    held: Held,
    proxied: bool,
    other_isolation: Arc<AtomicBool>,
    pub limit: Duration,
}

impl TimedConnection {
    pub(super) fn lazy(
        pool: PgPool,
        proxied: bool,
        other_isolation: Arc<AtomicBool>,
        limit: Duration,
    ) -> Self {
        Self {
            held: Held::NotYet(pool),
            proxied,
            other_isolation,
            limit,
        }
    }

    pub fn listening(listener: PgListener, proxied: bool) -> Self {
        Self {
            held: Held::Listening(listener),
            proxied,
            other_isolation: Arc::default(),
            limit: limits::FIRST_TRY,
        }
    }

    pub fn listener(&mut self) -> Option<&mut PgListener> {
        match &mut self.held {
            Held::Listening(listener) => Some(listener),
            _ => None,
        }
    }

    pub fn is_proxied(&self) -> bool {
        self.proxied
    }

    /// The connection itself, whose calls have no time limit.
    pub async fn acquire(&mut self) -> Result<&mut PgConnection> {
        if let Held::NotYet(pool) = &self.held {
            self.held = Held::Pooled(within(self.limit, pool.acquire()).await?);
        }
        match &mut self.held {
            Held::Pooled(connection) => Ok(connection),
            Held::Listening(listener) => Ok(listener.acquire().await?),
            Held::NotYet(_) => Err(Error::Closed),
        }
    }

    /// Keeps the connection from going back to its pool, and frees its place there.
    pub fn into_detached(self) -> Option<PgConnection> {
        match self.held {
            Held::Pooled(connection) => Some(connection.detach()),
            _ => None,
        }
    }

    /// Has every statement prepared again.
    pub async fn forget_statements(&mut self) -> Result<()> {
        within(
            limits::FIRST_TRY,
            self.acquire().await?.clear_cached_statements(),
        )
        .await
    }

    /// The rows of a query, which runs in an explicit transaction.
    pub async fn all(&mut self, query: Query<'_>) -> Result<Vec<PgRow>> {
        let rows = self.run(query, Transaction::Explicit, identity).await;
        rows.map_err(Error::or_not_installed)
    }

    /// The one row of a query, which runs in an explicit transaction.
    pub async fn one(&mut self, query: Query<'_>) -> Result<PgRow> {
        only(self.all(query).await?)
    }

    /// The one row of a query on the hot path: see [`Self::fast_map`].
    pub async fn fast_one(&mut self, query: Query<'_>) -> Result<PgRow> {
        let rows = self.fast_map(query, identity).await;
        only(rows.map_err(Error::or_not_installed)?)
    }

    /// Runs a query on the hot path, in one round trip where that is safe, and converts each row
    /// as it arrives.
    ///
    /// The query must read no table, or call a function that refuses any level but
    /// `READ COMMITTED`. After the first refusal, the pool's queries name their level.
    pub async fn fast_map<T>(
        &mut self,
        mut query: Query<'_>,
        convert: impl Fn(PgRow) -> T,
    ) -> Result<Vec<T>> {
        // Outside a transaction, a pooler may parse on one server and execute on another.
        if self.proxied || self.other_isolation.load(Ordering::Relaxed) {
            return self.run(query, Transaction::Explicit, convert).await;
        }
        let arguments = query.take_arguments().map_err(sqlx::Error::Encode)?;
        let (sql, arguments) = (query.sql(), arguments.unwrap_or_default());
        let first_try = sqlx::query_with(sql.clone(), arguments.clone());
        match self.run(first_try, Transaction::Implicit, &convert).await {
            Err(error) if error.has_code(code::NOT_READ_COMMITTED) => {}
            outcome => return outcome,
        }
        self.other_isolation.store(true, Ordering::Relaxed);
        let second_try = sqlx::query_with(sql, arguments);
        self.run(second_try, Transaction::Explicit, convert).await
    }

    async fn run<T>(
        &mut self,
        query: Query<'_>,
        transaction: Transaction,
        convert: impl Fn(PgRow) -> T,
    ) -> Result<Vec<T>> {
        let (limit, query) = (self.limit, query.persistent(!self.proxied));
        let connection = self.acquire().await?;
        let rows = within(limit, async {
            if transaction == Transaction::Implicit {
                return query.fetch(connection).map_ok(convert).try_collect().await;
            }
            let mut tx = connection.begin_with(BEGIN).await?;
            let rows = query.fetch(&mut *tx).map_ok(convert).try_collect().await?;
            tx.commit().await.map(|()| rows)
        })
        .await;
        if let (Err(error), Held::Pooled(connection)) = (&rows, &mut self.held)
            && error.is_transient()
        {
            // The pool would wait without end for a frozen socket to answer its ping.
            connection.close_on_drop();
        }
        rows
    }
}

fn only(mut rows: Vec<PgRow>) -> Result<PgRow> {
    Ok(rows.pop().ok_or(sqlx::Error::RowNotFound)?)
}

/// Runs a call to the database, and takes silence past `limit` for a lost connection.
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
