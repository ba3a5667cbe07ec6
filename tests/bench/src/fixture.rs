//! A database with tables of any shape, for the parts that read in the writing process.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use pgevents::{Event, EventStream, Listener, PgEvent, Position};
use pgevents_testdb::Login;
use sqlx::{AssertSqlSafe, Executor, PgPool};

use crate::ledger::Ledger;

/// A row of the table `items`, whose key is `id`.
pub trait Shape: PgEvent + Unpin {
    /// The columns after `id`, as expressions of it.
    fn columns() -> String;

    fn id(&self) -> i64;
}

/// A database with pgevents installed and a listener that does no cleanup.
#[derive(Clone)]
pub struct Fixture {
    pub size: i64,
    pub pool: PgPool,
    pub listener: Listener,
}

impl Fixture {
    pub async fn new(login: &Login, size: i64) -> Result<Self> {
        login.execute(pgevents::INSTALL_SQL).await?;
        let pool = login.pool().await?;
        let listener = Listener::builder().without_cleanup().connect(&pool).await?;
        Ok(Self {
            size,
            pool,
            listener,
        })
    }

    pub async fn close(&self) {
        self.listener.close().await;
        self.pool.close().await;
    }

    /// The ids of `size` rows.
    pub fn ids(&self) -> RangeInclusive<i64> {
        1..=self.size
    }

    /// Creates and watches an empty table of `T`'s shape. `T` itself reads the one named `items`.
    pub async fn watch<T: Shape>(&self, table: &str) -> Result<()> {
        let sql = format!(
            "CREATE TABLE {table} AS SELECT id, {} FROM generate_series(1::bigint, 0) AS id;
             ALTER TABLE {table} ADD PRIMARY KEY (id); {}",
            T::columns(),
            T::TRIGGER_SQL.replace(T::TABLE, table),
        );
        self.pool.execute(AssertSqlSafe(sql)).await?;
        Ok(())
    }

    /// Inserts rows with one statement.
    pub async fn insert<T: Shape>(&self, table: &str, ids: RangeInclusive<i64>) -> Result<()> {
        let sql = format!(
            "INSERT INTO {table} SELECT id, {} FROM generate_series($1::bigint, $2) AS id",
            T::columns()
        );
        sqlx::query(AssertSqlSafe(sql))
            .bind(ids.start())
            .bind(ids.end())
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// Watches `items`, registers the consumer `bench`, and gives it `size` events to read.
    pub async fn pending<T: Shape>(&self) -> Result<()> {
        self.watch::<T>(T::TABLE).await?;
        sqlx::query("SELECT pgevents.subscribe('bench', $1)")
            .bind(T::STREAM)
            .execute(&self.pool)
            .await?;
        self.insert::<T>(T::TABLE, self.ids()).await
    }

    /// The present position of the stream of `items`, which must be empty.
    pub async fn position<T: Shape>(&self) -> Result<Position> {
        let mut stream = T::events(&self.listener).await?;
        self.pool.execute("TRUNCATE items").await?;
        Ok(stream
            .try_next()
            .await?
            .context("the stream ended")?
            .position())
    }
}

/// Reads one row for each of `ids`, and fails if they are not those.
pub async fn read<T: Shape>(
    stream: &mut EventStream<Event<T>>,
    ids: RangeInclusive<i64>,
) -> Result<()> {
    let (expected, mut seen) = (Ledger::of(ids), Ledger::default());
    while seen.count < expected.count {
        let event = stream.try_next().await?.context("the stream ended")?;
        seen.add_all(event.row().map(T::id));
    }
    ensure!(
        seen == expected,
        "the stream gave other rows than were written"
    );
    Ok(())
}

pub async fn timed(work: impl Future<Output = Result<()>>) -> Result<Duration> {
    let start = Instant::now();
    work.await?;
    Ok(start.elapsed())
}

/// The ids from 1 to `last`, `size` at a time.
pub fn batches(last: i64, size: i64) -> impl Iterator<Item = RangeInclusive<i64>> {
    (0..=(last - 1) / size).map(move |batch| batch * size + 1..=last.min((batch + 1) * size))
}
