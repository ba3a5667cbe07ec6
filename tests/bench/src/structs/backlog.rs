//! A stored backlog that can be read any number of times, in each of three ways.

use std::hint::black_box;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use pgevents::{Change, Event, Position, Start, admin};
use serde::Serialize;
use sqlx::Executor;
use tokio::time::timeout;

use super::shapes::Account;
use crate::fixture::{Fixture, Shape, batches, timed};
use crate::ledger::Ledger;

const TRANSACTION_ROWS: i64 = 1000;
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Reader {
    /// The rows that the events hold, from a plain table
    QueryAs,
    /// A stream from a position
    Stream,
    /// A durable consumer, with the default batch size
    Consumer,
}

/// The events of `items` after `start`. The table `copies` has every row that they hold, and so
/// two for each update.
pub struct Backlog {
    pub fixture: Fixture,
    start: Position,
    events: i64,
    rows: Ledger,
}

impl Backlog {
    /// Inserts the fixture's rows, then updates each as an [`Account`], `updates` times.
    pub async fn write<T: Shape>(fixture: Fixture, updates: i64) -> Result<Self> {
        const COPY: &str = "INSERT INTO copies SELECT * FROM items";
        let pool = &fixture.pool;
        fixture.watch::<T>(T::TABLE).await?;
        pool.execute("CREATE TABLE copies (LIKE items)").await?;
        let start = fixture.position::<T>().await?;
        for ids in batches(fixture.size, TRANSACTION_ROWS) {
            fixture.insert::<T>(T::TABLE, ids).await?;
        }
        pool.execute(COPY).await?;
        for _ in 0..updates {
            pool.execute(COPY).await?;
            for ids in batches(fixture.size, TRANSACTION_ROWS) {
                let update = sqlx::query(Account::UPDATE)
                    .bind(ids.start())
                    .bind(ids.end());
                update.execute(pool).await?;
            }
            pool.execute(COPY).await?;
        }
        // Otherwise the first reader would set the hint bits, and autovacuum would run beside some.
        pool.execute("VACUUM ANALYZE").await?;
        pool.execute("CHECKPOINT").await?;

        let mut rows = Ledger::default();
        query_as::<T>(&fixture, &mut rows).await?;
        Ok(Self {
            events: fixture.size * (1 + updates),
            fixture,
            start,
            rows,
        })
    }

    /// Reads it all, and returns the events a second.
    pub async fn read<T: Shape>(&self, reader: Reader) -> Result<f64> {
        let mut seen = Ledger::default();
        let reading = timed(async {
            match reader {
                Reader::QueryAs => query_as::<T>(&self.fixture, &mut seen).await,
                Reader::Stream => self.stream::<T>(&mut seen).await,
                Reader::Consumer => self.consume::<T>(&mut seen).await,
            }
        });
        let elapsed = timeout(PATIENCE, reading).await??;
        ensure!(
            seen == self.rows,
            "the {} rows read are not the {} written",
            seen.count,
            self.rows.count
        );
        if reader == Reader::Consumer {
            admin::remove_consumer(&self.fixture.pool, "bench").await?;
        }
        Ok(self.events as f64 / elapsed.as_secs_f64())
    }

    async fn stream<T: Shape>(&self, seen: &mut Ledger) -> Result<()> {
        let builder = T::events(&self.fixture.listener);
        let mut stream = builder.after(self.start.clone()).await?;
        while seen.count < self.rows.count {
            let event = stream.try_next().await?.context("the stream ended")?;
            count(&event, seen);
        }
        Ok(())
    }

    async fn consume<T: Shape>(&self, seen: &mut Ledger) -> Result<()> {
        let builder = T::consumer(&self.fixture.listener, "bench");
        let mut consumer = builder.start(Start::After(self.start.clone())).await?;
        while seen.count < self.rows.count {
            let (events, transaction) = consumer.receive().await?;
            events.iter().for_each(|event| count(event, seen));
            transaction.commit().await?;
        }
        Ok(())
    }
}

async fn query_as<T: Shape>(fixture: &Fixture, seen: &mut Ledger) -> Result<()> {
    let mut rows = sqlx::query_as::<_, T>("SELECT * FROM copies").fetch(&fixture.pool);
    while let Some(row) = rows.try_next().await? {
        seen.add(black_box(row).id());
    }
    Ok(())
}

fn count<T: Shape>(event: &Event<T>, seen: &mut Ledger) {
    match black_box(event.change()) {
        Change::Update { old, new } => seen.add_all([old.id(), new.id()]),
        _ => seen.add_all(event.row().map(T::id)),
    }
}
